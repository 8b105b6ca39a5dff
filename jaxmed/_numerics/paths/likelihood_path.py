"""Penalised logistic and Cox paths: the least-squares descent on a local quadratic, repeated.

As in Breheny and Huang (2011), a column's penalty applies to its coefficient times its curvature.
The descent works on those products, with `k` unpenalised terms eliminated.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._numerics.paths import active_set, penalized_path
from jaxmed._numerics.regression.likelihoods import Likelihood
from jaxmed._numerics.regression.newton import safe_share

# Near a jump of the MCP path convergence is slow, and only an exact path waits for it.
MAX_ITERATIONS, MAX_EXACT_ITERATIONS = 50, 1000
# An old quadratic is replaced each time that one lambda has taken this many iterations.
PATIENT_ITERATIONS = 5
# A Newton step leaves an error of about this share of its length.
CONTRACTION = 0.1
# With this share of the null deviance left, the outcome is all but perfectly predicted.
SATURATED = 0.02
LEAST_DIAGONAL = 1e-5


class _Quadratic(NamedTuple):
    diagonal: Array  # (W,)
    gram: Array  # (W, W) given the unpenalised terms, each row over its diagonal
    free_inverse: Array  # (k, k)
    free_response: Array  # (k, W) how far those terms give way to each column


class _Fit(NamedTuple):
    coefficients: Array  # (k + W,)
    predictor: Array  # (H,)
    gradient: Array  # (k + W,)
    curvature: Array  # (H,)
    log_likelihood: Array  # ()


class _State(NamedTuple):
    fit: _Fit
    descent: penalized_path.Descent | None  # None for the active-set solver
    quadratic: _Quadratic
    age: Array  # () iterations since the quadratic was formed
    iteration_count: Array  # () at this lambda
    converged: Array  # ()


def _quadratic(design: Array, curvature: Array, k: int) -> _Quadratic:
    # Gradients keep the design's precision, and they decide where a fit settles.
    roots = (design * jnp.sqrt(curvature)).astype(jnp.float32)
    hessian = (roots @ roots.T).astype(design.dtype)
    inverse = jnp.linalg.inv(hessian[:k, :k] + LEAST_DIAGONAL * jnp.eye(k, dtype=design.dtype))
    response = inverse @ hessian[:k, k:]
    diagonal = jnp.maximum(jnp.diag(hessian)[k:], LEAST_DIAGONAL)
    gram = (hessian[k:, k:] - hessian[k:, :k] @ response) / diagonal[:, None]
    return _Quadratic(diagonal, gram, inverse, response)


def _minimise_quadratic(
    quadratic: _Quadratic,
    descent: penalized_path.Descent | None,
    start: Array,
    gradient: Array,
    lambda_: Array,
    tolerance: Array,
    penalty: penalized_path.Penalty,
) -> tuple[Array, penalized_path.Descent | None]:
    """Return the (W,) minimiser and the next `descent`. Without one, use the active-set solver."""
    if descent is not None:
        descent = descent._replace(coefficients=quadratic.diagonal * start, gradient=gradient)
        descent = penalized_path.descend(quadratic.gram, descent, lambda_, tolerance, penalty)
        return descent.coefficients / quadratic.diagonal, descent
    # That solver needs a symmetric matrix, so each column is scaled by the root of its curvature.
    scales = jnp.sqrt(quadratic.diagonal)
    gram = quadratic.gram * scales[:, None] / scales
    minimiser = active_set.minimise_quadratic(
        gram, start * scales, gradient / scales, lambda_ / scales, tolerance / scales, penalty
    )
    return minimiser / scales, None


def reweighted_solver(
    design: Array,
    likelihood: Likelihood,
    start: Array,
    free: Array,
    *,
    n_rows: Array,
    null_log_likelihood: Array,
    refresh_every: ArrayLike,
    penalty: penalized_path.Penalty,
    uses_active_set: bool = False,
) -> penalized_path.Solver:
    """For the loss -log likelihood / n. Solutions are exact if `refresh_every` is 1.

    Parameters
    ----------
    design : (k + W, H) the unpenalised terms with an intercept, then columns of mean square 1.
    start, free : (W,) and (k,) their coefficients.
    refresh_every : the iterations that one quadratic serves. Gradients are always exact, so an
        old one only changes slightly where MCP and SCAD stop shrinking.
    uses_active_set : minimise each quadratic by the active-set solver, as suits a GPU.
    """
    k, width = len(free), len(start)
    most_iterations = jnp.where(refresh_every == 1, MAX_EXACT_ITERATIONS, MAX_ITERATIONS)

    def evaluate(coefficients: Array, predictor: Array) -> _Fit:
        local = likelihood.at(predictor)
        gradient = design @ local.residual / n_rows
        return _Fit(coefficients, predictor, gradient, local.curvature, local.log_likelihood)

    def iterate(lambda_: Array, tolerance: Array, state: _State) -> _State:
        count = state.iteration_count
        is_slow = (count + 1) % PATIENT_ITERATIONS == 0
        fit, is_stale = state.fit, is_slow | (state.age >= refresh_every)
        local = lax.cond(
            is_stale, lambda: _quadratic(design, fit.curvature / n_rows, k), lambda: state.quadratic
        )
        gradient = fit.gradient[k:] - fit.gradient[:k] @ local.free_response
        minimiser, descent = _minimise_quadratic(
            local, state.descent, fit.coefficients[k:], gradient, lambda_, tolerance, penalty
        )
        step = minimiser - fit.coefficients[k:]
        change = jnp.max(jnp.abs(jnp.concatenate([step * local.diagonal, fit.gradient[:k]])))
        free_step = local.free_inverse @ fit.gradient[:k] - local.free_response @ step
        step = jnp.concatenate([free_step, step])
        move = step @ design
        converged = CONTRACTION * change < tolerance
        # Half steps break the cycles that full ones can fall into. The last is full, to give zeros.
        share = safe_share(move, likelihood)
        share *= jnp.where((count < PATIENT_ITERATIONS) | converged, 1, 0.5).astype(share.dtype)
        fit = evaluate(fit.coefficients + share * step, fit.predictor + share * move)
        age = jnp.where(is_stale, 0, state.age) + 1
        return _State(fit, descent, local, age, count + 1, converged)

    def is_saturated(fit: _Fit) -> Array:
        return fit.log_likelihood > SATURATED * jnp.minimum(null_log_likelihood, -1)

    def solution(state: _State) -> penalized_path.Solution:
        coefficients, gain = state.fit.coefficients, state.fit.log_likelihood - null_log_likelihood
        return penalized_path.Solution(
            coefficients[k:], coefficients[:k], -2 * gain, state.converged
        )

    def advance(
        state: _State, lambda_: Array, tolerance: Array
    ) -> tuple[_State, penalized_path.Solution, Array]:
        # A fit that ran away is still offered, as its mediators are real. The path ends after it.
        is_over = (state.iteration_count == 0) & (is_saturated(state.fit) | ~state.converged)
        state = iterate(lambda_, tolerance, state)
        has_stopped = state.converged | is_saturated(state.fit)
        is_final = is_over | has_stopped | (state.iteration_count >= most_iterations)
        current = solution(state._replace(converged=has_stopped))
        return (
            state._replace(iteration_count=jnp.where(is_final, 0, state.iteration_count)),
            current._replace(misfit=jnp.where(is_over, jnp.nan, current.misfit)),
            is_final,
        )

    coefficients = jnp.concatenate([free, start])
    shapes = ((width,), (width, width), (k, k), (k, width))
    state = _State(
        fit=evaluate(coefficients, coefficients @ design),
        descent=None if uses_active_set else penalized_path.start_descent(start, 0 * start),
        quadratic=_Quadratic(*(jnp.zeros(shape, design.dtype) for shape in shapes)),
        age=jnp.asarray(refresh_every),
        iteration_count=jnp.int32(0),
        converged=jnp.array(True),
    )
    return penalized_path.Solver(advance, state, solution(state))
