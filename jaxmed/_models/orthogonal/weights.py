"""Each beta as a weighted sum of the outcomes, whose weights are orthogonal to its neighbours.

The weights are `t + d`. The first part is least squares beside the outcome model's terms. The
second, which is orthogonal to it, corrects for the neighbours that the model leaves out.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.outcome_model import OutcomeModel
from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.linalg.matrix import Matrix, fold_blocks, gather, joined
from jaxmed._numerics.linalg.triangular import is_large_float64, multiply_triangular
from jaxmed._numerics.regression.marginal import FixedTerms, residualise
from jaxmed._numerics.regression.sandwich import Clusters, cluster_sums, variance_of_sum
from jaxmed._runtime.kernels import kernel

# A mediator with less of its variance left, after the model's terms, has no beta of its own.
LEAST_NEW_VARIATION = 1e-8
# Neighbours that predict less than this, beyond those terms, need no correction.
LEAST_PREDICTED = 1e-5


class Instruments(NamedTuple):
    """The residuals of `T` mediators on their neighbours. Any other is its own instrument."""

    residuals: Array  # (T, N)
    places: Array  # (P,) among them, or -1

    def of(self, block: Array, places: Array) -> Array:
        return jnp.where(places[:, None] >= 0, self.residuals[places], block)


class Estimates(NamedTuple):
    """Each is (B,). Variances are for a noise variance of 1, but for the robust one."""

    plain: Array  # t'y
    correction: Array  # d'y
    plain_variance: Array  # t't
    correction_variance: Array  # d'd
    noise: Array  # with this mediator in the model
    robust_variance: Array  # of the sum of both parts
    left_out: Array  # without bias, its share in the variance of the mediators' unfitted effect
    is_estimable: Array


def _dot(first: Array, second: Array) -> Array:
    return jnp.sum(first * second, axis=1).astype(float)


def orthogonal_weights(
    model: OutcomeModel,
    clusters: Clusters | None,
    loadings: Array,
    block: Array | None,
    instruments: Array | None,
    in_model: Array,
    weights: Array | None = None,
) -> tuple[Array, Estimates]:
    """(B, H) weights, and what they give.

    `loadings` (B, K) says how much of each mediator each of the model's terms holds. `block` has
    the (B, H) mediators, unless all are `in_model`. `weights` are those of
    `loadings @ model.coefficients`, if they are already known.
    """
    basis, _, residuals, robust_residuals, _, influence, _ = model.rows
    narrow, coordinates = basis.dtype, loadings @ model.root.T
    if weights is None and influence is not None:
        weights = loadings.astype(narrow) @ influence
    elif weights is None:
        weights = coordinates.astype(narrow) @ basis
    zeros = jnp.zeros(len(loadings))
    new, inverse, share, with_residuals, is_estimable = None, zeros, zeros, zeros, in_model
    if block is not None:
        overlap = (block := model.scaled(block)) @ basis.T
        new = block - overlap.astype(narrow) @ basis
        squares, with_residuals = _dot(new, new), (new @ residuals).astype(float)
        is_new = ~in_model & (squares > LEAST_NEW_VARIATION * model.gram[0, 0])
        inverse, is_estimable = jnp.where(is_new, 1 / squares, 0), in_model | is_new
        share = (1 - _dot(coordinates, overlap)) * is_new
        weights += (share * inverse).astype(narrow)[:, None] * new
        robust_residuals -= (with_residuals * inverse).astype(narrow)[:, None] * new
    plain_variance, correction, correction_variance = _dot(weights, weights), zeros, zeros
    if instruments is not None:
        overlap = (instruments := model.scaled(instruments)) @ basis.T
        apart, along = instruments - overlap @ basis, zeros
        if new is not None:
            along = _dot(apart, new) * inverse
            apart -= along.astype(narrow)[:, None] * new
        # Least squares with one more term: the part of the mediator that its neighbours predict.
        predicted, squares = 1 - _dot(coordinates, overlap) - share * along, _dot(apart, apart)
        is_apart = is_estimable & (squares > LEAST_PREDICTED * model.gram[0, 0])
        apart *= jnp.where(is_apart, predicted / squares, 0).astype(narrow)[:, None]
        correction, correction_variance = (apart @ residuals).astype(float), _dot(apart, apart)
        weights += apart
    noise = model.noise + zeros
    if not model.has_known_noise:
        noise = (noise * model.df - with_residuals**2 * inverse) / (model.df - (inverse > 0))
    added = share * inverse * with_residuals
    return weights, Estimates(
        plain=loadings @ model.coefficients + added,
        correction=correction,
        plain_variance=plain_variance,
        correction_variance=correction_variance,
        noise=noise,
        robust_variance=variance_of_sum(weights * robust_residuals, clusters).astype(float),
        left_out=(added + correction) * with_residuals - model.noise * share,
        is_estimable=is_estimable,
    )


class Fit(NamedTuple):
    """On all rows. The model's terms are the fixed ones, its predictors, and the factors."""

    matrix: Matrix
    terms: FixedTerms
    model: OutcomeModel
    factors: Factors
    slots: Array  # (P,) each mediator's place among the model's terms, or -1
    instruments: Instruments | None  # None if every mediator is in the model
    contrasts: Array | None = None  # (P, P) from their coefficients to their betas, for log ratios


