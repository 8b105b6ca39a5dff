"""Finding the mediators that can tell an incomplete one's missing cells."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmed._runtime.blocks import steps

MAX_NEIGHBOURS = 20
# The number of unrelated mediators that one mediator is expected to take for neighbours.
FALSE_NEIGHBOURS = 0.1
# Beyond this many pairs, one of each pair must be among the mediators most tied to the exposure.
MAX_PAIRS = 10**8
FEWEST_LEADERS = 1000
# Values this close are tied: rounding, and so column order and units, could swap them.
TIE = 1e-9
BLOCK = 1024


class Residuals(NamedTuple):
    """Of each mediator's regression on the exposure and covariates, in its observed rows."""

    unit: np.ndarray  # (p, n) of length 1, and 0 where missing
    missing: np.ndarray  # (p, n)
    length: np.ndarray  # (p,) in the user's units
    alpha: np.ndarray  # (p,) the largest effect of an exposure, on the scale of `unit`


def _leaders(alpha: np.ndarray, n_targets: int) -> np.ndarray:
    """A stand-in biases the indirect effect most when the exposure affects one of the pair."""
    size = max(FEWEST_LEADERS, MAX_PAIRS // n_targets)
    strength = np.abs(alpha)
    cut = np.sort(strength)[-size - 1] + TIE if size < len(alpha) else -np.inf
    return np.flatnonzero(strength > cut)


def _most_correlated(
    unit: np.ndarray, targets: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best candidates and a runner-up, strongest first, and their absolute correlations."""
    size = MAX_NEIGHBOURS + 1
    best, strength = np.zeros((len(targets), size), np.intp), np.zeros((len(targets), size))
    rows = unit[targets].astype(np.float64, copy=False)
    for step in steps(len(candidates), BLOCK):
        chunk = candidates[step]
        correlations = np.abs(rows @ unit[chunk].T)
        correlations[targets[:, None] == chunk] = 0
        strength = np.hstack([strength, correlations])
        best = np.hstack([best, np.broadcast_to(chunk, correlations.shape)])
        top = np.argpartition(strength, -size, axis=1)[:, -size:]
        best, strength = np.take_along_axis(best, top, 1), np.take_along_axis(strength, top, 1)
    order = np.argsort(-strength, axis=1)
    return np.take_along_axis(best, order, 1), np.take_along_axis(strength, order, 1)


def find_neighbours(
    residuals: Residuals, targets: np.ndarray, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each target, other mediators by falling correlation, and how many are clearly related.

    `freedom` is the residual degrees of freedom of each target.
    """
    p = len(residuals.unit)
    t = special.stdtrit(freedom - 1, FALSE_NEIGHBOURS / (2 * p))
    by_chance = np.sqrt(t**2 / (t**2 + freedom - 1))
    leaders = _leaders(residuals.alpha, len(targets))
    leads = np.isin(targets, leaders)
    neighbours = np.empty((len(targets), MAX_NEIGHBOURS + 1), np.intp)
    counts = np.empty(len(targets), np.intp)
    for is_searched, candidates in ((leads, np.arange(p)), (~leads, leaders)):
        searched = np.flatnonzero(is_searched)
        for step in steps(len(searched), BLOCK):
            block = searched[step]
            neighbours[block], strength = _most_correlated(
                residuals.unit, targets[block], candidates
            )
            cut = np.maximum(by_chance[block], strength[:, -1] + TIE)
            counts[block] = (strength > cut[:, None]).sum(axis=1)
    return neighbours, counts
