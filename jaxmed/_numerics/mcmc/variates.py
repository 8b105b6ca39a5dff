"""Random variates from uniforms, so that an MCMC iteration calls the generator once.

On a CPU each call of `jax.random` adds about 0.25 s of compilation, and `jax.random.gamma` 2 s.
"""

import math
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

# Each trial is accepted with probability above 0.95, so all fail with probability below 1e-20.
GAMMA_TRIAL_COUNT = 16
UNIFORMS_PER_GAMMA = 2 * GAMMA_TRIAL_COUNT + 1


def draw_uniforms(key: Array, *shapes: tuple[int, ...]) -> list[Array]:
    """Return one float64 array for each of `shapes`, uniform on (0, 1) with 32-bit resolution."""
    *offsets, total = accumulate(map(math.prod, shapes))
    words = jax.random.bits(key, (total // 2 + 1,), jnp.uint64)
    halves = jnp.concatenate([words.astype(jnp.uint32), (words >> 32).astype(jnp.uint32)])
    parts = jnp.split(jax.lax.optimization_barrier(halves)[:total], offsets)
    return [
        (part.reshape(shape) + 0.5) / 2.0**32 for part, shape in zip(parts, shapes, strict=True)
    ]


def convert_to_normals(uniforms: Array) -> Array:
    """Return the standard normal quantiles of `uniforms`, with float32 relative precision."""
    lower_quantiles = ndtri(jnp.minimum(uniforms, 1 - uniforms).astype(jnp.float32)).astype(float)
    return jnp.where(uniforms < 0.5, lower_quantiles, -lower_quantiles)


def convert_to_log_gammas(uniforms: Array, shapes: Array) -> Array:
    """Return the logarithms of (k,) Gamma(`shapes`, 1) variates.

    `uniforms` is (k, UNIFORMS_PER_GAMMA). Marsaglia and Tsang's (2000) rejection sampler draws
    Gamma(shape + 1), which times U^(1 / shape) is Gamma(shape). If every trial fails, the result
    is NaN.
    """
    normals = convert_to_normals(uniforms[:, :GAMMA_TRIAL_COUNT])
    log_uniforms = jnp.log(uniforms[:, GAMMA_TRIAL_COUNT:])
    centres = shapes[:, None] + 2 / 3
    roots = jnp.maximum(1 + normals / jnp.sqrt(9 * centres), 0)
    log_cubes = 3 * jnp.log(roots)
    is_accepted = log_uniforms[:, 1:] < normals**2 / 2 + centres * (1 - roots**3 + log_cubes)
    trials = jnp.where(is_accepted, log_cubes, jnp.nan)
    first_accepted = trials[jnp.arange(len(shapes)), jnp.argmax(is_accepted, axis=1)]
    return jnp.log(centres[:, 0]) + first_accepted + log_uniforms[:, 0] / shapes
