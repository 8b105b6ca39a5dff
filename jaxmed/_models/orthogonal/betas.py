"""From the orthogonal estimates to each beta and its standard error."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmed._models.orthogonal.weights import Estimates
from jaxmed._models.rules import ESTIMATOR
from jaxmed._numerics.tails import t_log_p
from jaxmed._numerics.variances import cautious_variance, typical_ratio


class Betas(NamedTuple):
    """For mediators, and a continuous outcome, of residual mean square 1."""

    estimate: np.ndarray
    se: np.ndarray
    df: float
    typical_ratio: float  # of the robust variance to the classical one

    @property
    def log_p(self) -> np.ndarray:
        return t_log_p(self.estimate / self.se, self.df)


def _squared_z(estimates: Estimates) -> np.ndarray:
    variance = np.asarray(estimates.correction_variance * estimates.noise)
    return np.asarray(estimates.correction) ** 2 / np.maximum(variance, 1e-300)


def common_share(estimates: Estimates, candidates: np.ndarray) -> float:
    """The least share of its correction that a beta takes.

    It is the empirical Bayes share for the `candidates`. If their corrections are clearly larger
    than chance, their neighbours have betas. Those may be of one sign, unlike random effects, so
    every correction is then taken in full.
    """
    matters = np.asarray(estimates.correction_variance > 0.01 * estimates.plain_variance)
    squares = _squared_z(estimates)[candidates & matters]
    if not squares.any() or special.chdtrc(len(squares), squares.sum()) <= ESTIMATOR.dense_level:
        return 1.0
    return max(ESTIMATOR.least_correction_share, 1 - 1 / squares.mean())


def share_against_stand_ins(estimates: Estimates) -> np.ndarray:
    """The least share where the same samples selected the predictors.

    Selection takes a mediator for its close neighbours just when its correction looks small. So one
    that its neighbours more than half explain takes its whole correction.
    """
    return np.asarray(estimates.correction_variance > estimates.plain_variance, float)


def compute_betas(
    estimates: Estimates,
    least_share: np.ndarray | float,
    n_rows: np.ndarray | int,
    optimism: np.ndarray | float = 1,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (..., q) betas and their standard errors, and the (...,) `typical_ratio`.

    Each takes a share of its correction, treated as a random effect: more if that is large.
    This is equation 3: beta = (t + lambda d)'y, with variance sigma^2 (|t|^2 + lambda |d|^2).
    `optimism` multiplies the variances. A beta that cannot be estimated has an infinite error.
    """
    found = Estimates._make(map(np.asarray, estimates))
    share = np.maximum(least_share, 1 - 1 / np.maximum(_squared_z(found), 1))
    whole = found.plain_variance + found.correction_variance
    classical = whole * found.noise * found.is_estimable
    typical = typical_ratio(classical, found.robust_variance)
    variance = cautious_variance(
        classical, found.robust_variance, n_rows / ESTIMATOR.rows_per_robust_df, typical[..., None]
    )
    variance *= (found.plain_variance + share * found.correction_variance) / np.maximum(
        whole, 1e-300
    )
    inflated = np.maximum(variance * optimism, 1e-300)
    se = np.sqrt(inflated)
    se = np.where(found.is_estimable, se, np.inf)
    return np.asarray(found.plain + share * found.correction), se, typical


def betas_from(
    estimates: Estimates,
    least_share: np.ndarray | float,
    df: float,
    n_rows: int,
    optimism: np.ndarray | float = 1,
) -> Betas:
    """Return `compute_betas` of one fit with `df` degrees of freedom."""
    estimate, se, typical = compute_betas(estimates, least_share, n_rows, optimism)
    return Betas(estimate, se, df, float(typical))


def selection_optimism(z: np.ndarray, penalty: float, df: float) -> np.ndarray:
    """For predictors with these z, in the order of their selection, a factor for each variance.

    Those chosen later were chosen to fit around it. Each one near the threshold may have fitted
    noise, and gives back to the residual sum of squares what it had to gain.
    """
    returned = penalty * np.exp(-(np.maximum(np.abs(z) - np.sqrt(penalty), 0) ** 2) / 2)
    return 1 + (returned.sum() - np.cumsum(returned)) / df
