"""Pathway Lasso's convex problem, on `B` sets of rows at once, by accelerated proximal steps.

The (K, N) matrix has the exposure last, whose coefficient is the direct effect.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._runtime.kernels import kernel

MAX_ITERATIONS = 5000
POWER_ITERATIONS = 20
# The power method approaches the largest eigenvalue from below.
CURVATURE_MARGIN = 1.15


class Problem(NamedTuple):
    weights: Array  # (B, N) of each row in the loss
    slopes: Array  # (B, K) each row's weighted product with the exposure
    curvature: Array  # (B, 1) a bound on the outcome model's


class Fit(NamedTuple):
    alpha: Array  # (B, K)
    beta: Array  # (B, K)
    iterations: Array  # ()


def pair(
    k1: ArrayLike, k2: ArrayLike, m1: Array, m2: Array, lambda_: ArrayLike, omega: ArrayLike
) -> tuple[Array, Array]:
    """Minimise k1 a^2 / 2 + k2 b^2 / 2 - m1 a - m2 b + lambda |a b| + omega (|a| + |b|)."""
    u, v = jnp.maximum(jnp.abs(m1) - omega, 0), jnp.maximum(jnp.abs(m2) - omega, 0)
    determinant = k1 * k2 - lambda_**2
    a, b = (k2 * u - lambda_ * v) / determinant, (k1 * v - lambda_ * u) / determinant
    return (
        jnp.sign(m1) * jnp.where(b <= 0, u / k1, jnp.maximum(a, 0)),
        jnp.sign(m2) * jnp.where(a <= 0, v / k2, jnp.maximum(b, 0)),
    )


def minimise_pairs(
    k1: Array,
    k2: Array,
    slopes: Array,
    linear_term: Array,
    lambda_: Array,
    omega: Array,
    *,
    is_exposure: Array,
) -> tuple[Array, Array]:
    """Return `pair`'s alpha and beta. Where `is_exposure`, beta has only the ridge penalty."""
    alpha, beta = pair(k1, k2, slopes, linear_term, lambda_, omega)
    return alpha, jnp.where(is_exposure, linear_term / k2, beta)


@kernel
def pose(matrix: Array, weights: Array) -> Problem:
    weights = weights.astype(matrix.dtype)

    def power_step(_: Array, vectors: Array) -> Array:
        units = vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)
        return inner_products(units @ matrix * weights, matrix)

    slopes = inner_products(weights * matrix[-1], matrix)
    start = slopes + jnp.cos(jnp.arange(len(matrix), dtype=matrix.dtype))
    largest = jnp.linalg.norm(
        lax.fori_loop(0, POWER_ITERATIONS, power_step, start), axis=1, keepdims=True
    )
    return Problem(weights, slopes, CURVATURE_MARGIN * largest)


@kernel
def solve(
    matrix: Array,
    outcome: Array,
    problem: Problem,
    start: Array,
    penalty: Array,
    tolerance: ArrayLike,
) -> Fit:
    """`penalty` is lambda, omega and phi. Each step finds the best alphas exactly."""
    lambda_, omega, phi = penalty.astype(matrix.dtype)
    weights, slopes, curvature = problem
    k1, k2 = slopes[:, -1:] + 2 * lambda_ * phi, curvature + 2 * lambda_ * phi
    is_exposure = jnp.arange(len(matrix)) == len(matrix) - 1

    def step(carry: tuple) -> tuple:
        fit, ahead, age, _ = carry
        residuals = (outcome.astype(matrix.dtype) - ahead @ matrix) * weights
        linear_term = curvature * ahead + inner_products(residuals, matrix)
        alpha, beta = minimise_pairs(
            k1, k2, slopes, linear_term, lambda_, omega, is_exposure=is_exposure
        )
        # Momentum starts afresh when it points uphill.
        age = jnp.where(
            jnp.sum((ahead - beta) * (beta - fit.beta), axis=1, keepdims=True) > 0, 0, age + 1
        )
        gap = jnp.max(jnp.abs(beta - ahead) * k2)
        return (
            Fit(alpha, beta, fit.iterations + 1),
            beta + (beta - fit.beta) * age / (age + 3),
            age,
            gap,
        )

    start = start.astype(matrix.dtype)
    first = (
        Fit(start, start, jnp.array(0)),
        start,
        jnp.zeros_like(k2),
        jnp.array(jnp.inf, matrix.dtype),
    )
    return lax.while_loop(
        lambda c: (c[3] > tolerance) & (c[0].iterations < MAX_ITERATIONS), step, first
    )[0]
