"""Filling a mediator's missing cells with its regression on the exposure and covariates.

This is the first of two steps; `borrowing` then moves the cells off the fitted line. The outcome
takes part in neither: it would put its own noise into the mediator and bias beta.
"""

from typing import NamedTuple

import numpy as np

from jaxmed._runtime.blocks import TILE_CELLS, steps
from jaxmed._study.exposures import Exposure
from jaxmed._study.screening import is_outcome_copy

# An eigenvalue of a Gram matrix that is the identity when no row is missing.
UNOBSERVED_DIRECTION = 1e-9


class FillingModel(NamedTuple):
    """The mediator model, with every row multiplied by the root of its weight."""

    basis: np.ndarray  # (n, k) orthonormal
    exposures: np.ndarray  # (k, e) unit vectors: each exposure, given all other terms
    root_weights: np.ndarray  # (n,)


def filling_model(
    basis: np.ndarray, exposures: list[Exposure], weights: np.ndarray | None
) -> FillingModel:
    """From an unweighted orthonormal `basis` that ends with the exposures."""
    root_weights = np.ones(len(basis)) if weights is None else np.sqrt(weights)
    weighted_basis = basis * root_weights[:, None]
    basis, e = np.linalg.qr(weighted_basis)[0], len(exposures)
    values = np.array([one.values - one.values.mean() for one in exposures]) * root_weights
    coordinates = values @ basis[:, -e:]
    directions = np.linalg.inv(coordinates)
    directions /= np.linalg.norm(directions, axis=0)
    return FillingModel(basis, np.pad(directions, ((basis.shape[1] - e, 0), (0, 0))), root_weights)


class Imputed(NamedTuple):
    """For each filled column."""

    columns: np.ndarray
    missing: np.ndarray  # a row of n for each column
    alpha_variance: np.ndarray  # for each exposure: on the observed rows, relative to all rows
    freedom: np.ndarray  # of the residuals on the observed rows
    is_estimable: np.ndarray  # whether the observed rows determine alpha and its standard error
    copies_outcome: np.ndarray  # on the observed rows; filling would hide it


def _observed_gram(basis: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """(b, k, k): the Gram matrix of the orthonormal `basis` on the observed rows of b columns."""
    rows = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
    lost = basis[rows] * np.take_along_axis(missing, rows, axis=1)[..., None]
    return np.eye(basis.shape[1]) - lost.mT @ lost


def _fill(
    block: np.ndarray, columns: np.ndarray, model: FillingModel, outcome: np.ndarray
) -> Imputed:
    """Fill the (b, n) float64 `block`, a row for each of `columns`, in place."""
    basis, missing = model.basis, np.isnan(block)
    n_observed = (~missing).sum(axis=1)
    eigenvalues, vectors = np.linalg.eigh(_observed_gram(basis, missing))
    # A level of a covariate may have no observed row; it then gets no effect of its own.
    is_observed = eigenvalues > UNOBSERVED_DIRECTION
    reciprocals = np.divide(1, eigenvalues, out=np.zeros_like(eigenvalues), where=is_observed)
    inverse = (vectors * reciprocals[:, None, :]) @ vectors.mT

    def fit(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets = targets * model.root_weights
        moments = np.where(missing, 0, targets) @ basis
        fitted = np.einsum("bij,bj->bi", inverse, moments) @ basis.T
        return fitted, np.where(missing, 0, targets - fitted)

    # R's NA is a signalling NaN, which some operations take for an error, and fmax for a maximum.
    block[missing] = np.nan
    centre = np.fmax.reduce(block, axis=1, keepdims=True)
    centre += np.nanmean(block - centre, axis=1, keepdims=True)
    fitted, residual = fit(block - centre)
    np.copyto(block, centre + fitted / model.root_weights, where=missing)

    _, outcome_residual = fit(outcome)
    lengths = np.vecdot(residual, residual) * np.vecdot(outcome_residual, outcome_residual)
    freedom = n_observed - is_observed.sum(axis=1)
    exposure_unobserved = ((model.exposures.T @ vectors) ** 2 * ~is_observed[:, None]).sum((1, 2))
    return Imputed(
        columns=columns,
        missing=missing,
        alpha_variance=np.sum(model.exposures * (inverse @ model.exposures), axis=1),
        freedom=freedom,
        is_estimable=(freedom > 1) & (exposure_unobserved < UNOBSERVED_DIRECTION),
        copies_outcome=is_outcome_copy(np.vecdot(residual, outcome_residual), lengths),
    )


def impute(
    values: np.ndarray, columns: np.ndarray, model: FillingModel, outcome: np.ndarray
) -> Imputed:
    """Fill `columns` of `values` in place."""
    pieces = []
    for step in steps(len(columns), 8 * TILE_CELLS // model.basis.size):
        block_columns = columns[step]
        block = values[:, block_columns].T
        block = np.ascontiguousarray(block, dtype=np.float64)
        pieces.append(_fill(block, block_columns, model, outcome))
        values[:, block_columns] = block.T
    return Imputed(*map(np.concatenate, zip(*pieces, strict=True)))
