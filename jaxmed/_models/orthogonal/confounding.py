"""What a sensitivity analysis needs of the data, so that it can be run on a saved result."""

import numpy as np
import pandas as pd

from jaxmed._models.orthogonal.layer import Orthogonal
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.sizes import spare_rows
from jaxmed._results.sensitivity import WHOLE
from jaxmed._study.strata import within_strata

MOST_IN_THE_SUM = 64


def fragility(
    layer: Orthogonal,
    index: int,
    weights: np.ndarray,
    attenuation: float,
    columns: np.ndarray,
    squared_lengths: np.ndarray,
) -> pd.DataFrame:
    """Of the indirect effect, with these (N,) `weights`, and of some mediators' contributions.

    `squared_lengths` are those of their betas' weights, in residual units.
    """
    residualised, model, exposure = (
        layer.residualised,
        layer.predictors.model,
        layer.exposures[index],
    )
    study, alpha, along_alpha = residualised.study, exposure.alpha[columns], weights @ weights
    lengths = np.append(attenuation**2 * along_alpha, alpha**2 * squared_lengths)
    of_slope = np.sum(np.asarray(residualised.slopes.weights)[index] ** 2)
    table = {
        "reach": np.sqrt(float(model.noise * model.df) * lengths) * residualised.outcome_fit.scale,
        "alpha_noise": np.append(
            of_slope / (study.n_samples * along_alpha), (exposure.se[columns] / alpha) ** 2
        ),
    }
    return pd.DataFrame(table, pd.Index([WHOLE, *study.mediator_names[columns]], name="mediator"))


def _partial_r2(
    design: np.ndarray, response: np.ndarray, first: slice, unexplained: float | None = None
) -> np.ndarray:
    """Of the `first` columns, each given all others. `unexplained` is a sum of squares."""
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    inverse = np.linalg.pinv(design.T @ design, 1e-12, hermitian=True)
    coefficients = inverse @ (response @ design)
    gains = coefficients[first] ** 2 / np.diag(inverse)[first]
    return gains / (gains + (unexplained or np.sum((response - design @ coefficients) ** 2)))


def covariate_strengths(layer: Orthogonal, index: int, weights: np.ndarray) -> pd.DataFrame:
    """How much of the mediators and of the outcome each covariate explains, given the others.

    The mediators count as the sum that the indirect effect's `weights` follow, among those that
    respond most clearly to the exposure.
    """
    residualised, (columns, model, mediated) = layer.residualised, layer.predictors
    study, n = residualised.study, residualised.study.n_samples
    root_weights, own = residualised.root_weights[:, None], slice(len(study.covariate_names))

    def centred(values: np.ndarray) -> np.ndarray:
        within = within_strata(values, study.sampling.strata, study.sampling.population_weights)
        return (within - np.average(within, 0, root_weights[:, 0] ** 2)) * root_weights

    fixed = centred(np.column_stack([study.covariates, *(one.values for one in study.exposures)]))
    size = min(max(spare_rows(study) // ESTIMATOR.rows_per_control, 1), MOST_IN_THE_SUM)
    responsive = np.argsort(layer.exposures[index].log_p)[:size]
    block, basis = (
        centred(study.mediators[:, responsive].astype(float)),
        np.asarray(residualised.terms.basis),
    )
    block /= residualised.mediator_fits.scale[responsive]
    residuals = block - basis[:, :n].T @ (basis[:, :n] @ block)
    summed = block @ np.linalg.lstsq(residuals, weights[:n])[0]

    scales, response = np.ones(n), centred(study.outcome[:, None])[:, 0]
    response /= residualised.outcome_fit.scale
    if model.rows.scales is not None:
        # A likelihood's fit is the weighted least squares of its last Newton step.
        scales = np.asarray(model.rows.scales)[:n]
        predictor = np.asarray(model.coefficients)[: len(basis)] @ basis * np.sqrt(n) + mediated
        response = predictor[:n] * scales + np.asarray(model.rows.residuals)[:n]
    predictors = centred(study.mediators[:, columns].astype(float))
    design = np.hstack([fixed, root_weights, predictors]) * scales[:, None]
    table = {
        "r2_mediators": _partial_r2(fixed, summed, own),
        "r2_outcome": _partial_r2(design, response, own, float(model.noise * model.df)),
    }
    return pd.DataFrame(table, pd.Index(study.covariate_names, dtype=str, name="covariate"))
