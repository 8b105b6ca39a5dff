"""One value from many splits. The last axis is the split; NaN marks a split without a value."""

import numpy as np


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    """The least value that more than this share of the splits reach. Never an interpolation."""
    count = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    position = np.floor(count * share + 1e-9).astype(int)
    return np.take_along_axis(np.sort(values, axis=-1), position, axis=-1)[..., 0]


def upper_median(values: np.ndarray) -> np.ndarray:
    return quantile(values, 0.5)


def lower_median(values: np.ndarray) -> np.ndarray:
    return -upper_median(-values)


def median(values: np.ndarray) -> np.ndarray:
    count = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    middle = np.concatenate([count - 1, count], axis=-1) // 2
    return np.take_along_axis(np.sort(values, axis=-1), middle, axis=-1).mean(axis=-1)


def adaptive_quantile(log_p: np.ndarray, least_share: np.ndarray | float) -> np.ndarray:
    """Meinshausen, Meier and Buehlmann's (2009) rule, on log p-values without NaN.

    The least quantile(d) / d over d from `least_share` to 1, times 1 - log `least_share`.
    """
    shares = np.arange(1, log_p.shape[-1] + 1) / log_p.shape[-1]
    searched = shares >= np.asarray(least_share)[..., None]
    ratios = np.where(searched, np.sort(log_p, axis=-1) - np.log(shares), np.inf)
    return np.minimum(ratios.min(axis=-1) + np.log1p(-np.log(least_share)), 0)
