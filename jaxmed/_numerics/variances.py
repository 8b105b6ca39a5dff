"""Variances that hold whether or not the errors are of one size."""

import numpy as np
from numpy.typing import ArrayLike

from jaxmed._numerics.aggregation import median


def typical_ratio(classical: ArrayLike, robust: ArrayLike) -> np.ndarray:
    """The robust variance over the classical one, for the median estimate along the last axis."""
    classical, robust = np.broadcast_arrays(classical, robust)
    ratios = np.divide(robust, classical, out=np.full(robust.shape, np.nan), where=classical > 0)
    return np.where(np.any(classical > 0, axis=-1), median(ratios), 1.0)


def cautious_variance(
    classical: ArrayLike, robust: ArrayLike, df: ArrayLike, typical: ArrayLike
) -> np.ndarray:
    """max(c max(1, typical), r - c sqrt(2 / df)), which is equation 2 of docs/mathematics.md.

    The robust variance r is noisy, so it moves down by its own standard error. It collapses when
    the few samples that carry an estimate agree, so it is never below the classical variance c, or
    the multiple of c that is `typical` of the mediators.
    """
    classical = np.asarray(classical)
    min_ratio = np.maximum(typical, 1)
    relative_variance = 2 / np.asarray(df)
    lowered = robust - classical * relative_variance**0.5
    floor = classical * min_ratio
    return np.maximum(floor, lowered)


def summed_df(variances: ArrayLike, df: ArrayLike) -> np.ndarray:
    """Satterthwaite's degrees of freedom, of a sum over the first axis."""
    variances = np.asarray(variances)
    shares = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
    return 1 / np.maximum(np.sum(shares**2 / df, axis=0), 1e-9)


def product_variance(
    alpha: np.ndarray, alpha_se: np.ndarray, beta: np.ndarray, beta_se: np.ndarray
) -> np.ndarray:
    """Of independent a and b: var(ab) = a^2 var(b) + b^2 var(a) + var(a) var(b)."""
    return (alpha**2 + alpha_se**2) * beta_se**2 + (alpha_se * beta) ** 2
