"""Binary, count and survival outcomes on the scale of their regression without mediators."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from jaxmed._models.counts import log_base_rate
from jaxmed._models.marginal import robust_df, robust_variance
from jaxmed._models.orthogonal.outcome_model import OutcomeModel
from jaxmed._models.orthogonal.plain_model import (
    AbsoluteScale,
    PlainFit,
    absolute_effects,
    fit_plain,
)
from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.subsets import everyone_in
from jaxmed._numerics.intervals import UNDETERMINED, Interval, critical_value, symmetric
from jaxmed._numerics.regression.newton import RUNAWAY_SE
from jaxmed._runtime.blocks import pad
from jaxmed._study.study import Study
from jaxmed.errors import InputError

TIME_STEPS = 128


class Plain(NamedTuple):
    fit: PlainFit  # as NumPy arrays
    to_totals: np.ndarray  # (E, k) from its coefficients
    separated: bool  # whether an exposure's coefficient has no finite maximum


def plain_model(residualised: Residualised) -> Plain:
    """By maximum likelihood, as any package fits it; with a penalty only where that fails."""
    terms, everyone = residualised.terms, everyone_in(residualised)
    weights = np.asarray(residualised.slopes.weights)
    to_totals = weights @ np.asarray(terms.basis).T * np.sqrt(residualised.study.n_samples)
    fit = jax.device_get(fit_plain(terms, everyone, np.bool_(False)))
    per_sd = to_totals / np.linalg.norm(to_totals, axis=1, keepdims=True)
    se = np.linalg.norm(per_sd @ fit.root.T, axis=1)
    if separated := not (fit.converged and np.all(se < RUNAWAY_SE)):
        fit = jax.device_get(fit_plain(terms, everyone, np.bool_(True)))
    if not fit.converged:
        raise InputError(
            f"The model of {residualised.study.outcome_name!r} without mediators does not converge."
            " Check the exposure and covariates for extreme values."
        )
    return Plain(fit, to_totals, separated)


def _offset(study: Study) -> float:
    """What turns the log odds of a case-control sample into the population's."""
    if study.family == "poisson":
        return log_base_rate(study)
    if (prevalence := study.sampling.prevalence) is None:
        return 0.0
    share = np.average(study.outcome, weights=study.sampling.weights)
    return np.log(prevalence / (1 - prevalence) * (1 - share) / share)


def _in_population(residualised: Residualised, scores: np.ndarray) -> np.ndarray:
    """(N,) a fit's scores, as if cases had not been sampled by design."""
    study, n = residualised.study, residualised.study.n_samples
    if study.sampling.prevalence is None:
        return scores
    given = 1 if study.sampling.weights is None else study.sampling.weights
    risks = np.clip(study.outcome - scores[:n] * residualised.root_weights / given, 1e-9, 1 - 1e-9)
    risks = special.expit(special.logit(risks) + _offset(study))
    return pad((study.outcome - risks) * residualised.root_weights, len(scores))


def attenuation(
    residualised: Residualised,
    plain: Plain,
    model: OutcomeModel,
    distances: np.ndarray | None = None,
) -> tuple[float, np.ndarray]:
    """The plain model's change in a coefficient, for a change of 1 in the model with mediators.

    It is the regression of the second model's scores on the first's. Also gives each sample's
    (N,) influence on it. Where it varies, it is taken at (G, N) `distances` of zero.
    """
    study = residualised.study
    # Rate ratios are collapsible, and so are the odds ratios of a rare outcome.
    if study.family == "poisson" or study.is_matched:
        return 1.0, np.zeros(len(residualised.outcome))
    _, scales, residuals, _, unexplained, *_ = jax.device_get(model.rows)
    # A fitted residual is smaller than the error by its leverage.
    with_mediators = residuals * scales / float(model.noise) / np.maximum(unexplained, 0.5)
    with_mediators = _in_population(residualised, with_mediators)
    without = _in_population(residualised, np.asarray(plain.fit.residuals))
    terms = np.vstack([without, *([] if distances is None else distances * without)])
    weights = np.linalg.solve(terms @ terms.T, terms)
    slopes = weights @ with_mediators
    return float(slopes[0]), (with_mediators - slopes @ terms) * weights[0]


def has_absolute_scale(study: Study) -> bool:
    """Matched sets have no risks, and strata and delayed entry no one survival curve from 0."""
    return study.sampling.strata is None and study.entry is None


def total_influence(
    residualised: Residualised, plain: Plain, index: int
) -> tuple[np.ndarray, float]:
    """Each sample's (N,) influence on the total effect, and the factor that any on this fit needs.

    It undoes the leverage, and keeps the variance from falling below the likelihood's own.
    """
    weights, robust, _ = (np.asarray(field)[index] for field in residualised.slopes)
    influence = plain.to_totals[index] @ np.asarray(plain.fit.influence)
    classical = np.sum((np.asarray(plain.fit.root) @ plain.to_totals[index]) ** 2)
    least = classical / float(robust_variance(residualised, influence))
    return influence, np.sqrt(max(np.sum(robust**2) / np.sum(weights**2), least))


def plain_total(residualised: Residualised, confidence: float) -> Interval:
    """Of the first exposure."""
    plain = plain_model(residualised)
    if plain.separated:
        return UNDETERMINED
    influence, inflation = total_influence(residualised, plain, 0)
    se = inflation * np.sqrt(robust_variance(residualised, influence))
    margin = critical_value(confidence, robust_df(residualised, 0)) * se
    return symmetric(float(plain.to_totals[0] @ np.asarray(plain.fit.coefficients)), float(margin))


def usual_horizon(residualised: Residualised) -> float:
    return float(np.quantile(residualised.study.outcome, ESTIMATOR.horizon_quantile))


def absolute_scale(
    residualised: Residualised, index: int, horizon: float | None = None
) -> AbsoluteScale:
    """For one exposure. A survival outcome needs the `horizon` of its restricted mean."""
    study, baseline, length = residualised.study, None, 1.0
    variable, span = study.exposures[index].variable, study.exposures[index].span
    if span is not None:
        basis, weights = jax.device_get((residualised.terms.basis, residualised.slopes.weights))
        baseline, length = basis.copy(), span[1] - span[0]
        for level, slope_weights in zip(study.exposures, weights, strict=True):
            if level.variable == variable:
                departure = (level.values - span[0]) * residualised.root_weights
                baseline[:, : study.n_samples] -= np.outer(basis @ slope_weights, departure)
    fields = [np.float64(_offset(study)), baseline, np.float64(length)]
    if horizon is not None:
        middles = (np.arange(TIME_STEPS) + 0.5) * horizon / TIME_STEPS
        fields += [np.searchsorted(np.sort(study.outcome), middles, "right"), np.float64(horizon)]
    return AbsoluteScale(*jax.device_put(fields))


def on_absolute_scale(
    residualised: Residualised, plain: Plain, index: int, horizon: float | None, indirect: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `absolute_effects` gives for this `indirect` effect on the plain model's scale."""
    scale, everyone = absolute_scale(residualised, index, horizon), everyone_in(residualised)
    parts = (plain.fit, scale, plain.to_totals[index], np.float64(indirect))
    return jax.device_get(absolute_effects(residualised.terms, everyone, *parts))
