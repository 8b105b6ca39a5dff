"""The same edge cases, and the same saving and loading, for every method."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed._compare import METHODS
from jaxmed._report import render
from tests.support import REPRESENTATIVE_METHODS, mark_extended

pytestmark = [pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning"), pytest.mark.slow]
N, P = 120, 20
SAMPLERS = ("bslmm", "gmm", "ptg", "spike_slab", "horseshoe")
QUICK = {name: {"max_draws": 50, "n_chains": 2} for name in SAMPLERS} | {"ps5": {"n_splits": 3}}
EFFECTS = ["indirect", "direct", "total", "proportion_mediated"]


@cache
def tables():
    rng = np.random.default_rng(0)
    samples = pd.DataFrame(rng.normal(size=(N, 2)), columns=["x", "age"]).rename("s{:03}".format)
    names = ["=cmd|' /C calc'!A0", "naïve, <b>", *(f"g{j}" for j in range(2, P))]
    mediators = pd.DataFrame(rng.normal(size=(N, P)), samples.index, names)
    mediators.iloc[:, 0] += samples["x"]
    return samples.assign(y=mediators.iloc[:, 0] + rng.normal(size=N)), mediators


def run(method, samples=None, mediators=None, **options):
    usual = {"exposure": "x", "outcome": "y", "covariates": "age", **QUICK.get(method, {})}
    samples = tables()[0] if samples is None else samples
    mediators = tables()[1] if mediators is None else mediators
    return METHODS[method](data=samples, mediators=mediators, **usual | options)


def assert_well_formed(result, names):
    assert result.effects.index[:4].tolist() == EFFECTS
    assert result.mediators.index.tolist() == list(names)
    assert result.mediators["selected"].dtype == bool
    analysed = result.mediators[result.mediators["excluded"] == ""]
    assert np.isfinite(analysed["contribution"]).all()
    assert np.isfinite(result.effects.at["total", "estimate"])
    for name in {"p_value", "q_value", "p_fwer", "pip"}.intersection(analysed):
        assert analysed[name].between(0, 1).all()
    assert result.p_value is None or 0 < result.p_value <= 1
    assert result.method in result.summary()


def assert_same(result, other):
    for name in ("effects", "mediators", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(result, name), getattr(other, name), check_exact=True)
    assert result.tables.keys() == other.tables.keys()
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(
            table, other.tables[name], check_exact=True, check_index_type=False
        )
    for name in ("method", "p_value", "p_value_is_bound", "notes", "study", "settings"):
        assert getattr(result, name) == getattr(other, name)


@pytest.mark.parametrize("method", mark_extended(METHODS, except_for=REPRESENTATIVE_METHODS))
class TestEveryMethod:
    @pytest.mark.parametrize("as_published", [False, True])
    def test_awkward_columns_then_saving_and_loading(self, method, as_published, tmp_path):
        mediators = tables()[1].assign(flat=1.0, again=lambda t: 2 * t["g2"], gap=np.nan)
        mediators.iloc[3, 4] = np.nan
        result = run(method, mediators=mediators, as_published=as_published)
        assert_well_formed(result, mediators.columns)
        assert result.mediators["excluded"].iloc[P:].ne("").all()
        assert result.ranked().index[0] == mediators.columns[0] or "hypothesis" in result.study
        result.save(tmp_path)
        assert_same(jaxmed.load(tmp_path), result)

    def test_the_seed_and_not_the_order_of_rows_decides(self, method):
        assert_same(run(method, mediators=tables()[1][::-1], seed=3), run(method, seed=3))

    def test_units_change_no_conclusion(self, method):
        samples, mediators = tables()
        rescaled = samples.assign(x=samples["x"] * 4 + 50, y=samples["y"] / 1024)
        result, other = run(method), run(method, rescaled, mediators * 2.0 ** np.arange(-10, 10))
        tolerance = 0.05 if method in SAMPLERS else 1e-4
        found = other.mediators["contribution"] * 4096
        assert_allclose(found, result.mediators["contribution"], tolerance, tolerance)
        assert other.mediators["selected"].equals(result.mediators["selected"])

    def test_one_mediator_and_no_covariate(self, method):
        options = {"lambdas": 0.1} if method == "pathway_lasso" else {}
        result = run(method, mediators=tables()[1].iloc[:, :1], covariates=None, **options)
        assert_well_formed(result, tables()[1].columns[:1])
        assert 0.6 < result.effects.at["indirect", "estimate"] < 1.5

    @pytest.mark.parametrize("as_published", [False, True])
    def test_no_signal(self, method, as_published):
        noise = tables()[0].assign(y=np.random.default_rng(5).normal(size=N))
        result = run(method, noise, tables()[1].iloc[:, 1:], as_published=as_published)
        assert_well_formed(result, tables()[1].columns[1:])
        assert as_published or not result.mediators["selected"].any()
        assert as_published or "Causal assumptions" in render(result)

    def test_three_levels_of_exposure(self, method, tmp_path):
        levels = tables()[0].assign(x=lambda t: pd.qcut(t["x"], 3, ["low", "mid", "high"]))
        if method == "bslmm":
            with pytest.raises(jaxmed.InputError, match="does not support several exposures"):
                run(method, levels)
            return
        result = run(method, levels)
        assert len(result.exposures) == 2
        assert_well_formed(result.for_exposure(result.exposures[1]), tables()[1].columns)
        result.save(tmp_path)
        assert jaxmed.load(tmp_path).summary() == result.summary()

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"samples": tables()[0].assign(x=1.0)}, "'x'"),
            ({"samples": tables()[0][:5]}, "Too few|No sample|ids"),
            ({"sed": 1}, "Did you mean 'seed'"),
            ({"seed": -1}, "seed must be"),
            ({"as_published": "no"}, "as_published must be"),
        ],
    )
    def test_bad_input_is_refused(self, method, changes, message):
        with pytest.raises(jaxmed.InputError, match=message):
            run(method, **changes)


def test_comparison_shows_agreement_and_refusals(tmp_path):
    samples, mediators = tables()
    study = jaxmed.prepare(data=samples[:22], mediators=mediators[:22], exposure="x", outcome="y")
    assert list(jaxmed.compare(study, methods="single,multivariate").refusals) == ["multivariate"]

    study = jaxmed.prepare(data=samples, mediators=mediators, exposure="x", outcome="y")
    found = jaxmed.compare(study, methods={"hima": {}, "single": {"test": "sobel"}, "hilma": {}})
    assert found.results["single"].settings["test"] == "sobel"
    assert found.mediators["n_methods"].tolist() == [2] + [0] * (P - 1)
    assert found.agreement.to_numpy().tolist() == [[1, 1], [1, 1]]
    assert found.effects["same_hypothesis"].tolist() == [True, False, True]
    found.save(tmp_path)
    assert jaxmed.load_comparison(tmp_path).summary() == found.summary()
    with pytest.raises(jaxmed.InputError, match="already holds"):
        found.save(tmp_path)
    with pytest.raises(jaxmed.InputError, match="Did you mean 'hima'"):
        jaxmed.compare(study, methods=["himaa"])
