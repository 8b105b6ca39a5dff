"""Normal coefficients, whose scales are a global half-Cauchy times each one's own.

`State.latent` holds the squared local scales, and the hyperparameters are the global scales. A
coefficient's signal is its prior standard deviation divided by its standard error.
"""

import math
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._methods.priors import sweeps
from jaxmed._methods.priors.row_updates import subtract_rows
from jaxmed._methods.priors.sweeps import Evidence, Model, Priors, State, Step
from jaxmed._numerics.mcmc.overrelaxation import UNIFORMS_PER_SHIFT, draw_overrelaxed_shifts
from jaxmed._numerics.mcmc.variates import convert_to_normals, draw_uniforms

HYPERPARAMETERS = ("scale_beta", "scale_alpha")
# The proposal of a signal is a mixture of a prior-like component and a tail component. The odds of
# the tail, TAIL_ODDS * min(global signal, 1) * exp(TAIL_SLOPE * z^2), approximate the posterior's.
# These constants affect only the acceptance rate.
TAIL_ODDS, TAIL_SLOPE, MAX_TAIL_PROBABILITY = 0.125, 0.4, 0.9
# Coefficients above this signal move little with their global scale, and change in every sweep.
# For null coefficients it nearly maximises the conditional variance of the global scale.
CUTOFF_SIGNAL = 0.5


class _Proposal(NamedTuple):
    """The inputs of one local update that do not depend on `Evidence.linear`."""

    global_signal: Array  # the signal at a local scale of 1
    signal: Array  # the current value
    min_signal: Array  # a move is rejected if both its signals are below this
    min_tail_z: Array  # the tail component is selected if |z| is at least this
    odds: Array  # u / (1 - u) of a uniform u
    acceptance_uniform: Array
    normal: Array


def _prepare_proposal(
    global_signal: Array, local_variance: Array, min_signal: Array, uniforms: Array
) -> _Proposal:
    tail_odds = uniforms[0] / jnp.maximum(MAX_TAIL_PROBABILITY - uniforms[0], 0)
    exponent = jnp.log(tail_odds / (TAIL_ODDS * jnp.minimum(global_signal, 1)))
    return _Proposal(
        global_signal,
        global_signal * jnp.sqrt(local_variance),
        min_signal,
        jnp.sqrt(jnp.maximum(exponent, 0) / TAIL_SLOPE),
        uniforms[1] / (1 - uniforms[1]),
        uniforms[2],
        convert_to_normals(uniforms[3]),
    )


def _draw_coefficient(evidence: Evidence, proposal: _Proposal) -> tuple[Array, Array]:
    """Return a coefficient and its squared local scale.

    The scale takes an independence Metropolis step with the coefficient integrated out.
    """
    global_signal, z_squared = proposal.global_signal, evidence.linear**2 / evidence.precision
    tail_variance = 1 + z_squared / 2
    odds = TAIL_ODDS * jnp.minimum(global_signal, 1)
    tail_probability = MAX_TAIL_PROBABILITY * odds / (odds + jnp.exp(-TAIL_SLOPE * z_squared))
    candidate = jnp.where(
        z_squared >= proposal.min_tail_z**2,
        jnp.sqrt(tail_variance * proposal.odds),
        global_signal * proposal.odds,
    )

    def compute_inverse_weight(signal: Array) -> Array:
        """Return the proposal density over the target density, without its exponential factor."""
        density = (1 - tail_probability) * global_signal / (global_signal + signal) ** 2
        density += tail_probability * 2 * signal * tail_variance / (tail_variance + signal**2) ** 2
        return density * (global_signal**2 + signal**2) * jnp.sqrt(1 + signal**2)

    log_gain = z_squared / 2 * (1 / (1 + proposal.signal**2) - 1 / (1 + candidate**2))
    is_accepted = (jnp.maximum(proposal.signal, candidate) >= proposal.min_signal) & (
        proposal.acceptance_uniform * compute_inverse_weight(candidate)
        < jnp.exp(log_gain) * compute_inverse_weight(proposal.signal)
    )
    signal = jnp.where(is_accepted, candidate, proposal.signal)
    return evidence.draw(signal**2 / evidence.precision, proposal.normal), (
        signal / global_signal
    ) ** 2


def _update_coefficients(uniforms: Array, model: Model, state: State) -> State:
    """Update the coefficients with their local scales, from (9, P) `uniforms`.

    A change of a beta reads a row of the design. So a beta's move is attempted with probability
    max(current signal, proposed signal) / CUTOFF_SIGNAL, whose symmetry preserves the target.
    """
    prior_sds = state.hyperparameters * jnp.sqrt(state.variances[:2])
    root_precisions = jnp.sqrt(sweeps.compute_beta_precisions(model, state))
    proposal = _prepare_proposal(
        prior_sds[0] * root_precisions, state.latent[0], uniforms[8] * CUTOFF_SIGNAL, uniforms[:4]
    )
    max_signal = jnp.maximum(proposal.signal, proposal.global_signal * proposal.odds)
    min_linear = jnp.where(
        max_signal >= proposal.min_signal, 0, proposal.min_tail_z * root_precisions
    )
    state, _, beta_latent = sweeps.sweep(
        model, state, _draw_coefficient, proposal, state.latent[0], min_linear
    )
    evidence = sweeps.alpha_evidence(model, state)
    proposal = _prepare_proposal(
        prior_sds[1] * jnp.sqrt(evidence.precision), state.latent[1], jnp.zeros(()), uniforms[4:8]
    )
    alpha, alpha_latent = _draw_coefficient(evidence, proposal)
    return state._replace(
        alpha=jnp.where(model.is_mediator, alpha, 0),
        latent=jnp.where(model.is_mediator, jnp.stack([beta_latent, alpha_latent]), 1),
    )


