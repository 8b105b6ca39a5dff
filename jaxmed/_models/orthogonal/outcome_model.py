"""The outcome's regression on `K` terms and `H` rows, in one form for every family.

A likelihood's fit is given as the weighted least squares of its last Newton step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.inverse_root import independent_root, inverse_root
from jaxmed._numerics.linalg.matrix import Matrix, gather
from jaxmed._numerics.linalg.triangular import multiply_triangular
from jaxmed._numerics.regression.likelihoods import Counts, Cox, Likelihood, Subset
from jaxmed._numerics.regression.marginal import FixedTerms, spread
from jaxmed._numerics.regression.newton import LEAST_PRECISION, PRIOR_PRECISION, maximise
from jaxmed._numerics.regression.sandwich import (
    Clusters,
    cluster_sums,
    undo_leverage,
    unexplained_shares,
)
from jaxmed._runtime.kernels import kernel

# In float32, a term needs this many times more variation of its own, well above a ridge that
# outweighs the rounding.
FLOAT32_COARSENESS, FLOAT32_RIDGE = 2e4, 1e-6


class Rows(NamedTuple):
    """The parts of a fit that have a last axis of `H` rows."""

    basis: Array  # (K, H) of the scaled terms: orthonormal, or zero for one that is not fitted
    scales: Array | None  # (H,) roots of a likelihood's curvature, of mean square 1
    residuals: Array  # (H,) on that scale
    robust_residuals: Array  # (H,) with their leverage undone
    unexplained: Array  # (H,) one less the leverage
    influence: Array | None  # (K, H) on Cox's coefficients, whose information is not diagonal
    strata: Array | None  # (H,) each has an intercept of its own, which is not among the terms


def _scaled_terms(block: Array, scales: Array, strata: Array | None) -> Array:
    block *= scales
    if strata is None:
        return block
    groups = Clusters(strata, strata)
    means = cluster_sums(block * scales, groups) / (cluster_sums(scales**2, groups) + 1e-30)
    return block - means[..., strata] * scales


class OutcomeModel(NamedTuple):
    rows: Rows
    fitted: Array  # (K,) False for a term that is not wanted, or adds nothing to earlier ones
    coefficients: Array  # (K,)
    gram: Array  # (K, K) of the scaled terms
    root: Array  # (K, K) from those terms to `basis`
    noise: Array  # () the variance of the residuals' errors
    df: Array  # ()
    converged: Array  # ()
    dispersion: Array | None  # () of counts: their variance over that of their likelihood

    @property
    def has_known_noise(self) -> bool:
        return self.rows.scales is not None and self.dispersion is None

    def scaled(self, block: Array) -> Array:
        """Mediators as the model's terms are."""
        scales = self.rows.scales
        return block if scales is None else _scaled_terms(block, scales, self.rows.strata)


def fit_outcome(
    design: Array,
    wanted: Array,
    outcome: Array,
    likelihood: Likelihood | None,
    n_rows: Array,
    clusters: Clusters | None,
    *,
    dtype: DTypeLike,
    restrained: ArrayLike = True,
) -> OutcomeModel:
    """The `design` has terms of mean square about 1, and the intercept first.

    It is float64; or, for least squares to five digits, float32.
    """
    scales = influence = strata = dispersion = None
    regressors, response, converged = design, outcome, jnp.array(True)
    if likelihood is not None:
        fit = maximise(design, wanted, likelihood, restrained)
        predictor, converged = fit.coefficients @ design, fit.converged
        local = likelihood.at(predictor)
        usual = jnp.sum(local.curvature) / n_rows
        scales = jnp.sqrt(local.curvature / usual)
        strata = likelihood.stratum if isinstance(likelihood, Cox) else None
        regressors = _scaled_terms(design, scales, strata).at[0].set(design[0] * scales)
        wanted = fit.fitted.at[0].set(True)
        response = jnp.where(scales > 0, local.residual / (scales * usual), 0)
        if isinstance(likelihood, Cox):
            centred = likelihood.shares(design, predictor).information_root / jnp.sqrt(usual)
            precision = (LEAST_PRECISION + restrained * PRIOR_PRECISION) / usual
            own = inverse_root(centred @ centred.T + precision * jnp.eye(len(design)), fit.fitted)
            influence = (own.T @ own @ centred).astype(dtype)
    gram, coarseness = gram_matrix(regressors).astype(float), 1.0
    if design.dtype == jnp.float32:
        gram, coarseness = gram + FLOAT32_RIDGE * n_rows * jnp.eye(len(gram)), FLOAT32_COARSENESS
    fitted, root = independent_root(gram, wanted, n_rows * coarseness)
    coefficients = root.T @ (root @ (regressors @ response.astype(design.dtype)))
    residuals = response - coefficients.astype(design.dtype) @ regressors
    df = n_rows - jnp.sum(fitted)
    noise = residuals @ residuals / df
    if likelihood is not None and scales is not None:
        dispersion = noise * usual if isinstance(likelihood, Counts) else None
        noise = 1 / usual if dispersion is None else noise
        coefficients, scales = fit.coefficients, scales.astype(dtype)
    basis = multiply_triangular(root.astype(dtype), regressors.astype(dtype))
    residuals = residuals.astype(dtype)
    robust = undo_leverage(basis, residuals, clusters)
    rows = Rows(basis, scales, residuals, robust, unexplained_shares(basis), influence, strata)
    return OutcomeModel(rows, fitted, coefficients, gram, root, noise, df, converged, dispersion)


def with_fixed_terms(terms: FixedTerms, block: Array) -> Array:
    """(k + Q, N) in float64, all of mean square 1."""
    return jnp.vstack([terms.basis * jnp.sqrt(terms.n_rows.astype(float)), block])


@kernel
def fit_on_all_rows(
    matrix: Matrix,
    terms: FixedTerms,
    outcome: Array,
    everyone: Subset,
    factors: Factors,
    columns: Array,
    used: Array,
    restrained: Array,
) -> tuple[OutcomeModel, Array]:
    """On the fixed terms, the `used` ones of (Q,) `columns`, and the factors, in that order.

    Also gives the (N,) part of the prediction that comes from the mediators.
    """
    k, scores = len(terms.basis), factors.scores * jnp.sqrt(terms.n_rows.astype(float))
    design = with_fixed_terms(terms, jnp.vstack([gather(matrix, columns), scores]))
    wanted = jnp.concatenate([terms.is_term, used, jnp.any(scores != 0, axis=1)])
    order, present, likelihood = everyone
    ordered, clusters = design, terms.clusters
    if likelihood is not None:
        ordered, clusters = design[:, order] * present, clusters and clusters.on(order)
    model = fit_outcome(
        ordered,
        wanted,
        outcome,
        likelihood,
        terms.n_rows,
        clusters,
        dtype=matrix.dtype,
        restrained=restrained,
    )
    if likelihood is not None:
        rows = jax.tree.map(lambda part: spread(part * present, order, len(order)), model.rows)
        model = model._replace(rows=rows)
    return model, model.coefficients[k:] @ design[k:]
