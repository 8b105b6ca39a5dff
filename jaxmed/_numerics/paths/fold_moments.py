"""Moments of a (P, N) matrix on `B` sets of rows, such as the training sets of `B` folds.

Columns beyond the last row are zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._numerics.linalg.gram import gram_matrix, inner_products
from jaxmed._runtime.kernels import kernel

# A column of mean square 1 with less variance than this on some rows is constant there.
LEAST_VARIANCE = 1e-6


class Moments(NamedTuple):
    weights: Array  # (B, N) each set's rows, with a sum of 1
    means: Array  # (B, P)
    inverse_scales: Array  # (B, P) 0 for a constant column


@kernel
def column_moments(matrix: Array, weights: Array) -> Moments:
    weights = weights.astype(matrix.dtype)
    means = inner_products(weights, matrix)
    variances = lax.map(lambda row: jnp.sum(matrix**2 * row, axis=1), weights) - means**2
    return Moments(weights, means, jnp.where(variances > LEAST_VARIANCE, lax.rsqrt(variances), 0))


@kernel
def scaled_products(matrix: Array, moments: Moments, vectors: Array) -> Array:
    """(B, L, P) covariances of (B, L, N) `vectors` with the columns, scaled within each set."""
    weights, vectors = moments.weights[:, None], vectors.astype(matrix.dtype)
    centred = (vectors - jnp.sum(vectors * weights, axis=2, keepdims=True)) * weights
    return inner_products(centred, matrix) * moments.inverse_scales[:, None]


@kernel
def working_grams(
    matrix: Array, moments: Moments, columns: Array, left_out: Array | None = None
) -> Array:
    """(B, W, W) correlations of the `columns`.

    Unless every set has all rows, `left_out` (B, H) has those that it lacks, and then -1. Each row
    must be left out by exactly one set.
    """
    block = matrix[columns]
    if left_out is None:
        sums = gram_matrix(block)[None]
    else:
        folds = lax.map(lambda rows: gram_matrix(block[:, rows] * (rows >= 0)), left_out)
        # Subtracting a fold from the whole would lose the other rows beside an outlier.
        sums = jnp.tensordot(1 - jnp.eye(len(folds), dtype=folds.dtype), folds, 1)
    means, inverse = moments.means[:, columns, None], moments.inverse_scales[:, columns, None]
    covariances = sums * jnp.max(moments.weights, axis=1)[:, None, None] - means * means.mT
    return covariances * inverse * inverse.mT


@kernel
def fitted_values(matrix: Array, moments: Moments, columns: Array, coefficients: Array) -> Array:
    """(B, L, N) on all rows, from (B, L, W) coefficients of scaled columns. Sets have mean 0."""
    weights = coefficients.astype(matrix.dtype) * moments.inverse_scales[:, None, columns]
    offsets = jnp.sum(weights * moments.means[:, None, columns], axis=2, keepdims=True)
    return weights @ matrix[columns] - offsets
