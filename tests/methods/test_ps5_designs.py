"""PS5 with weights, clusters, several exposures and hidden factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import linalg

import jaxmed
from jaxmed import InputError, simulate
from jaxmed._calls.support import FEATURES, SUPPORTED
from jaxmed._models.residualised import residualise_study
from jaxmed._models.subsets import draw_split, half_size
from tests import reference_study as reference

pytestmark = pytest.mark.slow
N = 300
RNG = np.random.default_rng(0)
WEIGHTS, CLUSTERS = RNG.uniform(0.2, 3, N), RNG.integers(0, 40, N)


def few_mediators(**changes):
    return reference.arguments(mediators=reference.mediators()[["m1", "m5", "m21"]], **changes)


def fixed_design():
    return sm.add_constant(reference.samples()[["age", "sex", "x"]]).to_numpy()


def test_weights_enter_both_models():
    arguments = few_mediators(weights=WEIGHTS)
    result, mediators = jaxmed.ps5(**arguments), arguments["mediators"].to_numpy()
    alpha = sm.WLS(mediators, fixed_design(), WEIGHTS).fit().params[-1]
    outcome = sm.WLS(reference.samples()["y"], np.hstack([fixed_design(), mediators]), WEIGHTS)
    np.testing.assert_allclose(result.mediators["alpha"], alpha, atol=1e-10)
    np.testing.assert_allclose(result.mediators["beta"], outcome.fit().params[4:], atol=1e-10)
    rescaled = jaxmed.ps5(**few_mediators(weights=1000 * WEIGHTS))
    np.testing.assert_allclose(rescaled.effects, result.effects, rtol=1e-6)


@pytest.mark.usefixtures("precision")
def test_clustered_errors_are_cr2():
    study = jaxmed.prepare(**few_mediators(clusters=CLUSTERS))
    fits, design = residualise_study(study).mediator_fits, fixed_design()
    slope_weights = np.linalg.pinv(design)[-1]
    leftover = np.eye(N) - design @ np.linalg.pinv(design)
    residuals, variance = leftover @ study.mediators, 0
    for rows in (np.flatnonzero(cluster == CLUSTERS) for cluster in range(40)):
        inflation = linalg.fractional_matrix_power(leftover[np.ix_(rows, rows)], -0.5).real
        variance += (slope_weights[rows] @ inflation @ residuals[rows]) ** 2
    np.testing.assert_allclose(fits.robust_se[0] * fits.scale, np.sqrt(variance), rtol=1e-8)


def test_copies_within_clusters_add_no_certainty():
    once = few_mediators()
    thrice = {name: pd.concat([once[name]] * 3) for name in ("data", "mediators")}
    copied = jaxmed.ps5(**once | thrice, clusters=thrice["data"].index.to_numpy())
    # Alone, the classical variance is a floor under the robust one; among copies it is far lower.
    alone = jaxmed.ps5(**once, clusters=np.arange(N))
    np.testing.assert_allclose(copied.effects[:2], alone.effects[:2], atol=0.01)
    total = sm.OLS(reference.samples()["y"], fixed_design()).fit(cov_type="HC2").conf_int()
    np.testing.assert_allclose(copied.effects.loc["total"][1:], total.iloc[-1], atol=0.01)


def test_splits_keep_clusters_whole():
    study = jaxmed.prepare(**reference.arguments(clusters=CLUSTERS))
    splits = [draw_split(study, 0, index) for index in range(20)]
    for first, second in splits:
        assert not set(CLUSTERS[first]) & set(CLUSTERS[second])
        assert len(first) + len(second) == N
        assert max(len(first), len(second)) <= half_size(study)
    assert len({tuple(split.selection_rows) for split in splits}) == 20


@pytest.fixture(scope="module")
def both():
    return jaxmed.ps5(**reference.arguments(exposure=["x", "age"], covariates="sex"))


def test_each_of_several_exposures_is_as_if_alone_given_the_others(both):
    for name, others in (("x", "age,sex"), ("age", "x,sex")):
        alone = jaxmed.ps5(**reference.arguments(exposure=name, covariates=others))
        shared = both.for_exposure(name)
        assert shared.p_value == pytest.approx(alone.p_value, rel=0.02)
        np.testing.assert_allclose(shared.effects, alone.effects, atol=1e-4)
        pd.testing.assert_series_equal(shared.mediators["selected"], alone.mediators["selected"])
    assert both.p_value == 2 * both.for_exposure("x").p_value


def test_several_exposures_are_saved_whole(both, tmp_path):
    both.save(tmp_path / "result")
    loaded = jaxmed.load(tmp_path / "result")
    assert loaded.summary() == both.summary()
    assert "Joint test" in loaded.summary()
    pd.testing.assert_frame_equal(loaded.mediators, both.mediators)
    pd.testing.assert_frame_equal(loaded.sensitivity(), both.sensitivity())
    with pytest.raises(InputError, match="Did you mean 'age'"):
        loaded.for_exposure("aeg")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_each_level_is_compared_with_the_reference(family):
    levels = pd.qcut(reference.samples()["x"], 3, ["low", "mid", "high"])
    outcome = {"family": family, "outcome": reference.OUTCOMES[family]}
    by_low = jaxmed.ps5(**few_mediators(exposure=levels, **outcome))
    by_mid = jaxmed.ps5(**few_mediators(exposure=levels, reference="mid", **outcome))
    assert by_low.exposures == ("x[mid]", "x[high]")
    assert by_low.tables["exposures"]["p_joint"].tolist() == [by_low.p_value] * 2
    for row in ("indirect", "risk_total" if family == "binomial" else "total"):
        low, mid = (result.effects["estimate"].xs(row, level=1) for result in (by_low, by_mid))
        assert low["x[mid]"] == pytest.approx(-mid["x[low]"], abs=1e-5)
        assert low["x[high]"] - low["x[mid]"] == pytest.approx(mid["x[high]"], abs=1e-5)


def test_a_contrast_scales_the_effects():
    plain, stated = (jaxmed.ps5(**few_mediators(contrast=pair)) for pair in (None, (-1, 1.5)))
    np.testing.assert_allclose(stated.effects[:3], 2.5 * plain.effects[:3], rtol=1e-6)
    assert stated.p_value == pytest.approx(plain.p_value)


def test_hidden_factors_remove_the_batch_and_leave_the_exposures_effect():
    truth = simulate.hidden_batch(0, n=2000)

    def alpha_errors(n_factors):
        study = jaxmed.prepare(**truth.arguments | {"n_factors": n_factors})
        design = np.column_stack([np.ones(2000), study.covariates, study.exposure])
        return study.n_factors, np.linalg.lstsq(design, study.mediators)[0][-1] - truth.alpha

    found, errors = alpha_errors("auto")
    assert found == 2
    assert errors.std() < 0.04 < 0.3 < alpha_errors(0)[1].std()
    assert abs(errors[truth.alpha != 0].mean()) < 0.02
    assert jaxmed.prepare(**simulate.weak(0).arguments, n_factors="auto").n_factors == 0


def test_hidden_factors_do_not_depend_on_the_order_or_units_of_columns():
    arguments = simulate.hidden_batch(0).arguments
    changed = arguments | {
        "mediators": arguments["mediators"][:, ::-1] * np.linspace(-9, 5, 300) + 7
    }
    first, second = (jaxmed.prepare(**each).covariates[:, -2:] for each in (arguments, changed))
    np.testing.assert_allclose(np.abs(first), np.abs(second), atol=1e-7)


@pytest.mark.parametrize(
    ("method", "changes", "named"),
    [
        (jaxmed.bslmm, {"family": "cox", "outcome": "time,event"}, "family='cox'"),
        (jaxmed.bslmm, {"weights": WEIGHTS}, "weights"),
        (jaxmed.bslmm, {"clusters": CLUSTERS}, "clusters"),
        (jaxmed.bslmm, {"exposure": "x,half"}, "several exposures"),
        (jaxmed.bslmm, {"family": "binomial", "outcome": "case", "prevalence": 0.1}, "prevalence"),
        (jaxmed.ps5, {"as_published": True, "clusters": CLUSTERS}, "clusters"),
    ],
)
def test_a_method_refuses_by_name(method, changes, named):
    with pytest.raises(InputError, match=f"{method.__name__}.* does not support {named}"):
        method(**few_mediators(**changes))


def test_the_docs_show_what_supports_what():
    page = (Path(__file__).parents[2] / "docs" / "study-designs.md").read_text(encoding="utf-8")
    rows = [line.split(" | ") for line in page.replace('"', "'").splitlines() if line[:1] == "|"]
    columns = ("mediate", "ps5 with as_published", "bslmm", "hima", "single", "others")
    assert SUPPORTED["ps5"] == SUPPORTED["mediate"] and SUPPORTED["hdmt"] == SUPPORTED["single"]
    for feature in FEATURES:
        cells = next(row[1:] for row in rows if feature in row[0])
        expected = [feature in SUPPORTED[name] for name in columns]
        assert [cell.startswith("yes") for cell in cells] == expected
