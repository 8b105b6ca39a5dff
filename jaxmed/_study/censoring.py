"""Recognising cells that are missing because they lie beyond a detection limit, and filling them.

Such a mediator is taken to be normal, or log-normal, and censored at its most extreme observed
value. Tobin's regression on the exposure, the covariates and correlated mediators then gives each
missing cell its expectation beyond the limit. The outcome takes no part.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmed._runtime.blocks import TILE_CELLS, steps
from jaxmed._study.imputation import FillingModel

# Each step of EM shrinks its error by about the share of cells that are missing.
N_STEPS = 25
# How many standard errors the predictions for missing cells must lean towards the limit: in one
# mediator, or in all whose values end abruptly.
LEAN_OF_ONE, LEAN_OF_ALL = 2.0, 3.0
# Scales on which a limit may lie at the low end. Cycle thresholds of PCR end at the top.
PLAIN, LOG, NEGATED = 0, 1, 2


class Limits(NamedTuple):
    """Of the columns whose observed values end abruptly."""

    columns: np.ndarray
    scales: np.ndarray
    missing: np.ndarray  # a row of n for each column


def _on_scale(block: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A row for each scale. One that is not all positive has no logarithm, and holds NaN."""
    block = np.where(scales[:, None] == NEGATED, -block, block).astype(np.float64)
    logged = block[scales == LOG]
    block[scales == LOG] = np.log(
        np.where(np.fmin.reduce(logged, 1, keepdims=True) > 0, logged, np.nan)
    )
    return block


