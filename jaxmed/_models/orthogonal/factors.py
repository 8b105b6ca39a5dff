"""The leading principal components of the mediators, by subspace iteration."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.linalg.matrix import MOST_UNBLOCKED, Matrix, fold_blocks
from jaxmed._runtime.kernels import kernel


class Factors(NamedTuple):
    """Each is an exact weighted sum of the mediators, so one mediator can be taken out of it."""

    scores: Array  # (F, N) orthonormal, or zero for padding
    probes: Array  # (F, N) whose products with a mediator are its weights in the scores


@kernel
def power_step(matrix: Matrix, vectors: Array) -> Array:
    """The (F, N) `vectors` times Z'Z, in one pass over the mediators."""

    def add(total: Array, block: Array) -> tuple[Array, None]:
        return total + inner_products(vectors, block) @ block, None

    return fold_blocks(add, jnp.zeros_like(vectors), matrix, least_width=MOST_UNBLOCKED)[0]
