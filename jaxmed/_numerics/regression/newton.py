"""Logistic, count and Cox regression without selection, by Newton's method."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._numerics.linalg.inverse_root import independent, inverse_root
from jaxmed._numerics.regression.likelihoods import Cox, Likelihood, Logistic

MAX_STEPS = 100
# The squared length of the last step, in standard errors.
TOLERANCE = 1e-7
# No step moves a sample's log odds or log hazard further, so none overshoots badly.
LONGEST_MOVE = 5.0
LEAST_PRECISION = 1e-9
# Of a normal prior with SD 3 on each log hazard or rate ratio per SD.
PRIOR_PRECISION = 1 / 9
# Per SD. Only a coefficient on its way to infinity is this uncertain.
RUNAWAY_SE = 300.0


class Maximum(NamedTuple):
    coefficients: Array  # (K,)
    fitted: Array  # (K,) False for a term that is not wanted, or adds nothing to earlier ones
    root: Array  # (K, K) lower triangular; `root.T @ root` is the covariance
    converged: Array  # ()


def safe_share(move: Array, likelihood: Likelihood) -> Array:
    """How much to take of a step that changes the linear predictor by `move`."""
    return LONGEST_MOVE / jnp.maximum(jnp.max(jnp.abs(move * likelihood.unweight)), LONGEST_MOVE)


def maximise(
    design: Array, wanted: Array, likelihood: Likelihood, restrained: ArrayLike
) -> Maximum:
    """Fit the (K, H) design, whose terms have mean square about 1 and start with the intercept.

    A `restrained` fit is finite even if the design predicts the outcome perfectly: by Firth's
    penalty, which also removes most of the small-sample bias, or else by a weak prior.
    """
    fitted = independent(design @ design.T / design.shape[1], wanted)
    precision = jnp.asarray(LEAST_PRECISION)
    if isinstance(likelihood, Cox):
        fitted = fitted.at[0].set(False)
    if not isinstance(likelihood, Logistic):
        precision += restrained * PRIOR_PRECISION

    def improve(carry: tuple[Maximum, Array]) -> tuple[Maximum, Array]:
        last, n_steps = carry
        predictor = last.coefficients @ design
        local = likelihood.at(predictor)
        information = likelihood.information(design, predictor)
        root = inverse_root(information + precision * jnp.eye(len(design)), fitted)
        residual, stiffness = local.residual, jnp.ones(())
        if isinstance(likelihood, Logistic):
            leverage = jnp.sum((root @ design) ** 2, axis=0) * local.curvature * restrained
            residual += likelihood.firth_residual(predictor, leverage)
            # The penalty raises the curvature by up to this factor.
            stiffness += jnp.max(leverage)
        whitened = root @ (design @ residual - precision * last.coefficients)
        step = whitened @ root / stiffness
        moved = last.coefficients + safe_share(step @ design, likelihood) * step
        return Maximum(moved, fitted, root, whitened @ whitened < TOLERANCE), n_steps + 1

    size = len(design)
    start = Maximum(jnp.zeros(size), fitted, jnp.zeros((size, size)), jnp.array(False))
    return lax.while_loop(
        lambda carry: ~carry[0].converged & (carry[1] < MAX_STEPS), improve, (start, jnp.array(0))
    )[0]
