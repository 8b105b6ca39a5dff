"""A look at every mediator from one state of BSLMM's outcome model. It only steers the chains."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmed._methods.bslmm import outcome_model as bslmm_outcome
from jaxmed._methods.bslmm.outcome_model import OutcomeModel, OutcomeState
from jaxmed._methods.bslmm.subset_gibbs import LARGEST_EXPONENT, build_tableau, log_evidence
from jaxmed._numerics.linalg.gram import inner_products


class Survey(NamedTuple):
    """What one state says about its neighbourhood.

    Attributes
    ----------
    chances : (p,) how readily each mediator would be large, beside or in place of a large one.
    log_mass : (2,) a low and a high estimate for the mode that the state is in, up to a constant.
        The low one is Chib's identity, as if the indicators were independent. The high one adds
        the ways in which large mediators can be exchanged for correlated ones.
    """

    chances: Array
    log_mass: Array


def survey(model: OutcomeModel, state: OutcomeState, size: int, lockstep: bool) -> Survey:
    """Costs O(p r size), in float32. `size` must hold the included regressors."""
    model, position = bslmm_outcome.as_seen_by(state, model), state.position
    indices, regressors, priors = bslmm_outcome.gather_block(model, position, state.included, size)
    weights = bslmm_outcome.noise_weights(model, position)
    is_used = indices < len(state.included)
    regressors *= is_used[:, None]
    weighted = regressors * weights
    tableau, log_determinant = build_tableau(
        weighted @ regressors.T, weighted @ model.outcome, priors, is_used, lockstep
    )
    mean, variance = tableau.score, jnp.abs(tableau.diagonal)
    residual = model.outcome - mean @ regressors

    probes = jnp.vstack([weighted, weights * residual]).astype(jnp.float32)
    products = inner_products(probes, model.regressors)
    cross, score = products[:-1], products[-1]
    loadings = tableau.covariance.astype(jnp.float32) @ cross
    squares = (model.regressors**2 * weights.astype(jnp.float32)).sum(axis=1)
    unexplained = jnp.maximum(squares - (cross * loadings).sum(axis=0), 0)
    precision = unexplained + 1 / bslmm_outcome.sparse_variance(position)
    evidence_own = log_evidence(-variance, mean)
    log_odds = log_evidence(precision, score).at[indices].set(evidence_own)
    log_odds += bslmm_outcome.log_odds_offset(model, position)
    beside = jax.nn.sigmoid(log_odds)

    # Row i is for the model without the i-th included regressor.
    evidence_instead = log_evidence(
        precision + loadings**2 / variance[:, None], score + loadings * (mean / variance)[:, None]
    )
    can_swap = (indices[:, None] < len(state.included) - 1) & model.is_mediator & ~state.included
    against_own = jnp.minimum(evidence_instead - evidence_own[:, None], LARGEST_EXPONENT)
    odds_instead = jnp.where(can_swap, jnp.exp(against_own), 0.0)
    places = 1 + odds_instead.sum(axis=1)

    log_posterior = (
        bslmm_outcome.residual_log_likelihood(model, position, residual)
        - ((mean**2 / priors + is_used * jnp.log(priors)).sum() + log_determinant) / 2
        + bslmm_outcome.log_hyperprior(model, position, state.included.sum() - 1)
    )
    surprise = jax.nn.softplus(jnp.where(state.included, -log_odds, log_odds))
    low = log_posterior + jnp.where(model.is_mediator, surprise, 0.0).sum()
    return Survey(
        chances=jnp.minimum(1, beside + (1 / places) @ odds_instead) * model.is_mediator,
        log_mass=jnp.stack([low, low + beside[indices] @ jnp.log(places)]),
    )
