"""An overrelaxed update of scalar parameters, for Gibbs samplers with high autocorrelation."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

GRID_SIZE = 16
UNIFORMS_PER_SHIFT = 4
# The width of the noise that is added to the reflected quantile. Without noise, the distance from
# the conditional median would never change.
QUANTILE_JITTER = 0.25


def draw_overrelaxed_shifts(
    log_density: Callable[[Array], Array], scales: Array, uniforms: Array
) -> Array:
    """Return (m,) shifts of `m` conditionally independent parameters.

    A grid with random spacing and offset contains the current value. The quantile of that value in
    the target restricted to the grid is reflected about 1/2, which preserves the target exactly.

    Parameters
    ----------
    log_density : maps (m, GRID_SIZE) shifts to their log densities, up to a constant for each row.
    scales : (m,) approximate conditional standard deviations, which a shift must not change.
    uniforms : (UNIFORMS_PER_SHIFT, m)
    """
    offsets = jnp.arange(GRID_SIZE) - jnp.floor(GRID_SIZE * uniforms[0])[:, None]
    spacings = scales * (0.5 + uniforms[1])
    log_weights = log_density(offsets * spacings[:, None])
    weights = jnp.exp(log_weights - jnp.max(log_weights, axis=1, keepdims=True))
    cumulative = jnp.cumsum(weights, axis=1)
    fractions = jnp.where(offsets == 0, uniforms[2][:, None], offsets < 0)
    quantiles = jnp.sum(weights * fractions, axis=1) / cumulative[:, -1]
    jittered = quantiles + QUANTILE_JITTER * (uniforms[3] - 0.5)
    # Folding at 0 and 1 keeps the jitter symmetric.
    reflected = jnp.abs(1 - jnp.abs(jittered))
    indices = jnp.sum(cumulative < reflected[:, None] * cumulative[:, -1:], axis=1)
    return (indices + offsets[:, 0]) * spacings
