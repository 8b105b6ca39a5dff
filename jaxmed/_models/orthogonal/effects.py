"""The indirect, direct and total effects of one exposure, with their intervals."""

from typing import NamedTuple

import jax
import numpy as np

from jaxmed._models.marginal import ExposureEffects, robust_variance, slope_variance
from jaxmed._models.orthogonal.betas import Betas
from jaxmed._models.orthogonal.layer import Orthogonal
from jaxmed._models.orthogonal.plain import (
    Plain,
    attenuation,
    has_absolute_scale,
    on_absolute_scale,
    total_influence,
)
from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._numerics.intervals import Interval, critical_value, decomposition, symmetric
from jaxmed._numerics.multiplicity import false_discovery
from jaxmed._numerics.tails import t_log_p
from jaxmed._numerics.variances import cautious_variance, summed_df

ABSOLUTE_PREFIXES = {"binomial": "risk_", "poisson": "rate_", "cox": "rmst_"}
# Of the indirect, direct and total effects in the indirect one, when the total is held fixed.
SLOPES = np.array([1.0, -1.0, 0.0])


class Alphas(NamedTuple):
    """Each is (p,)."""

    is_clear: np.ndarray
    counted: np.ndarray  # the alpha, or 0 if it is left out of the indirect effect
    noise: np.ndarray  # the squared error of what is counted, in sampling variances


def count_alphas(exposure: ExposureEffects, predictors: np.ndarray, n: int) -> Alphas:
    """Every clear alpha counts, and every predictor's. Doubtful ones count, strongest first.

    Each null alpha adds noise to the indirect effect, and among very many that would drown it.
    """
    log_q = false_discovery(exposure.log_p, len(exposure.log_p), any_dependence=False)
    is_clear = log_q <= np.log(ESTIMATOR.clear_alpha_fdr)
    is_doubtful, order = ~is_clear, np.argsort(exposure.log_p)
    is_doubtful[predictors] = False
    squares = (exposure.alpha / exposure.se) ** 2 * is_doubtful
    counts = ~is_doubtful
    allowance = (
        ESTIMATOR.doubtful_variance * n * min(ESTIMATOR.full_allowance_up_to * n / len(order), 1)
    )
    counts[order] |= np.cumsum(squares[order]) <= allowance
    # The doubtful ones that count are the larger ones, so they hold more than their share of noise.
    noise = np.ones(len(counts))
    if (kept := is_doubtful & counts).any():
        noise[kept] = squares[kept].mean() / squares[is_doubtful].mean()
    return Alphas(is_clear, exposure.alpha * counts, noise * counts)


class Product(NamedTuple):
    """A sum of alphas times betas, in residual units."""

    estimate: float
    from_beta: float  # its variance, in two parts
    from_alpha: float
    df: float

    @property
    def variance(self) -> float:
        return self.from_beta + self.from_alpha

    @property
    def log_p(self) -> float:
        t = self.estimate / np.sqrt(self.variance) if self.variance else 0
        return float(t_log_p(t, self.df)) if self.variance else 0.0


def weighted_variance(layer: Orthogonal, betas: Betas, weights: np.ndarray) -> np.ndarray:
    """Of the outcomes summed with (..., N) orthogonal weights."""
    residualised, model = layer.residualised, layer.predictors.model
    robust = robust_variance(residualised, weights * np.asarray(model.rows.robust_residuals))
    classical = float(model.noise) * np.sum(weights**2, axis=-1)
    df = residualised.study.n_samples / ESTIMATOR.rows_per_robust_df
    return cautious_variance(classical, robust, df, betas.typical_ratio)


