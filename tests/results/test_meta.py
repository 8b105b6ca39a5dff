import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import app
from jaxmed._numerics.meta_analysis import replication
from tests.support import REFERENCE

METAFOR = json.loads((REFERENCE / "extensions" / "r.json").read_text())["meta"]


@cache
def cohort(seed, method="mediate", without=()):
    study = jaxmed.simulate.example(seed)
    mediators = pd.DataFrame(study.mediators, columns=study.mediator_names)
    arguments = {"exposure": study.exposure, "outcome": study.outcome}
    return getattr(jaxmed, method)(**arguments, mediators=mediators.drop(columns=list(without)))


@pytest.mark.parametrize("model", ["fixed", "random"])
def test_both_models_are_those_of_metafor(model):
    cohorts = []
    for seed, (estimate, se) in enumerate(
        zip(METAFOR["estimates"], METAFOR["errors"], strict=True)
    ):
        effects = cohort(seed).effects.copy()
        effects.loc["indirect"] = estimate + se * special.ndtri([0.5, 0.025, 0.975])
        cohorts.append(replace(cohort(seed), effects=effects))
    result, expected = jaxmed.meta(cohorts, model=model), dict(METAFOR[model])
    expected["tau2"] = METAFOR["random"]["tau2"]
    row = result.tables["models"].loc[model, "indirect"]
    assert row[list(expected)].to_dict() == approx(expected, rel=1e-5)
    assert result.effects.loc["indirect"].tolist() == row[["estimate", "lower", "upper"]].tolist()


def test_each_mediator_is_combined_over_the_cohorts_that_have_it():
    cohorts = [cohort(1), cohort(2, without=("m2", "m9")), cohort(3, "ps5", ("m9",))]
    table = jaxmed.meta(cohorts).mediators
    assert table["n_cohorts"][["m1", "m2", "m9"]].tolist() == [3, 2, 1]
    assert table.query("selected").index.tolist() == ["m1", "m2"]
    assert table.query("replicated").index.tolist() == ["m1", "m2"]
    assert table.loc["m9", ["q_replication", "i2_beta"]].isna().all()
    own = pd.DataFrame([one.mediators.loc["m5"] for one in cohorts])
    for path in ("alpha", "beta"):
        mean = np.average(own[path], weights=own[f"{path}_se"] ** -2)
        assert table.at["m5", path] == approx(mean, abs=1e-3)
    assert table.at["m5", "contribution"] == approx(
        table.at["m5", "alpha"] * table.at["m5", "beta"]
    )


def test_opposite_signs_and_one_strong_cohort_are_no_replication():
    log_p = np.log([[1e-9, 1e-9, 1e-30, 0.5], [1e-9, 1e-9, 0.4, 0.5], [np.nan, 0.9, 0.6, 0.5]])
    signs = np.array([[1, 1, 1, 1], [1, -1, 1, 1], [np.nan, 1, 1, 1]])
    p_values, q_values = np.exp(replication(log_p, signs, 2))
    assert p_values == approx([1e-9, 1, 0.8, 1])
    assert (q_values < 0.05).tolist() == [True, False, False, False]


def described(result, **design):
    return replace(result, study={**result.study, "design": design})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [cohort(1)], "two or more"),
        (lambda: [cohort(1), cohort(1)], "same samples"),
        (lambda: [cohort(1), cohort(2, "single")], "mean something else"),
        (lambda: [cohort(1), described(cohort(2), transform="log")], "The transform is"),
        (
            lambda: [described(cohort(s), reference={"x": r}) for s, r in enumerate("ab", 1)],
            "The reference is",
        ),
        (lambda: cohort(1), "a list of results"),
    ],
)
def test_results_that_are_not_on_one_scale_are_refused(make, message):
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.meta(make())


def test_saved_results_are_enough(tmp_path):
    for seed, name in enumerate(["north", "south"], 1):
        cohort(seed, "single").save(tmp_path / name)
    folders = [str(tmp_path / name) for name in ("north", "south")]
    ran = CliRunner().invoke(app, ["meta", *folders, "--out", str(tmp_path / "both")])
    assert ran.exit_code == 0, ran.output
    result = jaxmed.load(tmp_path / "both")
    assert result.diagnostics.index.tolist() == ["north", "south"]
    pd.testing.assert_frame_equal(result.mediators, jaxmed.meta(folders).mediators)
    assert np.isnan(result.effects.at["indirect", "estimate"])
    rows = result.plot("forest", mediator="m1").axes[0].get_yticklabels()
    assert [row.get_text() for row in rows] == ["north", "south", "Fixed effect"]
