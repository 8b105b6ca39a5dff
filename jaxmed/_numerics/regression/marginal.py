"""Regressions of many columns, one at a time, on the exposures and covariates.

Rows are padded with zeros to `N`, and multiplied by the roots of their sampling weights. There are
`k` fixed terms: the intercept, the covariates and `E` exposures.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmed._numerics.regression import sandwich
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.uploads import DeviceMatrix


class FixedTerms(NamedTuple):
    basis: Array  # (k, N) orthonormal, the intercept first; then zeros for padding
    n_rows: Array  # ()
    clusters: sandwich.Clusters | None

    @property
    def is_term(self) -> Array:
        return jnp.any(self.basis != 0, axis=1)


class Slope(NamedTuple):
    """How one exposure's coefficient is found. Several are stacked."""

    weights: Array  # (N,) a column's product with these is its slope on the exposure
    robust_weights: Array  # (N,) a residual times these gives the terms of the robust variance
    robust_df: Array  # ()


class MarginalFits(NamedTuple):
    """In units where each column's residual has mean square 1."""

    scale: Array  # (B,) that unit, in the column's own
    slope: Array  # (E, B)
    robust_se: Array  # (E, B)
    link: Array | None = None  # (B,) the column's slope in the outcome's regression on it alone
    link_se: Array | None = None  # (B,) robust, before any correction for degrees of freedom


@kernel
def robust_slopes(terms: FixedTerms, root_weights: Array, each_weights: Array) -> Slope:
    def slope(weights: Array) -> Slope:
        inflated = sandwich.undo_leverage(terms.basis, weights, terms.clusters)
        weighted = (weights * root_weights, inflated * root_weights)
        return Slope(weights, inflated, sandwich.satterthwaite_df(*weighted, terms.clusters))

    return jax.vmap(slope)(each_weights)


def fixed_terms(
    design: np.ndarray,
    n_rows: int,
    clusters: sandwich.Clusters | None,
    n_exposures: int,
    size: int,
    held: np.ndarray | None = None,
) -> tuple[FixedTerms, Slope]:
    """Factorise the design, of full rank, whose last columns are the exposures. `k` is `size`.

    The slopes are also adjusted for any `held` column, which stays in the residuals.
    """
    (basis, triangle), last = np.linalg.qr(design), slice(-n_exposures, None)
    terms = jax.device_put(FixedTerms(pad(basis.T, size, len(design)), np.int64(n_rows), clusters))  # type: ignore[arg-type]
    if held is not None:
        basis, triangle = np.linalg.qr(np.column_stack([held, design]))
    weights = np.linalg.solve(triangle[last, last], basis.T[last])
    return terms, robust_slopes(terms, design[:, 0], weights)


def residualise(rows: Array, basis: Array) -> Array:
    """What is left of each row after projection on the orthonormal rows of `basis`."""
    return rows - (rows @ basis.T) @ basis


@partial(kernel, static_argnames="dtype")
def marginal_fits(
    columns: Array, terms: FixedTerms, slopes: Slope, outcome: Array | None, *, dtype: DTypeLike
) -> tuple[Array, MarginalFits]:
    """Fit each of the (N, B) columns in float64. Also return their (B, N) scaled residuals.

    Links are found if `outcome`, an (N,) residual of mean square 1, is given.
    """
    projections = terms.basis @ columns
    residuals = columns - terms.basis.T @ projections
    scale = jnp.sqrt(jnp.sum(residuals**2, axis=0) / terms.n_rows)

    def robust_variance(weights: Array) -> Array:
        if terms.clusters is None:
            # The same sum, without the cost of transposing.
            return jnp.sum((residuals * weights[:, None]) ** 2, axis=0)
        return sandwich.variance_of_sum(residuals.T * weights, terms.clusters)

    variance = jnp.stack([robust_variance(weights) for weights in slopes.robust_weights])
    inverse = jnp.where(scale > 0, 1 / scale, 0)
    slope = slopes.weights @ columns
    # Transposing is slow, so it is done on the narrow values alone.
    scaled = jax.lax.optimization_barrier((residuals * inverse).astype(dtype))
    fits = MarginalFits(scale, slope * inverse, jnp.sqrt(variance) * inverse)
    if outcome is not None:
        link = outcome @ residuals * inverse / terms.n_rows
        scores = residuals * (outcome[:, None] - residuals * (link * inverse))
        link_se = jnp.sqrt(jnp.sum(scores**2, axis=0)) * inverse / terms.n_rows
        fits = fits._replace(link=link, link_se=link_se)
    return scaled.T, fits


@partial(kernel, static_argnames=("shape",))
def slice_columns(
    matrix: DeviceMatrix, root_weights: Array, start: ArrayLike, *, shape: tuple[int, int]
) -> Array:
    """Return the (N, B) input of `marginal_fits`, from the raw columns from index `start` on."""
    block = matrix.values.at[:, start + jnp.arange(shape[1])].get(mode="fill", fill_value=0)
    block = (block - block[0].astype(float)) * root_weights[:, None]
    return jnp.pad(block, ((0, shape[0] - len(block)), (0, 0)))


@partial(kernel, static_argnames=("shape", "dtype"))
def empty_rows(*, shape: tuple[int, int], dtype: str) -> Array:
    return jnp.zeros(shape, dtype)


@partial(kernel, donate_argnames="matrix")
def write_rows(matrix: Array, rows: Array, start: ArrayLike) -> Array:
    """Fill part of a large matrix in place."""
    return jax.lax.dynamic_update_slice_in_dim(matrix, rows, start, axis=0)


def spread(values: Array, rows: Array, n_padded: int) -> Array:
    """From (..., H) on `rows` to (..., N), with zeros in the other rows."""
    wide = jnp.zeros((n_padded, *values.shape[:-1]), values.dtype)
    return jnp.moveaxis(wide.at[rows].add(jnp.moveaxis(values, -1, 0)), 0, -1)


class HalfTerms(NamedTuple):
    """The fixed terms on a subset of `H` rows, where some may vanish or coincide."""

    basis: Array  # (k, H) orthonormal, or zero for each term that is lost
    rotation: Array  # (k, k) from the basis on all rows to orthogonal terms on these
    inverse_lengths: Array  # (k,) of those terms; 0 for one that is lost

    @property
    def rank(self) -> Array:
        return jnp.sum(self.inverse_lengths > 0)

    def slope_weights(self, terms: FixedTerms, slope: Slope) -> Array:
        """(H,) for the slope on these rows; NaN if the exposure is lost."""
        direction = (terms.basis @ slope.weights) @ self.rotation
        lost = jnp.sum(jnp.where(self.inverse_lengths > 0, 0, direction**2))
        weights = (direction * self.inverse_lengths) @ self.basis
        return jnp.where(lost < 1e-10 * jnp.sum(direction**2), weights, jnp.nan)


def half_terms(terms: FixedTerms, rows: Array, present: Array) -> HalfTerms:
    """Restrict the fixed terms to `rows`, of which `present` marks those that are not padding."""
    subset = terms.basis[:, rows] * present
    squares, rotation = jnp.linalg.eigh(subset @ subset.T)
    inverse = jnp.where(squares > 1e-10, jax.lax.rsqrt(squares), 0)
    return HalfTerms((rotation * inverse).T @ subset, rotation, inverse)
