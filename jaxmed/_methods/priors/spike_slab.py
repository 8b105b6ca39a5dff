"""Each beta and alpha is zero, or normal. The chance of the normal is log-uniform."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmed._methods.priors import sweeps
from jaxmed._methods.priors.sweeps import Evidence, Model, Priors, State, Step
from jaxmed._numerics.mcmc.normal_mixture import SLICE_SPAN
from jaxmed._numerics.mcmc.slice_sampling import UNIFORMS_PER_MOVE, move_coordinate, slice_moves
from jaxmed._numerics.mcmc.variates import UNIFORMS_PER_GAMMA, convert_to_normals, draw_uniforms

HYPERPARAMETERS = ("var_beta", "var_alpha", "pi_beta", "pi_alpha")


def _chances(uniforms: Array, chances: Array, counts: Array, p: Array) -> Array:
    def log_density(log_chances: Array) -> Array:
        density = jnp.sum(counts * log_chances + (p - counts) * jnp.log(-jnp.expm1(log_chances)))
        return jnp.where(
            jnp.all((log_chances >= -jnp.log(p)) & (log_chances < 0)), density, -jnp.inf
        )

    widths = SLICE_SPAN / jnp.sqrt(counts + 1.0)
    moved = slice_moves(log_density, jnp.log(chances), move_coordinate, widths, uniforms)
    # For one mediator the range is the point 1, which would include it on any data.
    return jnp.where(p > 1, jnp.exp(moved), 0.5)


def step(key: Array, model: Model, priors: Priors, state: State) -> Step:
    path_uniforms, slab_uniforms, slice_uniforms, variance_uniforms = draw_uniforms(
        key,
        (2, 2, len(state.beta)),
        (2, UNIFORMS_PER_GAMMA),
        (2, UNIFORMS_PER_MOVE),
        sweeps.VARIANCE_UNIFORMS,
    )
    variances, chances = state.hyperparameters.reshape(2, 2)
    hurdles = jax.scipy.special.logit(path_uniforms[0])
    noise = jnp.stack([hurdles, convert_to_normals(path_uniforms[1])], axis=1)

    def log_odds(path: int, evidence: Evidence) -> Array:
        return jax.scipy.special.logit(chances[path]) + evidence.log_bayes_factor(variances[path])

    def draw(path: int, evidence: Evidence, noise: Array) -> Array:
        return jnp.where(
            log_odds(path, evidence) > noise[0], evidence.draw(variances[path], noise[1]), 0
        )

    state, for_beta, _ = sweeps.sweep(
        model, state, lambda *arguments: (draw(0, *arguments), None), noise[0]
    )
    for_alpha = sweeps.alpha_evidence(model, state)
    paths = jnp.stack([state.beta, draw(1, for_alpha, noise[1]) * model.is_mediator])
    counts = jnp.sum(paths != 0, axis=1)
    hyperparameters = [
        sweeps.inverse_gamma(
            slab_uniforms, priors, HYPERPARAMETERS[:2], counts, jnp.sum(paths**2, axis=1)
        ),
        _chances(slice_uniforms, chances, counts, jnp.sum(model.is_mediator, dtype=float)),
    ]
    state = state._replace(alpha=paths[1], hyperparameters=jnp.concatenate(hyperparameters))
    beta, alpha = jax.nn.sigmoid(log_odds(0, for_beta)), jax.nn.sigmoid(log_odds(1, for_alpha))
    return Step(
        sweeps.draw_variances(variance_uniforms, model, priors, state),
        sweeps.group_of(*(paths != 0)),
        sweeps.compute_group_probabilities(beta, alpha),
    )
