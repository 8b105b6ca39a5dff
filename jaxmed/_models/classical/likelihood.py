"""Logistic regression as published, on all rows or on those that selection did not see.

The mediators are residuals on the exposure, so the exposure's coefficient is the total effect.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxmed._models.classical.terms import (
    Decomposition,
    HeldOutFit,
    Sample,
    describe_coefficients,
    unit_variance,
    variance_from_alpha,
)
from jaxmed._models.orthogonal.outcome_model import with_fixed_terms
from jaxmed._models.orthogonal.plain_model import AbsoluteScale, natural_effects
from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.matrix import gather
from jaxmed._numerics.regression.likelihoods import Logistic, Subset
from jaxmed._numerics.regression.marginal import half_terms
from jaxmed._numerics.regression.newton import RUNAWAY_SE, maximise
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel


def _decompose(values: Array, variances: Array) -> Decomposition:
    """From the indirect, direct and total effects."""
    covariance = (variances[0] + variances[2] - variances[1]) / 2
    return Decomposition(values[0], values[2], variances[0], variances[1], variances[2], covariance)


def _fit(
    sample: Sample,
    scale: AbsoluteScale,
    restrained: Array,
    subset: Subset,
    columns: Array,
    used: Array,
) -> HeldOutFit:
    (rows, present, likelihood), terms = subset, sample.terms
    assert isinstance(likelihood, Logistic)
    block, k = gather(sample.matrix, columns), len(terms.basis)
    design = with_fixed_terms(terms, block)[:, rows] * present
    root_n = jnp.sqrt(terms.n_rows.astype(float))
    fit = maximise(design, jnp.concatenate([terms.is_term, used]), likelihood, restrained)
    beta = fit.coefficients[k:]

    # An exposure that does not vary in these rows has no effect to estimate.
    if_lost = 0 * jnp.sum(half_terms(terms, rows, present).slope_weights(terms, sample.slope))
    to_total = jnp.pad(terms.basis @ sample.slope.weights * root_n, (0, len(beta))) + if_lost
    to_indirect = jnp.pad(sample.alpha[columns] * used, (k, 0))
    to_effects = jnp.stack([to_indirect, to_total - to_indirect, to_total])
    from_alpha = variance_from_alpha(sample, block, columns, beta)
    variances = unit_variance(fit.root, to_effects) + from_alpha * jnp.array([1, 0, 1])
    effects = _decompose(to_effects @ fit.coefficients, variances)

    at_start, shares = design, present / jnp.sum(present).astype(float)
    if scale.baseline is not None:
        at_start = design.at[:k].set(scale.baseline[:, rows] * root_n)

    def averages(coefficients: Array, alpha_error: Array) -> tuple[Array, Array]:
        indirect, direct = to_effects[:2] @ coefficients
        log_odds = coefficients @ at_start * present
        each = natural_effects(jax.nn.sigmoid, scale, log_odds, indirect + alpha_error, direct)
        return each @ shares, each

    slopes, each = jax.jacrev(averages, (0, 1), has_aux=True)(fit.coefficients, jnp.zeros(()))
    from_samples = jnp.sum(((each - (each @ shares)[:, None]) * shares) ** 2, axis=1)
    variances = unit_variance(fit.root, slopes[0]) + slopes[1] ** 2 * from_alpha + from_samples

    coefficients = describe_coefficients(
        sample, gram_matrix(block), fit.fitted[k:], beta, fit.root[k:, k:], 1.0
    )
    df = jnp.sum(present) - jnp.sum(fit.fitted)
    separated = ~fit.converged | ~(jnp.max(coefficients.beta_se) < RUNAWAY_SE)
    return HeldOutFit(
        coefficients, df, effects, _decompose(each @ shares, variances), None, separated
    )


@partial(kernel, static_argnames="lockstep")
def fit_likelihood(
    sample: Sample,
    scale: AbsoluteScale,
    subsets: Subset,
    columns: Array,
    used: Array,
    restrained: Array,
    *,
    lockstep: bool,
) -> HeldOutFit:
    """Fit a batch of splits, with (batch, Q) `columns` of which some are `used`.

    Each split is `restrained` or not, as `maximise` describes.
    """
    return share_lanes(_fit, (sample, scale), restrained, subsets, columns, used, lockstep=lockstep)
