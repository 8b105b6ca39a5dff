"""The BLAS forms of the linear-algebra primitives, with `MIN_BLAS_SIZE` lowered."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmed._io.inputs import prepare
from jaxmed._models.orthogonal import estimator, predictors, weights
from jaxmed._models.orthogonal.estimator import estimate_mediation
from jaxmed._models.residualised import residualise_study
from jaxmed._numerics.linalg import triangular
from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.inverse_root import independent_root, inverse_root

pytestmark = pytest.mark.usefixtures("precision")
ROWS = np.random.default_rng(0).normal(size=(12, 40))
LOWER = np.tril(ROWS[:, :12])


@pytest.fixture
def force_blas(monkeypatch):
    monkeypatch.setattr(triangular, "MIN_BLAS_SIZE", 12)


def compute_primitives(lower, rows):
    gram = gram_matrix(rows)
    return (
        gram,
        inverse_root(gram, np.ones(len(gram), bool), gram.dtype),
        triangular.multiply_triangular(lower, rows),
        triangular.multiply_triangular(lower, rows, transpose=True),
    )


def count_callbacks(lower, rows, platform):
    traced = jax.jit(partial(compute_primitives)).trace(lower, rows)
    return traced.lower(lowering_platforms=(platform,)).as_text().count("@xla_buffer_python")


def test_blas_primitives_equal_their_definitions(force_blas):
    gram = ROWS @ ROWS.T
    expected = (gram, np.linalg.inv(np.linalg.cholesky(gram)), LOWER @ ROWS, LOWER.T @ ROWS)
    actual = jax.jit(partial(compute_primitives))(LOWER, ROWS)
    for actual_matrix, expected_matrix in zip(actual, expected, strict=True):
        assert_allclose(actual_matrix, expected_matrix, atol=1e-12)


def test_only_large_float64_operands_on_a_cpu_use_blas(force_blas):
    assert count_callbacks(LOWER, ROWS, "cpu") == 4
    assert count_callbacks(LOWER, ROWS, "tpu") == 0
    assert count_callbacks(LOWER[:11, :11], ROWS[:11], "cpu") == 0
    assert count_callbacks(LOWER.astype(np.float32), ROWS.astype(np.float32), "cpu") == 0


def test_a_failed_factorisation_gives_nan():
    output = np.zeros((2, 2))
    triangular.write_inverse_cholesky(output, np.array([[1.0, 2.0], [2.0, 1.0]]))
    assert np.isnan(output).all()


def test_dependent_rows_are_excluded_from_the_blas_factor(force_blas):
    find_root = jax.jit(lambda gram, mask: independent_root(gram, mask, 40))
    rows, requested = ROWS.copy(), np.arange(12) != 2
    for noise_scale in (0, 1e-6):
        rows[9] = rows[1] - rows[3] + noise_scale * ROWS[9]
        gram = rows @ rows.T
        fitted, root = jax.device_get(find_root(gram, requested))
        assert np.flatnonzero(~fitted).tolist() == [2, 9]
        assert_allclose(root @ gram @ root.T, np.diag(fitted * 1.0), atol=1e-10)


@pytest.mark.slow
def test_the_fit_of_all_mediators_is_the_same_with_blas(monkeypatch):
    rng = np.random.default_rng(0)
    exposure, covariates = rng.normal(size=120), rng.normal(size=(120, 2))
    mediators = rng.normal(size=(120, 30)).cumsum(axis=1) + 0.5 * exposure[:, None]
    outcome = mediators[:, 0] + covariates[:, 0] + rng.normal(size=120) * np.exp(exposure / 2)
    study = prepare(exposure=exposure, mediators=mediators, outcome=outcome, covariates=covariates)
    residualised = residualise_study(study, np.float64)
    (expected,) = estimate_mediation(residualised, fit_all=True)

    def retrace(kernel):
        """Bypass the caches of programs, whose keys do not include `MIN_BLAS_SIZE`."""
        return lambda *args, **static: jax.jit(partial(kernel.__wrapped__, **static))(*args)

    monkeypatch.setattr(triangular, "MIN_BLAS_SIZE", 12)
    monkeypatch.setattr(predictors, "fit_on_all_rows", retrace(predictors.fit_on_all_rows))
    monkeypatch.setattr(estimator, "estimate_all", retrace(estimator.estimate_all))
    (actual,) = estimate_mediation(residualised, fit_all=True)
    assert weights._precompute_term_weights(actual.layer.fit) is not None
    assert_allclose(actual.weights, expected.weights, atol=1e-11)
    assert_allclose(actual.estimates, expected.estimates, rtol=1e-9, atol=1e-11)
    actual_effects, expected_effects = actual.effects(0.95), expected.effects(0.95)
    for name, interval in expected_effects.items():
        assert_allclose(actual_effects[name], interval, rtol=1e-9)
