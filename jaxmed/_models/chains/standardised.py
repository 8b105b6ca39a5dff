"""Mediators on the scale that the Bayesian priors assume, read a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from jaxmed._runtime.blocks import steps, tiles
from jaxmed._study.design import orthonormal_basis

_BLOCK_CELLS = 1 << 23


def blocks(length: int, breadth: int) -> Iterator[slice]:
    """Cut `length` rows or columns of `breadth` elements into blocks for a Gram matrix.

    A block has about `_BLOCK_CELLS` elements, or twice as many as the Gram matrix if that is more.
    """
    return steps(length, max(_BLOCK_CELLS // breadth, 2 * breadth))


def standardise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns in float64 with mean 0 and standard deviation 1, and their former deviations."""
    centred = values - values.mean(axis=0, dtype=float)
    deviation = np.sqrt(np.einsum("i...,i...->...", centred, centred) / (len(values) - 1))
    centred /= deviation
    return centred, deviation


def covariate_basis(covariates: np.ndarray) -> np.ndarray:
    """Orthonormal columns (n, l + 1) that span the intercept and the covariates (n, l)."""
    return orthonormal_basis(list(covariates.T), len(covariates))[0]


@dataclass(frozen=True, eq=False)
class AdjustedMediators:
    """The standardised mediators' residuals on a `basis` (n, q), never all held at once.

    Attributes
    ----------
    raw : (n, p) in the user's units.
    means, deviations : (p,) of `raw`.
    loadings : (q, p) of the standardised mediators on the basis.
    """

    raw: np.ndarray
    basis: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    loadings: np.ndarray

    def block(
        self,
        rows: slice = slice(None),
        columns: slice | np.ndarray = slice(None),
        dtype: DTypeLike = float,
    ) -> np.ndarray:
        """Computed in float64, and then rounded to `dtype`."""
        raw, basis = self.raw[rows, columns], self.basis[rows]
        means, deviations = self.means[columns], self.deviations[columns]
        loadings = self.loadings[:, columns]
        values = np.empty_like(raw, dtype, subok=False)
        for tile_rows, tile_columns in tiles(raw):
            tile = raw[tile_rows, tile_columns] - means[tile_columns]
            tile /= deviations[tile_columns]
            tile -= basis[tile_rows] @ loadings[:, tile_columns]
            values[tile_rows, tile_columns] = tile
        return values

    def compute_cross_products(self, vectors: np.ndarray) -> np.ndarray:
        """(v, p) inner products with `vectors` (v, n), which must be orthogonal to `basis`."""
        return _compute_centred_moments(self.raw, self.means, vectors)[0] / self.deviations

    def slopes_on(self, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes and residual sums of squares, (p,) each, on an `exposure` adjusted likewise."""
        n, exposure_squares = len(self.raw), exposure @ exposure
        slopes = self.compute_cross_products(exposure[None])[0] / exposure_squares
        squares = n - 1 - (self.loadings**2).sum(axis=0) - slopes**2 * exposure_squares
        return slopes, np.maximum(squares, 0)


def _compute_centred_moments(
    mediators: np.ndarray, means: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `mediators - means`: inner products (v, p) with `vectors` (v, n), and sums of squares."""
    products, squares = np.zeros((len(vectors), len(means))), np.zeros(len(means))
    for rows, columns in tiles(mediators):
        centred = mediators[rows, columns] - means[columns]
        products[:, columns] += vectors[:, rows] @ centred
        squares[columns] += np.einsum("ij,ij->j", centred, centred)
    return products, squares


def adjust_mediators(mediators: np.ndarray, basis: np.ndarray) -> AdjustedMediators:
    """Standardise `mediators` (n, p), then project out `basis` (n, q)."""
    means = mediators.mean(axis=0, dtype=float)
    products, squares = _compute_centred_moments(mediators, means, basis.T)
    deviations = np.sqrt(squares / (len(mediators) - 1))
    return AdjustedMediators(mediators, basis, means, deviations, products / deviations)


def deviations(mediators: np.ndarray) -> np.ndarray:
    """(p,) standard deviations."""
    return adjust_mediators(mediators, np.empty((len(mediators), 0))).deviations
