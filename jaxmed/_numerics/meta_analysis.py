"""Combining `K` independent estimates. Arrays are (K, ...), with NaN where a cohort has none."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxmed._numerics.multiplicity import joint_significance
from jaxmed._numerics.tails import t_log_p

# The t distribution with so many degrees of freedom is the normal one.
NORMAL_DF = 1e12


class Pooled(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    df: np.ndarray

    @property
    def log_p(self) -> np.ndarray:
        return t_log_p(self.estimate / self.se, self.df)


class Combined(NamedTuple):
    fixed: Pooled
    random: Pooled
    n_cohorts: np.ndarray
    q: np.ndarray  # Cochran's
    tau2: np.ndarray  # DerSimonian and Laird's variance between cohorts

    def heterogeneity(self) -> dict[str, np.ndarray]:
        df = np.where(self.n_cohorts > 1, self.n_cohorts - 1, np.nan)
        i2 = np.maximum(self.q - df, 0) / np.maximum(self.q, 1e-300)
        p_value = special.chdtrc(df, self.q)
        return {
            "tau2": self.tau2 + 0 * df,
            "i2": i2,
            "q": self.q + 0 * df,
            "p_heterogeneity": p_value,
        }


def combine(estimates: np.ndarray, errors: np.ndarray) -> Combined:
    """The random effects' error is Hartung and Knapp's, and never below the usual one."""
    is_known = np.isfinite(estimates) & np.isfinite(errors) & (errors > 0)
    estimates, k = np.where(is_known, estimates, 0), is_known.sum(axis=0)
    variances, df = np.where(is_known, errors**2, np.inf), np.maximum(k - 1, 1)

    def weighted(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = np.where(k > 0, weights.sum(axis=0), np.nan)
        mean = np.sum(weights * estimates, axis=0) / total
        return mean, total, np.sum(weights * (estimates - mean) ** 2, axis=0)

    mean, total, q = weighted(1 / variances)
    spread = np.where(k > 1, total - np.sum(variances**-2.0, axis=0) / total, np.inf)
    tau2 = np.maximum(q - df, 0) / spread
    random_mean, random_total, random_q = weighted(1 / (variances + tau2))
    # One cohort says nothing of how much cohorts differ.
    random_se = np.sqrt(np.maximum(random_q / df, 1) / random_total) * np.where(k > 1, 1, np.nan)
    fixed = Pooled(mean, total**-0.5, np.full(k.shape, NORMAL_DF))
    return Combined(fixed, Pooled(random_mean, random_se, df), k, q, tau2)


def partial_conjunction(log_p: np.ndarray, least: int, rank: int | None = None) -> np.ndarray:
    """Of the null that fewer than `least` cohorts have an effect; NaN if fewer were tested."""
    spare = np.sum(~np.isnan(log_p), axis=0) - least + 1
    ordered = np.sort(log_p, axis=0)[(rank or least) - 1]
    return np.minimum(ordered + np.log(np.where(spare > 0, spare, np.nan)), 0)


def replication(log_p: np.ndarray, signs: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Log p and q-values of an effect of one sign in `least` cohorts, by adaptive filtering."""
    each = (partial_conjunction(log_p * (signs == sign), least) for sign in (-1, 1))
    of_one_sign, nearly = np.minimum(*each), partial_conjunction(log_p, least, least - 1)
    log_q, is_tested = np.full(log_p.shape[1], np.nan), ~np.isnan(of_one_sign)
    log_q[is_tested] = joint_significance(np.stack([nearly, of_one_sign])[:, is_tested])[1]
    return of_one_sign, log_q
