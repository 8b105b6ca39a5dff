"""The whole estimator, and what the methods take from it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxmed._models.columns import Columns, joint_columns, path_columns, path_p_values, quantities
from jaxmed._models.marginal import ExposureEffects
from jaxmed._models.orthogonal.betas import (
    Betas,
    betas_from,
    common_share,
    selection_optimism,
    share_against_stand_ins,
)
from jaxmed._models.orthogonal.confounding import covariate_strengths, fragility
from jaxmed._models.orthogonal.effects import (
    Alphas,
    Product,
    count_alphas,
    indirect_product,
    likelihood_effects,
    linear_effects,
)
from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.layer import RATIOS, SEPARATED, Orthogonal, orthogonalise
from jaxmed._models.orthogonal.neighbourhoods import count_of
from jaxmed._models.orthogonal.plain import (
    Plain,
    attenuation,
    has_absolute_scale,
    plain_model,
    usual_horizon,
)
from jaxmed._models.orthogonal.predictors import selection_penalty
from jaxmed._models.orthogonal.weights import Estimates, estimate_all
from jaxmed._models.residualised import Residualised
from jaxmed._models.sizes import most_df
from jaxmed._numerics.intervals import UNDETERMINED, Interval, critical_value
from jaxmed._numerics.tails import as_p_value
from jaxmed._numerics.variances import product_variance
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.wording import listing
from jaxmed.errors import InputError

ABSOLUTE_ROWS = {
    "binomial": ", and the rows named risk_ are differences in risk",
    "poisson": ", and the rows named rate_ are differences in the mean count per unit of time",
    "cox": ", and the rows named rmst_ are differences in the mean time without an event, up to"
    " time {horizon:.4g}",
}


def _scale_note(residualised: Residualised, horizon: float | None) -> str:
    study = residualised.study
    ratios, family = RATIOS[study.family], study.family
    absolute = ABSOLUTE_ROWS[family].format(horizon=horizon) if has_absolute_scale(study) else ""
    end = ", which are larger."
    if study.is_matched:
        end = ". They are natural effects if the outcome is rare in the population."
    elif family == "poisson":
        end = (
            ". Both models are negative binomial with robust errors, and the variance"
            f" m + {residualised.dispersion:.3g} m^2 of the first for a mean m."
        )
    return (
        f"The indirect, direct and total effects are log {ratios} in the model without mediators"
        f"{absolute}. Contributions, and their sum conditional_indirect, are log {ratios} given the"
        f" mediators{end}"
    )


@dataclass(frozen=True, eq=False)
class Mediation:
    """Of one exposure. Arrays are (p,), in residual units."""

    layer: Orthogonal
    index: int
    estimates: Estimates
    alphas: Alphas
    least_share: float  # of a beta's correction
    betas: Betas
    product: Product  # the indirect effect, given the mediators
    weights: np.ndarray  # (N,) of the outcomes in it
    plain: Plain | None  # for a binary or survival outcome
    horizon: float | None  # for a survival outcome

    @property
    def exposure(self) -> ExposureEffects:
        return self.layer.exposures[self.index]

    @property
    def has_own_beta(self) -> np.ndarray:
        return np.asarray(self.estimates.is_estimable)

    @property
    def log_p(self) -> np.ndarray:
        """(2, p) of the alphas and the betas; 0 for a mediator without a beta of its own."""
        return np.stack([self.exposure.log_p, self.betas.log_p]) * self.has_own_beta

    @property
    def indirect_log_p(self) -> float:
        """Wald's test that the indirect effect is zero."""
        return 0.0 if self.layer.hides_exposure[self.index] else self.product.log_p

    @property
    def attenuation(self) -> float:
        """What turns a sum of contributions to the scale of the overall effects."""
        return (
            1.0
            if self.plain is None
            else attenuation(self.layer.residualised, self.plain, self.layer.predictors.model)[0]
        )

    def effects(self, confidence: float) -> dict[str, Interval]:
        """In the user's units."""
        parts = (self.layer, self.index, self.betas, self.product)
        rows = (
            linear_effects(*parts, confidence)
            if self.plain is None
            else likelihood_effects(*parts, self.plain, confidence, self.horizon)
        )
        if self.layer.hides_exposure[self.index]:
            return {name: rows[name] if "total" in name else UNDETERMINED for name in rows}
        return rows

    def margins(self, confidence: float) -> np.ndarray:
        """Of the contributions."""
        (alpha, alpha_se, *_), (beta, beta_se, df, _) = self.exposure, self.betas
        variance = product_variance(alpha, alpha_se, beta, beta_se)
        return critical_value(confidence, min(df, self.exposure.df)) * np.sqrt(variance)

    def columns(self, confidence: float, fdr: float, among: np.ndarray | None = None) -> Columns:
        """The mediator table. Only the mediators `among` some columns may be found."""
        residualised, known = self.layer.residualised, np.where(self.has_own_beta, 1, np.nan)
        scales, unit = residualised.mediator_fits.scale, float(residualised.outcome_fit.scale)
        beta, margin = self.betas.estimate * known, self.margins(confidence) * known
        tests = joint_columns(self.log_p, fdr, among)
        return {
            **path_columns(residualised, beta, margin, self.index),
            "alpha_se": np.asarray(self.exposure.se * scales),
            "beta_se": self.betas.se * known * unit / scales,
            **path_p_values(self.exposure.log_p, self.log_p[1] * known),
            **{name: own if own.dtype == bool else own * known for name, own in tests.items()},
        }

    def diagnostics(self, log_p: dict[str, float]) -> pd.DataFrame:
        """The sizes of the model, and the p-values that a global test combines."""
        sizes: dict[str, float] = {
            "n_factors": count_of(self.layer.fit.factors),
            "n_predictors": len(self.layer.predictors.columns),
            "n_alphas_counted": int(np.count_nonzero(self.alphas.counted)),
            "df": self.betas.df,
        }
        return quantities(
            sizes | {f"p_{name}": float(as_p_value(own)) for name, own in log_p.items()}
        )

    def confounding_tables(self, columns: np.ndarray) -> dict[str, pd.DataFrame]:
        """What a sensitivity analysis needs, for the indirect effect and these mediators."""
        columns, whole = columns[self.has_own_beta[columns]], (self.layer, self.index, self.weights)
        lengths = np.asarray(self.estimates.plain_variance + self.estimates.correction_variance)
        return {
            "fragility": fragility(*whole, self.attenuation, columns, lengths[columns]),
            "covariates": covariate_strengths(*whole),
        }

    @property
    def notes(self) -> list[str]:
        study, notes = self.layer.residualised.study, list(self.layer.notes)
        if self.plain is not None:
            notes.append(_scale_note(self.layer.residualised, self.horizon))
        is_mediator = (
            True if study.parents is None else study.parents == np.arange(study.n_mediators)
        )
        if n_left := int(np.sum((self.alphas.noise == 0) & is_mediator)):
            notes.append(
                f"The indirect effect leaves out the {n_left:,} mediators with the least evidence"
                " of responding to the exposure, as their noise would drown it."
            )
        if not self.has_own_beta.all():
            notes.append(
                "These mediators are linear combinations of others, so they have no beta or test of"
                f" their own: {listing(study.mediator_names[~self.has_own_beta])}. The overall"
                " effects and the global test include their sum. Leave one out to compare the rest"
                " with it."
            )
        return notes

    @property
    def warnings(self) -> list[str]:
        study, warnings = self.layer.residualised.study, list(self.layer.warnings)
        if self.plain is not None and self.plain.separated:
            warnings.append(SEPARATED.format("exposure and covariates", RATIOS[study.family]))
        if self.layer.hides_exposure[self.index]:
            names = listing(study.mediator_names[self.layer.dependent])
            warnings.append(
                f"The exposure is a linear combination of {names} and the covariates, so its direct"
                " and indirect effects cannot be told apart."
            )
        return warnings


