"""Huang and Pan's test, SPCMA and HDMM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import jaxmed
from jaxmed._methods.hdmm.direction import Products, loss, optimise
from jaxmed._methods.spcma import lasso_knots as knots_module
from jaxmed._methods.spcma.lasso_knots import lasso_knots
from jaxmed._models import components
from jaxmed._models.components import lasso_noise, principal_axes, scale_mediators
from jaxmed._models.residualised import residualise_study
from jaxmed._numerics.paths.downdated_lasso import DowndatedLasso, cross_validate_from_gram
from jaxmed._numerics.paths.lasso import cross_validate, draw_folds, lambda_grid
from jaxmed._numerics.paths.plain_paths import Limits
from tests import reference_study as reference

pytestmark = pytest.mark.slow


def with_covariates(key):
    return reference.study() if key == "p400" else reference.first_forty(with_covariates=True)


@pytest.mark.parametrize("key", ["p400", "p40", "p40_all"])
def test_huang_pan_matches_ps5med(key):
    stored, draws = reference.stored("huang-pan/ps5med_hp2016.json")[key], 20_000
    options = {"variance_share": stored["adaptive_ratio"], "variance": "min_marginal"}
    result = jaxmed.huang_pan(with_covariates(key), n_draws=draws, as_published=True, **options)
    table = result.tables["components"]
    assert_allclose(result.tables["loadings"].T[:3], stored["loadings_first3"], atol=1e-9)
    for name in ("alpha", "beta"):
        assert_allclose(table[name], stored[name], atol=1e-9)
        assert_allclose(table[f"{name}_se"] ** 2, stored[f"var_{name}"], 1e-9)
    assert_allclose(reference.number(result, "l2_statistic"), stored["l2_statistic"], 1e-9)
    assert_allclose(result.mediators["contribution"].sum(), stored["indirect"], 1e-9)
    p = stored["p_20000_draws"]
    assert result.p_value == pytest.approx(p, abs=4 * np.sqrt(p * (1 - p) / draws) + 2 / draws)
    assert "mix the mediators" in result.summary()


@pytest.mark.parametrize(("first_scale", "uses_float32"), [(1, True), (1e4, False)])
def test_axes_use_float32_only_within_its_error_bound(first_scale, uses_float32, monkeypatch):
    monkeypatch.setattr(components, "MIN_FLOAT32_SIZE", 0)
    block = np.random.default_rng(0).normal(size=(520, 800))
    block[0] *= first_scale
    gram, share = block @ block.T, 1 - 0.2 / (1 + first_scale**2 / 520)
    values, vectors = np.linalg.eigh(gram)
    axes = principal_axes(block, gram, share, max_error=1e-3)
    count = len(axes.squares)
    assert count == np.searchsorted(np.cumsum(values[::-1]) / values.sum(), share) + 1
    assert_allclose(axes.squares, values[::-1][:count], 1e-6)
    assert_allclose(np.abs(axes.loadings), np.abs(vectors[:, ::-1][:, :count]), atol=1e-4)
    assert np.array_equal(axes.loadings, axes.loadings.astype(np.float32)) == uses_float32


@pytest.mark.parametrize(("noise_scale", "uses_float32"), [(1, True), (1e-3, False)])
def test_a_fixed_count_of_axes_uses_float32_only_if_well_conditioned(
    noise_scale, uses_float32, monkeypatch
):
    monkeypatch.setattr(components, "MIN_FLOAT32_SIZE", 0)
    rng = np.random.default_rng(0)
    block = rng.normal(size=(520, 3)) @ rng.normal(size=(3, 800))
    block += noise_scale * rng.normal(size=block.shape)
    gram = block @ block.T
    loadings = principal_axes(block, gram, 1, 100, max_error=1e-3).loadings
    expected = np.linalg.svd(block, full_matrices=False)[0][:, :100]
    assert_allclose(loadings @ loadings.T, expected @ expected.T, atol=1e-4)
    assert np.array_equal(loadings, loadings.astype(np.float32)) == uses_float32


def test_pcma_matches_hdmed():
    stored = reference.stored("huang-pan/hdmed_pcma.json")["p40"]
    result = jaxmed.huang_pan(reference.first_forty(), bootstrap=True, as_published=True)
    table = result.tables["components"]
    assert_allclose(table["variance_share"], stored["var_explained"], 1e-9)
    assert_allclose(table["contribution"], stored["contributions"]["alpha_beta"], atol=1e-9)
    assert_allclose(table["se"], stored["contributions"]["ab_se"], 0.25)
    assert_allclose(result.effects["estimate"][:3], stored["effects"]["estimate"], 1e-9)


@pytest.mark.parametrize("key", ["p400", "p40"])
def test_noise_variance_matches_glmnet(key, precision):
    study = with_covariates(key)
    residualised = residualise_study(study, np.float64)
    folds = reference.samples().index.get_indexer(study.sample_ids) % 10
    expected = reference.stored("huang-pan/glmnet_cv_lasso_variance.json")[key]["sigma2"]
    unit = residualised.outcome_fit.scale**2
    assert_allclose(lasso_noise(residualised, folds, 1e-7) * unit, expected, 1e-4)
    assert_allclose(lasso_noise(residualised, folds) * unit, expected, 1e-2)
    scaled = scale_mediators(residualised, standardise=False)
    if not scaled.is_wide:
        assert_allclose(lasso_noise(residualised, folds, 1e-7, scaled) * unit, expected, 1e-4)
        assert_allclose(lasso_noise(residualised, folds, scaled=scaled) * unit, expected, 1e-2)


def test_cross_validation_from_a_gram_matrix_equals_that_from_the_rows(precision, monkeypatch):
    monkeypatch.setattr(DowndatedLasso, "first_width", 16)
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(64, 128)) + rng.normal(size=128)
    outcome = matrix[:8].sum(axis=0) + rng.normal(size=128)
    # Each of these has nearly all of its variance, or all of it, in one fold.
    matrix[8], matrix[9] = rng.normal(size=128) + 300 * (np.arange(128) == 0), np.arange(128) == 1
    matrix -= matrix.mean(axis=1, keepdims=True)
    matrix /= matrix.std(axis=1, keepdims=True)
    outcome = (outcome - outcome.mean()) / outcome.std()
    arguments = (outcome, draw_folds(128, 0), lambda_grid(1.0, 0.001, 40), Limits(1e-7, 120))
    expected = cross_validate(matrix, *arguments)
    matrix *= np.geomspace(1e-4, 1e4, 64)[:, None]
    actual = cross_validate_from_gram(matrix, matrix @ matrix.T, *arguments, np.float64)
    assert np.count_nonzero(actual.coefficients[-1]) > 16
    for actual_field, expected_field in zip(actual, expected, strict=True):
        assert_allclose(actual_field, expected_field, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("key", ["lasso", "fused", "fused_gamma1"])
def test_spcma_matches_hdmed(key):
    stored = reference.stored("spcma/hdmed_spcma.json")[key]
    options = {"penalty": "fused" if stored["fused"] else "lasso", "gamma": stored["gamma"]}
    tolerance, given = (
        (1e-5, [stored["lambda"]]) if stored["gamma"] else (1e-8, [None, stored["lambda"]])
    )
    for lambdas in given:
        result = jaxmed.spcma(
            reference.first_forty(), n_components=5, lambdas=lambdas, as_published=True, **options
        )
        table = result.tables["components"]
        assert_allclose(table["lambda"], stored["lambda"], tolerance)
        assert_allclose(result.tables["sparse_loadings"].T, stored["W"], atol=tolerance)
        assert_allclose(table["variance_share"], stored["var_explained"], atol=tolerance)
        assert_allclose(
            table["contribution"], stored["contributions"]["alpha_beta"], atol=tolerance
        )
        assert_allclose(table["se"], stored["contributions"]["ab_se"], 0.25)


def test_spcma_chooses_its_own_penalty_with_gamma():
    result = jaxmed.spcma(reference.first_forty(), n_components=2, penalty="fused", gamma=1)
    assert result.tables["components"]["n_loadings"].between(1, 39).all()


def test_analytic_tests_match_the_authors_package():
    stored, study = reference.stored("spcma/spcma_author.json"), reference.first_forty()
    options = {"n_components": 5, "variance": "marginal", "bootstrap": False, "as_published": True}
    results = {
        "pca": jaxmed.huang_pan(study, **options),
        "spca": jaxmed.spcma(study, penalty="fused", **options),
    }
    for key, result in results.items():
        table = result.tables["components"][
            ["contribution", "p_value", "lower", "upper", "q_value"]
        ]
        assert_allclose(table.T, list(stored[key]["indirect"].values()), atol=1e-8)
        expected = [stored[key]["indirect_total"][name] for name in ("estimate", "LB", "UB")]
        assert_allclose(result.effects.loc["indirect"], expected, atol=1e-8)


@pytest.mark.parametrize("working_set_size", [8, 60])
def test_knots_are_optimal_with_more_columns_than_rows(working_set_size, monkeypatch):
    monkeypatch.setattr(knots_module, "WORKING_SET_SIZE", working_set_size)
    rng = np.random.default_rng(0)
    design = rng.normal(size=(30, 60))
    gram, target = design.T @ design + 1e-4 * np.eye(60), design.T @ rng.normal(size=30)
    knots = lasso_knots(gram, target, 2000)
    gradients = (target - knots.solutions @ gram) / knots.lambdas[:, None]
    assert knots.is_complete
    assert len(knots.lambdas) > 60
    assert np.abs(gradients).max() < 1 + 1e-5
    active = knots.solutions != 0
    assert_allclose(gradients[active], np.sign(knots.solutions[active]), atol=1e-5)


@pytest.mark.parametrize("max_steps", [70, 2000])
@pytest.mark.parametrize("working_set_size", [1, 12, 40])
def test_knots_do_not_depend_on_the_working_set(working_set_size, max_steps, monkeypatch):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(200, 150)).cumsum(axis=1) * rng.uniform(0.2, 5, 150)
    gram, target = design.T @ design, design.T @ rng.normal(size=200)
    expected = lasso_knots(gram, target, max_steps)
    monkeypatch.setattr(knots_module, "WORKING_SET_SIZE", working_set_size)
    actual = lasso_knots(gram, target, max_steps)
    assert ((expected.solutions[:-1] != 0) & (expected.solutions[1:] == 0)).any()
    assert actual.is_complete == expected.is_complete == (max_steps == 2000)
    assert_allclose(actual.lambdas, expected.lambdas, 1e-7)
    assert_allclose(actual.solutions, expected.solutions, atol=1e-8)
    forms = np.vecdot(actual.solutions @ gram, actual.solutions)
    assert_allclose(actual.quadratic_forms, forms, atol=1e-7)


def test_knots_fall_back_to_all_columns_if_the_factorisation_fails(monkeypatch):
    rng = np.random.default_rng(2)
    design = rng.normal(size=(80, 50))
    gram, target = design.T @ design, design.T @ rng.normal(size=80)
    expected, cholesky = lasso_knots(gram, target, 2000), linalg.cholesky
    monkeypatch.setattr(knots_module, "WORKING_SET_SIZE", 8)
    monkeypatch.setattr(linalg, "cholesky", lambda matrix, **options: cholesky(-matrix, **options))
    assert_allclose(lasso_knots(gram, target, 2000).solutions, expected.solutions, atol=1e-10)


def standardised():
    table = reference.samples()[["x", "y"]].join(reference.mediators().iloc[:, :40])
    values = ((table - table.mean()) / table.std()).to_numpy()
    x, rest = values[:, 0], values[:, 1:]
    slopes = x @ rest / (x @ x)
    residuals = rest - np.outer(x, slopes)
    products = residuals.T @ residuals
    return values, slopes[1:], Products(products[1:, 1:], products[0, 1:], products[0, 0])


def test_effects_of_hdmed_s_direction():
    stored, (values, *_) = reference.stored("hdmm/hdmed_hdmm.json"), standardised()
    score = values[:, 2:] @ stored["w"]
    row = jaxmed.single(
        exposure=values[:, 0], outcome=values[:, 1], mediators=score
    ).mediators.iloc[0]
    found = row[["alpha", "beta", "contribution", "direct"]].astype(float)
    assert_allclose(found, [stored[name] for name in ("alpha", "beta", "indirect", "direct")], 1e-9)


@pytest.mark.parametrize("objective", ["likelihood", "indirect"])
def test_hdmm_reaches_the_optimum_of_a_general_optimiser(objective, precision):
    _, alpha, products = standardised()
    result = jaxmed.hdmm(reference.first_forty(), objective=objective, as_published=True)
    found = result.mediators["weight"].to_numpy()
    start = found + np.random.default_rng(0).normal(0, 0.1, 40)
    again, _ = optimise(start, np.eye(40), alpha, products, products, objective=objective)
    assert abs(found @ again) == pytest.approx(1, abs=1e-8)
    assert (
        float(loss(objective, found, alpha, products, products))
        <= loss(objective, again, alpha, products, products) + 1e-12
    )
    if objective == "indirect":
        units = reference.samples()["x"].std() / reference.samples()["y"].std()
        assert result.effects.at["indirect", "estimate"] * units == pytest.approx(0.73, abs=0.005)


def test_hdmm_s_second_direction_maximises_its_likelihood():
    values, *_ = standardised()
    x, y, mediators = values[:, 0], values[:, 1], values[:, 2:8]
    result = jaxmed.hdmm(
        exposure=x, outcome=y, mediators=mediators, n_directions=2, as_published=True
    )
    first, second = result.tables["weights"].to_numpy().T
    others = linalg.null_space(first[None])

    def misfit(v):
        score = mediators @ others @ v / np.linalg.norm(v)
        outcome_model = np.column_stack([x, mediators @ first, score])
        return np.log(np.linalg.lstsq(x[:, None], score)[1] * np.linalg.lstsq(outcome_model, y)[1])[
            0
        ]

    assert first @ second == pytest.approx(0, abs=1e-10)
    assert misfit(second @ others) <= optimize.minimize(misfit, np.ones(5)).fun + 1e-9
