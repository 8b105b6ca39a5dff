"""HDMM's objectives for a direction among `B` mediators, and their optimiser."""

from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import sequential

Objective = Literal["likelihood", "indirect"]
MAX_STEPS = 5000
TOLERANCE = 1e-7


class Products(NamedTuple):
    """Of the mediators' and the outcome's residuals."""

    gram: Array  # (B, B)
    cross: Array  # (B,)
    squares: Array  # ()


def loss(objective: Objective, w: Array, alpha: Array, plain: Products, given: Products) -> Array:
    """For a unit vector. `given` has the earlier directions' scores projected out."""
    spread = w @ plain.gram @ w
    if objective == "indirect":
        return -jnp.log(jnp.abs((alpha @ w) * (plain.cross @ w)) / spread)
    # With the other parameters profiled out, the likelihood is that of two sums of squares.
    return jnp.log(spread * (given.squares - (given.cross @ w) ** 2 / (w @ given.gram @ w)))


@sequential
@partial(kernel, static_argnames=("objective", "takes_steps"))
def optimise(
    start: Array,
    projector: Array,
    alpha: Array,
    plain: Products,
    given: Products,
    *,
    objective: Objective,
    takes_steps: bool = True,
) -> tuple[Array, Array]:
    """By L-BFGS, the best unit vector in the `projector`'s range, and its gradient's length.

    Without `takes_steps`, these are evaluated at `start`, and L-BFGS is not compiled.
    """

    def normalise_projection(v: Array) -> Array:
        return projector @ v / jnp.linalg.norm(projector @ v)

    def value(v: Array) -> Array:
        return loss(objective, normalise_projection(v), alpha, plain, given)

    if not takes_steps:
        return normalise_projection(start), jnp.linalg.norm(jax.grad(value)(start))
    # Importing takes most of a second, which other methods should not pay.
    import optax

    solver = optax.lbfgs()

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        v, state, height, slope, _, count = carry
        move, state = solver.update(slope, state, v, value=height, grad=slope, value_fn=value)
        return v + move, state, *jax.value_and_grad(value)(v + move), height, count + 1

    def is_going(carry: tuple[Any, ...]) -> Array:
        _, _, height, slope, last, count = carry
        return (jnp.linalg.norm(slope) > TOLERANCE) & (height < last) & (count < MAX_STEPS)

    first = (start, solver.init(start), *jax.value_and_grad(value)(start), jnp.array(jnp.inf), 0)
    v, _, _, slope, *_ = lax.while_loop(is_going, step, first)
    return normalise_projection(v), jnp.linalg.norm(slope)


def find_optimum(
    start: np.ndarray,
    projector: np.ndarray,
    alpha: np.ndarray,
    plain: Products,
    given: Products,
    objective: Objective,
) -> tuple[np.ndarray, np.ndarray]:
    """As `optimise`, which takes no step if `start` already meets `TOLERANCE`."""
    run = partial(optimise, start, projector, alpha, plain, given, objective=objective)
    direction, gradient_norm = jax.device_get(run(takes_steps=False))
    if gradient_norm > TOLERANCE:
        direction, gradient_norm = jax.device_get(run())
    return direction, gradient_norm
