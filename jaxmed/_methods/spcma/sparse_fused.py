"""Minimising v'Gv / 2 - c'v + lambda (sum |v[j + 1] - v[j]| + gamma sum |v|), by ADMM."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._numerics.paths.penalized_path import threshold
from jaxmed._runtime.kernels import kernel

MAX_ITERATIONS = 20_000
TOLERANCE = 1e-8


@kernel
def sparse_fused(
    gram: Array, target: Array, lambdas: Array, gamma: ArrayLike
) -> tuple[Array, Array]:
    """The (L, p) solutions at all `lambdas`, and whether they converged."""
    p, rho = len(gram), jnp.mean(jnp.diag(gram))

    def spread(v: Array) -> Array:
        return jnp.hstack([v, jnp.diff(v)])

    def gather(z: Array) -> Array:
        return z[:, :p] - jnp.diff(jnp.pad(z[:, p:], ((0, 0), (1, 1))))

    inverse = jnp.linalg.inv(gram + rho * gather(spread(jnp.eye(p))))
    levels = lambdas[:, None] * jnp.where(jnp.arange(2 * p - 1) < p, gamma, 1) / rho

    def iterate(carry: tuple) -> tuple:
        copy, dual, _, count = carry
        smooth = spread((target + rho * gather(copy - dual)) @ inverse)
        sparse = threshold(smooth + dual, levels, "lasso")
        gap = jnp.max(jnp.maximum(jnp.abs(smooth - sparse), jnp.abs(sparse - copy)))
        return sparse, dual + smooth - sparse, gap, count + 1

    start = (jnp.zeros_like(levels), jnp.zeros_like(levels), jnp.array(jnp.inf), jnp.array(0))
    copy, _, gap, _ = lax.while_loop(
        lambda c: (c[2] > TOLERANCE) & (c[3] < MAX_ITERATIONS), iterate, start
    )
    return copy[:, :p], gap <= TOLERANCE
