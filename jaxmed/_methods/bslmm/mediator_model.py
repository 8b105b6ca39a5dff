"""BSLMM's mediator model, equation 2 of Song et al. (2020).

    M_j = x alpha_j + C alpha_cj + error,  alpha_j ~ pi N(0, large) + (1 - pi) N(0, small)

All errors share one variance, so the data enter through each slope and one sum of squares, and an
iteration costs O(p).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmed._numerics.mcmc.normal_mixture import (
    LOG_VARIANCE_WIDTH,
    InverseGamma,
    MixturePrior,
    normal_log_likelihood,
    sum_logarithms,
)
from jaxmed._numerics.mcmc.random_numbers import draw_variates
from jaxmed._numerics.mcmc.slice_sampling import UNIFORMS_PER_MOVE, move_coordinate, slice_moves


class MediatorModel(NamedTuple):
    """All that the model needs of the data, with the covariates projected out, and its prior.

    Attributes
    ----------
    slopes : (p,) of each mediator on the exposure, by least squares, and 0 for padding.
    excess_variance : (p,) by what fraction imputed cells raise the variance of each slope, or
        the scalar 0 if no cell was imputed.
    is_mediator : (p,) false for padding.
    exposure_squares : the exposure's sum of squares.
    residual_squares, residual_dof : of all `p` regressions together.
    """

    slopes: Array
    excess_variance: Array | float
    is_mediator: Array
    exposure_squares: float
    residual_squares: float
    residual_dof: float
    mixture: MixturePrior
    noise: InverseGamma


class Jumps(NamedTuple):
    """A proposal for the last three entries of a position: one of two normals, each (2, 3)."""

    centres: Array | np.ndarray
    spreads: Array | np.ndarray


class MediatorDraws(NamedTuple):
    """`t` successive draws.

    Attributes
    ----------
    alpha : (t, p) float32
    is_large : (t, p)
    probability_large : (t, p) given the hyperparameters.
    hyperparameters : (t, 4) the residual, small and large variances, and pi.
    positions : (t, 4) the same as the chain holds them.
    """

    alpha: Array
    is_large: Array
    probability_large: Array
    hyperparameters: Array
    positions: Array


def _probability_large(model: MediatorModel, position: Array) -> Array:
    """With alpha integrated out."""
    noise, small, large = jnp.exp(position[:3])
    sampling = noise / model.exposure_squares * (1 + model.excess_variance)
    small, large = small + sampling, large + sampling
    log_odds = model.mixture.log_odds(position[3]) + model.slopes**2 * (1 / small - 1 / large) / 2
    probability = 1 / (1 + jnp.exp(-log_odds) * jnp.sqrt(large / small))
    return jnp.where(model.is_mediator, probability, 0.0)


def _jump(
    model: MediatorModel, position: Array, jumps: Jumps, uniforms: Array, normals: Array
) -> Array:
    """An independence Metropolis step, with alpha and the indicators integrated out.

    When most mediators respond to the exposure, either normal can hold them. Steps given the
    indicators cannot cross between those two modes. `uniforms` is (2,) and `normals` (3,).
    """

    def log_weight(position: Array) -> Array:
        noise, small, large = jnp.exp(position[:3])
        sampling = noise / model.exposure_squares * (1 + model.excess_variance)
        pi = jnp.exp(model.mixture.log_pi(position[3]))
        small, large, squares = small + sampling, large + sampling, model.slopes**2
        # Relative to the large normal, whose density cannot be far below the small one's.
        ratio = jnp.sqrt(large / small) * jnp.exp(squares * (1 / large - 1 / small) / 2)
        densities = jnp.where(model.is_mediator, (pi + (1 - pi) * ratio) / jnp.sqrt(large), 1.0)
        standardised = (position[1:] - jumps.centres) / jumps.spreads
        proposal = -(standardised**2 / 2 + jnp.log(jumps.spreads)).sum(axis=1)
        return (
            sum_logarithms(densities)
            - (squares / (2 * large)).sum()
            + model.mixture.log_density(position[1], position[2], position[3], 0, 0)
            - jnp.logaddexp(*proposal)
        )

    proposed = position.at[1:].set(
        jnp.where(uniforms[0] < 0.5, *(jumps.centres + jumps.spreads * normals))
    )
    old, new = jax.vmap(log_weight)(jnp.stack([position, proposed]))
    return jnp.where(jnp.log1p(-uniforms[1]) < new - old, proposed, position)


def _draw_clean_slopes(
    model: MediatorModel, position: Array, is_large: Array, normals: Array
) -> Array:
    """The slopes without the error that imputation adds.

    These have one sampling variance, so a few sums carry all they say about the hyperparameters.
    """
    noise, small, large = jnp.exp(position[:3])
    sampling = noise / model.exposure_squares
    clean = jnp.where(is_large, large, small) + sampling
    excess = sampling * model.excess_variance
    share = clean / (clean + excess)
    return share * model.slopes + jnp.sqrt(share * excess) * normals


def _update_hyperparameters(
    model: MediatorModel,
    position: Array,
    is_large: Array,
    slopes: Array,
    uniforms: Array,
    lockstep: bool,
) -> Array:
    """Given the indicators and clean slopes, with alpha integrated out."""
    is_imputed = model.excess_variance > 0
    excess_squares = jnp.where(is_imputed, (model.slopes - slopes) ** 2 / model.excess_variance, 0)
    noise_squares = model.residual_squares + model.exposure_squares * excess_squares.sum()
    noise_dof = model.residual_dof + jnp.sum(is_imputed)
    n_large = is_large.sum()
    n_small = model.is_mediator.sum() - n_large
    large_squares = jnp.where(is_large, slopes**2, 0.0).sum()
    small_squares = jnp.where(is_large, 0.0, slopes**2).sum()

    def log_density(position: Array) -> Array:
        log_noise, log_small, log_large, pi_level = position
        noise = jnp.exp(log_noise)
        sampling = noise / model.exposure_squares
        return (
            normal_log_likelihood(noise_dof, noise_squares, noise)
            + normal_log_likelihood(n_small, small_squares, jnp.exp(log_small) + sampling)
            + normal_log_likelihood(n_large, large_squares, jnp.exp(log_large) + sampling)
            + model.noise.log_density(log_noise)
            + model.mixture.log_density(log_small, log_large, pi_level, n_large, n_small)
        )

    widths = jnp.array([*[LOG_VARIANCE_WIDTH] * 3, model.mixture.pi_level_width(n_large)])
    return slice_moves(log_density, position, move_coordinate, widths, uniforms, lockstep)


def sample_mediator_model(
    model: MediatorModel,
    jumps: Jumps,
    position: Array,
    key: Array,
    n_draws: int,
    lockstep: bool = False,
) -> MediatorDraws:
    """Advance one chain.

    `position` (4,) holds the logarithms of the residual, small and large variances, and the level
    of pi.
    """
    p = len(model.slopes)
    has_imputation = jnp.ndim(model.excess_variance) > 0
    variates = draw_variates(
        key, n_draws, p + 2 + 4 * UNIFORMS_PER_MOVE, 3 + p + p * has_imputation
    )

    def step(position: Array, randoms: tuple[Array, Array]) -> tuple[Array, MediatorDraws]:
        uniforms, normals = (values.astype(float) for values in randoms)
        for_indicators, for_jump, for_slices = jnp.split(uniforms, [p, p + 2])
        position = _jump(model, position, jumps, for_jump, normals[:3])
        probability = _probability_large(model, position)
        is_large = for_indicators < probability
        slopes = model.slopes
        if has_imputation:
            slopes = _draw_clean_slopes(model, position, is_large, normals[3 + p :])
        position = _update_hyperparameters(
            model, position, is_large, slopes, for_slices.reshape(4, -1), lockstep
        )
        variances = jnp.exp(position[:3])
        sampling = variances[0] / model.exposure_squares
        shrinkage = variances[1:] / (variances[1:] + sampling)
        small, large = (
            weight * slopes + deviation * normals[3 : 3 + p]
            for weight, deviation in zip(shrinkage, jnp.sqrt(shrinkage * sampling), strict=True)
        )
        alpha = (jnp.where(is_large, large, small) * model.is_mediator).astype(jnp.float32)
        pi = jnp.exp(model.mixture.log_pi(position[3]))
        return position, MediatorDraws(
            alpha, is_large, probability, jnp.append(variances, pi), position
        )

    return lax.scan(step, position, variates)[1]
