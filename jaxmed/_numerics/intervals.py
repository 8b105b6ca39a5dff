"""Confidence intervals for effects. Each is (estimate, lower, upper)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Interval = tuple[float, float, float]
UNDETERMINED: Interval = (np.nan, np.nan, np.nan)


def critical_value(confidence: float, df: ArrayLike) -> np.ndarray:
    return special.stdtrit(df, (1 + confidence) / 2)


def symmetric(estimate: float, margin: float) -> Interval:
    return estimate, estimate - margin, estimate + margin


def decomposition(
    indirect: float, total: float, variances: ArrayLike, confidence: float, df: ArrayLike
) -> dict[str, Interval]:
    """The four usual effects, from the variances of the indirect, direct and total effect."""
    variances = np.asarray(variances, float)
    # With nothing fitted, the indirect effect's zero says nothing about how large it could be.
    variances = np.where(variances > 0, variances, np.nan)
    margins = critical_value(confidence, df) * np.sqrt(variances)
    correlation = variances @ [1, -1, 1] / (2 * np.sqrt(variances[0] * variances[2]))
    return {
        "indirect": symmetric(indirect, margins[0]),
        "direct": symmetric(total - indirect, margins[1]),
        "total": symmetric(total, margins[2]),
        "proportion_mediated": proportion_mediated(
            indirect, total, margins[0], margins[2], np.clip(correlation, -1, 1)
        ),
    }


def without_intervals(indirect: float, direct: float, total: Interval) -> dict[str, Interval]:
    """The four usual effects, where only the total has a valid interval."""
    share = proportion_mediated(indirect, total[0], np.nan, total[2] - total[0], np.nan)
    return {
        "indirect": symmetric(indirect, np.nan),
        "direct": symmetric(direct, np.nan),
        "total": total,
        "proportion_mediated": share,
    }


def proportion_mediated(
    indirect: float, total: float, indirect_margin: float, total_margin: float, correlation: float
) -> Interval:
    """Fieller's interval for indirect / total, from the half-widths of their own intervals.

    Undetermined when the total's interval holds zero: then no finite interval has the coverage.
    """
    curvature = total**2 - total_margin**2
    if not curvature > 0:
        return UNDETERMINED
    centre = (indirect * total - correlation * indirect_margin * total_margin) / curvature
    margin = np.sqrt(np.maximum(centre**2 - (indirect**2 - indirect_margin**2) / curvature, 0))
    return indirect / total, centre - margin, centre + margin


def percentile_interval(draws: np.ndarray, confidence: float) -> np.ndarray:
    """(2, K)"""
    # Selecting within sorted, contiguous rows is many times faster.
    return np.quantile(np.sort(draws.T), [(1 - confidence) / 2, (1 + confidence) / 2], axis=-1)


def bca_interval(
    draws: np.ndarray, estimates: np.ndarray, left_out: np.ndarray, confidence: float
) -> np.ndarray:
    """Efron's bias-corrected and accelerated interval, given the leave-one-out estimates."""
    below = np.clip(np.sum(draws < estimates, axis=0), 0.5, len(draws) - 0.5)
    bias, influence = special.ndtri(below / len(draws)), left_out.mean(axis=0) - left_out
    acceleration = np.sum(influence**3, axis=0) / (6 * np.sum(influence**2, axis=0) ** 1.5 + 1e-300)
    z = bias + special.ndtri((1 + confidence) / 2) * np.array([[-1], [1]])
    levels = special.ndtr(bias + z / (1 - acceleration * z))
    return np.transpose([np.quantile(*pair) for pair in zip(draws.T, levels.T, strict=True)])


def sign_log_p(draws: np.ndarray) -> np.ndarray:
    """Twice the share of draws on the rarer side of zero. Adding one keeps it above 0."""
    rarer = np.minimum(np.sum(draws >= 0, axis=0), np.sum(draws <= 0, axis=0))
    p_value = 2 * (rarer + 1) / (len(draws) + 1)
    log_p = np.log(p_value)
    return np.minimum(log_p, 0)
