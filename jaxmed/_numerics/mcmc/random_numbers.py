"""All the random numbers of a kernel from one call of the generator, which is slow to compile."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

# The spacing of the uniforms. One falls below a multiple of it with exactly that probability.
UNIFORM_STEP = 2.0**-23


def draw_variates(
    key: Array, row_count: int, uniform_count: int, normal_count: int
) -> tuple[Array, Array]:
    """Return float32 uniforms in [0, 1) and standard normals, with `row_count` rows each."""
    word_count = -(-(uniform_count + normal_count) // 2)
    words = jax.random.bits(key, (row_count, word_count), jnp.uint64)
    halves = jnp.hstack([words >> 32, words]).astype(jnp.uint32)
    uniforms = (halves >> 9).astype(jnp.int32).astype(jnp.float32) * UNIFORM_STEP
    # The midpoints of the grid's intervals are symmetric about zero, and exclude -1 and 1.
    midpoints = (2 * uniforms[:, uniform_count:][:, :normal_count] - 1) + UNIFORM_STEP
    return uniforms[:, :uniform_count], math.sqrt(2) * lax.erf_inv(midpoints)