def _rescale(uniforms: Array, model: Model, state: State) -> State:
    """Move each global scale together with the coefficients and their local scales.

    Each prior standard deviation is split at a cutoff near CUTOFF_SIGNAL. The part below the
    cutoff is proportional to the global scale, and the excess stays constant, as does the ratio of
    the coefficient to its standard deviation. The coefficients then move along one direction, so
    the likelihood is a known quadratic. The cutoff is an auxiliary variable with a log-normal
    distribution given the global scale, and that density is part of the target.
    """
    design, paths = model.design, jnp.stack([state.beta, state.alpha])
    scales, local_scales = state.hyperparameters[:, None], jnp.sqrt(state.latent)
    count = jnp.sum(model.is_mediator)
    precisions = jnp.stack([design.gram_diagonal, model.precisions])
    global_signals = scales * jnp.sqrt(jnp.sum(precisions, axis=1, keepdims=True) / count)

    def compute_cutoff_precision(factors: Array | float) -> Array:
        """Return the precision of the log cutoff: a small fraction of that of the log scale."""
        return (1 + count * jnp.minimum(global_signals * factors, 1) / 10) / 4

    deviations = convert_to_normals(uniforms[0])[:, None] * lax.rsqrt(compute_cutoff_precision(1))
    cutoffs = CUTOFF_SIGNAL / global_signals * jnp.exp(deviations)
    is_large = (local_scales > cutoffs) & model.is_mediator
    excess = jnp.where(is_large, local_scales - cutoffs, 0)
    constant_parts = paths * excess / local_scales
    direction = paths - constant_parts
    fitted = subtract_rows(design.target - state.residual, constant_parts[0], design.matrix)
    along = _compute_directional_evidence(model, state, direction, fitted)
    large_counts = jnp.sum(is_large, axis=1, keepdims=True)

    def log_density(shifts: Array) -> Array:
        factors, change = jnp.exp(shifts), jnp.expm1(shifts)
        inverses = lax.optimization_barrier(1 / factors[..., None])
        terms = 1 + ((cutoffs * is_large)[:, None] + excess[:, None] * inverses) ** 2
        # A logarithm costs as much as many products.
        products = reduce(jnp.multiply, jnp.split(terms, math.gcd(len(state.beta), 8), axis=2))
        prior = (1 - large_counts) * shifts - jnp.log1p((scales * factors) ** 2)
        prior -= jnp.sum(jnp.log(products), axis=2)
        cutoff_precision = compute_cutoff_precision(factors)
        auxiliary = (jnp.log(cutoff_precision) - cutoff_precision * (deviations + shifts) ** 2) / 2
        return prior + auxiliary + change * (along.linear - along.precision * change / 2)

    shifts = draw_overrelaxed_shifts(log_density, lax.rsqrt(large_counts[:, 0] + 1.0), uniforms[1:])
    factors = jnp.exp(shifts)[:, None]
    beta, alpha = constant_parts + direction * factors
    return state._replace(
        beta=beta,
        alpha=alpha,
        latent=jnp.where(is_large, (cutoffs + excess / factors) ** 2, state.latent),
        hyperparameters=(scales * factors)[:, 0],
        residual=state.residual - (factors[0] - 1) * fitted,
    )


def _compute_directional_evidence(
    model: Model, state: State, direction: Array, fitted: Array
) -> Evidence:
    """Return the (2, 1) evidence on a step of the betas, and of the alphas, along `direction`.

    `direction` is (2, P), and `fitted` is `direction[0] @ model.design.matrix`.
    """
    tie, alpha = sweeps.total_precision(model, state), sweeps.alpha_evidence(model, state)
    indirect, gap = model.slopes @ direction[0], model.total - model.slopes @ state.beta
    precision, linear = (
        model.design.compute_inner_product(direction[0], fitted, vector) / state.variances[0]
        + tie * indirect * effect
        for vector, effect in ((fitted, indirect), (state.residual, gap))
    )
    return Evidence(
        jnp.stack([precision, alpha.precision @ direction[1] ** 2])[:, None],
        jnp.stack([linear, direction[1] @ (alpha.linear - alpha.precision * state.alpha)])[:, None],
    )


def _update_variances(
    uniforms: Array, acceptance_uniforms: Array, model: Model, priors: Priors, state: State
) -> State:
    """Update each error variance with its global scale, at constant prior variances of the paths.

    The half-Cauchy density of a log scale is scale / (1 + scale^2). Its numerator adds one
    observation to the inverse gamma proposal, and its denominator gives the Metropolis ratio.
    """
    proposed = sweeps.draw_variances(uniforms, model, priors, state, jnp.array([1, 1, 0]))
    scales = state.hyperparameters * jnp.sqrt(state.variances[:2] / proposed.variances[:2])
    is_rejected = acceptance_uniforms * (1 + scales**2) > 1 + state.hyperparameters**2
    return proposed._replace(
        hyperparameters=jnp.where(is_rejected, state.hyperparameters, scales),
        variances=jnp.where(jnp.append(is_rejected, False), state.variances, proposed.variances),
    )


def step(key: Array, model: Model, priors: Priors, state: State) -> Step:
    size = len(state.beta)
    uniforms = draw_uniforms(
        key, (9, size), (1 + UNIFORMS_PER_SHIFT, 2), sweeps.VARIANCE_UNIFORMS, (2,)
    )
    state = _update_coefficients(uniforms[0], model, state)
    state = _rescale(uniforms[1], model, state)
    state = _update_variances(uniforms[2], uniforms[3], model, priors, state)
    # No coefficient is ever zero, so there are no groups.
    return Step(state, jnp.zeros(size, int), jnp.zeros((4, size)))
