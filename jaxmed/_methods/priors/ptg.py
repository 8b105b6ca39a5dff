"""Song et al.'s (2021) product threshold: a latent normal counts if it or its product is large."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from jaxmed._methods.priors import sweeps
from jaxmed._methods.priors.ptg_latent import (
    Intervals,
    apply_threshold,
    compute_bounds,
    draw_latent,
    screen_central_interval,
)
from jaxmed._methods.priors.ptg_working_set import get_uniform_shapes, update_working_set
from jaxmed._methods.priors.sweeps import Evidence, Model, Priors, State, Step
from jaxmed._numerics.mcmc.variates import UNIFORMS_PER_GAMMA, draw_uniforms

HYPERPARAMETERS = ("var_beta", "var_alpha")
# Above this z-score of a beta, its conditional inclusion probability is computed in every sweep.
MIN_AVERAGED_Z = 2.0


def thresholded(priors: Priors, latent: Array) -> Array:
    """(2, ...) beta and alpha."""
    together = jnp.abs(latent[0] * latent[1]) >= priors["threshold_product"]
    alone = (priors["threshold_beta"], priors["threshold_alpha"])
    return jnp.stack(
        [
            jnp.where(together | (jnp.abs(z) >= at), z, 0)
            for z, at in zip(latent, alone, strict=True)
        ]
    )


def _build_beta_intervals(model: Model, priors: Priors, state: State) -> Intervals:
    """Return the intervals of the latent betas, given the latent alphas.

    A product above its threshold also makes a small alpha non-zero, which adds its likelihood.
    """
    partner, alpha = state.latent[1], sweeps.alpha_evidence(model, state)
    log_likelihood = partner * (alpha.linear - alpha.precision * partner / 2)
    return Intervals(
        *compute_bounds(partner, priors["threshold_beta"], priors["threshold_product"]),
        jnp.zeros_like(partner),
        jnp.zeros_like(partner),
        jnp.where(jnp.abs(partner) < priors["threshold_alpha"], log_likelihood, 0),
    )


def _compute_probabilities_given_alpha(
    priors: Priors, latent_alpha: Array, nonzero: Array, passing: Array
) -> Array:
    """Return (4, ...) group probabilities, from those of a `nonzero` beta and `passing` product."""
    return jnp.where(
        jnp.abs(latent_alpha) < priors["threshold_alpha"],
        jnp.stack([passing, 0 * passing, nonzero - passing, 1 - nonzero]),
        sweeps.compute_group_probabilities(nonzero, jnp.ones_like(nonzero)),
    )


def _update_betas(
    uniforms: Array, model: Model, priors: Priors, state: State, max_bounds: Array
) -> tuple[State, Evidence, Array]:
    """Draw each latent beta given its latent alpha. Also return evidence and group probabilities.

    The (4, P) probabilities are conditional on the latent alphas. They are valid only where
    |`Evidence.linear`| >= `max_bounds`.
    """
    partner, variance = state.latent[1], state.hyperparameters[0]
    intervals = _build_beta_intervals(model, priors, state)
    bounds, central_values = screen_central_interval(
        sweeps.compute_beta_precisions(model, state), intervals, variance, uniforms
    )

    def propose_beta(evidence: Evidence, elements: Any) -> tuple[Array, tuple[Array, ...]]:
        intervals, uniforms = elements
        draw = draw_latent(evidence, intervals, variance, uniforms)
        return apply_threshold(draw.value, intervals), tuple(draw)

    state, evidence, (latent, nonzero, passing) = sweeps.sweep(
        model,
        state,
        propose_beta,
        (intervals, uniforms),
        (central_values, *jnp.zeros((2, len(partner)))),
        jnp.where(state.beta == 0, jnp.minimum(bounds, max_bounds), 0),
    )
    probabilities = _compute_probabilities_given_alpha(priors, partner, nonzero, passing)
    return state._replace(latent=jnp.stack([latent, partner])), evidence, probabilities


def _update_alphas(
    uniforms: Array, model: Model, priors: Priors, state: State
) -> tuple[State, Array]:
    """Draw each latent alpha given its latent beta and its beta. Also return group probabilities.

    Conditioning on beta keeps the residual constant, so all alphas are drawn in parallel.
    """
    partner, has_beta = state.latent[0], state.beta != 0
    is_beta_dependent = jnp.abs(partner) < priors["threshold_beta"]
    log_factor = jnp.where(is_beta_dependent & has_beta, -jnp.inf, 0)
    intervals = Intervals(
        *compute_bounds(partner, priors["threshold_alpha"], priors["threshold_product"]),
        log_factor,
        log_factor,
        jnp.where(is_beta_dependent & ~has_beta, -jnp.inf, 0),
    )
    values, nonzero, _ = draw_latent(
        sweeps.alpha_evidence(model, state), intervals, state.hyperparameters[1], uniforms
    )
    latent = jnp.where(model.is_mediator, jnp.stack([partner, values]), 0)
    state = state._replace(alpha=thresholded(priors, latent)[1], latent=latent)
    return state, sweeps.compute_group_probabilities(has_beta, nonzero)


def step(key: Array, model: Model, priors: Priors, state: State) -> Step:
    working_set = model.working_set
    path_uniforms, prior_uniforms, variance_uniforms, *working_uniforms = draw_uniforms(
        key,
        (2, 2, len(state.beta)),
        (2, UNIFORMS_PER_GAMMA),
        sweeps.VARIANCE_UNIFORMS,
        *(() if working_set is None else get_uniform_shapes(working_set)),
    )
    if working_set is not None:
        intervals = _build_beta_intervals(model, priors, state)
        state, fractions = update_working_set(
            working_uniforms, model, working_set, state, intervals
        )
        latent_alpha = state.latent[1, working_set.indices]
        averages = _compute_probabilities_given_alpha(priors, latent_alpha, *fractions)
    max_bounds = MIN_AVERAGED_Z * jnp.sqrt(sweeps.compute_beta_precisions(model, state))
    state, beta, given_alpha = _update_betas(path_uniforms[0], model, priors, state, max_bounds)
    state, given_beta = _update_alphas(path_uniforms[1], model, priors, state)
    # Both estimates are unbiased. The one that integrates over the less certain path has the lower
    # variance, and the choice does not depend on the mediator's own latent values.
    alpha_margin = (jnp.abs(model.slopes) - priors["threshold_alpha"]) * jnp.sqrt(
        sweeps.alpha_evidence(model, state).precision
    )
    beta_margin = (jnp.abs(beta.linear) / beta.precision - priors["threshold_beta"]) * jnp.sqrt(
        beta.precision
    )
    is_beta_less_certain = (jnp.abs(beta.linear) >= max_bounds) & (beta_margin < alpha_margin)
    probabilities = jnp.where(is_beta_less_certain, given_alpha, given_beta)
    if working_set is not None:
        # The averages over the working set's sweeps are also unbiased, and conditional on alpha.
        indices = working_set.indices
        is_averaged = working_set.frequencies < special.ndtr(alpha_margin[indices])
        selected = jnp.where(is_averaged, averages, probabilities[:, indices])
        probabilities = probabilities.at[:, indices].set(selected)
    variances = sweeps.inverse_gamma(
        prior_uniforms,
        priors,
        HYPERPARAMETERS,
        jnp.sum(model.is_mediator),
        jnp.sum(state.latent**2, axis=1),
    )
    state = state._replace(hyperparameters=variances)
    return Step(
        sweeps.draw_variances(variance_uniforms, model, priors, state),
        sweeps.group_of(state.beta != 0, state.alpha != 0),
        probabilities,
    )