def indirect_product(
    layer: Orthogonal,
    index: int,
    betas: Betas,
    estimate: float,
    weights: np.ndarray,
    unfitted: float,
) -> Product:
    """Equation 4: var = sigma^2 |v|^2 + |a|^2 var(Z beta), where v are the (N,) `weights`.

    `unfitted` estimates the sum of squares of the part of Z beta that the predictors miss.
    """
    residualised = layer.residualised
    exposure = layer.exposures[index]
    predictors = layer.predictors
    study, model = residualised.study, predictors.model
    # The alphas' errors act through the whole of the mediators' effect, fitted or not.
    unfitted = np.clip(unfitted / residualised.df, 0, float(model.noise))
    squares = np.sum(np.asarray(residualised.slopes.weights)[index] ** 2)
    from_alpha = slope_variance(residualised, index, predictors.mediated, exposure.typical_ratio)
    from_alpha += unfitted * squares * max(exposure.typical_ratio, 1)
    if len(predictors.columns):
        inflation = study.alpha_se_inflation[index, predictors.columns] ** 2
        from_alpha *= np.average(
            inflation, weights=betas.estimate[predictors.columns] ** 2 + 1e-300
        )
    parts = float(weighted_variance(layer, betas, weights)), float(from_alpha)
    return Product(estimate, *parts, float(summed_df(parts, [betas.df, exposure.df])))


def _rows(
    values: np.ndarray,
    parts: list[np.ndarray],
    df: list[float],
    confidence: float,
    prefix: str = "",
) -> dict[str, Interval]:
    """From the three effects, and the independent parts of their (3,) variances."""
    each_df = summed_df(parts, np.array(df)[:, None])
    rows = decomposition(values[0], values[2], np.sum(parts, axis=0), confidence, each_df)
    return {prefix + name: row for name, row in rows.items()}


def linear_effects(
    layer: Orthogonal, index: int, betas: Betas, product: Product, confidence: float
) -> dict[str, Interval]:
    residualised, exposure = layer.residualised, layer.exposures[index]
    unit, model = float(residualised.outcome_fit.scale), layer.predictors.model
    residuals = np.asarray(model.rows.residuals) * np.sqrt(residualised.df / float(model.df))
    both = np.stack([residuals, np.asarray(residualised.outcome)])
    of_slopes = np.append(product.from_alpha, slope_variance(residualised, index, both))
    values = np.array([product.estimate, np.nan, exposure.total]) * unit
    parts = [product.from_beta * SLOPES**2 * unit**2, of_slopes * unit**2]
    return _rows(values, parts, [betas.df, exposure.df], confidence)


def likelihood_effects(
    layer: Orthogonal,
    index: int,
    betas: Betas,
    product: Product,
    plain: Plain,
    confidence: float,
    horizon: float | None,
) -> dict[str, Interval]:
    """On the plain model's scale, then on the absolute one, and last given the mediators."""
    residualised, exposure = layer.residualised, layer.exposures[index]
    slope = jax.tree.map(lambda stack: np.asarray(stack)[index], residualised.slopes)
    factor, on_factor = attenuation(residualised, plain, layer.predictors.model)
    indirect, to_total = factor * product.estimate, plain.to_totals[index]
    total, df = to_total @ np.asarray(plain.fit.coefficients), [betas.df, exposure.df]

    on_product = slope.robust_weights * layer.predictors.mediated
    # What the samples' influence does not show of the indirect effect's variance.
    unseen = max(product.from_alpha - float(robust_variance(residualised, on_product)), 0)
    apart = factor**2 * (product.from_beta + unseen)
    apart += product.estimate**2 * float(robust_variance(residualised, on_factor))
    on_total, inflation = total_influence(residualised, plain, index)

    def rows(values: np.ndarray, slopes: np.ndarray, others: np.ndarray, prefix: str) -> dict:
        together = np.outer(slopes, factor * on_product) + inflation * others
        parts = [slopes**2 * apart, robust_variance(residualised, together)]
        return _rows(values, parts, df, confidence, prefix)

    found = rows(np.array([indirect, np.nan, total]), SLOPES, np.outer([0, 1, 1], on_total), "")
    if has_absolute_scale(residualised.study):
        absolute = on_absolute_scale(residualised, plain, index, horizon, indirect)
        found |= rows(*absolute, ABSOLUTE_PREFIXES[residualised.study.family])
    return found | {"conditional_indirect": product_interval(residualised, product, confidence)}


def product_interval(residualised: Residualised, product: Product, confidence: float) -> Interval:
    unit = float(residualised.outcome_fit.scale)
    margin = float(critical_value(confidence, product.df) * np.sqrt(product.variance))
    return symmetric(product.estimate * unit, margin * unit)