def optimism(layer: Orthogonal, estimates: Estimates) -> np.ndarray:
    """(p,) factors of the betas' variances, for having selected the predictors on these samples."""
    p, (columns, model, _) = layer.residualised.study.n_mediators, layer.predictors
    factors = np.ones(p)
    if not layer.fits_all:
        se = np.sqrt(np.maximum(estimates.plain_variance * estimates.noise, 1e-300))
        z = np.where(estimates.is_estimable, estimates.plain / se, np.inf)[columns]
        factors[columns] = selection_optimism(z, selection_penalty(p), float(model.df))
    return factors


class BetaSums(NamedTuple):
    """Every beta, and `R` weighted sums of them."""

    estimates: Estimates
    values: np.ndarray  # (R,)
    weights: np.ndarray  # (R, N) of the outcomes


def sum_betas(layer: Orthogonal, each: list[Alphas], exposures: list[int]) -> BetaSums:
    """Step 3: every beta, as t'y and its correction d'y. Also their sums with `each` alphas."""
    residualised, p = layer.residualised, layer.residualised.study.n_mediators
    counted = np.array([one.counted for one in each])
    # Weights that depend on the outcome tie a sample's share in an alpha to its share in the beta.
    # So does an alpha that is adjusted for being a case.
    study = residualised.study
    is_tied = study.sampling.population_weights is not None or study.is_matched
    slopes = np.asarray(residualised.slopes.weights)[exposures]
    padded = pad(counted, len(each), len(layer.fit.slots))
    estimates, weights, changes, covariances = jax.device_get(
        estimate_all(layer.fit, padded, slopes, with_covariances=is_tied)
    )
    estimates = Estimates._make(field[:p] for field in estimates)
    estimates = estimates._replace(is_estimable=estimates.is_estimable & ~layer.dependent)
    # Step 4, equation 4. Small biases of one sign add up, so every correction counts in full.
    values = counted @ (estimates.plain + estimates.correction) + changes
    if is_tied and not layer.fits_all:
        values -= np.vecdot([one.noise for one in each], covariances[:, :p])
    return BetaSums(estimates, values, weights)


