"""The forms that kernels take for thousands of columns, with their limits lowered."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed._methods.hima import debiased
from jaxmed._models import residualised
from jaxmed._numerics.linalg import gram, inverse_root
from jaxmed._numerics.linalg.matrix import gathered
from jaxmed._numerics.paths import lasso
from jaxmed._numerics.paths.fold_moments import column_moments, working_grams
from jaxmed._numerics.paths.plain_paths import Limits, gram_paths
from jaxmed._runtime.blocks import pad
from tests import reference_study as reference

pytestmark = pytest.mark.usefixtures("precision")


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(gram, "LEAST_TILE", 3)
    monkeypatch.setattr(inverse_root, "LARGEST_WHOLE", 10)


def correlated_rows(count, length=60):
    rng = np.random.default_rng(count)
    rows = rng.normal(size=(count, length)) + rng.normal(size=length)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / rows.std(axis=1, keepdims=True)


@pytest.mark.parametrize("count", [8, 9, 11, 25, 41])
def test_tiles_make_the_whole_gram_matrix(small_limits, count):
    rows = correlated_rows(count)
    assert_allclose(gram.gram_matrix(jax.device_put(rows)), rows @ rows.T, atol=1e-12)


@pytest.mark.parametrize("dependent", [[], [5], [30]])
@pytest.mark.slow
def test_a_root_by_halves_inverts_the_independent_columns(small_limits, dependent):
    rows, wanted = correlated_rows(37), np.arange(37) != 20
    rows[dependent] = rows[1] - rows[3]
    products, expected = rows @ rows.T, wanted & ~np.isin(np.arange(37), dependent)
    kept, root = map(np.asarray, inverse_root.independent_root(products, wanted, 60))
    assert kept.tolist() == expected.tolist()
    inverse, inside = np.zeros_like(products), np.ix_(kept, kept)
    inverse[inside] = np.linalg.inv(products[inside])
    assert_allclose(root.T @ root, inverse, atol=1e-10)


@pytest.mark.slow
def test_a_thousand_mediators_fitted_together_equal_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    mediators = correlated_rows(1500, 2000).T + 0.1 * x[:, None]
    y = x + mediators[:, :5].sum(axis=1) + rng.normal(size=2000)
    design = np.column_stack([mediators, x, np.ones(2000)])
    result = jaxmed.multivariate(exposure=x, mediators=mediators, outcome=y)
    expected = np.linalg.solve(design.T @ design, design.T @ y)
    assert_allclose(result.mediators["beta"], expected[:-2], atol=1e-9)
    assert_allclose(result.effects.at["direct", "estimate"], expected[-2], atol=1e-9)


def fold_grams(rows):
    matrix, sets = pad(rows, len(rows), 64), lasso.training_rows(lasso.draw_folds(60, 0), 64)
    moments = column_moments(matrix, sets / sets.sum(axis=1, keepdims=True))
    grams = working_grams(matrix, moments, np.arange(len(rows)), lasso.left_out_rows(sets))
    return np.asarray(grams), sets[:, :60]


def test_each_fold_has_the_correlations_of_its_own_rows():
    rows = correlated_rows(12)
    for found, own in zip(*fold_grams(rows), strict=True):
        assert_allclose(found, np.corrcoef(rows[:, own]), atol=1e-12)


def test_an_outlying_sample_does_not_spoil_the_fold_without_it():
    rows = correlated_rows(12)
    rows[:, 7] = 3000
    rows = (rows / rows.std(axis=1, keepdims=True)).astype(np.float32)
    for found, own in zip(*fold_grams(rows), strict=True):
        assert_allclose(found, np.corrcoef(rows[:, own]), atol=1e-5)


@pytest.mark.parametrize("is_shared", [False, True])
def test_paths_in_threads_equal_those_in_one_call(monkeypatch, is_shared):
    monkeypatch.setattr(lasso, "LEAST_WIDTH_FOR_THREADS", 1)
    monkeypatch.setattr(lasso, "LANES_OF_ONE_GRAM", 4)
    grams, _ = fold_grams(correlated_rows(12))
    targets = grams[:, 0] * np.linspace(0.5, 1, 10)[:, None]
    lambdas = np.broadcast_to([[0.3], [0.1]], (10, 2, 12))
    problem = (grams[0] if is_shared else grams, targets, 0 * targets, lambdas, Limits(1e-9, 12))
    found, expected = lasso.lasso_paths(*problem), gram_paths(*problem)
    assert np.count_nonzero(expected.solutions.coefficients) >= 20
    assert_allclose(found.solutions.coefficients, expected.solutions.coefficients, atol=1e-12)


@pytest.mark.slow
def test_nodewise_fits_in_float32_give_the_same_estimates(monkeypatch):
    expected = jaxmed.hima2(reference.study(), as_published=True).mediators
    monkeypatch.setattr(debiased, "WIDEST_EXACT", 0)
    found = jaxmed.hima2(reference.study(), as_published=True).mediators
    assert_allclose(found[["beta", "beta_se"]], expected[["beta", "beta_se"]], atol=1e-5)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("covariate_count", [2, 20])
def test_streamed_rows_equal_the_stored_ones(covariate_count, order, monkeypatch):
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(120, covariate_count))
    mediators = 100 + rng.normal(size=(120, 30)) + covariates[:, :1]
    study = jaxmed.prepare(
        exposure=rng.normal(size=120),
        mediators=np.asarray(mediators, order=order),
        outcome=rng.normal(size=120),
        covariates=covariates,
        weights=rng.uniform(1, 2, 120),
    )
    expected = residualised.for_many_passes(study).matrix
    monkeypatch.setattr(residualised, "_should_stream", lambda *_: True)
    streamed = residualised.for_many_passes(study)
    assert streamed.reader is not None
    assert_allclose(gathered(streamed.matrix, np.arange(32)), expected, atol=1e-6)