def _below(limit: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a normal variable, given that it is below the limit."""
    z = (limit - mean) / sd
    mills = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    return mean - sd * mills, sd**2 * np.clip(1 - z * mills - mills**2, 0, 1)


def _log_likelihoods(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row as a normal sample: censored at its least value, and with holes at random."""
    is_observed = ~np.isnan(block)
    n, seen = block.shape[1], is_observed.sum(axis=1)
    centre = np.nansum(block, axis=1) / seen
    spread = np.sqrt(np.nansum((block - centre[:, None]) ** 2, axis=1) / seen)
    limit = (np.fmin.reduce(block, axis=1) - centre) / spread
    # The observed values now have mean 0 and variance 1.
    mean, sd, share = np.zeros_like(limit), np.ones_like(limit), 1 - seen / n
    for _ in range(N_STEPS):
        expected, variance = _below(limit, mean, sd)
        mean = share * expected
        sd = np.sqrt(1 - share + share * (variance + expected**2) - mean**2)
    censored = (n - seen) * special.log_ndtr((limit - mean) / sd) - seen * (
        np.log(sd * spread) + (1 + mean**2) / (2 * sd**2)
    )
    pattern = -n * (special.entr(share) + special.entr(1 - share))
    return censored, pattern - seen * (np.log(spread) + 0.5)


def _best_scales(block: np.ndarray) -> np.ndarray:
    """For each row the scale on which censoring fits best, or -1 if BIC prefers holes at random."""
    censored, at_random = np.empty((2, 3, len(block)))
    with np.errstate(all="ignore"):
        for scale in (PLAIN, LOG, NEGATED):
            scaled = _on_scale(block, np.full(len(block), scale))
            jacobian = np.nansum(scaled, axis=1) * (scale == LOG)
            censored[scale], at_random[scale] = np.array(_log_likelihoods(scaled)) - jacobian
    censored[~np.isfinite(censored)] = -np.inf
    # An end point is estimated at the rate n, so it costs twice an ordinary parameter.
    wins = censored.max(axis=0) > np.fmax.reduce(at_random) + np.log(block.shape[1])
    # Two values, such as yes and no, have no tail to cut off.
    least, greatest = (pick.reduce(block, axis=1, keepdims=True) for pick in (np.fmin, np.fmax))
    wins &= ((block > least) & (block < greatest)).any(axis=1)
    return np.where(wins, censored.argmax(axis=0), -1)


def abrupt_ends(values: np.ndarray, columns: np.ndarray) -> Limits:
    """Among the incomplete `columns`, judged by the shape of each one's observed values."""
    found = []
    for step in steps(len(columns), 8 * TILE_CELLS // len(values)):
        block = values[:, columns[step]].T
        scales = _best_scales(block)
        found.append(
            (columns[step][scales >= 0], scales[scales >= 0], np.isnan(block[scales >= 0]))
        )
    return Limits(*map(np.concatenate, zip(*found, strict=True)))


def confirmed(values: np.ndarray, limits: Limits, usable: np.ndarray) -> Limits:
    """Those that other variables bear out, now that `values` are filled as if at random.

    A skewed mediator also ends abruptly. But only beyond a limit do the exposure, the covariates
    and the other mediators predict the missing cells to be extreme.
    """
    is_usable = usable[limits.columns]
    limits = Limits(*(field[is_usable] for field in limits))
    lean = np.zeros(len(limits.columns))
    for step in steps(len(lean), 8 * TILE_CELLS // len(values)):
        block, missing = values[:, limits.columns[step]].T, limits.missing[step]
        shifts = (block.mean(axis=1, where=~missing, keepdims=True, dtype=float) - block) * missing
        lean[step] = shifts.sum(axis=1) / np.maximum(np.linalg.norm(shifts, axis=1), 1e-300)
    lean[limits.scales == NEGATED] *= -1
    is_common = lean.sum() > LEAN_OF_ALL * np.sqrt(len(lean))
    kept = lean > (-LEAN_OF_ONE if is_common else LEAN_OF_ONE)
    return Limits(*(field[kept] for field in limits))


class _Tobit(NamedTuple):
    """Of b regressions. In missing cells, `filled` and `variance` are those beyond the limit."""

    filled: np.ndarray  # (b, n)
    variance: np.ndarray  # (b, n)
    fitted: np.ndarray  # (b, n)
    sd: np.ndarray  # (b, 1)
    limit: np.ndarray  # (b, 1)


def _tobit(block: np.ndarray, predictors: np.ndarray, root_weights: np.ndarray) -> _Tobit:
    """By EM. `block` (b, n) has NaN below its limits, and `predictors` (b, n, k) are weighted."""
    n, k = predictors.shape[1:]
    limit, missing = np.fmin.reduce(block, axis=1, keepdims=True), np.nonzero(np.isnan(block))
    solver = np.linalg.pinv(predictors.mT @ predictors, hermitian=True) @ predictors.mT
    filled, variance = np.fmax(block, limit), np.zeros_like(block)
    for _ in range(N_STEPS):
        fitted = (predictors @ (solver @ (filled * root_weights)[..., None]))[..., 0] / root_weights
        squares = ((filled - fitted) ** 2 + variance) @ root_weights**2
        sd = np.sqrt(squares / max(n - k, 1))[:, None] + 1e-12 * np.ptp(filled, 1, keepdims=True)
        row = missing[0]
        filled[missing], variance[missing] = _below(limit[row, 0], fitted[missing], sd[row, 0])
    return _Tobit(filled, variance, fitted, sd, limit)


def _in_own_units(fit: _Tobit, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expectations beyond the limits, and their variances."""
    filled, variance = np.where(scales[:, None] == NEGATED, -fit.filled, fit.filled), fit.variance
    _, _, fitted, sd, limit = (field[scales == LOG] for field in fit)
    z = (limit - fitted) / sd
    first, second = (
        np.exp(k * fitted + (k * sd) ** 2 / 2 + special.log_ndtr(z - k * sd) - special.log_ndtr(z))
        for k in (1, 2)
    )
    filled[scales == LOG], variance[scales == LOG] = first, np.maximum(second - first**2, 0)
    return filled, variance


def fill_beyond_limits(
    values: np.ndarray, limits: Limits, neighbours: list[np.ndarray], model: FillingModel
) -> np.ndarray:
    """Fill in place, each column with its `neighbours`. Returns the inflation of alpha's error.

    A first pass without neighbours gives each of them its own missing cells, so that no cell is
    predicted from a value that was predicted from it.
    """
    n, basis = len(values), model.basis
    sizes, inflation = np.array([len(own) for own in neighbours]), np.ones(len(neighbours))
    place_of = np.full(values.shape[1], -1)
    place_of[limits.columns] = np.arange(len(sizes))
    first_pass = np.empty(limits.missing.shape)

    def fit(places: np.ndarray, others: np.ndarray) -> _Tobit:
        is_missing, column_indices = limits.missing[places], limits.columns[places]
        given = values[:, column_indices].T
        given = np.where(is_missing, np.nan, given)
        predictors = np.concatenate(
            [np.broadcast_to(basis, (len(places), *basis.shape)), others], 2
        )
        return _tobit(_on_scale(given, limits.scales[places]), predictors, model.root_weights)

    def standardised(columns: np.ndarray) -> np.ndarray:
        block = values[:, columns].T.astype(np.float64)
        is_censored = place_of[columns] >= 0
        censored_indices = place_of[columns][is_censored]
        block[is_censored] = first_pass[censored_indices]
        block = (block - block.mean(axis=1, keepdims=True)) * model.root_weights
        return block / np.linalg.norm(block, axis=1, keepdims=True)

    for step in steps(len(sizes), 8 * TILE_CELLS // basis.size):
        places = np.arange(len(sizes))[step]
        first_pass[places] = fit(places, np.empty((len(places), n, 0))).filled
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        for step in steps(len(alike), 8 * TILE_CELLS // (basis.size + n * size)):
            places = alike[step]
            others = standardised(np.concatenate([neighbours[place] for place in places]))
            found = fit(places, others.reshape(len(places), size, n).mT)
            filled, variance = _in_own_units(found, limits.scales[places])
            columns, missing = limits.columns[places], limits.missing[places]
            filled = np.where(missing, filled, values[:, columns].T)
            values[:, columns] = filled.T
            # The filled values lack this share of the variance, and alpha as much information.
            weighted = (filled - filled.mean(axis=1, keepdims=True)) * model.root_weights
            squares = np.square(weighted - weighted @ basis @ basis.T).sum(axis=1)
            inflation[places] += (variance * missing) @ model.root_weights**2 / squares
    return inflation
