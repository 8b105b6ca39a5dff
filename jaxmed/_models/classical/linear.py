"""Least squares as published, on all rows or on those that selection did not see."""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxmed._models.classical.terms import (
    Decomposition,
    Fragility,
    HeldOutFit,
    Sample,
    describe_coefficients,
    unit_variance,
    variance_from_alpha,
)
from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.inverse_root import independent_root
from jaxmed._numerics.linalg.matrix import gather
from jaxmed._numerics.regression.likelihoods import Subset
from jaxmed._numerics.regression.marginal import HalfTerms, half_terms, residualise
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel


def _fit(
    sample: Sample, subset: Subset | None, columns: Array, used: Array, values: Array | None
) -> HeldOutFit:
    terms, k, alpha = sample.terms, len(sample.terms.basis), sample.alpha[columns] * used
    # Padding repeats some mediator. No fit keeps it, so zeroing it would only cost a copy.
    regressors = block = gather(sample.matrix, columns)
    gram = whole_gram = gram_matrix(block)
    half, n_rows = HalfTerms(terms.basis, jnp.eye(k), 1.0 * terms.is_term), terms.n_rows
    outcome = on_rows = sample.outcome
    if subset is not None and values is not None:
        half, n_rows = half_terms(terms, subset.rows, subset.present), jnp.sum(subset.present)
        on_rows, regressors = sample.outcome[subset.rows], residualise(values, half.basis)
        outcome, gram = residualise(on_rows * subset.present, half.basis), gram_matrix(regressors)
    fitted, root = independent_root(gram, used, n_rows)
    beta = root.T @ (root @ (regressors @ outcome))
    df, squares = n_rows - half.rank - jnp.sum(fitted), jnp.sum((outcome - beta @ regressors) ** 2)
    noise, slope_weights = squares / df, half.slope_weights(terms, sample.slope)

    drift = 0 * alpha if values is None else values @ slope_weights - alpha
    from_alpha = variance_from_alpha(sample, block, columns, beta)
    from_slope = noise * jnp.sum(slope_weights**2)
    along_alpha = unit_variance(root, alpha)
    effects = Decomposition(
        indirect=alpha @ beta,
        total=on_rows @ slope_weights - beta @ drift,
        indirect_variance=from_alpha + noise * along_alpha,
        direct_variance=from_slope + noise * unit_variance(root, alpha + drift),
        total_variance=from_slope + noise * unit_variance(root, drift) + from_alpha,
        covariance=from_alpha,
    )
    fragility = Fragility(
        beta_bias_scale=jnp.sqrt(squares * jnp.sum(root**2, axis=0)),
        indirect_bias_scale=jnp.sqrt(squares * along_alpha),
        alpha_noise=jnp.sum(sample.slope.weights**2) / (n_rows * along_alpha),
    )
    coefficients = describe_coefficients(sample, whole_gram, fitted, beta, root, noise)
    return HeldOutFit(coefficients, df, effects, None, fragility, jnp.array(False))


@partial(kernel, static_argnames="for_global_test")
def fit_linear(
    sample: Sample,
    subsets: Subset | None,
    columns: Array,
    used: Array,
    values: Array | None,
    *,
    for_global_test: bool,
) -> HeldOutFit:
    """Fit a batch of splits, with (batch, Q) `columns` of which some are `used`.

    `values` are those (batch, Q, H) cells in float64, scaled but not residualised. Without
    `subsets` the fit is of all rows; it needs a float64 matrix, and no `values`.
    """
    fits = share_lanes(_fit, (sample,), subsets, columns, used, values, lockstep=len(used) > 1)
    if for_global_test:
        return fits
    # What is not returned is not computed.
    return fits._replace(coefficients=fits.coefficients._replace(alpha_root=None, beta_root=None))
