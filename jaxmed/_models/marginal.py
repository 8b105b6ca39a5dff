"""The regressions that take one mediator at a time, with their tests."""

from typing import Any, NamedTuple

import numpy as np

from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._numerics.intervals import Interval, critical_value, symmetric
from jaxmed._numerics.tails import t_log_p
from jaxmed._numerics.variances import cautious_variance, typical_ratio
from jaxmed.errors import InputError


class ExposureEffects(NamedTuple):
    """On all rows, for mediators and an outcome of residual mean square 1."""

    alpha: np.ndarray  # (p,)
    se: np.ndarray  # (p,)
    log_p: np.ndarray  # (p,)
    df: float
    total: float  # 0 for a binary or survival outcome
    typical_ratio: float  # of the robust variance to the classical one

    def of(self, columns: np.ndarray) -> "ExposureEffects":
        return ExposureEffects(
            self.alpha[columns], self.se[columns], self.log_p[columns], *self[3:]
        )


class Links(NamedTuple):
    """Each mediator's beta when it is the only one in the outcome model, in the same units."""

    beta: np.ndarray  # (p,)
    se: np.ndarray  # (p,)
    log_p: np.ndarray  # (p,)


def robust_df(residualised: Residualised, index: int) -> float:
    """Of the robust variance of a slope on the exposure."""
    study, df = residualised.study, float(np.asarray(residualised.slopes.robust_df)[index])
    if not df >= ESTIMATOR.least_robust_df:
        weights = np.asarray(residualised.slopes.robust_weights)[index, : study.n_samples]
        row = int(np.argmax(np.abs(weights)))
        name = row + 1 if study.sample_ids is None else study.sample_ids[row]
        unit = "the sample" if study.sampling.clusters is None else "the cluster of the sample"
        raise InputError(
            f"The effect of {study.exposures[index].name!r} rests on {unit} {name} alone, so its"
            " error cannot be estimated. It is the only one exposed or unexposed, the only one in"
            " which the exposure differs from another variable, or an extreme value. Check its"
            " values, or choose an exposure that varies among more samples."
        )
    return float(np.clip(df, 1, residualised.df))


def _classical_variance(residualised: Residualised, index: int) -> float:
    """Of the slope on the exposure, for a residual of mean square 1."""
    squares = np.sum(np.asarray(residualised.slopes.weights)[index] ** 2)
    return squares * residualised.study.n_samples / residualised.df


def exposure_effects(residualised: Residualised, index: int, robust: bool) -> ExposureEffects:
    variance: Any = _classical_variance(residualised, index)
    df, typical = float(residualised.df), 1.0
    if robust:
        sandwich = np.asarray(residualised.mediator_fits.robust_se[index]) ** 2
        # A product with the exposure has unequal variances by construction.
        parents = slice(None) if residualised.study.parents is None else residualised.study.parents
        df = robust_df(residualised, index)
        typical = float(typical_ratio(variance, sandwich[parents]))
        variance = cautious_variance(variance, sandwich, df, typical)
    alpha = np.asarray(residualised.mediator_fits.slope[index])
    se = np.sqrt(variance) * residualised.study.alpha_se_inflation[index]
    total = float(residualised.outcome_fit.slope[index])
    return ExposureEffects(alpha, se, t_log_p(alpha / se, df), df, total, typical)


def within_clusters(residualised: Residualised, terms: np.ndarray) -> np.ndarray:
    """From (..., N) to the (..., G) sums of the clusters, if there are any."""
    if (clusters := residualised.study.sampling.clusters) is None:
        return terms
    order = np.argsort(clusters, kind="stable")
    return np.add.reduceat(
        terms[..., order], np.flatnonzero(np.diff(clusters[order], prepend=-1)), -1
    )


def robust_variance(residualised: Residualised, terms: np.ndarray) -> np.ndarray:
    """Of a sum of (..., N) terms of mean 0."""
    return np.sum(within_clusters(residualised, terms) ** 2, axis=-1)


def slope_variance(
    residualised: Residualised, index: int, residuals: np.ndarray, typical: float | None = None
) -> np.ndarray:
    """Of the slopes on the exposure of columns with these (..., N) residuals.

    Without the `typical` ratio of like columns, it is the larger of the classical and robust ones.
    """
    mean_squares = np.sum(residuals**2, axis=-1) / residualised.study.n_samples
    classical = _classical_variance(residualised, index) * mean_squares
    weights = np.asarray(residualised.slopes.robust_weights)[index]
    robust = robust_variance(residualised, weights * residuals)
    if typical is None:
        return np.maximum(classical, robust)
    return cautious_variance(classical, robust, robust_df(residualised, index), typical)


def outcome_links(residualised: Residualised, robust: bool) -> Links:
    """Of a study that was residualised `with_links`."""
    fits, df = residualised.mediator_fits, residualised.df - 1
    beta = np.asarray(fits.link)
    se = np.sqrt((1 - beta**2) / df)
    if robust:
        se = np.maximum(se, np.asarray(fits.link_se) * np.sqrt(residualised.study.n_samples / df))
    return Links(beta, se, t_log_p(beta / se, df))


def total_variance(residualised: Residualised, robust: bool) -> float:
    """Of a continuous outcome's slope on the exposure."""
    if robust:
        return float(slope_variance(residualised, 0, np.asarray(residualised.outcome)))
    return residualised.study.n_samples / residualised.df / residualised.exposure_squares


def total_effect(residualised: Residualised, robust: bool, confidence: float) -> Interval:
    """That slope and its interval, in the user's units."""
    fit = residualised.outcome_fit
    df = robust_df(residualised, 0) if robust else residualised.df
    margin = critical_value(confidence, df) * np.sqrt(total_variance(residualised, robust))
    return symmetric(float(fit.slope[0] * fit.scale), float(margin * fit.scale))
