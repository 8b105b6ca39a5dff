"""Song et al.'s (2021) mixture: a pair is normal, has only one effect, or has none."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmed._methods.priors import sweeps
from jaxmed._methods.priors.sweeps import Evidence, Model, Priors, State, Step
from jaxmed._models.chains.mediation_draws import GROUPS
from jaxmed._numerics.mcmc.variates import (
    UNIFORMS_PER_GAMMA,
    convert_to_log_gammas,
    convert_to_normals,
    draw_uniforms,
)

HYPERPARAMETERS = (
    "var_beta_active",
    "cov_active",
    "var_alpha_active",
    "var_beta_only",
    "var_alpha_only",
    *(f"pi_{group}" for group in GROUPS),
)


def _pairs(
    hyperparameters: Array, beta: Evidence, alpha: Evidence, noise: Array
) -> tuple[Array, ...]:
    """Each mediator's beta, alpha and group, and the groups' probabilities."""
    active_beta, covariance, active_alpha, only_beta, only_alpha = hyperparameters[:5]
    # An active alpha is normal given its beta, and integrating it out adds to the beta's evidence.
    slope = covariance / active_beta
    left = active_alpha - slope * covariance
    damping = 1 / (1 + left * alpha.precision)
    both = Evidence(
        beta.precision + slope**2 * alpha.precision * damping,
        beta.linear + slope * alpha.linear * damping,
    )
    factors = [
        both.log_bayes_factor(active_beta) + alpha.log_bayes_factor(left),
        alpha.log_bayes_factor(only_alpha),
        beta.log_bayes_factor(only_beta),
        jnp.zeros_like(beta.linear),
    ]
    # Written out, these reductions fuse with the rest into one loop.
    top = jnp.maximum(jnp.maximum(factors[0], factors[1]), jnp.maximum(factors[2], 0))
    weights = [
        chance * jnp.exp(factor - top)
        for chance, factor in zip(hyperparameters[5:], factors, strict=True)
    ]
    level = noise[0] * sum(weights)
    group = sum((level > sum(weights[:count])).astype(int) for count in (1, 2, 3))
    paired = both.draw(active_beta, noise[1])
    partner = slope * paired + Evidence(
        alpha.precision, alpha.linear - alpha.precision * slope * paired
    ).draw(left, noise[2])
    return (
        jnp.where(group == 0, paired, (group == 2) * beta.draw(only_beta, noise[1])),
        jnp.where(group == 0, partner, (group == 1) * alpha.draw(only_alpha, noise[2])),
        jnp.asarray(group),
        jnp.stack(weights) / sum(weights),
    )


def _hyperparameters(uniforms: Array, priors: Priors, paths: Array, members: Array) -> Array:
    counts = jnp.sum(members, axis=1)
    psi = jnp.stack([priors["psi_beta"], priors["psi_alpha"]])
    nu = priors["nu"]
    (beta_squares, cross), (_, alpha_squares) = jnp.diag(psi) + (paths * members[0]) @ paths.T
    degrees = nu + jnp.stack([counts[0] - 1, counts[0], counts[2] - 1, counts[1] - 1])
    concentration = jnp.stack([priors[f"count_{group}"] for group in GROUPS]) + counts
    log_gammas = convert_to_log_gammas(uniforms[1:], jnp.concatenate([degrees / 2, concentration]))
    # An inverse Wishart splits into one variance, a regression slope and a residual variance.
    squares = [
        beta_squares,
        alpha_squares - cross**2 / beta_squares,
        *(psi + jnp.sum(paths**2 * members[2:0:-1], axis=1)),
    ]
    first, left, only_beta, only_alpha = jnp.stack(squares) / 2 * jnp.exp(-log_gammas[:4])
    slope_sd = jnp.sqrt(left) * lax.rsqrt(beta_squares)
    slope = cross / beta_squares + convert_to_normals(uniforms[0, 0]) * slope_sd
    variances = jnp.stack([first, slope * first, left + slope**2 * first, only_beta, only_alpha])
    return jnp.concatenate([variances, jnp.maximum(jax.nn.softmax(log_gammas[4:]), 1e-200)])


def step(key: Array, model: Model, priors: Priors, state: State) -> Step:
    path_uniforms, prior_uniforms, variance_uniforms = draw_uniforms(
        key, (3, len(state.beta)), (9, UNIFORMS_PER_GAMMA), sweeps.VARIANCE_UNIFORMS
    )
    hyperparameters = state.hyperparameters
    noise = jnp.vstack([path_uniforms[0], convert_to_normals(path_uniforms[1:])])
    inputs = (sweeps.alpha_evidence(model, state), noise)

    def propose_beta(evidence: Evidence, elements: tuple[Evidence, Array]) -> tuple[Array, None]:
        return _pairs(hyperparameters, evidence, *elements)[0], None

    state, evidence, _ = sweeps.sweep(model, state, propose_beta, inputs)
    _, alpha, groups, probabilities = _pairs(hyperparameters, evidence, *inputs)
    paths = jnp.stack([state.beta, alpha * model.is_mediator])
    members = (groups == jnp.arange(4)[:, None]) & model.is_mediator
    state = state._replace(
        alpha=paths[1], hyperparameters=_hyperparameters(prior_uniforms, priors, paths, members)
    )
    return Step(
        sweeps.draw_variances(variance_uniforms, model, priors, state), groups, probabilities
    )
