"""The MCP, SCAD and lasso paths, by coordinate descent on the Gram matrix of `W` columns.

Columns have mean square 1, and the loss is RSS / (2 n), as in Breheny and Huang (2011).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmed._runtime.xla import as_one_function

Penalty = Literal["mcp", "scad", "lasso"]
MCP_CONCAVITY = 3.0
SCAD_CONCAVITY = 3.7
MAX_SWEEPS = 10_000
# Below this share of the outcome's variance, float32 cannot tell one fit from another.
LEAST_MEAN_SQUARE = 1e-5


class Descent(NamedTuple):
    coefficients: Array  # (W,)
    gradient: Array  # (W,) each column's mean product with the residual
    queue: Array  # (W + 1,) the columns that are swept, in order of admission
    queued: Array  # (W,) bool
    n_queued: Array  # ()
    sweeps: Array  # () at this lambda


class Move(NamedTuple):
    column: Array | int
    value: Array
    change: Array


class Solution(NamedTuple):
    coefficients: Array  # (W,)
    free: Array | None  # (k,) of unpenalised terms, where they are not projected out
    misfit: Array  # () the deviance less the empty fit's; NaN once the path is over
    converged: Array  # ()


class Solver(NamedTuple):
    """`advance` maps a state, a lambda and a tolerance to a state, a solution and a flag.

    It is called again with the same lambda until the flag says that the solution is final.
    """

    advance: Callable[[Any, Array, Array], tuple[Any, Solution, Array]]
    state: Any
    start: Solution  # gives the shapes and types of a solution


class Path(NamedTuple):
    """Solutions at the first `n_solved` of `L` lambdas."""

    solutions: Solution  # stacked
    criteria: Any  # the judge's criterion of each solution, stacked
    n_solved: Array  # ()
    ended: Array  # () whether the judge refused the next solution


def threshold(z: Array, lambda_: Array, penalty: Penalty) -> Array:
    """The minimiser of (b - z)^2 / 2 plus the penalty on b."""

    def soft(amount: Array) -> Array:
        return z - jnp.clip(z, -amount, amount)

    if penalty == "lasso":
        return soft(lambda_)
    if penalty == "mcp":
        tapered = soft(lambda_) * (MCP_CONCAVITY / (MCP_CONCAVITY - 1))
        return jnp.where(jnp.abs(z) > MCP_CONCAVITY * lambda_, z, tapered)
    a = SCAD_CONCAVITY
    tapered = soft(lambda_ * a / (a - 1)) * ((a - 1) / (a - 2))
    shrunk = jnp.where(jnp.abs(z) <= 2 * lambda_, soft(lambda_), tapered)
    return jnp.where(jnp.abs(z) > a * lambda_, z, shrunk)


def compute_penalty_slopes(coefficients: Array, lambda_: Array, penalty: Penalty) -> Array:
    """Return the derivative of the penalty at the absolute value of each of `coefficients`."""
    sizes = jnp.abs(coefficients)
    if penalty == "lasso":
        return jnp.broadcast_to(lambda_, sizes.shape)
    if penalty == "mcp":
        return jnp.maximum(lambda_ - sizes / MCP_CONCAVITY, 0)
    return jnp.clip((SCAD_CONCAVITY * lambda_ - sizes) / (SCAD_CONCAVITY - 1), 0, lambda_)


def compute_misfit(
    coefficients: Array, correlations: Array, gradient: Array, n_rows: Array
) -> Array:
    """Return `n_rows` times the log mean square of the residuals of a least-squares fit."""
    mean_square = 1 - jnp.sum(coefficients * (correlations + gradient))
    return n_rows * jnp.log(jnp.maximum(mean_square, LEAST_MEAN_SQUARE))


def propose_move(
    penalty: Penalty, lambda_: Array, column: Array | int, coefficients: Array, gradient: Array
) -> Move:
    own = lambda_[column] if lambda_.ndim else lambda_
    new = threshold(gradient[column] + coefficients[column], own, penalty)
    return Move(column, new, new - coefficients[column])


def apply_move(
    gram: Array, move: Move, coefficients: Array, gradient: Array
) -> tuple[Array, Array]:
    moved = lax.dynamic_update_index_in_dim(coefficients, move.value, move.column, 0)
    return moved, gradient - move.change * gram[move.column]


def _settle(
    penalty: Penalty, gram: Array, lambda_: Array, tolerance: Array, state: Descent
) -> Descent:
    """Sweep the queued columns until none changes by the tolerance."""
    propose = partial(propose_move, penalty, lambda_)

    def step(position: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        fit, largest, move = carry
        fit = apply_move(gram, move, *fit)
        # Reading ahead, after the writes, lets XLA update both vectors without copying them.
        ahead = propose(state.queue[position + 1], *fit)
        return fit, jnp.maximum(largest, jnp.abs(move.change)), ahead

    def sweep(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        fit, _, sweeps = carry
        start = (fit, jnp.zeros_like(tolerance), propose(state.queue[0], *fit))
        fit, largest, _ = lax.fori_loop(jnp.uint32(0), state.n_queued, step, start)
        return fit, largest, sweeps + 1

    (coefficients, gradient), _, sweeps = lax.while_loop(
        lambda carry: (carry[1] >= tolerance) & (carry[2] < MAX_SWEEPS),
        sweep,
        (state[:2], tolerance, state.sweeps),
    )
    return state._replace(coefficients=coefficients, gradient=gradient, sweeps=sweeps)


def worst_violator(state: Descent, lambda_: Array) -> tuple[Array, Array]:
    """The column outside the queue whose gradient is largest, and whether that exceeds lambda."""
    waiting = jnp.where(state.queued, 0, jnp.abs(state.gradient) - lambda_)
    column = lax.argmax(waiting, 0, jnp.uint32)
    return column, waiting[column] > 0


def admit(penalty: Penalty, gram: Array, lambda_: Array, state: Descent, column: Array) -> Descent:
    move = propose_move(penalty, lambda_, column, *state[:2])
    return Descent(
        *apply_move(gram, move, *state[:2]),
        queue=lax.dynamic_update_index_in_dim(state.queue, column, state.n_queued, 0),
        queued=lax.dynamic_update_index_in_dim(state.queued, True, column, 0),
        n_queued=state.n_queued + 1,
        sweeps=state.sweeps,
    )


def descend(
    gram: Array, state: Descent, lambda_: Array, tolerance: Array, penalty: Penalty
) -> Descent:
    """Converge on the queued columns, admit the violators, and repeat.

    The worst violator is admitted first, so the answer does not depend on the order of columns.
    `lambda_` is one number, or (W,) with one for each column.
    """
    settle = as_one_function(partial(_settle, penalty))

    def admit_next(carry: tuple[Descent, Array, Array]) -> tuple[Descent, Array, Array]:
        grown = admit(penalty, gram, lambda_, *carry[:2])
        return grown, *worst_violator(grown, lambda_)

    def iterate(carry: tuple[Descent, Array]) -> tuple[Descent, Array]:
        settled = settle(gram, lambda_, tolerance, carry[0])
        first = (settled, *worst_violator(settled, lambda_))
        grown = lax.while_loop(lambda carry: carry[2], admit_next, first)[0]
        return grown, grown.n_queued > settled.n_queued

    start = state._replace(sweeps=jnp.zeros_like(state.sweeps))
    return lax.while_loop(lambda carry: carry[1], iterate, (start, jnp.array(True)))[0]


def start_descent(start: Array, gradient: Array) -> Descent:
    """From (W,) coefficients. The nonzero ones are swept in their order."""
    # A sort compiles to one operation, and `flatnonzero` to a dozen.
    queue = jnp.argsort(jnp.append(start == 0, True), stable=True) % len(start)
    return Descent(
        coefficients=start,
        gradient=gradient,
        queue=queue.astype(jnp.uint32),
        queued=start != 0,
        n_queued=jnp.sum(start != 0).astype(jnp.uint32),
        sweeps=jnp.int32(0),
    )


def least_squares_solver(
    gram: Array, correlations: Array, start: Array, *, n_rows: Array, penalty: Penalty
) -> Solver:
    """For a continuous outcome.

    Parameters
    ----------
    gram : (W, W) mean products of the columns.
    correlations : (W,) their mean products with an outcome of mean square 1.
    start : (W,) coefficients.
    """

    def solution(state: Descent) -> Solution:
        misfit = compute_misfit(state.coefficients, correlations, state.gradient, n_rows)
        return Solution(state.coefficients, None, misfit, state.sweeps < MAX_SWEEPS)

    def advance(
        state: Descent, lambda_: Array, tolerance: Array
    ) -> tuple[Descent, Solution, Array]:
        state = descend(gram, state, lambda_, tolerance, penalty)
        return state, solution(state), jnp.array(True)

    state = start_descent(start, correlations - gram @ start)
    return Solver(advance, state, solution(state))


def _set_row(index: Array, stack: Array, row: Array) -> Array:
    if stack.ndim > 1:
        return lax.dynamic_update_index_in_dim(stack, row, index, 0)
    # A GPU fuses these selections into one launch, where each update would take two.
    return jnp.where(jnp.arange(len(stack)) == index, row, stack)


def follow_path(
    solver: Solver,
    lambdas: Array,
    tolerances: Array,
    criterion: Any,
    judge: Callable[[Any, Array, Array], tuple[Any, Array]],
    is_skipped: Array | bool = False,
) -> Path:
    """Go down `lambdas` with warm starts, until they run out or the judge refuses a solution.

    Parameters
    ----------
    lambdas : (L,), or (L, W) for a penalty of each column's own.
    tolerances : (L,) a sweep that changes no coefficient by the tolerance is the last.
    criterion : that of the solver's start.
    judge : from the previous criterion, the misfit and the number of nonzero coefficients, to the
        next criterion and whether the path ends without this solution.
    is_skipped : solve no lambda, so that this path does not delay others under `vmap`.
    """

    def solve_next(carry: tuple[Any, Any, Path]) -> tuple[Any, Any, Path]:
        state, last_criterion, path = carry
        index = path.n_solved
        state, solution, is_final = solver.advance(state, lambdas[index], tolerances[index])
        size = jnp.sum(solution.coefficients != 0)
        criterion, ended = judge(last_criterion, solution.misfit, size)
        criterion = jax.tree.map(partial(jnp.where, is_final), criterion, last_criterion)
        ended = is_final & (ended | jnp.isnan(solution.misfit))
        solutions, criteria = jax.tree.map(
            partial(_set_row, index), path[:2], (solution, criterion)
        )
        return state, criterion, Path(solutions, criteria, index + (is_final & ~ended), ended)

    solutions, criteria = jax.tree.map(
        lambda row: jnp.zeros((len(lambdas), *row.shape), row.dtype), (solver.start, criterion)
    )
    return lax.while_loop(
        lambda carry: ~carry[2].ended & (carry[2].n_solved < len(lambdas)),
        solve_next,
        (solver.state, criterion, Path(solutions, criteria, jnp.array(0), jnp.array(is_skipped))),
    )[2]
