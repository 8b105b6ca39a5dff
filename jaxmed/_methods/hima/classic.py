"""The penalised fit of Zhang et al. (2016): a path over the screened mediators, chosen by BIC."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmed._methods.hima.debiased import correlations
from jaxmed._models.residualised import Residualised, padded_rows
from jaxmed._models.subsets import subset_of
from jaxmed._numerics.paths.lasso import lambda_grid, scaled_rows
from jaxmed._numerics.paths.penalized_path import Path, Penalty
from jaxmed._numerics.paths.plain_paths import Limits, gram_paths, likelihood_path, null_fit
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._study.study import Study
from jaxmed.errors import InputError


def padded_width(k: int) -> int:
    return bucket(k, smallest=32, steps_per_doubling=4)


class Screened(NamedTuple):
    """`d` mediators, then the covariates and the exposure: `k` columns of mean square 1."""

    block: Array  # (W, N)
    scales: np.ndarray  # (k,) what each column was divided by


def screened_design(study: Study, columns: np.ndarray) -> Screened:
    values = np.column_stack([study.mediators[:, columns], study.covariates, study.exposure])
    return Screened(*scaled_rows(values, padded_width(values.shape[1]), padded_rows(len(values))))


TOLERANCE = 1e-5


class Chosen(NamedTuple):
    beta: np.ndarray  # (d,) in the user's units
    lambda_: float
    step: int  # on the grid, from 0


def _grid(largest: float, n: int, k: int) -> np.ndarray:
    lambdas = lambda_grid(largest, 0.001 if n > k else 0.05)
    lambdas[0] *= 1 + 1e-6
    return lambdas


def _linear_path(
    residualised: Residualised, block: jax.Array, d: int, k: int, limits: Limits, penalty: Penalty
) -> tuple[Path, np.ndarray, float]:
    study, n = residualised.study, residualised.study.n_samples
    unit, gram = float(study.outcome.std()), correlations(block, n)
    targets = np.asarray(block)[:, :n] @ (study.outcome - study.outcome.mean()) / (n * unit)
    start = np.zeros(len(block))
    fixed_gram, fixed_targets = np.asarray(gram)[d:k, d:k], targets[d:k]
    start[d:k] = np.linalg.solve(fixed_gram, fixed_targets)
    lambdas = _grid(np.abs(targets - np.asarray(gram) @ start)[:d].max(), n, k)
    penalties = lambdas[:, None] * (np.arange(len(block)) < d)
    lanes = (values[None] for values in (targets, start, penalties))
    path = gram_paths(gram, *lanes, limits, penalty=penalty)
    return jax.tree.map(lambda stack: stack[0], jax.device_get(path)), lambdas * unit, unit


def _logistic_path(
    residualised: Residualised, block: np.ndarray, d: int, k: int, limits: Limits, penalty: Penalty
) -> tuple[Path, np.ndarray, float]:
    n = residualised.study.n_samples
    _, present, likelihood = subset_of(residualised, np.arange(n), block.shape[1])
    fixed = np.vstack([present, block[d:k]])
    free, null, residuals = null_fit(fixed, likelihood)
    lambdas = _grid(np.abs(block[:d] @ np.asarray(residuals)).max() / n, n, k)
    design, start = np.vstack([fixed, pad(block[:d], *block.shape)]), np.zeros(len(block))
    path = likelihood_path(design, likelihood, free, start, null, lambdas, limits, penalty=penalty)
    return jax.device_get(path), lambdas, 1.0


def least_bic_fit(
    residualised: Residualised, columns: np.ndarray, penalty: Penalty, patience: int
) -> Chosen:
    """The exposure and covariates are not penalised."""
    study, d = residualised.study, len(columns)
    n, (block, scales) = study.n_samples, screened_design(study, columns)
    limits = Limits(TOLERANCE, residualised.df - 2, float(n), patience * np.log(n))
    if study.family == "gaussian":
        path, lambdas, unit = _linear_path(residualised, block, d, len(scales), limits, penalty)
    else:
        path, lambdas, unit = _logistic_path(
            residualised, np.asarray(block), d, len(scales), limits, penalty
        )
    bic = np.where(path.solutions.converged, np.asarray(path.criteria)[:, 0], np.inf)
    bic = bic[: int(path.n_solved)]
    if not np.isfinite(bic).any():
        raise InputError(
            "hima's penalised fit does not converge. Check that the exposure and covariates do not"
            " determine the outcome."
        )
    # Among fits that only rounding tells apart, the first.
    step = int(np.argmax(bic <= bic.min() + 1e-6))
    beta = np.asarray(path.solutions.coefficients)[step, :d] * unit / scales[:d]
    return Chosen(beta, float(lambdas[step]), step)
