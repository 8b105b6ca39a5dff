"""What the published methods' unpenalised fits share, whatever the outcome.

A fit has `Q` slots: its mediators, and padding. Mediators are residuals of mean square 1. Errors
are classical.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmed._numerics.linalg.inverse_root import masked
from jaxmed._numerics.linalg.matrix import Matrix
from jaxmed._numerics.regression.marginal import FixedTerms, Slope


class Sample(NamedTuple):
    """What every split shares, for one exposure."""

    matrix: Matrix  # (P, N)
    outcome: Array  # (N,) a continuous outcome's residual, of mean square 1
    terms: FixedTerms
    slope: Slope
    alpha: Array  # (P,)
    alpha_se_inflation: Array  # (P,)


class Coefficients(NamedTuple):
    fitted: Array  # (Q,) False for padding, and for a column that adds nothing to earlier ones
    beta: Array  # (Q,)
    beta_se: Array  # (Q,)
    alpha_root: Array | None  # (Q, Q) times its transpose, the correlation of the alphas' estimates
    beta_root: Array | None  # likewise


class Decomposition(NamedTuple):
    """The overall effects on one scale."""

    indirect: Array
    total: Array  # for a continuous outcome, less the total effect on all rows
    indirect_variance: Array
    direct_variance: Array
    total_variance: Array
    covariance: Array  # of the indirect and total effects


class Fragility(NamedTuple):
    """Errors correlated at rho shift an effect by its bias scale times rho / sqrt(1 - rho^2)."""

    beta_bias_scale: Array  # (Q,)
    indirect_bias_scale: Array  # ()
    alpha_noise: Array  # () the squared relative error of the alphas, along that shift


class HeldOutFit(NamedTuple):
    coefficients: Coefficients
    df: Array  # () of the variances
    effects: Decomposition
    risks: Decomposition | None  # for a binary outcome
    fragility: Fragility | None  # for a continuous outcome
    separated: Array  # () whether a plain likelihood has no maximum


def unit_variance(root: Array, weights: Array) -> Array:
    """Of the coefficients summed with each row of `weights`, if their covariance is root' root."""
    return jnp.sum((weights @ root.T) ** 2, axis=-1)


def variance_from_alpha(sample: Sample, block: Array, columns: Array, beta: Array) -> Array:
    """The part of the indirect effect's variance that the alphas bring. `block` is (Q, N)."""
    summed = (beta * sample.alpha_se_inflation[columns]).astype(block.dtype) @ block
    mean_square = jnp.sum(summed**2) / (sample.terms.n_rows - jnp.sum(sample.terms.is_term))
    return mean_square * jnp.sum(sample.slope.weights**2)


def describe_coefficients(
    sample: Sample, gram: Array, fitted: Array, beta: Array, root: Array, noise: Array | float
) -> Coefficients:
    """`gram` is of the mediators on all rows. The betas' covariance is `noise` times root' root."""
    correlation = masked(gram.astype(jnp.float64) / sample.terms.n_rows, fitted)
    rounding = 10 * len(gram) * jnp.finfo(gram.dtype).eps * jnp.eye(len(gram))
    squares = jnp.sum(root**2, axis=0)
    return Coefficients(
        fitted=fitted,
        beta=beta,
        beta_se=jnp.sqrt(noise * squares),
        alpha_root=jnp.linalg.cholesky(correlation + rounding).astype(gram.dtype),
        beta_root=(root / jnp.where(squares > 0, jnp.sqrt(squares), 1)).T.astype(gram.dtype),
    )
