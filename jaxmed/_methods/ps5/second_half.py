"""The betas of the selected mediators, from the half of the samples that did not select them.

Equation 1 of the paper is the outcome model, y = C beta_C + x beta_x + M beta + error. Equation 2
is the mediator model, M = C alpha_C + x alpha + error, which is fitted once on all samples.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxmed._methods.ps5.orthogonal_fit import Ties, fit_orthogonal
from jaxmed._methods.ps5.rules import Rules, Settings
from jaxmed._models.classical.lanes import Lanes, classical_fits
from jaxmed._models.classical.terms import HeldOutFit
from jaxmed._models.marginal import ExposureEffects
from jaxmed._models.orthogonal.betas import compute_betas
from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._models.residualised import Residualised
from jaxmed._models.sizes import most_df
from jaxmed._models.subsets import stack_subsets
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.placement import on_accelerator


class Analysis(NamedTuple):
    """What the splits share, for one of the study's exposures."""

    residualised: Residualised
    index: int  # type: ignore[assignment]
    exposure: ExposureEffects
    settings: Settings
    rules: Rules
    mediation: Mediation | None = None  # on all samples; None as published
    twins: np.ndarray | None = None  # (p,) None as published, or if there are none


class Batch(NamedTuple):
    """The fits of `B` splits with `Q` slots each, for one exposure."""

    lanes: Lanes
    tested: np.ndarray  # (B, Q)
    beta: np.ndarray  # (B, Q)
    beta_se: np.ndarray  # (B, Q)
    df: np.ndarray  # (B,)
    alpha_root: np.ndarray  # (B, Q, Q) times its transpose, the correlation of the alphas
    beta_root: np.ndarray  # likewise
    converged: np.ndarray  # (B,)
    published: HeldOutFit | None = None


def _published_batch(analysis: Analysis, lanes: Lanes) -> Batch:
    """Equation 1 on the selected mediators, by least squares or maximum likelihood."""
    residualised, index, exposure, *_ = analysis
    fits = classical_fits(residualised, exposure, index, lanes, for_global_test=True)
    fits = fits._replace(df=fits.df.clip(1))
    fitted, beta, beta_se, alpha_root, beta_root = map(np.asarray, fits.coefficients)
    converged = np.ones(len(fitted), bool)
    tested, df = fitted & lanes.used, np.asarray(fits.df)
    return Batch(lanes, tested, beta, beta_se, df, alpha_root, beta_root, converged, fits)


def fit_halves(each: list[Analysis], lanes: Lanes) -> list[Batch]:
    """For each exposure. The default adds each mediator's neighbours to equation 1."""
    residualised, found = each[0].residualised, [one.mediation for one in each if one.mediation]
    if not found:
        return [_published_batch(analysis, lanes) for analysis in each]
    subsets = stack_subsets(residualised, lanes.halves, lanes.size)
    layer, parents = found[0].layer, residualised.study.parents
    ties = Ties(
        layer.instruments,
        None if each[0].settings.n_splits else layer.fit.contrasts,
        None if parents is None else pad(parents, len(residualised.matrix)),  # type: ignore[arg-type]
    )
    shared = (residualised.matrix, residualised.terms, residualised.outcome, ties)
    fits = jax.device_get(
        fit_orthogonal(*shared, subsets, lanes.columns, lanes.used, lockstep=on_accelerator())
    )
    df = np.clip(fits.df, 1, [most_df(residualised.study, half) for half in lanes.halves])
    tested = (
        fits.estimates.is_estimable & fits.converged[:, None] & found[0].has_own_beta[lanes.columns]
    )

    estimates = fits.estimates._replace(is_estimable=tested)
    row_counts = np.sum(np.asarray(subsets.present), axis=1, keepdims=True)

    def batch(least_share: float) -> Batch:
        beta, se, _ = compute_betas(estimates, least_share, row_counts)
        return Batch(lanes, tested, beta, se, df, fits.alpha_root, fits.beta_root, fits.converged)

    return [batch(one.least_share) for one in found]
