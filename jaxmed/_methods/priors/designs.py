"""Two representations of the outcome regression y = M beta + error, for coordinate updates.

Each defines a residual vector `target - beta @ matrix`, so that a change of one beta subtracts a
multiple of one row. Matrices are float32, and residuals are accumulated in float64.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._methods.priors.row_updates import subtract_rows
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.memory import fits_in_memory

WINDOW = 64
GRAM_TILE_SIZE = 1024
# The Gram matrix is at most this many times the size of the mediators' matrix.
MAX_GRAM_SIZE_RATIO = 2
# A typical relative error of a float32 Gram matrix is a few times the unit roundoff.
GRAM_ROUNDING_ERROR = 2.0**-22
# The limit on the effect of that error on a draw, in posterior standard deviations.
MAX_GRAM_ERROR = 0.02


class SampleDesign(NamedTuple):
    """The residual is y - M beta. A sweep reads all of M, in `V` windows of `W` mediators."""

    matrix: Array  # (P, N) M'
    target: Array  # (N,) y
    window_grams: Array  # (V, W, W) the diagonal blocks of M'M

    @property
    def gram_diagonal(self) -> Array:
        return jnp.diagonal(self.window_grams, axis1=1, axis2=2).ravel().astype(float)

    def compute_residual_squares(self, beta: Array, residual: Array) -> Array:
        return residual @ residual

    def compute_inner_product(self, beta: Array, fitted: Array, residual: Array) -> Array:
        """Return (M `beta`)' r, where `fitted` is `beta @ matrix` and `residual` represents r."""
        return fitted @ residual


class GramDesign(NamedTuple):
    """The residual is M'(y - M beta). A sweep reads only the rows of the betas that change."""

    matrix: Array  # (P, P) M'M
    target: Array  # (P,) M'y
    gram_diagonal: Array  # (P,)
    outcome_squares: Array  # () y'y

    def compute_residual_squares(self, beta: Array, residual: Array) -> Array:
        return jnp.maximum(self.outcome_squares - beta @ (self.target + residual), 0)

    def compute_inner_product(self, beta: Array, fitted: Array, residual: Array) -> Array:
        """Return (M `beta`)' r, where `fitted` is `beta @ matrix` and `residual` represents r."""
        return beta @ residual

    def is_accurate(self, beta: np.ndarray, variance: np.ndarray, sample_count: float) -> bool:
        """Return whether rounding is negligible at `beta` (..., P) and error `variance` (...).

        The residual sum of squares is a difference, which loses digits if the fit is nearly exact.
        """
        terms = np.asarray(self.outcome_squares) + beta**2 @ np.asarray(self.gram_diagonal)
        posterior_sd = variance * np.sqrt(2 * sample_count)
        return bool(np.all(GRAM_ROUNDING_ERROR * terms <= MAX_GRAM_ERROR * posterior_sd))


type Design = SampleDesign | GramDesign


def compute_residual(design: Design, beta: Array) -> Array:
    return subtract_rows(design.target, beta, design.matrix)


def build_sample_design(matrix: np.ndarray, outcome: np.ndarray) -> SampleDesign:
    windows = matrix.reshape(-1, min(WINDOW, len(matrix)), matrix.shape[1])
    return SampleDesign(*jax.device_put((matrix, outcome, windows @ windows.mT)))


def _compute_gram(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix @ matrix.T`, from the tiles of its lower triangle, in worker threads."""
    gram = np.empty((len(matrix), len(matrix)), matrix.dtype)

    def fill_tile(tile: tuple[slice, ...]) -> None:
        rows, columns = tile
        products = matrix[rows] @ matrix[columns].T
        gram[rows, columns], gram[columns, rows] = products, products.T

    tiles = list(combinations_with_replacement(steps(len(matrix), GRAM_TILE_SIZE), 2))
    run_overlapped(fill_tile, tiles)
    return gram


def is_gram_affordable(matrix: np.ndarray) -> bool:
    """Return whether the Gram matrix of `matrix` (P, N) is small enough, with a temporary copy."""
    size, sample_count = matrix.shape
    byte_count = 2 * matrix.itemsize * size**2
    return size <= MAX_GRAM_SIZE_RATIO * sample_count and fits_in_memory(byte_count)


def build_gram_design(matrix: np.ndarray, outcome: np.ndarray) -> GramDesign:
    gram = _compute_gram(matrix)
    products = np.einsum("pn,n->p", matrix, outcome)
    diagonal = np.diagonal(gram).astype(float)
    arrays = (gram, products, diagonal, outcome @ outcome)
    return GramDesign(*jax.device_put(arrays))
