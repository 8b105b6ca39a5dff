"""What the mediators say of each other: their factors, and each one's neighbours."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from jaxmed._models.orthogonal.factors import Factors, power_step
from jaxmed._models.orthogonal.neighbours import (
    N_SINGLE,
    Neighbours,
    Search,
    local_residuals,
    refine_neighbours,
    unit_samples,
)
from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.sizes import spare_rows
from jaxmed._numerics.linalg.matrix import MIN_COLUMNS_OF_LONG_PASS
from jaxmed._numerics.regression.marginal import empty_rows, write_rows
from jaxmed._runtime.batching import run_overlapped, stop_if_abandoned
from jaxmed._runtime.blocks import bucket, pad, steps
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.records import assign_rows

FEW_FACTORS = 16
POWER_STEPS = 4
SLOTS = 64
SEARCHED_TOGETHER = 512
MAX_LONG_PASS_BATCH_SIZE = 1024
# A search of this fraction of the mediators already finds most targets that share a factor.
PRELIMINARY_FRACTION = 1 / 16
# Up to this size, the search's rows of all mediators are prepared once and kept.
MOST_SAMPLED_CELLS = 2**25
BATCH_CELLS, DEVICE_BATCH_CELLS = 2**21, 2**25
# A mediator with this variance inflation factor is all but a sum of its neighbours.
DETERMINED, INVOLVED = 1e4, 0.01


def _whitening(vectors: np.ndarray) -> np.ndarray:
    """The square matrix that makes these rows orthonormal, or zero if they add nothing."""
    values, axes = np.linalg.eigh(vectors @ vectors.T)
    is_new = values > 1e-10 * values.max(initial=0)
    return (axes * is_new / np.sqrt(np.where(is_new, values, 1))).T


def _count_factors(eigenvalues: np.ndarray, df: int, p: int) -> int:
    """Those well above the Marchenko-Pastur edge of the rest. All eigenvalues sum to p."""
    before = np.arange(len(eigenvalues))
    rest = p - np.cumsum(eigenvalues) + eigenvalues
    edge = rest * (1 / np.sqrt(df - before) + 1 / np.sqrt(p - before)) ** 2
    return int(np.cumprod(eigenvalues > ESTIMATOR.edge_multiple * np.maximum(edge, 1e-3)).sum())


def leading_factors(residualised: Residualised) -> Factors:
    study, matrix = residualised.study, residualised.matrix
    n, p = study.mediators.shape
    most = min(spare_rows(study) // ESTIMATOR.rows_per_control, p // 4, ESTIMATOR.most_factors)
    # A start among the samples keeps the answer free of the columns' order and signs.
    size = bucket(most, smallest=FEW_FACTORS)
    images = pad(np.random.default_rng(0).standard_normal((size, n)), size, matrix.shape[1])
    for _ in range(POWER_STEPS):
        stop_if_abandoned()
        vectors = _whitening(images) @ images
        images = np.asarray(power_step(matrix, vectors.astype(matrix.dtype)), float)
    eigenvalues, axes = np.linalg.eigh(vectors @ images.T / n)
    count = _count_factors(eigenvalues[::-1][:most], residualised.df, p)
    rotation = axes.T[::-1][:count] / eigenvalues[::-1][:count, None]
    rotation = _whitening(rotation @ images) @ rotation
    shape = (FEW_FACTORS if count <= FEW_FACTORS else size, matrix.shape[1])
    parts = (pad(rotation @ part, *shape).astype(matrix.dtype) for part in (images, vectors))
    return Factors(*jax.device_put(list(parts)))


def count_of(factors: Factors) -> int:
    return int(np.asarray(factors.scores).any(axis=1).sum())


def _search(residualised: Residualised, factors: Factors) -> Search:
    (n, p) = residualised.study.mediators.shape
    size = min(ESTIMATOR.search_rows, len(residualised.outcome))
    rows = np.arange(size) * max(n, size) // size
    scores = np.asarray(factors.scores, float)[:, rows]
    df = min(residualised.df, size) - count_of(factors) - 1
    ranks = np.arange(1, SLOTS)
    z = -special.ndtri(ESTIMATOR.neighbour_fdr / 2 * np.minimum(ranks / p, 1))
    fisher_z = z / np.sqrt(df)
    min_correlations = np.tanh(fisher_z).clip(max=0.99)
    cuts = np.where(ranks < p, min_correlations, np.inf)
    floats = (part.astype(np.float32) for part in (rows < n, _whitening(scores) @ scores, cuts))
    return Search(*jax.device_put([rows, *floats]))


def find_neighbours(
    residualised: Residualised, factors: Factors, targets: np.ndarray
) -> Neighbours:
    """Of the `targets`, as NumPy arrays.

    A mediator that correlates with more others than there are slots shares a factor with them, so
    its neighbours are sought given the factors.
    """
    search, matrix = _search(residualised, factors), residualised.matrix
    if len(matrix) * len(search.present) <= MOST_SAMPLED_CELLS:
        matrix, search = unit_samples(matrix, search), search._replace(rows=None)
    is_long_pass = len(matrix) >= MIN_COLUMNS_OF_LONG_PASS

    def refined(
        known: Neighbours, given_factors: np.ndarray, max_columns: int | None = None
    ) -> Neighbours:
        together = min(len(matrix), SEARCHED_TOGETHER)
        if is_long_pass:
            together = min(bucket(len(given_factors), smallest=128), MAX_LONG_PASS_BATCH_SIZE)

        def of_batch(part: slice) -> Neighbours:
            stop_if_abandoned()
            lanes = np.resize(np.arange(part.start, part.stop), together)
            own = Neighbours._make(field[lanes] for field in known)
            return jax.device_get(
                refine_neighbours(
                    matrix, search, own, given_factors[lanes], max_columns=max_columns
                )
            )

        batches = run_overlapped(of_batch, list(steps(len(given_factors), together)))
        return Neighbours._make(
            np.concatenate(field)[: len(given_factors)] for field in zip(*batches, strict=True)
        )

    def alone(columns: np.ndarray) -> Neighbours:
        first = columns[:, None].astype(np.int32), np.ones((len(columns), 1), np.float32)
        return Neighbours._make(pad(field, len(columns), SLOTS) for field in first)

    def has_full_slots(neighbours: Neighbours) -> np.ndarray:
        return np.abs(neighbours.correlations[:, -1]) > np.asarray(search.cuts)[0]

    is_crowded = np.zeros(len(targets), bool)
    if is_long_pass:
        max_columns = int(PRELIMINARY_FRACTION * len(matrix))
        is_crowded = has_full_slots(refined(alone(targets), is_crowded, max_columns))
    found = refined(alone(targets), is_crowded)
    if (is_new := has_full_slots(found) & ~is_crowded).any():
        assign_rows(found, np.flatnonzero(is_new), refined(alone(targets[is_new]), is_new[is_new]))
    return refined(found, is_crowded | is_new)


class LocalFits(NamedTuple):
    residuals: jax.Array  # (T', N) the first `T` are the targets'
    dependent: np.ndarray  # the mediators that are all but sums of each other


def fit_on_neighbours(
    residualised: Residualised, factors: Factors, found: Neighbours, size: int
) -> LocalFits:
    """`size` is T', a power of two or a multiple of 256."""
    matrix, n_targets = residualised.matrix, len(found.members)
    n_single = np.int64(min(1 + residualised.df // ESTIMATOR.rows_per_control, N_SINGLE))
    element_count = DEVICE_BATCH_CELLS if on_accelerator() else BATCH_CELLS
    lanes = min(bucket(element_count // (N_SINGLE * matrix.shape[1]), smallest=1), size, 256)
    residuals, weights = empty_rows(shape=(size, matrix.shape[1]), dtype=matrix.dtype.name), []
    for part in steps(n_targets, lanes):
        stop_if_abandoned()
        batch = Neighbours._make(np.resize(field[part], (lanes, SLOTS)) for field in found)
        rows, own = local_residuals(matrix, factors, batch, residualised.terms.n_rows, n_single)
        residuals = write_rows(residuals, rows, part.start)
        weights.append(own)
    sizes = np.abs(np.concatenate(weights)[:n_targets])
    involved = (sizes[:, :1] > DETERMINED) & (sizes > INVOLVED * sizes[:, :1])
    members = np.asarray(found.members)[:, :N_SINGLE][involved]
    return LocalFits(residuals, np.array(list(dict.fromkeys(members)), int))
