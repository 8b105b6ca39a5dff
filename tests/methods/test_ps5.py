"""PS5 through its public call."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxmed
from jaxmed import InputError
from tests import reference_study as reference
from tests.support import REAL_DATA, needs_real_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result():
    return jaxmed.ps5(reference.study())


def small(n=120, p=20, seed=0, effect=1.0):
    rng = np.random.default_rng(seed)
    exposure, mediators = rng.normal(size=n), rng.normal(size=(n, p))
    mediators[:, 0] += effect * exposure
    outcome = effect * mediators[:, 0] + exposure + rng.normal(size=n)
    return {"exposure": exposure, "mediators": mediators, "outcome": outcome}


def fit_small(arguments, **options):
    return jaxmed.ps5(**arguments, **({"n_splits": 6, "batch_size": 3} | options))


def test_finds_the_true_mediators(result):
    table = result.mediators
    assert list(table.index) == list(reference.mediators().columns)
    assert set(result.ranked().index[:5]) == set(reference.TRUE_MEDIATORS)
    assert set(table.index[table["selected"]]) == set(reference.TRUE_MEDIATORS)
    assert (table.loc[reference.TRUE_MEDIATORS, "p_fwer"] <= 0.05).sum() >= 4
    np.testing.assert_allclose(table["alpha"] * table["beta"], table["contribution"])
    assert (table["p_fwer"] >= table["p_value"]).all()
    assert len(result.diagnostics) == 50
    effects = result.effects
    assert effects.loc["indirect", "lower"] < 0.66 < effects.loc["indirect", "upper"]
    assert effects["estimate"][["indirect", "direct"]].sum() == pytest.approx(
        effects.loc["total", "estimate"]
    )


def test_a_bound_is_shown_as_a_bound(result):
    assert 0 < result.p_value < 1e-4
    assert result.p_value_is_bound
    assert "mediation: p < " in result.summary()
    assert result.mediators["p_value"].min() < 1e-6


def test_result_is_saved_whole(result, tmp_path):
    result.save(tmp_path / "result")
    loaded = jaxmed.load(tmp_path / "result")
    assert loaded.summary() == result.summary()
    for name in ("effects", "mediators", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))


def test_leaves_jax_settings_alone(result):
    assert not jax.config.jax_enable_x64
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("aggregation", ["quantile", "adaptive"])
def test_as_published_resembles_ps5med(aggregation):
    stored = reference.stored("ps5/fifty_splits.json")
    published = jaxmed.ps5(reference.study(), as_published=True, aggregation=aggregation)
    for column, name in (("n_selected", "split_selected"), ("indirect", "split_indirect")):
        ours, theirs = published.diagnostics[column], pd.Series(stored[name])
        assert abs(ours.mean() - theirs.mean()) < 4 * np.hypot(ours.sem(), theirs.sem())
    assert published.ranked().index[0] == "m1"
    assert published.mediators.loc["m1", "p_fwer"] < 0.05 < published.mediators.loc["m13", "p_fwer"]
    assert published.p_value < 1e-3


def test_batch_size_does_not_change_the_answer(result):
    other = jaxmed.ps5(reference.study(), batch_size=7)
    assert other.p_value == result.p_value
    pd.testing.assert_frame_equal(other.mediators, result.mediators, check_exact=True)
    pd.testing.assert_frame_equal(other.diagnostics, result.diagnostics, check_exact=True)
    assert not jaxmed.ps5(reference.study(), seed=1).diagnostics.equals(result.diagnostics)


def test_column_order_and_units_change_no_conclusion(result):
    rng = np.random.default_rng(0)
    mediators = reference.mediators().sample(frac=1, axis="columns", random_state=0)
    mediators = (mediators + 1e5) * 10 ** rng.uniform(-9, 9, 400)
    samples = reference.samples().eval("x = 1e-6 * x + 3\ny = 1e8 * y - 1e10\nage = 3e7 * age")
    other = jaxmed.ps5(**reference.arguments(data=samples, mediators=mediators))
    table = other.mediators.loc[result.mediators.index]
    assert table["selected"].equals(result.mediators["selected"])
    assert other.p_value == pytest.approx(result.p_value, rel=1e-3)
    np.testing.assert_allclose(
        table["contribution"] / 1e14, result.mediators["contribution"], atol=1e-5
    )
    np.testing.assert_allclose(other.effects[:3] / 1e14, result.effects[:3], rtol=1e-4)


def test_few_mediators_are_fitted_together_as_statsmodels_does():
    names = ["m1", "m5", "m31"]
    samples, mediators = reference.samples(), reference.mediators()[names]
    fitted = jaxmed.ps5(**reference.arguments(mediators=mediators))
    design = sm.add_constant(samples[["x", "age", "sex"]])
    outcome_model = sm.OLS(samples["y"], design.join(mediators)).fit()
    total = sm.OLS(samples["y"], design).fit()

    assert fitted.settings["n_splits"] == 0
    np.testing.assert_allclose(fitted.mediators["beta"], outcome_model.params[names], atol=1e-7)
    assert fitted.effects.loc["direct", "estimate"] == pytest.approx(outcome_model.params["x"])
    assert total.bse["x"] > total.HC2_se["x"]
    np.testing.assert_allclose(
        fitted.effects.loc["total"][1:], total.conf_int().loc["x"], atol=4e-3
    )
    # Where the robust errors are about the classical ones, so are the tests.
    alpha_test = sm.OLS(mediators["m31"], design).fit().pvalues["x"]
    assert fitted.mediators.loc["m31", "p_value"] == pytest.approx(alpha_test, abs=0.01)
    expected = np.log(outcome_model.pvalues["m5"])
    assert 1 >= np.log(fitted.mediators.loc["m5", "p_value"]) / expected - 1e-6 > 0.9


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("options", [{"n_splits": None}, {}, {"as_published": True}])
def test_tiny_numbers_of_mediators_without_covariates(p, options):
    fitted = fit_small(small(p=p), **options)
    assert fitted.mediators["selected"].iloc[0]
    assert fitted.effects.loc["indirect", "estimate"] == pytest.approx(1, abs=0.4)
    assert fitted.p_value < 1e-3


@pytest.mark.parametrize("options", [{"n_splits": 1}, {"gamma": 0.5}])
def test_options(options):
    fitted = fit_small(small(), **options)
    assert fitted.ranked().index[0] == "m1"
    assert fitted.p_value < 0.01
    assert options.items() <= fitted.settings.items()


@pytest.mark.parametrize("aggregation", ["quantile", "adaptive"])
def test_splits_that_select_nothing(aggregation):
    fitted = fit_small(small(p=1, effect=0), as_published=True, aggregation=aggregation)
    assert (fitted.diagnostics["n_selected"] == 0).all()
    assert fitted.p_value == 1
    assert fitted.effects.loc["indirect", "estimate"] == 0
    assert np.isnan(fitted.effects.loc["indirect", "upper"])
    assert not fitted.mediators["selected"].any()
    assert any("selected no mediator" in note for note in fitted.notes)


@pytest.mark.parametrize("as_published", [False, True])
def test_columns_that_are_constant_or_copies_in_all_rows_or_one_half(as_published):
    arguments = small()
    mediators = arguments["mediators"]
    mediators[:, 1], mediators[:, 2], mediators[:, 3:9] = 7, mediators[:, 10], 0
    mediators[:, 9] = mediators[:, 11]
    for row in range(7):
        # Each differs in one sample, whose outcome makes the selection half keep it.
        mediators[row, 3 + row] += 5
        arguments["outcome"][row] += 6
    arguments["outcome"] += mediators[:, 11]
    fitted = fit_small(arguments, as_published=as_published)
    analysed = fitted.mediators[fitted.mediators["excluded"] == ""]
    assert len(analysed) == 18
    assert np.isfinite(analysed[["contribution", "p_value", "q_value"]]).all(axis=None)
    assert np.isfinite(fitted.effects[:3]).all(axis=None)
    assert fitted.ranked().index[0] == "m1"


@pytest.mark.parametrize("as_published", [False, True])
def test_exposure_and_covariate_that_vanish_in_one_half(as_published):
    arguments = small()
    arguments["exposure"] = (np.arange(120) < 2).astype(float)
    fitted = fit_small(arguments | {"covariates": np.arange(120) == 5}, as_published=as_published)
    assert np.isfinite(fitted.effects[:3]).all(axis=None)
    assert 0 < fitted.p_value <= 1


def test_overwhelming_evidence_still_ranks():
    rng = np.random.default_rng(0)
    exposure = rng.normal(size=4000)
    mediators = np.outer(exposure, [4, 20, 0]) + rng.normal(size=(4000, 3))
    outcome = mediators @ [20, 3, 0] + rng.normal(size=4000)
    fitted = jaxmed.ps5(exposure=exposure, mediators=mediators, outcome=outcome)
    assert list(fitted.ranked().index) == ["m2", "m1", "m3"]
    assert list(fitted.mediators["p_value_is_bound"]) == [True, True, False]
    assert fitted.p_value == fitted.mediators["p_value"].min() == 1e-300
    assert "< 1e-300" in fitted.summary()


def test_proportion_is_undetermined_without_a_total_effect():
    arguments = small()
    arguments["outcome"] -= 2 * arguments["exposure"]
    fitted = fit_small(arguments)
    assert fitted.effects.loc["proportion_mediated"].isna().all()
    assert "undetermined" in fitted.summary()


def test_a_near_twin_of_a_true_mediator_is_not_credited():
    n_found = 0
    for seed in range(20):
        arguments = small(seed=seed)
        mediators = arguments["mediators"]
        mediators[:, 1] = mediators[:, 0] + 0.05 * mediators[:, 1]
        fitted = fit_small(arguments)
        n_found += fitted.p_value < 0.001
        assert fitted.mediators.loc["m2", "p_fwer"] > 0.005
    assert n_found >= 19


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"outcome": np.arange(100.0)}, "100"),
        ({"exposure": np.ones(120)}, "exposure"),
        ({"mediators": np.where(np.eye(120, 20), np.inf, small()["mediators"])}, "infinit"),
        (small(n=16), "Too few rows"),
        (small(p=119) | {"n_splits": 0}, "Too few rows"),
        ({"mediator_covariates": np.arange(120.0)}, "ps5 does not support"),
        ({"n_splits": -1}, "n_splits"),
        ({"n_draws": 2.5}, "n_draws"),
        ({"gamma": 0}, "gamma"),
        ({"penalty": "ridge"}, "'mcp'"),
        ({"n_split": 5}, "n_splits"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises(InputError, match=cause):
        jaxmed.ps5(**(small() | changes))


def test_a_study_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("jaxmed._runtime.memory.ALWAYS_FITS", 0)
    study = jaxmed.prepare(**small())
    monkeypatch.setattr("jaxmed._runtime.memory.available_memory", lambda: 10)
    with pytest.raises(InputError, match="GB of memory"):
        jaxmed.ps5(study)


def on_real_data(name, exposure, outcome, covariates):
    return jaxmed.ps5(
        data=REAL_DATA / name / "phenotypes.csv.gz",
        mediators=REAL_DATA / name / "mediators.csv.gz",
        exposure=exposure,
        outcome=outcome,
        covariates=covariates,
    )


@needs_real_data
def test_nnt_mediates_in_mouse_liver():
    fitted = on_real_data("mouse_liver", "b6_dosage", "tmem68", ["sex", "diet"])
    assert fitted.ranked().index[0] == "Nnt"
    assert fitted.effects.loc["indirect", "estimate"] == pytest.approx(-1.4, abs=0.1)
    assert len(fitted.mediators) == 8049
    assert all(word in " ".join(fitted.notes) for word in ("missing", "diet"))


@needs_real_data
@pytest.mark.parametrize(
    ("exposure", "outcome", "covariates", "total"),
    [("sex", "neo_n", ["age"], -3.94), ("education", "raven", ["age", "sex", "icv"], -2.34)],
)
@pytest.mark.extended
def test_aomic_brain_runs_with_all_its_columns(exposure, outcome, covariates, total):
    fitted = on_real_data("aomic_brain", exposure, outcome, covariates)
    assert len(fitted.mediators) == 637
    assert fitted.effects.loc["total", "estimate"] == pytest.approx(total, abs=0.005)
    assert not fitted.mediators["selected"].any()


def test_the_penalty_decides_the_selection():
    options = {"n_splits": 6, "n_draws": 1000}
    sizes = set()
    for penalty in ("mcp", "scad", "lasso"):
        fitted = jaxmed.ps5(reference.study(), penalty=penalty, **options)
        assert fitted.ranked().index[0] == "m1"
        assert fitted.p_value < 0.01
        assert fitted.settings["penalty"] == penalty
        sizes.add(tuple(fitted.diagnostics["n_selected"]))
    assert len(sizes) == 3


@pytest.mark.parametrize("gamma", [0.5, 6.0])
def test_the_global_p_value_is_the_paper_s_for_each_gamma(gamma):
    rng, n, p, n_draws = np.random.default_rng(3), 200, 8, 100_000
    x = rng.normal(size=n)
    mediators = rng.normal(size=(n, p)) + 0.1 * x[:, None]
    y = mediators.sum(axis=1) / 10 + rng.normal(size=n)
    options = {"n_splits": 0, "n_draws": n_draws, "as_published": True, "gamma": gamma}
    found = jaxmed.ps5(exposure=x, mediators=mediators, outcome=y, **options).p_value

    design = sm.add_constant(x)
    slopes = np.linalg.lstsq(design, mediators)[0]
    residuals, outcome = mediators - design @ slopes, sm.OLS(y, np.c_[design, mediators]).fit()
    of_alpha = residuals.T @ residuals / (n - 2) * np.linalg.inv(design.T @ design)[1, 1]
    products = slopes[1] * outcome.params[2:]
    drawn = rng.multivariate_normal(slopes[1], of_alpha, n_draws)
    drawn *= rng.multivariate_normal(outcome.params[2:], outcome.cov_params()[2:, 2:], n_draws)

    def p_value(gamma):
        observed, null = (
            np.cumsum(-np.sort(-(np.abs(terms) ** gamma)), -1)
            for terms in (products, drawn - products)
        )
        return stats.cauchy.sf(np.mean(stats.cauchy.isf(np.mean(null >= observed, axis=0))))

    error = 4 * np.sqrt(2 * found * (1 - found) / n_draws)
    assert abs(found - p_value(gamma)) < error < abs(found - p_value(2))