def checked_horizon(residualised: Residualised, horizon: float | None) -> float | None:
    study = residualised.study
    has_mean = study.family == "cox" and has_absolute_scale(study)
    if horizon is not None and not (has_mean and horizon <= study.outcome.max()):
        raise InputError(
            "horizon must be a time within the follow-up of a survival outcome, without strata or"
            " delayed entry."
        )
    return horizon or usual_horizon(residualised) if has_mean else None


def mediations(
    layer: Orthogonal, each: list[Alphas], sums: BetaSums, horizon: float | None
) -> list[Mediation]:
    """For each exposure, from its alphas and the sum of the same number."""
    study, estimates = layer.residualised.study, sums.estimates
    plain = None if study.events is None else plain_model(layer.residualised)
    df = float(np.clip(float(layer.predictors.model.df), 1, most_df(study)))
    factors = optimism(layer, estimates)

    def for_exposure(index: int, alphas: Alphas) -> Mediation:
        # Equation 3: beta = (t + lambda d)'y.
        least_share = common_share(estimates, alphas.is_clear)
        shares = np.maximum(least_share, share_against_stand_ins(estimates))
        betas = betas_from(estimates, shares, df, study.n_samples, factors)
        unfitted, weights = alphas.noise @ estimates.left_out, sums.weights[index]
        product = indirect_product(layer, index, betas, sums.values[index], weights, unfitted)
        found = (least_share, betas, product, weights)
        return Mediation(layer, index, estimates, alphas, *found, plain, horizon)

    return [for_exposure(*pair) for pair in enumerate(each)]


def estimate_mediation(
    residualised: Residualised,
    *,
    fit_all: bool = False,
    factors: Factors | None = None,
    horizon: float | None = None,
) -> list[Mediation]:
    """For each exposure. `orthogonalise` describes `fit_all` and `factors`."""
    horizon, n = checked_horizon(residualised, horizon), residualised.study.n_samples
    # Step 2: the factors, the predictors and the neighbours.
    layer = orthogonalise(residualised, fit_all=fit_all, factors=factors)
    each = [count_alphas(one, layer.predictors.columns, n) for one in layer.exposures]
    return mediations(layer, each, sum_betas(layer, each, list(range(len(each)))), horizon)
