"""A quick look at many exposures in one model of the outcome, to choose those worth a full fit.

It only saves time. Every p-value that a scan reports as a finding comes from a full analysis.
"""

import numpy as np
from scipy import special

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.layer import require_convergence, without_neighbours
from jaxmed._models.orthogonal.predictors import select_predictors
from jaxmed._models.orthogonal.weights import estimate_betas
from jaxmed._models.residualised import Residualised
from jaxmed._numerics.linalg.matrix import row_products
from jaxmed._numerics.multiplicity import joint_significance
from jaxmed._numerics.tails import normal_log_p
from jaxmed._runtime.blocks import bucket, pad, steps
from jaxmed._study.strata import within_strata

MOST_CELLS = 2**24


def _units(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    rows = rows - rows @ basis.T @ basis
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _least_log_p(z: np.ndarray) -> float:
    """From the (2, p) z of both paths: the strongest mediator, or many with one clear effect."""
    log_p, weaker = normal_log_p(z, 1), np.abs(z).min(axis=0)
    is_clear = log_p.min(axis=0) <= -np.log(len(weaker))
    many = special.chdtrc(is_clear.sum(), np.sum(weaker[is_clear] ** 2)) if is_clear.any() else 1
    return min(joint_significance(log_p)[1].min(), np.log(max(many, 1e-300)))


def screen_log_p(residualised: Residualised, factors: Factors, exposures: np.ndarray) -> np.ndarray:
    """For each of the (E, n) `exposures`, none of which the study is adjusted for."""
    study, (predictors, _) = residualised.study, select_predictors(residualised, factors)
    require_convergence(study, predictors)
    (n, p), sampling, rows = study.mediators.shape, study.sampling, predictors.model.rows
    found = estimate_betas(without_neighbours(residualised, factors, predictors), p)
    beta_z = np.asarray(
        found.plain / np.sqrt(np.maximum(found.plain_variance * found.noise, 1e-300))
    )
    is_outside = ~np.isin(np.arange(p), predictors.columns)

    exposures = within_strata(exposures.T, sampling.strata, sampling.population_weights).T
    exposures = pad(exposures * residualised.root_weights, len(exposures), len(rows.residuals))
    units = _units(exposures, np.asarray(residualised.terms.basis))
    scaled = units if rows.scales is None else units * np.asarray(rows.scales)
    direct_z = _units(scaled, np.asarray(rows.basis)) @ np.asarray(rows.residuals)
    direct_z /= np.sqrt(float(predictors.model.noise))

    log_p, together = [], min(bucket(len(units)), max(MOST_CELLS // p, 1))
    for part in steps(len(units), together):
        padded = pad(units[part], together, units.shape[1])
        each = np.asarray(row_products(residualised.matrix, padded))[:, :p] / np.sqrt(n)
        for correlations, direct in zip(each, direct_z[part], strict=False):
            residual_variance = (1 - correlations**2).clip(min=1e-6)
            apart = np.sqrt(residual_variance)
            # As a partial correlation, a beta is adjusted for this exposure.
            adjusted = np.where(is_outside, (beta_z - correlations * direct) / apart, beta_z)
            alpha_z = correlations * np.sqrt(residualised.df) / apart
            log_p.append(_least_log_p(np.stack([alpha_z, adjusted])))
    return np.array(log_p)
