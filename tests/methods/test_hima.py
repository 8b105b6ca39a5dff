import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed._methods.hima import survival
from jaxmed._methods.hima.classic import screened_design
from jaxmed._methods.hima.debiased import debiased_lasso, tune_nodewise
from jaxmed._models.residualised import residualise_study
from jaxmed._numerics.paths.lasso import cross_validate
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._runtime.blocks import pad
from tests import reference_study as reference

pytestmark = pytest.mark.slow
# From a mean square of 1 to a standard deviation of 1.
SHRINK = np.sqrt(299 / 300)


def positions(names):
    return reference.mediators().columns.get_indexer(names)


@pytest.mark.parametrize(
    ("name", "family", "penalty"),
    [
        ("classic", "gaussian", "mcp"),
        ("classic_unscaled", "gaussian", "mcp"),
        ("classic_scad", "gaussian", "scad"),
        ("classic_lasso", "gaussian", "lasso"),
        ("binary", "binomial", "mcp"),
    ],
)
def test_classic_matches_its_package(name, family, penalty):
    stored = reference.stored(f"hima/{name}.json")
    result = jaxmed.hima(reference.study(family), penalty=penalty, as_published=True)
    table, expected = result.mediators, stored["selected"]
    assert table.index[table["screened"]].tolist() == stored["screened"]
    assert table.index[table["beta"] != 0].tolist() == expected["mediator"]
    assert reference.found(result) == stored["result"]["Index"]
    assert reference.number(result, "lambda_step") + 1 == stored["path"]["chosen_index_1based"]
    exact = 1e-8 if family == "gaussian" else 1e-5
    # The package's logistic fit without mediators is only this exact.
    assert_allclose(reference.number(result, "lambda"), stored["lambda"], 3 * exact)
    rows, (of_x, of_m) = table.loc[expected["mediator"]], reference.deviations()
    of_x, of_m = (1, 1) if "unscaled" in name else (of_x, of_m[rows.index])
    assert_allclose(rows["alpha"] * of_x / of_m, expected["alpha"], 1e-8)
    assert_allclose(rows["beta"] * of_m, expected["beta_refit"], exact)
    assert_allclose(rows["beta_penalised"] * of_m, expected["beta_penalized"], atol=1e-3)
    assert_allclose(np.log(rows["p_value"]), np.log(expected["p_max"]), 100 * exact)


def test_debiased_lasso_matches_hdi_at_its_folds(precision):
    stored = reference.stored("hima/hima2.json")["debiased_lasso"]
    study, k = reference.study(), len(stored["columns"])
    block, _ = screened_design(study, positions(stored["columns"][:-3]))
    rows = reference.samples().index.get_indexer(study.sample_ids)
    outcome = pad(study.outcome - study.outcome.mean(), block.shape[1])
    lambdas = np.array(stored["initial_lambda_grid"])
    folds = np.array(stored["initial_fold"])[rows] - 1
    tried = cross_validate(block, outcome, folds, lambdas, Limits(1e-8, 297))
    best, step = np.argmin(tried.errors), np.argmin(np.abs(lambdas - stored["initial_lambda_1se"]))
    assert step == np.argmax(tried.errors <= tried.errors[best] + tried.error_se[best])

    initial = tried.coefficients[step]
    found, squares = debiased_lasso(
        block, outcome, 300, initial, stored["nodewise_lambda"] / SHRINK
    )
    sigma = np.sqrt(squares / (299 - np.count_nonzero(initial)))
    assert_allclose(found.beta[:k] / SHRINK, stored["debiased_coef"], atol=2e-3)
    assert_allclose(sigma * found.unit_se[:k] / SHRINK, stored["se"], atol=1e-4)
    tuned = tune_nodewise(block, k, np.array(stored["nodewise_fold"])[rows] - 1)
    assert tuned * SHRINK == pytest.approx(stored["nodewise_lambda"], rel=0.1)


def test_hima2_matches_its_package_with_other_folds():
    stored = reference.stored("hima/hima2.json")
    result, expected = jaxmed.hima2(reference.study(), as_published=True, seed=1), stored["result"]
    table = result.mediators
    assert table.index[table["beta_se"].notna()].tolist() == stored["screened"]["mediator"]
    assert reference.found(result) == expected["Index"]
    rows, of_m = table.loc[expected["Index"]], reference.deviations()[1][expected["Index"]]
    assert_allclose(rows["beta"] * of_m, expected["beta_hat"], atol=0.05)
    assert_allclose(rows["beta_se"] * of_m, expected["beta_se"], 0.06)


def test_cox_steps_match_their_package(precision):
    stored, study = reference.stored("hima/survival.json"), reference.study("cox")
    residualised, expected = residualise_study(study, np.float64), stored["screened"]
    per_sd = reference.deviations()[1] / residualised.mediator_fits.scale
    assert_allclose(
        survival.one_mediator_betas(residualised) * per_sd, stored["screen_beta"], atol=1e-5
    )

    block, scales = screened_design(study, positions(expected["mediator"]))
    model = survival.CoxLasso(residualised, np.asarray(block) * SHRINK, np.arange(300))
    lambda_ = stored["lasso_lambda"][0]
    own = model.solve(np.geomspace(0.3, lambda_, 8))[-1]
    theirs = pad(np.array(stored["first_target"]["lasso_coef"]), len(block))
    for start, tolerance in ((theirs, 2e-4), (own, 2e-3)):
        beta, se = survival.decorrelate(survival.Initial(model, start, lambda_), len(scales))
        assert_allclose(beta[:-3], expected["beta"], atol=tolerance)
        assert_allclose(se[:-3], expected["beta_se"], atol=tolerance)


def test_published_survival_finds_the_package_s_mediators():
    result = jaxmed.hima(reference.study("cox"), as_published=True)
    # Its screen depends on the mediators' units, so its weakest finding may differ.
    expected = set(reference.stored("hima/survival.json")["result"]["Index"])
    assert expected - {"m13"} <= set(reference.found(result)) <= expected


@pytest.mark.parametrize("family", ["binomial", "cox"])
@pytest.mark.extended
def test_default_takes_other_outcomes(family):
    result = jaxmed.hima(reference.study(family))
    assert {"m1", "m5", "m9"} <= set(reference.found(result)) <= set(reference.TRUE_MEDIATORS)
    truth = {"binomial": 0.66, "cox": 0.7 * 0.66}[family]
    _, lower, upper = result.effects.loc["conditional_indirect"]
    assert lower < truth < upper
