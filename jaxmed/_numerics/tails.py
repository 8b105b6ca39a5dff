"""Tail probabilities as logarithms, so that strong evidence does not underflow to a tie."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxmed._runtime.blocks import steps

LEAST_P = 1e-300
QUADRATURE_POINTS = 128
# The quadrature of so many products' tails stays in a CPU's cache.
QUADRATURE_BATCH_SIZE = 64
NEGLIGIBLE_FRACTION = 1e-6


def as_p_value(log_p: ArrayLike) -> np.ndarray:
    """Never 0: a value of `LEAST_P` is a bound."""
    return np.clip(np.exp(np.asarray(log_p)), LEAST_P, 1)


def t_log_p(t: ArrayLike, df: ArrayLike) -> np.ndarray:
    """The log of the two-sided p-value of Student's t."""
    t, df = np.abs(np.asarray(t)), np.asarray(df, float)
    tail = special.stdtr(df, -t)
    far = np.maximum(t, 1)
    log_density = -(df + 1) / 2 * np.log1p(far**2 / df) - special.betaln(df / 2, 0.5)
    # Mills' ratio for t: an upper bound, and tight wherever the tail underflows.
    log_bound = log_density - np.log(df) / 2 + np.log(1 / far + far / df)
    clipped_tail = np.maximum(tail, LEAST_P)
    log_tail = np.log(clipped_tail)
    return np.log(2) + np.where(tail > LEAST_P, log_tail, log_bound)


def normal_log_p(estimate: ArrayLike, variance: ArrayLike) -> np.ndarray:
    """The log of the two-sided Wald p-value; 0 where the variance is."""
    estimate, variance = np.asarray(estimate), np.asarray(variance)
    z = np.abs(estimate) / np.sqrt(np.where(variance > 0, variance, np.inf))
    return np.log(2) + special.log_ndtr(-z)


def normal_equivalent_se(estimate: np.ndarray, se: np.ndarray, df: ArrayLike) -> np.ndarray:
    """The standard error with which a normal test gives the p-value of the t test."""
    absolute_t = np.abs(estimate / se)
    t = np.maximum(absolute_t, 1e-3)
    return se * t / -special.ndtri_exp(t_log_p(t, df) - np.log(2))


def product_log_tail(a: ArrayLike, b: ArrayLike, threshold: ArrayLike) -> np.ndarray:
    """log P(|AB - ab| >= threshold), for independent A ~ N(a, 1) and B ~ N(b, 1)."""
    arguments = np.abs(np.broadcast_arrays(a, b, threshold))
    columns, log_tails = arguments.reshape(3, -1, 1), np.empty(arguments[0].size)
    for batch in steps(len(log_tails), QUADRATURE_BATCH_SIZE):
        log_tails[batch] = _integrate_product_tail(*columns[:, batch])
    return log_tails.reshape(arguments.shape[1:])


