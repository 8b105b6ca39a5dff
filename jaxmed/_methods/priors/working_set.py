"""The mediators whose betas receive extra updates. They are selected in warm-up, then fixed."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxmed._methods.priors.designs import GramDesign
from jaxmed._runtime.blocks import pad, steps

MAX_SIZE = 512
MEDIATORS_PER_PAIR = 4
SWEEP_COUNT = 40
# Pairs of lower rank are rarely non-zero. Each gets a few updates outside the sweeps.
RARE_PAIRS_PER_MEDIATOR = 4
RARE_PAIR_UPDATE_COUNT = 3
MIN_CORRELATION = 0.2
ROWS_PER_BLOCK = 64


class PairList(NamedTuple):
    """Pairs of betas that are updated jointly, in this order."""

    indices: Array  # (K, 2)
    length: Array  # () the number of valid rows


class WorkingSet(NamedTuple):
    indices: Array  # (S,) distinct mediators
    gram: Array  # (S, S) their block of M'M
    frequencies: Array  # (S,) of a non-zero beta in warm-up
    pairs: PairList  # of indices into `indices`
    rare_pairs: PairList  # of any mediators
    sweep_count: Array  # () sweeps over the working set in each iteration


class Scales(NamedTuple):
    """Typical values of the parameters that determine how slowly a pair mixes."""

    threshold: float  # of a non-zero beta
    prior_variance: float  # of the latent betas
    error_variance: float  # of the outcome


def _pad_pairs(pairs: np.ndarray, capacity: int) -> PairList:
    arrays = pad(pairs.astype(np.uint32), capacity, 2), np.uint32(len(pairs))
    return PairList(*jax.device_put(arrays))


def create_empty_working_set(mediator_count: int) -> WorkingSet:
    """Return a set that is never swept, of the shape for `mediator_count` padded mediators."""
    size, no_pairs = min(MAX_SIZE, mediator_count // 4), np.empty((0, 2))
    arrays = (
        np.arange(size),
        np.eye(size, dtype=np.float32),
        np.ones(size),
        _pad_pairs(no_pairs, max(size // MEDIATORS_PER_PAIR, 1)),
        _pad_pairs(no_pairs, size * RARE_PAIRS_PER_MEDIATOR * RARE_PAIR_UPDATE_COUNT),
        np.uint32(0),
    )
    return WorkingSet(*jax.device_put(arrays))


def _score_pairs(
    marginal: np.ndarray, correlations: np.ndarray, thresholds: np.ndarray, shrinkage: np.ndarray
) -> np.ndarray:
    """Return the approximate log Monte Carlo variance of (k,) pairs under single-site updates.

    Between two modes that differ in both betas, the variance is the squared product of their
    probabilities over the probability of the intermediate states. The (2, k) `marginal` z-scores,
    `thresholds` and prior precisions `shrinkage` are in units of each beta's standard error.
    """
    precisions = 1 + shrinkage
    log_volumes = np.log(shrinkage / precisions) / 2

    def maximise(linear: np.ndarray) -> np.ndarray:
        return np.copysign(np.maximum(np.abs(linear) / precisions, thresholds), linear)

    def compute_log_weights(beta: np.ndarray) -> np.ndarray:
        return beta * (marginal - precisions * beta / 2) + log_volumes

    alone = compute_log_weights(maximise(marginal))
    adjusted = marginal - correlations * (marginal / precisions)[::-1]
    joint = maximise(adjusted / (1 - correlations**2 / precisions.prod(axis=0)))
    both = compute_log_weights(joint).sum(axis=0) - correlations * joint.prod(axis=0)
    log_probabilities = special.log_softmax([np.zeros_like(both), both, *alone], axis=0)
    modes = log_probabilities.reshape(2, 2, -1)
    return np.max(2 * modes.sum(axis=1) - special.logsumexp(modes[::-1], axis=1), axis=0)


def _rank_pairs(
    design: GramDesign, beta: np.ndarray, candidates: np.ndarray, scales: Scales
) -> np.ndarray:
    """Return (k, 2) correlated pairs that include one of the `candidates`, the slowest first.

    The betas outside a pair are fixed at `beta`.
    """
    gram, diagonal = np.asarray(design.matrix), np.asarray(design.gram_diagonal)
    norms = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    blocks = [np.empty((0, 2), int)]
    for part in steps(len(candidates), ROWS_PER_BLOCK):
        rows = candidates[part]
        offsets, columns = np.nonzero(
            np.abs(gram[rows]) / norms > MIN_CORRELATION * norms[rows, None]
        )
        blocks.append(np.column_stack([rows[offsets], columns]))
    pairs = np.concatenate(blocks)
    is_reversed_duplicate = (pairs[:, 0] >= pairs[:, 1]) & np.isin(pairs[:, 1], candidates)
    pairs = pairs[~is_reversed_duplicate].T
    correlations = np.clip(gram[pairs[0], pairs[1]] / norms[pairs].prod(axis=0), -0.999, 0.999)
    support = np.flatnonzero(beta)
    gradient = (np.asarray(design.target) - beta[support] @ gram[support]) / norms
    scaled_betas = beta[pairs] * norms[pairs]
    marginal = gradient[pairs] + scaled_betas + correlations * scaled_betas[::-1]
    errors = np.sqrt(scales.error_variance) / norms[pairs]
    scores = _score_pairs(
        marginal / np.sqrt(scales.error_variance),
        correlations,
        scales.threshold / errors,
        errors**2 / scales.prior_variance,
    )
    return pairs.T[np.argsort(-scores, kind="stable")]


def select_working_set(
    design: GramDesign, beta: np.ndarray, alpha: np.ndarray, frequencies: np.ndarray, scales: Scales
) -> WorkingSet:
    """Select the slowest pairs that can affect a PIP, then the betas that are most often non-zero.

    `beta`, `alpha` and the `frequencies` of a non-zero beta are (chains, P).
    """
    empty = create_empty_working_set(beta.shape[1])
    pairs = _rank_pairs(design, beta.mean(axis=0), np.flatnonzero(alpha.any(axis=0)), scales)
    capacity, rare_capacity = len(empty.pairs.indices), len(empty.rare_pairs.indices)
    rare_pairs = pairs[capacity : capacity + rare_capacity // RARE_PAIR_UPDATE_COUNT]
    pairs, priorities = pairs[:capacity], frequencies.mean(axis=0)
    priorities[pairs] = np.inf
    indices = np.sort(np.argsort(-priorities, kind="stable")[: len(empty.indices)])
    arrays = (
        indices,
        np.asarray(design.matrix)[np.ix_(indices, indices)],
        frequencies.mean(axis=0)[indices],
        _pad_pairs(np.searchsorted(indices, pairs), capacity),
        _pad_pairs(np.tile(rare_pairs, (RARE_PAIR_UPDATE_COUNT, 1)), rare_capacity),
        np.uint32(SWEEP_COUNT),
    )
    return WorkingSet(*jax.device_put(arrays))
