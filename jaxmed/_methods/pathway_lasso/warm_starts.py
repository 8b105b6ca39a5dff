"""Starting points for the proximal solver, by coordinate descent on the nonzero coefficients.

A proximal step reads the whole matrix, and correlated mediators make its step size small. On a
CPU, coordinate descent reaches the same minimiser of a large problem with far fewer operations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._methods.pathway_lasso.pathway import minimise_pairs
from jaxmed._models.residualised import padded_rows
from jaxmed._models.unadjusted import WithExposure
from jaxmed._runtime.batching import run_overlapped, stop_if_abandoned
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.progress import progress_bar

# A penalty that needs more sweeps is ill-conditioned, which favours the accelerated solver.
MAX_SWEEPS = 200
# The proximal solver measures the gradient with another step size, so this one leaves a margin.
TOLERANCE_FACTOR = 0.5


class Subsample(NamedTuple):
    """`H` samples, each multiplied by the square root of its weight in the loss."""

    matrix: Array  # (K, H) with the exposure last
    outcome: Array  # (H,)
    slopes: Array  # (K,) inner products with the exposure
    curvatures: Array  # (K,) sums of squares, or 1 for a row of zeros


class DescentState(NamedTuple):
    beta: Array  # (K,)
    residuals: Array  # (H,)
    max_gradient: Array  # () the largest change of a coefficient, times its curvature
    sweep_count: Array  # ()


def gather_subsample(data: WithExposure, weights: np.ndarray) -> Subsample:
    """Return the samples whose (n,) `weights` are positive, padded with zeros."""
    indices, matrix = np.flatnonzero(weights), np.asarray(data.matrix)
    size = padded_rows(len(indices))
    indices, sqrt_weights = pad(indices, size), pad(np.sqrt(weights[indices]), size)
    block = matrix.take(indices, axis=1)
    block *= sqrt_weights.astype(matrix.dtype)
    outcome = (data.outcome[indices] * sqrt_weights).astype(matrix.dtype)
    squares = np.vecdot(block, block)
    curvatures = np.where(squares > 0, squares, 1)
    return Subsample(*jax.device_put((block, outcome, block @ block[-1], curvatures)))


@kernel
def descend_coordinates(
    subsample: Subsample,
    orders: Array,
    beta: Array,
    residuals: Array,
    penalty: Array,
    tolerance: ArrayLike,
) -> DescentState:
    """Minimise from `beta` and its `residuals`, until `tolerance` or MAX_SWEEPS is reached.

    `orders` is (MAX_SWEEPS, K), with a permutation of the coefficients for each sweep. If the
    mediators share factors, a fixed order needs many more sweeps.
    """
    matrix, _, slopes, curvatures = subsample
    lambda_, omega, phi = penalty.astype(matrix.dtype)
    k1, k2 = slopes[-1] + 2 * lambda_ * phi, curvatures + 2 * lambda_ * phi
    size = len(matrix)

    def propose_beta(index: Array, current: Array, gradient: Array) -> Array:
        linear_term = curvatures[index] * current + gradient
        arguments = (k1, k2[index], slopes[index], linear_term, lambda_, omega)
        return minimise_pairs(*arguments, is_exposure=index == size - 1)[1]

    def check_optimality(state: DescentState) -> tuple[DescentState, Array]:
        proposal = propose_beta(jnp.arange(size), state.beta, matrix @ state.residuals)
        max_gradient = jnp.max(jnp.abs(proposal - state.beta) * k2)
        return state._replace(max_gradient=max_gradient), (proposal != 0) | (state.beta != 0)

    def is_running(state: DescentState) -> Array:
        return (state.max_gradient > tolerance) & (state.sweep_count < MAX_SWEEPS)

    def solve_working_set(carry: tuple[DescentState, Array]) -> tuple[DescentState, Array]:
        state, working_mask = carry
        queue_length = jnp.sum(working_mask)

        def sweep_queue(state: DescentState) -> DescentState:
            order = orders[state.sweep_count]
            queue = order[jnp.flatnonzero(working_mask[order], size=size)]

            def update_coordinate(position: Array, carry: tuple[Array, Array]) -> tuple:
                (beta, residuals), index = carry, queue[position]
                row, current = matrix[index], state.beta[index]
                updated = propose_beta(index, current, row @ residuals)
                return beta.at[index].set(updated), residuals - (updated - current) * row

            beta, residuals = lax.fori_loop(0, queue_length, update_coordinate, state[:2])
            max_gradient = jnp.max(jnp.abs(beta - state.beta) * k2)
            return DescentState(beta, residuals, max_gradient, state.sweep_count + 1)

        return check_optimality(lax.while_loop(is_running, sweep_queue, state))

    start = DescentState(beta, residuals, jnp.zeros((), matrix.dtype), jnp.int32(0))
    return lax.while_loop(
        lambda carry: is_running(carry[0]), solve_working_set, check_optimality(start)
    )[0]


def compute_warm_starts(
    data: WithExposure,
    weights: np.ndarray,
    penalties: np.ndarray,
    tolerance: float,
    *,
    progress: bool,
) -> list[np.ndarray]:
    """Return (B, K) betas for each of `penalties`, up to the first that some problem cannot solve.

    Each row of the (B, n) `weights` defines a problem.
    """
    paths: list[list[np.ndarray]] = [[] for _ in weights]
    tolerance *= TOLERANCE_FACTOR
    # The minimiser does not depend on the orders, so their seed is fixed.
    indices = np.tile(np.arange(len(data.matrix), dtype=np.uint32), (MAX_SWEEPS, 1))
    orders = jax.device_put(np.random.default_rng(0).permuted(indices, axis=1))

    def follow_path(problem_index: int) -> None:
        subsample = gather_subsample(data, weights[problem_index])
        beta, residuals = np.zeros(len(data.matrix), data.matrix.dtype), subsample.outcome
        for penalty in penalties:
            stop_if_abandoned()
            beta, residuals, max_gradient, _ = jax.device_get(
                descend_coordinates(subsample, orders, beta, residuals, penalty, tolerance)
            )
            if not max_gradient <= tolerance:
                return
            paths[problem_index].append(beta)

    with progress_bar("Starting points", len(weights) * len(penalties), enabled=progress) as report:
        run_overlapped(
            follow_path, range(len(weights)), while_waiting=lambda: report(sum(map(len, paths)))
        )
    return [np.array(betas, float) for betas in zip(*paths, strict=False)]