def _integrate_product_tail(a: np.ndarray, b: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Return the (B,) `product_log_tail` of non-negative (B, 1) arguments.

    Given the factor of larger mean, the tail is a normal one; that factor is integrated out.
    """
    large, small = np.maximum(a, b), np.minimum(a, b)
    # The likeliest way to reach the threshold moves the larger factor no further than this.
    shift = np.minimum(np.sqrt(threshold), threshold * small / np.maximum(large**2, 1e-300))
    radius = np.minimum(np.sqrt(threshold), shift + threshold**2 / np.maximum(large**3, 1e-300)) + 7
    nodes = large + (radius + 1) * np.linspace(-1, 1, QUADRATURE_POINTS)
    # This substitution crowds the points where the factor is near zero and the tail dips sharply.
    offsets = np.tanh(nodes)
    factor = nodes - offsets
    errors, log_slope = factor - large, np.log(offsets**2 + 1e-300)
    size = np.maximum(np.abs(factor), 1e-12)
    centre = small * errors / size
    log_terms = special.log_ndtr(np.hstack([centre, -centre]) - np.tile(threshold / size, 2))
    log_terms += np.tile(log_slope - errors**2 / 2, 2)
    largest = log_terms.max(axis=-1, keepdims=True)
    step = 2 * (radius + 1) / (QUADRATURE_POINTS - 1)
    # A term that underflows is slow to compute, and adds nothing.
    terms = np.exp((log_terms - largest).clip(min=np.log(LEAST_P)))
    total = terms.sum(axis=-1, keepdims=True) * step / np.sqrt(2 * np.pi)
    return np.minimum(largest + np.log(total), 0)[..., 0]


def product_log_tail_bound(a: np.ndarray, b: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Return an upper bound on `product_log_tail`, in closed form.

    Errors of joint length r move the product by at most r hypot(a, b) + r^2 / 2, and r^2 / 2 is
    exponential with mean 1.
    """
    length = np.hypot(a, b)
    radius = 2 * threshold / (np.sqrt(length**2 + 2 * threshold) + length + 1e-300)
    return -(radius**2) / 2


def product_log_union_bound(
    a: np.ndarray, b: np.ndarray, threshold: np.ndarray, is_used: np.ndarray
) -> np.ndarray:
    """Return the (B,) log sums of the (B, Q) `product_log_tail`, over the terms that `is_used`.

    A term whose bound is negligible beside the leading term counts as that bound.
    """
    log_tails = np.where(is_used, product_log_tail_bound(a, b, threshold), -np.inf)
    leading = np.arange(len(a)), np.argmax(log_tails, axis=1)
    reference = product_log_tail(a[leading], b[leading], threshold[leading])
    matters = log_tails > reference[:, None] + np.log(NEGLIGIBLE_FRACTION)
    log_tails[matters] = product_log_tail(a[matters], b[matters], threshold[matters])
    return special.logsumexp(log_tails, axis=1)


def cauchy_combination(log_p: np.ndarray, is_used: np.ndarray | bool = True) -> np.ndarray:
    """The log of Liu and Xie's (2020) combination of dependent p-values, all below 1.

    It combines those along the last axis that `is_used`, of which there must be at least one.
    """
    log_p = np.where(is_used, log_p, np.log(0.5))
    least, p = np.min(log_p, axis=-1), np.exp(log_p)
    # The mean of cot(pi p) is taken in units of the least p-value, where it cannot overflow.
    terms = np.exp(least[..., None] - log_p) * np.cos(np.pi * p) / np.sinc(p)
    statistic = np.mean(terms, axis=-1, where=is_used)
    is_tiny = least < np.log(1e-100)
    angle = np.arctan2(np.pi * np.exp(np.where(is_tiny, 0, least)), statistic) / np.pi
    return np.log(np.where(is_tiny, 1 / np.where(is_tiny, statistic, 1), angle)) + least * is_tiny


def quadratic_log_p(squares: float, correlations: np.ndarray) -> float:
    """The log tail of a sum of squared normals, by Kuonen's (1999) saddlepoint approximation."""
    from scipy import optimize

    weights = np.maximum(np.linalg.eigvalsh(correlations.astype(float)), 0)
    squares, weights = max(squares / weights.max(), 1e-12), weights / weights.max()
    # The formula is singular at the mean, so a sum just beyond it is taken to be just below.
    if abs(squares / weights.sum() - 1) < 1e-3:
        squares = 0.999 * weights.sum()
    ends = -len(weights) / squares, 0.5 - 0.25 / squares
    point = optimize.brentq(lambda s: np.sum(weights / (1 - 2 * s * weights)) - squares, *ends)
    w = np.sign(point) * np.sqrt(2 * point * squares + np.sum(np.log1p(-2 * point * weights)))
    v = point * np.sqrt(2 * np.sum((weights / (1 - 2 * point * weights)) ** 2))
    return float(special.log_ndtr(-w - np.log(v / w) / w))
