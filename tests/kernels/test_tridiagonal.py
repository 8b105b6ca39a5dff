from unittest.mock import patch

import numpy as np
import pytest
from scipy import linalg

from jaxmed import JaxmedError
from jaxmed._numerics.linalg import tridiagonal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["full_rank", "singular", "diagonal"])
def test_the_stages_give_an_orthonormal_eigenbasis(dtype, kind, monkeypatch):
    monkeypatch.setattr(tridiagonal, "REFLECTOR_BLOCK_SIZE", 16)
    rows = np.random.default_rng(0).normal(size=(70, 20 if kind == "singular" else 100))
    matrix = (np.diag(rows[:, 0] ** 2) if kind == "diagonal" else rows @ rows.T).astype(dtype)
    original, tolerance = matrix.copy(), 100 * np.finfo(dtype).eps
    values, vectors = tridiagonal.decompose_by_tridiagonalisation(matrix)
    np.testing.assert_array_equal(matrix, original)
    assert vectors.dtype == dtype and (np.diff(values) >= 0).all()
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(70), atol=tolerance)
    np.testing.assert_allclose(vectors * values @ vectors.T, matrix, atol=tolerance * values[-1])


@pytest.mark.parametrize("kind", ["separated", "repeated", "diagonal"])
def test_leading_float32_eigenvectors_are_orthonormal(kind):
    rng = np.random.default_rng(0)
    expected = np.arange(1.0, 71) if kind != "repeated" else np.arange(1.0, 15).repeat(5)
    basis = np.eye(70) if kind == "diagonal" else np.linalg.qr(rng.normal(size=(70, 70)))[0]
    matrix = np.diag(expected) if kind == "repeated" else basis * expected @ basis.T
    solver = tridiagonal._find_by_inverse_iteration
    with patch.object(tridiagonal, solver.__name__, wraps=solver) as inverse_iteration:
        values, vectors = tridiagonal.decompose_by_tridiagonalisation(
            matrix.astype(np.float32), lambda _: 20, np.float64
        )
    assert inverse_iteration.called == (kind != "repeated")
    tolerance = 100 * np.finfo(np.float32).eps
    np.testing.assert_allclose(values, expected, atol=tolerance * expected[-1])
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(20), atol=tolerance)
    np.testing.assert_allclose(matrix @ vectors, vectors * values[-20:], atol=tolerance * 70)


def test_inverse_iteration_returns_no_subnormal_entries():
    diagonal, off_diagonal = np.arange(70.0), np.ones(69)
    values = linalg.eigvalsh_tridiagonal(diagonal, off_diagonal)
    vectors = tridiagonal._find_by_inverse_iteration(diagonal, off_diagonal, values, np.float32)
    assert np.abs(vectors[vectors != 0]).min() > np.sqrt(np.finfo(np.float32).tiny)


def test_a_lapack_failure_is_an_error():
    with pytest.raises(JaxmedError, match="dpotrf returned info=1"):
        tridiagonal._call_lapack("dpotrf", b"L", 2, -np.eye(2), 2)
