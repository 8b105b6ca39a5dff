"""The default's second half of a PS5 split: orthogonal betas of the `Q` selected mediators."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmed._models.orthogonal.outcome_model import fit_outcome
from jaxmed._models.orthogonal.weights import Estimates, Instruments, orthogonal_weights
from jaxmed._numerics.linalg.gram import gram_matrix
from jaxmed._numerics.linalg.inverse_root import masked
from jaxmed._numerics.linalg.matrix import Matrix, gather_samples, take_samples
from jaxmed._numerics.regression.likelihoods import Subset
from jaxmed._numerics.regression.marginal import FixedTerms
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel


class OrthogonalFit(NamedTuple):
    estimates: Estimates
    df: Array  # ()
    converged: Array  # ()
    alpha_root: Array  # (Q, Q) times its transpose, the correlation of the estimates of alpha
    beta_root: Array  # likewise


class Ties(NamedTuple):
    """How the columns depend on each other. `Fit` and `Study` describe these."""

    instruments: Instruments | None
    contrasts: Array | None
    parents: Array | None


def _correlation_root(gram: Array, kept: Array) -> Array:
    gram = gram.astype(float)
    inverse = jnp.where(kept, 1 / jnp.sqrt(jnp.diag(gram)), 0)
    rounding = 10 * len(gram) * jnp.finfo(jnp.float32).eps * jnp.eye(len(gram))
    correlations = masked(gram * inverse * inverse[:, None], kept)
    return jnp.linalg.cholesky(correlations + rounding).astype(jnp.float32)


def _fit(
    matrix: Matrix,
    terms: FixedTerms,
    outcome: Array,
    ties: Ties,
    subset: Subset,
    columns: Array,
    used: Array,
) -> OrthogonalFit:
    (rows, present, likelihood), k = subset, len(terms.basis)
    instruments, contrasts, parents = ties

    def on_rows(values: Array) -> Array:
        return take_samples(values, rows) * present

    block = gather_samples(matrix, columns, rows) * present
    clusters = terms.clusters and terms.clusters.on(rows)
    # Among random splits, rounding to float32 is lost in the splits' own variation.
    working = matrix.dtype if likelihood is None else jnp.float64
    fixed = terms.basis * jnp.sqrt(terms.n_rows.astype(float))
    model = fit_outcome(
        jnp.vstack([on_rows(fixed).astype(working), block.astype(working)]),
        jnp.concatenate([terms.is_term, used]),
        on_rows(outcome),
        likelihood,
        jnp.sum(present),
        clusters,
        dtype=matrix.dtype,
    )
    own = None
    if instruments is not None:
        indices = instruments.places[columns]
        residuals = gather_samples(instruments.residuals, jnp.maximum(indices, 0), rows) * present
        own = jnp.where(indices[:, None] >= 0, residuals, block)
    fitted, loadings = model.fitted[k:], jnp.eye(len(model.fitted))[k:]
    if contrasts is not None:
        fitted, loadings = used, (contrasts[columns][:, columns] * used) @ loadings
    of_alphas = model.gram[k:, k:]
    if parents is not None:
        of_alphas = gram_matrix(gather_samples(matrix, parents[columns], rows) * present)
    weights, estimates = orthogonal_weights(model, clusters, loadings, None, own, fitted)
    roots = [_correlation_root(gram, fitted) for gram in (of_alphas, weights @ weights.T)]
    return OrthogonalFit(estimates, model.df, model.converged, *roots)


@partial(kernel, static_argnames="lockstep")
def fit_orthogonal(
    matrix: Matrix,
    terms: FixedTerms,
    outcome: Array,
    ties: Ties,
    subsets: Subset,
    columns: Array,
    used: Array,
    *,
    lockstep: bool,
) -> OrthogonalFit:
    """Fit a batch of splits, with (batch, Q) `columns` of which some are `used`."""
    shared = (matrix, terms, outcome, ties)
    return share_lanes(_fit, shared, subsets, columns, used, lockstep=lockstep)
