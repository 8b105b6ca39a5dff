"""Sorting many short columns at once."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@cache
def _partners(size: int) -> np.ndarray:
    """(stages, size): whom each row meets in each stage of Batcher's odd-even merge sort."""
    rows = np.arange(size, dtype=np.uint32)
    stages = []
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            upper = rows[gap % run : size - gap]
            upper = upper[(upper - gap % run) // gap % 2 == 0]
            upper = upper[upper // (2 * run) == (upper + gap) // (2 * run)]
            partners = rows.copy()
            partners[upper], partners[upper + gap] = upper + gap, upper
            stages.append(partners)
    return np.array(stages)


def sort_descending(values: Array) -> Array:
    """Sort each column of non-negative float32 `values`, largest first.

    A sorting network handles all columns with vector instructions, which `jnp.sort` does not.
    Non-negative floats order as their bit patterns do, and integers compare faster.
    """
    rows = jnp.arange(len(values), dtype=jnp.uint32)

    def exchange(bits: Array, partners: np.ndarray) -> tuple[Array, None]:
        others = bits.at[partners].get(mode="promise_in_bounds")
        upper = (rows < partners)[:, None]
        return jnp.where(upper, jnp.maximum(bits, others), jnp.minimum(bits, others)), None

    bits = lax.bitcast_convert_type(values, jnp.int32)
    # Two stages a step swap between two buffers, where one stage would copy.
    bits, _ = lax.scan(exchange, bits, _partners(len(values)), unroll=2)
    return lax.bitcast_convert_type(bits, jnp.float32)