def _precompute_term_weights(fit: Fit) -> Array | None:
    """Return the (K, N) weights of all coefficients of a large model, if those are the betas.

    One triangular product then replaces two dense products for each block of mediators.
    """
    basis, influence = fit.model.rows.basis, fit.model.rows.influence
    if fit.instruments is not None or fit.contrasts is not None or not is_large_float64(basis):
        return None
    if influence is not None:
        return influence
    return multiply_triangular(fit.model.root, basis, transpose=True)


def _of_block(
    fit: Fit, block: Array, columns: Array, term_weights: Array | None = None
) -> tuple[Array, Array, Estimates]:
    """The mediators' loadings, weights and estimates."""
    slots, size = fit.slots[columns], len(fit.model.fitted)
    loadings = jax.nn.one_hot(slots, size, dtype=float)
    in_model = (slots >= 0) & fit.model.fitted[slots]
    if fit.contrasts is not None:
        loadings = fit.contrasts[columns] @ jax.nn.one_hot(fit.slots, size, dtype=float)
        in_model = slots >= 0
    if fit.instruments is None:
        weights = None
        if term_weights is not None:
            weights = jnp.where(slots[:, None] >= 0, term_weights[slots], 0)
        return loadings, *orthogonal_weights(
            fit.model, fit.terms.clusters, loadings, None, None, in_model, weights
        )
    in_factors = block @ fit.factors.probes.T * jnp.sqrt(fit.terms.n_rows.astype(float))
    loadings = loadings.at[:, size - in_factors.shape[1] :].set(in_factors)
    instruments = fit.instruments.of(block, fit.instruments.places[columns])
    return loadings, *orthogonal_weights(
        fit.model, fit.terms.clusters, loadings, block, instruments, in_model
    )


class Sums(NamedTuple):
    """Over all mediators, for `E` exposures. B holds their (F,) products with the factors."""

    weights: Array  # (E, N) of alpha w
    by_factors: Array  # (F, N) of B w
    loadings: Array  # (F, K) of B times the loadings
    gram: Array  # (F, F) of B B' w'w
    cross: Array  # (F, E) of B alpha w'w


@partial(kernel, static_argnames="with_covariances")
def estimate_all(
    fit: Fit, alphas: Array, slope_weights: Array, *, with_covariances: bool
) -> tuple[Estimates, Array, Array, Array | None]:
    """For every mediator. Also the (E, N) weights of the sums of the (E, P) `alphas` times betas.

    The part of the alphas that follows the factors is estimated from the factors themselves. The
    (E,) amounts by which that changes the sums come next. Last, if wanted, are the (E, P)
    covariances of the estimates of alpha and beta.
    """
    narrow, model = fit.matrix.dtype, fit.model
    factors, clusters = fit.factors.scores, fit.terms.clusters
    term_weights = _precompute_term_weights(fit)

    def covariances_of(block: Array, weights: Array) -> Array:
        of_betas = cluster_sums(weights * model.rows.residuals, clusters)
        if clusters is None:
            return slope_weights.astype(narrow) @ (of_betas * block).T
        of_alphas = cluster_sums(slope_weights.astype(narrow)[:, None] * block, clusters)
        return jnp.sum(of_alphas * of_betas, axis=-1)

    def add(total: Sums, block: Array, own: Array, columns: Array) -> tuple[Sums, tuple]:
        loadings, weights, estimates = _of_block(fit, block, columns, term_weights)
        products = inner_products(factors, block)
        costs = products * (estimates.plain_variance + estimates.correction_variance)
        terms = Sums(
            own.astype(narrow) @ weights,
            products @ weights,
            products @ loadings,
            costs @ products.T,
            costs @ own.T,
        )
        covariances = covariances_of(block, weights) if with_covariances else None
        return jax.tree.map(jnp.add, total, terms), (estimates, covariances)

    (e, n), f, k = slope_weights.shape, len(factors), len(model.fitted)
    start = Sums._make(map(jnp.zeros, ((e, n), (f, n), (f, k), (f, f), (f, e))))
    sums, stacked = fold_blocks(add, start, fit.matrix, alphas, jnp.arange(len(fit.slots)))
    estimates, covariances = jax.tree.map(joined, stacked)
    # A factor's own weights lie among the model's terms. What its mediators' add is only noise.
    influence = model.rows.influence
    noise = sums.by_factors - (0 if influence is None else sums.loadings @ influence)
    shares = jnp.linalg.solve(sums.gram + 1e-9 * jnp.eye(f), sums.cross)
    change = -residualise(shares.T @ noise, model.rows.basis)
    return estimates, sums.weights + change, change @ model.rows.residuals, covariances


@kernel
def rows_and_weights(fit: Fit, columns: Array) -> tuple[Array, Array]:
    """Both (B, N), of some mediators."""
    block = gather(fit.matrix, columns)
    return block, _of_block(fit, block, columns)[1]


@kernel
def _each_estimate(fit: Fit) -> Estimates:
    def of_block(_: None, block: Array, columns: Array) -> tuple[None, Estimates]:
        return None, _of_block(fit, block, columns)[2]

    stacked = fold_blocks(of_block, None, fit.matrix, jnp.arange(len(fit.slots)))[1]
    return jax.tree.map(joined, stacked)


def estimate_betas(fit: Fit, n_mediators: int) -> Estimates:
    """As `estimate_all`, where no sum of them is wanted."""
    return Estimates._make(field[:n_mediators] for field in jax.device_get(_each_estimate(fit)))
