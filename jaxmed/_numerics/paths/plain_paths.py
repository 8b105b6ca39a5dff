"""Penalised paths whose every solution is kept, with a penalty for each column."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmed._numerics.paths import penalized_path
from jaxmed._numerics.paths.likelihood_path import reweighted_solver
from jaxmed._numerics.regression.likelihoods import Likelihood
from jaxmed._numerics.regression.newton import maximise
from jaxmed._runtime.devices import map_lanes
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import sequential


class Limits(NamedTuple):
    """How exactly a path is followed, and how far."""

    tolerance: ArrayLike
    max_size: ArrayLike  # a larger fit ends the path,
    n_rows: ArrayLike = 1.0
    patience: ArrayLike = float("inf")  # as does a BIC above its least by this much


def _follow(solver: penalized_path.Solver, lambdas: Array, limits: Limits) -> penalized_path.Path:
    """Each solution's criterion is its BIC and the least so far, relative to the empty fit's."""
    dtype = solver.start.coefficients.dtype

    def judge(last: Array, misfit: Array, size: Array) -> tuple[Array, Array]:
        bic = (misfit + jnp.log(limits.n_rows) * size).astype(dtype)
        ended = (size > limits.max_size) | (bic > last[1] + limits.patience)
        return jnp.stack([bic, jnp.minimum(bic, last[1])]), ended

    tolerances = jnp.full(len(lambdas), limits.tolerance, dtype)
    return penalized_path.follow_path(
        solver, lambdas.astype(dtype), tolerances, jnp.full(2, jnp.inf, dtype), judge
    )


@sequential
@partial(kernel, static_argnames="penalty")
def gram_paths(
    grams: Array,
    correlations: Array,
    starts: Array,
    lambdas: Array,
    limits: Limits,
    *,
    penalty: penalized_path.Penalty = "lasso",
) -> penalized_path.Path:
    """For each of `B` problems, minimise u'Gu / 2 - c'u plus the penalty.

    Parameters
    ----------
    grams : (B, W, W), or (W, W) for all, with a diagonal of 1; or of 0 for padding.
    correlations, starts : (B, W)
    lambdas : (B, L, W). Zero leaves a column free, and infinity leaves it out.
    """
    dtype = grams.dtype

    def path(
        correlations: Array, start: Array, lambdas: Array, gram: Array = grams
    ) -> penalized_path.Path:
        solver = penalized_path.least_squares_solver(
            gram,
            correlations.astype(dtype),
            start.astype(dtype),
            n_rows=jnp.asarray(limits.n_rows, dtype),
            penalty=penalty,
        )
        return _follow(solver, lambdas, limits)

    own = (grams,) if grams.ndim == 3 else ()
    return map_lanes(path, correlations, starts, lambdas, *own, lockstep=False)


@kernel
def null_fit(design: Array, likelihood: Likelihood) -> tuple[Array, Array, Array]:
    """The (k,) coefficients of the free terms alone, their log likelihood and (H,) residuals."""
    fit = maximise(design, jnp.ones(len(design), bool), likelihood, restrained=False)
    local = likelihood.at(fit.coefficients @ design)
    return fit.coefficients, local.log_likelihood, local.residual


@sequential
@partial(kernel, static_argnames="penalty")
def likelihood_path(
    design: Array,
    likelihood: Likelihood,
    free: Array,
    start: Array,
    null_log_likelihood: Array,
    lambdas: Array,
    limits: Limits,
    *,
    penalty: penalized_path.Penalty,
) -> penalized_path.Path:
    """For a (k + W, H) design with the free terms first, and (L,) `lambdas`."""
    solver = reweighted_solver(
        design,
        likelihood,
        start,
        free,
        n_rows=jnp.asarray(limits.n_rows, design.dtype),
        null_log_likelihood=null_log_likelihood,
        refresh_every=16 if penalty == "lasso" else 1,
        penalty=penalty,
    )
    return _follow(solver, lambdas, limits)
