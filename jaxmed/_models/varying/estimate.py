"""Estimates that carry their sources of error, so that any combination of them has a variance."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxmed._models.marginal import robust_variance
from jaxmed._models.orthogonal.effects import Product, weighted_variance
from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._numerics.intervals import Interval, critical_value, decomposition, symmetric
from jaxmed._numerics.variances import cautious_variance, summed_df
from jaxmed._runtime.blocks import pad


@dataclass(frozen=True)
class Estimate:
    """In the user's units. A source that plays no part is 0.

    Attributes
    ----------
    on_errors : (N,) weights of the outcome model's errors.
    scores : (F + 1, N + S) for the slope on each of `F` exposures, and last for the mean, the sum
        of the mediators' residuals that it is taken of. The last `S` entries stand for the parts
        of those sums that were not fitted.
    influence : (N,) of each sample, by any other way.
    """

    value: float
    on_errors: Any = 0.0
    scores: Any = 0.0
    influence: Any = 0.0

    # NumPy's scalars then leave a product to this class.
    __array_ufunc__ = None

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*(own + vars(other)[name] for name, own in vars(self).items()))

    def __rmul__(self, factor: float) -> "Estimate":
        return Estimate(*(factor * own for own in vars(self).values()))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + -1.0 * other

    def times(self, other: "Estimate") -> "Estimate":
        return replace(other.value * self + self.value * other, value=self.value * other.value)


def combination(factors: Any, estimates: Any) -> Estimate:
    return sum((a * one for a, one in zip(factors, estimates, strict=True)), Estimate(0.0))


def _from_mediators(found: Mediation, scores: np.ndarray, influence: np.ndarray) -> float:
    residualised, exposure = found.layer.residualised, found.exposure
    n_padded = len(found.weights)
    mean = pad(residualised.root_weights / residualised.study.n_samples, n_padded)
    weights, robust_weights = (np.vstack([field, mean]) for field in residualised.slopes[:2])
    seen, unseen = (
        np.sum((weights @ weights.T) * (part @ part.T)) / residualised.df
        for part in np.split(scores, [n_padded], axis=1)
    )
    weighted_scores = robust_weights * scores[:, :n_padded]
    terms = np.sum(weighted_scores, axis=0)
    robust, with_others = robust_variance(residualised, np.stack([terms, terms + influence]))
    cautious = cautious_variance(seen, robust, exposure.df, exposure.typical_ratio)
    return with_others + max(cautious - robust, 0) + unseen * max(exposure.typical_ratio, 1)


def with_variance(found: Mediation, estimate: Estimate) -> Product:
    layer, zeros = found.layer, np.zeros(len(found.weights))
    residualised, weights = layer.residualised, estimate.on_errors + zeros
    scores, influence = estimate.scores, estimate.influence + zeros
    if not np.ndim(scores):
        scores = np.zeros((len(layer.exposures) + 1, len(zeros)))
    from_outcome = float(weighted_variance(layer, found.betas, weights))
    # A plain model's residuals hold the errors of the model with mediators.
    errors = weights * np.asarray(layer.predictors.model.rows.residuals)
    apart = robust_variance(residualised, np.stack([errors, influence])).sum()
    shared = float(robust_variance(residualised, errors + influence)) - apart
    parts = np.array([from_outcome, _from_mediators(found, scores, influence)])
    parts *= max(1 + shared / max(parts.sum(), 1e-300), 0)
    # Weights that rest on one small arm give a robust variance few degrees of freedom.
    concentration = np.sum(weights**2) ** 2 / max(np.sum(weights**4), 1e-300)
    df = [np.clip(concentration, 1, found.betas.df), found.exposure.df]
    return Product(float(estimate.value), parts[0], parts[1], float(summed_df(parts, df)))


def interval(found: Mediation, estimate: Estimate, confidence: float) -> Interval:
    product = with_variance(found, estimate)
    margin = critical_value(confidence, product.df) * np.sqrt(product.variance)
    return symmetric(product.estimate, float(margin))


def share_rows(
    found: Mediation, part: Estimate, total: Estimate, confidence: float
) -> dict[str, Interval]:
    """The four usual effects, if `part` is the indirect one."""
    each = [with_variance(found, one) for one in (part, total - part, total)]
    variances, df = np.transpose([(one.variance, one.df) for one in each])
    return decomposition(part.value, total.value, variances, confidence, df)
