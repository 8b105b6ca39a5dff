"""The default hyperparameters and initial values of each prior, for one study."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmed._methods.priors import gmm, horseshoe, ptg, spike_slab
from jaxmed._methods.priors.sweeps import Step
from jaxmed._methods.priors.working_set import create_empty_working_set
from jaxmed._models.chains.mediation_draws import GROUPS
from jaxmed._models.chains.tables import Rules, Units
from jaxmed._models.classical.joint import JointFit, fit_jointly
from jaxmed._models.columns import scattered
from jaxmed._models.residualised import Residualised
from jaxmed._models.selection.search import penalised_selection
from jaxmed._runtime.placement import on_host

PUBLISHED_SHARES = (0.01, 0.05, 0.05, 0.89)
# A strong path lowers the threshold of its partner by at most this factor.
MAX_THRESHOLD_REDUCTION = 1.5
PUBLISHED_THRESHOLDS = (0.2, 0.2, 0.04)
THRESHOLDS = ("threshold_beta", "threshold_alpha", "threshold_product")


def build_inverse_gamma_settings(
    names: tuple[str, ...], shape: float, scale: float
) -> dict[str, float]:
    return {
        f"{name}_{part}": value
        for name in names
        for part, value in (("shape", shape), ("scale", scale))
    }


class PriorConfiguration(NamedTuple):
    """A Gibbs step, where its hyperparameters start, their priors, and a sampler's other fields."""

    step: Callable[..., Step]
    first: Mapping[str, float]
    defaults: Mapping[str, float]
    details: Mapping[str, Any]


def _configure_gmm(residualised: Residualised, units: Units, rules: Rules) -> PriorConfiguration:
    p = residualised.study.n_mediators
    one_path = min(0.5 + p / 20, 15)
    counts, nu, psi = np.multiply(PUBLISHED_SHARES, p), 2.0, 0.01
    if rules.adapts_prior:
        counts, nu, psi = np.array([0.5, one_path, one_path, p / 2]), 6.0, 0.5
    defaults = {"nu": nu, "psi_beta": psi, "psi_alpha": psi}
    defaults |= {f"count_{name}": float(count) for name, count in zip(GROUPS, counts, strict=True)}
    first = zip(gmm.HYPERPARAMETERS, (1, 0, 1, 1, 1, *counts / counts.sum()), strict=True)
    return PriorConfiguration(gmm.step, dict(first), defaults, {})


def _configure_ptg(residualised: Residualised, units: Units, rules: Rules) -> PriorConfiguration:
    thresholds, beta, names = PUBLISHED_THRESHOLDS, None, ptg.HYPERPARAMETERS
    if rules.adapts_prior:
        joint = fit_jointly(residualised, penalised_selection(residualised))
        thresholds, beta = _choose_thresholds(residualised, units, joint)
    defaults = dict(zip(THRESHOLDS, thresholds, strict=True)) | build_inverse_gamma_settings(
        names, 1.1, 0.09
    )
    with on_host():
        working_set = create_empty_working_set(len(residualised.matrix))
    details = {"first_beta": beta, "working_set": working_set}
    return PriorConfiguration(ptg.step, dict.fromkeys(names, 0.1), defaults, details)


def _configure_spike_slab(
    residualised: Residualised, units: Units, rules: Rules
) -> PriorConfiguration:
    names, p = spike_slab.HYPERPARAMETERS, residualised.study.n_mediators
    first = dict(zip(names, (1.0, 1.0, *[min(p**-0.5, 0.75) if p > 1 else 0.5] * 2), strict=True))
    defaults = build_inverse_gamma_settings(names[:2], 2.0, 1.0)
    return PriorConfiguration(spike_slab.step, first, defaults, {"fixed": names[2:] * (p == 1)})


def _configure_horseshoe(
    residualised: Residualised, units: Units, rules: Rules
) -> PriorConfiguration:
    # At this scale, about 6 sqrt(p) prior standard deviations exceed their standard errors.
    scale = min(0.1, 10 / math.sqrt(residualised.study.mediators.size))
    first = dict.fromkeys(horseshoe.HYPERPARAMETERS, scale)
    return PriorConfiguration(horseshoe.step, first, {}, {"first_latent": 1.0})


def _choose_thresholds(
    residualised: Residualised, units: Units, joint: JointFit
) -> tuple[tuple[float, float, float], np.ndarray]:
    """PTG's, just beyond what noise reaches; and the betas of the `joint` fit, on their scale."""
    (n, p), fits = residualised.study.mediators.shape, residualised.mediator_fits
    scales = np.asarray(fits.scale) / units.mediators
    spread, typical = float(residualised.outcome_fit.scale) / units.outcome, np.median(scales)
    alpha = np.asarray(fits.slope[0]) * scales * units.exposure
    beta = scattered(joint.beta, joint.columns, p) * spread / scales
    z = math.sqrt(2 * math.log(max(p, 20)))
    for_beta = z * spread * np.linalg.norm(joint.residuals()) / math.sqrt(joint.df * n) / typical
    if len(joint.columns):
        # Far below the real effects, a threshold would let one normal make them all dense.
        for_beta = max(for_beta, np.quantile(np.abs(beta[joint.columns]), 0.25) / 2)
    for_alpha = z * typical * units.exposure / math.sqrt(residualised.exposure_squares)
    product = max(for_beta * max(np.abs(alpha).max(), for_alpha), for_alpha * np.abs(beta).max())
    return (float(for_beta), float(for_alpha), float(product / MAX_THRESHOLD_REDUCTION)), beta


CONFIGURE_FUNCTIONS = {
    "gmm": _configure_gmm,
    "ptg": _configure_ptg,
    "spike_slab": _configure_spike_slab,
    "horseshoe": _configure_horseshoe,
}
