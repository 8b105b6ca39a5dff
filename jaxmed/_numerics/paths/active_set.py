"""The active-set solver of penalised least squares, for many problems at once on a GPU.

An iteration linearises the penalty (Zou and Li, 2008), solves the resulting weighted lasso exactly
on the active set, and adds or drops one of the `W` columns by a rank-one update of a sweep tableau.
A path needs hundreds of iterations of equal cost, where coordinate descent needs tens of thousands
of dependent steps.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._numerics.linalg.inverse_root import inverse_root
from jaxmed._numerics.paths.penalized_path import (
    MAX_SWEEPS,
    Penalty,
    Solution,
    Solver,
    compute_misfit,
    compute_penalty_slopes,
)

# A GPU synchronises with the host at each step of a `while_loop`, so a step has several iterations.
ITERATIONS_PER_STEP = 4
# A column enters only if the active columns leave this fraction of its variance unexplained.
MIN_PIVOT = 1e-4
# A column enters if its gradient exceeds lambda by this fraction of the tolerance.
ENTRY_MARGIN = 0.01


class ActiveSetState(NamedTuple):
    tableau: Array  # (W, W) the Gram matrix, swept on the active columns
    pivots: Array  # (W,) the diagonal of `tableau`, which is negative for an active column
    signs: Array  # (W,) of the active coefficients; 0 for an inactive column
    coefficients: Array  # (W,)
    gradient: Array  # (W,) each column's mean product with the residual
    iteration_count: Array  # () at this lambda
    is_converged: Array  # ()

    @property
    def is_finished(self) -> Array:
        """Whether the iterations at this lambda have converged, reached their limit or failed."""
        has_failed = jnp.isnan(jnp.sum(self.coefficients))
        return self.is_converged | (self.iteration_count >= MAX_SWEEPS) | has_failed


def initialise_state(gram: Array, coefficients: Array, gradient: Array) -> ActiveSetState:
    """Sweep the (W, W) `gram` on the columns whose `coefficients` are nonzero."""
    is_active = coefficients != 0
    ridge = 10 * jnp.finfo(gram.dtype).eps * jnp.eye(len(gram), dtype=gram.dtype)
    inverse_cholesky = inverse_root(gram + ridge, is_active, gram.dtype)
    whitened = inverse_cholesky @ (gram * ~is_active) - inverse_cholesky
    tableau = gram * (~is_active & ~is_active[:, None]) - whitened.T @ whitened
    return ActiveSetState(
        tableau=tableau,
        pivots=jnp.diag(tableau),
        signs=jnp.sign(coefficients),
        coefficients=coefficients,
        gradient=gradient,
        iteration_count=jnp.int32(0),
        is_converged=jnp.array(False),
    )


def _sweep_tableau(state: ActiveSetState, index: Array, is_enabled: Array) -> ActiveSetState:
    """If `is_enabled`, add column `index` if it is inactive, or else drop it."""
    is_pivot = is_enabled & (jnp.arange(len(state.pivots)) == index)
    row = state.tableau[index]
    inverse_pivot = jnp.where(is_enabled, 1 / state.pivots[index], 0)
    swept_row = jnp.where(is_pivot, -inverse_pivot, row * jnp.abs(inverse_pivot))
    tableau = state.tableau - (row * inverse_pivot)[:, None] * row
    tableau = jnp.where(is_pivot, swept_row[:, None], tableau)
    return state._replace(
        tableau=jnp.where(is_pivot[:, None], swept_row, tableau),
        pivots=jnp.where(is_pivot, -inverse_pivot, state.pivots - row * inverse_pivot * row),
    )


def _iterate(
    penalty: Penalty, lambda_: Array, tolerance: Array, state: ActiveSetState
) -> ActiveSetState:
    """Take one step towards the solution on the active set, then add or drop at most one column."""
    is_active = state.signs != 0
    slopes = state.signs * compute_penalty_slopes(state.coefficients, lambda_, penalty)
    excess = jnp.where(is_active, state.gradient - slopes, 0)
    product = jnp.sum(state.tableau * excess, axis=1)
    step = jnp.where(is_active, -product, 0)

    # The step ends where the first coefficient reaches zero, and that column is dropped.
    crosses_zero = state.signs * (state.coefficients + step) < 0
    crossings = jnp.where(crosses_zero, -state.coefficients / step, 2)
    step_size = jnp.minimum(jnp.min(crossings), 1)
    should_drop = jnp.min(crossings) < 2
    gradient = state.gradient - step_size * jnp.where(is_active, excess, product)

    violations = jnp.abs(gradient) - lambda_ - ENTRY_MARGIN * tolerance
    violations = jnp.where(state.pivots > MIN_PIVOT, violations, 0)
    should_pivot = should_drop | (jnp.max(violations) > 0)
    index = jnp.where(should_drop, jnp.argmin(crossings), jnp.argmax(violations))
    is_pivot = should_pivot & (jnp.arange(len(step)) == index)
    return _sweep_tableau(state, index, should_pivot)._replace(
        signs=jnp.where(is_pivot, jnp.sign(gradient) * ~is_active, state.signs),
        coefficients=jnp.where(is_pivot, 0, state.coefficients + step_size * step),
        gradient=gradient,
        iteration_count=state.iteration_count + 1,
        is_converged=~should_pivot & jnp.all(jnp.abs(step) < tolerance),
    )


def _take_step(
    penalty: Penalty, lambda_: Array, tolerance: Array, state: ActiveSetState
) -> ActiveSetState:
    for _ in range(ITERATIONS_PER_STEP):
        state = _iterate(penalty, lambda_, tolerance, state)
    return state


def minimise_quadratic(
    gram: Array, start: Array, gradient: Array, lambda_: Array, tolerance: Array, penalty: Penalty
) -> Array:
    """Return the (W,) minimiser of a penalised quadratic, from `start` and the `gradient` there.

    `lambda_` and `tolerance` are scalars, or (W,) with a value for each column.
    """
    return lax.while_loop(
        lambda state: ~state.is_finished,
        partial(_take_step, penalty, lambda_, tolerance),
        initialise_state(gram, start, gradient),
    ).coefficients


def build_active_set_solver(
    gram: Array, correlations: Array, start: Array, *, n_rows: Array, penalty: Penalty
) -> Solver:
    """Return the `Solver` for a continuous outcome. `least_squares_solver` has the parameters.

    A call of its `advance` takes one step, so that under `vmap` no path waits at each lambda for
    the slowest.
    """

    def build_solution(state: ActiveSetState) -> Solution:
        misfit = compute_misfit(state.coefficients, correlations, state.gradient, n_rows)
        return Solution(state.coefficients, None, misfit, state.is_converged)

    def advance(
        state: ActiveSetState, lambda_: Array, tolerance: Array
    ) -> tuple[ActiveSetState, Solution, Array]:
        # The gradient is recomputed from `gram`, so rounding in the tableau does not accumulate.
        gradient = correlations - jnp.sum(gram * state.coefficients, axis=1)
        state = _take_step(penalty, lambda_, tolerance, state._replace(gradient=gradient))
        iteration_count = jnp.where(state.is_finished, 0, state.iteration_count)
        next_state = state._replace(iteration_count=iteration_count)
        return next_state, build_solution(state), state.is_finished

    state = initialise_state(gram, start, correlations)
    return Solver(advance, state, build_solution(state))
