"""The de-biased Cox lasso of Zhang et al. (2021)."""

from functools import partial
from operator import methodcaller
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._methods.hima.debiased import nodewise_paths
from jaxmed._models.orthogonal.outcome_model import with_fixed_terms
from jaxmed._models.residualised import BLOCK, Residualised
from jaxmed._models.subsets import subset_of
from jaxmed._numerics.paths.lasso import SEGMENT, is_past_minimum, lambda_grid
from jaxmed._numerics.paths.plain_paths import Limits, likelihood_path
from jaxmed._numerics.regression.likelihoods import Cox, Subset
from jaxmed._numerics.regression.marginal import FixedTerms
from jaxmed._numerics.regression.newton import maximise
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.devices import map_lanes
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import on_accelerator

TOLERANCE = 1e-6


@kernel
def _log_likelihoods(design: jax.Array, likelihood: Cox, coefficients: jax.Array) -> jax.Array:
    return jax.vmap(likelihood.at)(coefficients @ design).log_likelihood


@kernel
def _local_terms(
    design: jax.Array, likelihood: Cox, coefficients: jax.Array
) -> tuple[jax.Array, ...]:
    predictor = coefficients @ design
    return likelihood.schoenfeld(design, predictor), likelihood.information(design, predictor)


def one_mediator_betas(residualised: Residualised) -> np.ndarray:
    matrix, n, p = residualised.matrix, *residualised.study.mediators.shape
    everyone = subset_of(residualised, np.arange(n), matrix.shape[1])

    def of_block(start: int) -> np.ndarray:
        block = matrix[start : start + BLOCK]
        return np.asarray(
            marginal_betas(block, residualised.terms, everyone, lockstep=on_accelerator())
        )

    return np.concatenate(run_overlapped(of_block, range(0, p, BLOCK)))[:p]


class CoxLasso:
    """On some rows of a (W, N) block, with every column penalised."""

    def __init__(self, residualised: Residualised, block: np.ndarray, rows: np.ndarray) -> None:
        order, present, likelihood = subset_of(residualised, rows, block.shape[1])
        assert isinstance(likelihood, Cox)
        self.likelihood, self.n_rows, self._last = likelihood, len(rows), np.zeros(len(block))
        self._with_intercept = jax.device_put(np.vstack([present, block[:, order] * present]))
        self.design = self._with_intercept[1:]
        self._null = self.log_likelihoods(np.zeros((SEGMENT, len(block))))[0]

    def log_likelihoods(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(_log_likelihoods(self.design, self.likelihood, coefficients))

    def local_terms(self, coefficients: np.ndarray) -> tuple[np.ndarray, ...]:
        """The (W, N) Schoenfeld residuals and the (W, W) information."""
        return tuple(map(np.asarray, _local_terms(self.design, self.likelihood, coefficients)))

    def solve(self, lambdas: np.ndarray) -> np.ndarray:
        """(L, W). Where the path ends or fails, its last solution is repeated."""
        limits = Limits(TOLERANCE, len(self._last), float(self.n_rows))
        start = (self._with_intercept, self.likelihood, np.zeros(1), self._last, self._null)
        path = likelihood_path(*start, lambdas, limits, penalty="lasso")
        n_solved = np.cumprod(np.asarray(path.solutions.converged)[: int(path.n_solved)]).sum()
        found = np.vstack([self._last, np.asarray(path.solutions.coefficients)[:n_solved]])
        self._last = found[-1]
        return found[np.minimum(np.arange(len(lambdas)) + 1, len(found) - 1)]


class Initial(NamedTuple):
    model: CoxLasso
    coefficients: np.ndarray  # (W,)
    lambda_: float


def cross_validated_fit(
    residualised: Residualised, block: np.ndarray, folds: np.ndarray
) -> Initial:
    """A fold's loss is the deviance of all rows less that of its training rows."""
    sets = [np.flatnonzero(folds != fold) for fold in range(-1, folds.max() + 1)]
    whole, *trained = (CoxLasso(residualised, block, rows) for rows in sets)
    scores = whole.local_terms(np.zeros(len(block)))[0].sum(axis=1)
    lambdas = lambda_grid(np.abs(scores).max() / len(folds), 1e-4)[: 8 * SEGMENT]
    losses, fits = np.empty(0), np.empty((0, len(block)))
    for segment in steps(len(lambdas), SEGMENT):
        solved = run_overlapped(methodcaller("solve", lambdas[segment]), [whole, *trained])
        pairs = zip(trained, solved[1:], strict=True)
        each = [model.log_likelihoods(fit) - whole.log_likelihoods(fit) for model, fit in pairs]
        losses, fits = np.append(losses, np.sum(each, axis=0)), np.vstack([fits, solved[0]])
        if is_past_minimum(losses, SEGMENT // 2):
            break
    return Initial(whole, fits[np.argmin(losses)], float(lambdas[np.argmin(losses)]))


def decorrelate(initial: Initial, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Estimates and errors of the first `k` columns; NaN where no information is left."""
    n = initial.model.n_rows
    residuals, information = initial.model.local_terms(initial.coefficients)
    scales = np.sqrt(np.sum(residuals**2, axis=1) / n)
    inverse = np.divide(1, scales, np.zeros(len(scales)), where=scales > 0)
    gram = residuals @ residuals.T / n * inverse * inverse[:, None]
    lambdas = np.sqrt(np.log(k) / n) * np.outer(inverse, inverse)[:, None]
    nodewise = nodewise_paths(gram, np.arange(len(gram)), lambdas)[:, 0]
    contrasts = (np.eye(len(gram)) - nodewise * inverse * scales[:, None])[:k]
    left = np.sum(contrasts * information[:k], axis=1)
    left = np.where(left > 0, left, np.nan)
    return initial.coefficients[:k] + contrasts @ residuals.sum(axis=1) / left, left**-0.5


@partial(kernel, static_argnames="lockstep")
def marginal_betas(block: Array, terms: FixedTerms, everyone: Subset, *, lockstep: bool) -> Array:
    """(B,) for each row of the (B, N) `block`, beside the fixed terms alone."""
    rows, present, likelihood = everyone
    assert likelihood is not None

    def beta(row: Array) -> Array:
        design = with_fixed_terms(terms, row[None])[:, rows] * present
        return maximise(design, jnp.ones(len(design), bool), likelihood, False).coefficients[-1]

    return map_lanes(beta, block, lockstep=lockstep)
