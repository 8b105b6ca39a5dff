"""Inverting a Gram matrix whose columns may be padding, or depend on each other."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike, DTypeLike

from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.triangular import dispatch_to_blas, write_inverse_cholesky

# Safely above the 1e-14 of its variance that a dependent column keeps if it came in float32.
LEAST_NEW_VARIATION = 1e-9
LARGEST_WHOLE = 1024


def masked(square: Array, kept: Array) -> Array:
    """The identity in the rows and columns that are not kept."""
    return jnp.where(kept & kept[:, None], square, jnp.eye(len(kept)))


def _inverse_factor(square: Array) -> Array:
    """Return the inverse of the lower Cholesky factor of `square`."""
    return dispatch_to_blas(_invert_by_halves, write_inverse_cholesky, square)


def _invert_by_halves(square: Array) -> Array:
    """As `_inverse_factor`, with most of the work in matrix products, which XLA does faster."""
    if len(square) <= LARGEST_WHOLE:
        identity = jnp.eye(len(square), dtype=square.dtype)
        return solve_triangular(jnp.linalg.cholesky(square), identity, lower=True)
    half = len(square) // 2
    first = _invert_by_halves(square[:half, :half])
    cross = square[half:, :half] @ first.T
    second = _invert_by_halves(square[half:, half:] - gram_matrix(cross))
    return jnp.block([[first, jnp.zeros_like(cross.T)], [-second @ (cross @ first), second]])


def inverse_root(gram: Array, kept: Array, dtype: DTypeLike = float) -> Array:
    """Lower triangular, with `root.T @ root` the inverse of `gram` on the kept columns, else 0."""
    return _inverse_factor(masked(gram, kept).astype(dtype)) * kept


def _is_determined(root: Array) -> Array:
    """Whether a column and the earlier ones have a sum, with weights of length 1, that is zero."""
    return ~(jnp.sum(root**2, axis=1) * LEAST_NEW_VARIATION < 1)


def independent(gram: Array, wanted: Array) -> Array:
    """The wanted columns that earlier ones do not determine. Columns have mean square about 1."""
    ridge = 1e-12 * jnp.eye(len(gram))
    pivots = jnp.diag(jnp.linalg.cholesky(masked(gram, wanted) + ridge))
    kept = wanted & (pivots**2 > LEAST_NEW_VARIATION)
    # The ridge leaves a large pivot to a column that is a small difference of two others.
    return kept & ~_is_determined(_inverse_factor(masked(gram, kept) + ridge))


def independent_root(gram: Array, wanted: Array, n_rows: ArrayLike) -> tuple[Array, Array]:
    """The `independent` columns and their `inverse_root`. `gram` has sums over `n_rows`."""

    def after_choosing() -> tuple[Array, Array]:
        kept = independent(gram / n_rows, wanted)
        return kept, inverse_root(gram, kept)

    root = inverse_root(gram, wanted)
    must_choose = jnp.any(_is_determined(root * jnp.sqrt(1.0 * n_rows)))
    return lax.cond(must_choose, after_choosing, lambda: (wanted, root))
