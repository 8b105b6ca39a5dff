"""The share of null z statistics, and their mean and standard deviation."""

import math

import numpy as np
from scipy import special

BIN_WIDTH = 0.25
TAYLOR_TERMS = 16


def upper_z(p: np.ndarray) -> np.ndarray:
    return -special.ndtri(np.clip(p, 1e-300, 1 - 1e-16))


def characteristic(z: np.ndarray, frequencies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean of weights exp(i t z), for frequencies t up to 5.

    A series about the centres of bins is exact to rounding, and makes the cost a sum of the two
    lengths, not their product.
    """
    bins = np.rint(z / BIN_WIDTH).astype(int)
    offsets, centres = z - bins * BIN_WIDTH, np.arange(bins.min(), bins.max() + 1) * BIN_WIDTH
    bins, moments = bins - bins.min(), []
    for order in range(TAYLOR_TERMS):
        moments.append(np.bincount(bins, weights) / math.factorial(order))
        weights = weights * offsets
    at = 1j * frequencies[:, None]
    series = np.exp(at * centres) @ np.transpose(moments)
    return np.polynomial.polynomial.polyval(at[:, 0], series.T, tensor=False) / len(z)


def jin_cai_share(z: np.ndarray) -> float:
    """Jin and Cai's (2007) share of nulls."""
    steps = np.outer(np.arange(int(10 * math.sqrt(math.log(len(z)))) + 1), np.arange(101))
    frequencies, places = np.unique(steps, return_inverse=True)
    cosines = characteristic(z, frequencies / 1000, np.ones(len(z))).real[places]
    weights = 1 - np.arange(101) / 100
    kept = (np.exp((steps / 1000) ** 2 / 2) * cosines) @ weights / weights.sum()
    return float(np.clip(kept.min(), 0, 1))


def jin_cai_null(z: np.ndarray) -> tuple[float, float]:
    """NaN if there is no estimate."""
    frequencies = np.arange(1, 1001) / 200
    values = characteristic(z, frequencies, np.ones(len(z)))
    for first in np.flatnonzero(np.abs(values) <= len(z) ** -0.1)[:1]:
        log_slope = 1j * characteristic(z, frequencies[[first]], z)[0] / values[first]
        if log_slope.real < 0:
            return log_slope.imag, math.sqrt(-log_slope.real / frequencies[first])
    return np.nan, np.nan


def _truncated_fit(
    z: np.ndarray, centre: float, spread: float, radius: float
) -> tuple[float, float]:
    """The normal of greatest likelihood for the values within `radius` spreads of the centre."""
    from scipy import optimize

    inside = (z - centre) / spread
    inside = inside[np.abs(inside) <= radius]
    mean, variance = inside.mean(), inside.var()

    def loss(at: np.ndarray) -> float:
        mass = np.diff(special.ndtr((np.array([-radius, radius]) - at[0]) / np.exp(at[1])))[0]
        return at[1] + (variance + (mean - at[0]) ** 2) * np.exp(-2 * at[1]) / 2 + np.log(mass)

    found = optimize.minimize(loss, np.zeros(2), jac="3-point", bounds=[(-3, 3)] * 2, tol=1e-14).x
    return centre + spread * found[0], spread * math.exp(found[1])


def efron_null(z: np.ndarray) -> tuple[float, float]:
    """Efron's (2004) fit to the centre of the distribution; NaN if there is no estimate."""
    lower, centre, upper = np.quantile(z, [0.25, 0.5, 0.75])
    spread = (upper - lower) / (2 * special.ndtri(0.75))
    if not spread:
        return np.nan, np.nan
    radius = 1 if len(z) > 500_000 else 4.3 * math.exp(-0.26 * math.log10(len(z)))
    return _truncated_fit(z, *_truncated_fit(z, centre, spread, radius), radius)
