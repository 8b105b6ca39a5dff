"""HDMT's null distribution of the larger of two p-values (Dai, Stanford and LeBlanc, 2022).

`p_values` is (2, m): those of the alphas, then those of the betas.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmed._numerics.multiplicity import false_discovery
from jaxmed._numerics.tails import LEAST_P

THRESHOLDS = (0.5, 0.6, 0.7, 0.8)
SET_ASIDE_Q = 0.25
# With so few p-values below a cutoff, the power is taken as 1, and then as their share.
FEW_BELOW, MANY_BELOW = 15, 60


class Shares(NamedTuple):
    """Of the three kinds of null pair."""

    neither: float
    alpha_only: float
    beta_only: float

    @property
    def alone(self) -> np.ndarray:
        return np.array(self[1:])

    def uniform_share(self, path: int) -> float:
        """Among null pairs, of those without an effect on this path."""
        return 1 - self.alone[path] / sum(self)


def _looks_uniform(p: np.ndarray) -> bool:
    """By the one-sided Kolmogorov-Smirnov test."""
    m = len(p)
    distance = np.max(np.arange(1, m + 1) / m - np.sort(p))
    return bool((special.smirnov(m, distance) if m < 100 else np.exp(-2 * m * distance**2)) > 0.05)


def null_shares(p_values: np.ndarray, threshold: float, *, shortcuts: bool) -> Shares:
    """From the p-values above a `threshold`. `shortcuts` are those of HDMT 1.0.5."""
    above = p_values >= threshold
    neither = min(1.0, above.all(axis=0).mean() / (1 - threshold) ** 2)
    no_alpha, no_beta = (
        1.0 if _looks_uniform(p) else min(1.0, share / (1 - threshold))
        for p, share in zip(p_values, above.mean(axis=1), strict=True)
    )
    if neither == 1 or no_alpha == no_beta == 1:
        return Shares(1.0, 0.0, 0.0)
    if shortcuts and 1 in (no_alpha, no_beta):
        return Shares(neither, (1 - neither) * (no_beta == 1), (1 - neither) * (no_alpha == 1))
    shares = Shares(neither, max(0, no_beta - neither), max(0, no_alpha - neither))
    if sum(shares) > 1:
        shares = Shares(max(0, no_alpha + no_beta - 1), 1 - no_alpha, 1 - no_beta)
        return Shares(*np.divide(shares, sum(shares)))
    # If no p-value is large, nothing is known about the nulls, and the worst case is assumed.
    return shares if sum(shares) else Shares(0.0, 0.5, 0.5)


def null_quantile(quadratic: float, linear: float, level: np.ndarray | float) -> np.ndarray:
    """The t at which quadratic t^2 + linear t reaches `level`."""
    return np.asarray(2 * level / (linear + np.sqrt(linear**2 + 4 * quadratic * level)))


def quantile_slopes(p_values: np.ndarray) -> np.ndarray:
    """For each of the `THRESHOLDS`, the slope of the QQ plot's null end; 1 if it is empty."""
    larger = np.sort(p_values.max(axis=0))
    ranks = np.flatnonzero(larger > 0.8)
    slopes = np.ones(len(THRESHOLDS))
    for index, threshold in enumerate(THRESHOLDS):
        alone = null_shares(p_values, threshold, shortcuts=True).alone.sum()
        expected = np.log(null_quantile(1 - alone, alone, (ranks + 1) / len(larger)))
        if expected.any():
            slopes[index] = expected @ np.log(larger[ranks]) / (expected @ expected)
    return slopes


def storey_share(p: np.ndarray) -> float:
    """Storey's share of nulls, by a smoothing spline with three degrees of freedom."""
    from scipy import interpolate, optimize

    grid = np.arange(1, 20) / 20

    def smoother(log_penalty: float) -> np.ndarray:
        return interpolate.make_smoothing_spline(grid, np.eye(19), lam=np.exp(log_penalty))(grid)

    for_three_df = optimize.brentq(lambda at: np.trace(smoother(at)) - 3, -10, 5, xtol=1e-5)
    weights = smoother(for_three_df)[-1]
    above = 1 - np.searchsorted(np.sort(p), grid) / len(p)
    return float(np.clip(weights @ (above / (1 - grid)), 1 / len(p), 1))


def power_curves(p_values: np.ndarray, shares: Shares) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each path, the knots and values of the distribution of its non-null p-values."""
    from scipy import optimize

    log_q = [
        np.log(storey_share(p)) + false_discovery(np.log(p), len(p), any_dependence=False)
        for p in np.maximum(p_values, LEAST_P)
    ]
    nulls = p_values[:, np.max(log_q, axis=0) >= np.log(SET_ASIDE_Q)]
    if not nulls.size:
        return [(np.array([0.0, 1.0]), np.ones(2))] * 2
    curves = []
    for path, p in enumerate(nulls):
        knots, counts = np.unique(np.maximum(p, LEAST_P), return_counts=True)
        gaps, uniform = np.diff(knots, prepend=0), shares.uniform_share(path)
        # Grenander's estimate: the least concave majorant of the empirical distribution.
        blocks = optimize.isotonic_regression(counts / gaps, weights=gaps, increasing=False).blocks
        knots, below = knots[blocks[1:] - 1], np.cumsum(counts)[blocks[1:] - 1] / len(p)
        power = (below - uniform * knots) / (1 - uniform) if uniform < 1 else 0 * knots
        curves.append((np.append(0, knots), np.append(0, np.clip(power, 0, 1))))
    return curves


def power_at(curves: list[tuple[np.ndarray, np.ndarray]], cutoffs: np.ndarray) -> np.ndarray:
    """(2, len(cutoffs)), for the false discovery rate."""
    probabilities = []
    for x, y in curves:
        is_beyond_curve, interpolated = cutoffs > x[-1], np.interp(cutoffs, x, y)
        probabilities.append(np.where(is_beyond_curve, cutoffs, interpolated))
    return np.array(probabilities)


def cautious_power_at(
    curves: list[tuple[np.ndarray, np.ndarray]],
    cutoffs: np.ndarray,
    ranked: np.ndarray,
    shares: Shares,
) -> np.ndarray:
    """The same for the family-wise error, given the sorted p-values."""
    powers = []
    for path, ((knots, values), p) in enumerate(zip(curves, ranked, strict=True)):
        below, uniform = np.searchsorted(p, cutoffs), shares.uniform_share(path)
        counted = (below / len(p) - uniform * cutoffs) / (1 - uniform) if uniform < 1 else 0
        smooth = np.interp(cutoffs, knots[1:], values[1:], right=1)
        rules = [below <= FEW_BELOW, below < MANY_BELOW]
        powers.append(np.select(rules, [1, np.clip(counted, 0, 1)], smooth))
    return np.array(powers)


def null_log_p(
    log_larger: np.ndarray, shares: Shares, power: np.ndarray | None = None
) -> np.ndarray:
    """The expected share of all pairs that are null and at most as large. `power` is (2, m)."""
    linear = shares.alone.sum() if power is None else shares.alone @ power
    with np.errstate(divide="ignore"):
        return log_larger + np.logaddexp(np.log(linear), np.log(shares.neither) + log_larger)


def counted_log_p(log_p_values: np.ndarray) -> np.ndarray:
    """The same share, from the pairs that pass on at least one path, as in AdaFilter.

    Estimated shares are too noisy to see a few strong one-path pairs, which this counts.
    """
    larger, smaller = log_p_values.max(axis=0), np.sort(log_p_values.min(axis=0))
    empirical_cdf = np.searchsorted(smaller, larger, side="right") / len(larger)
    return larger + np.log(empirical_cdf)
