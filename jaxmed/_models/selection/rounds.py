"""Penalised selection on half of the rows, for a batch of splits that share one matrix.

The matrix is (P, N): a padded row for each mediator. A split is `H` sample indices. In each round
a split solves the next segment of its path on a working set of `W` mediators. One product then
checks the optimality conditions of all mediators for the whole batch, and each split keeps the part
of its segment that passed.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmed._models.selection import half_problem
from jaxmed._models.selection.lambda_choice import Criteria, PathRule, judge, lambda_at
from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.linalg.matrix import Matrix, joined, map_blocks
from jaxmed._numerics.paths.penalized_path import Path, Penalty, Solution, follow_path
from jaxmed._numerics.regression.likelihoods import Subset
from jaxmed._numerics.regression.marginal import FixedTerms, spread
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.devices import across_devices, map_lanes
from jaxmed._runtime.kernels import kernel

OPTIMALITY_SLACK = 1e-4
MAX_STALLS = 5
FULLEST_WORKING_SET = 0.85
# A priority is a gradient over lambda. This one keeps the last fit in the working set.
ACTIVE_PRIORITY = 1e9
SQUARING_BLOCK = 256
LEADING_SHARE = 0.9


class Plan(NamedTuple):
    """The fixed shapes of a round."""

    width: int  # W
    length: int  # lambdas solved in a round
    checks: int  # C of them are checked: all, or the one of least BIC and some before it
    penalty: Penalty
    vectorised: bool = False  # whether all splits' paths advance together, as suits a GPU
    has_half_scales: bool = True  # whether `Halves.inverse_scale` is computed


class Halves(NamedTuple):
    half: half_problem.Half
    # (P,) of each mediator's residual; 0 if it is constant. None if the mediators outside the
    # working set are checked on their scale in all samples, which is 1.
    inverse_scale: Array | None


class Choice(NamedTuple):
    columns: Array  # (W,) of the working set in which it was found
    coefficients: Array  # (W,) of scaled mediators on the scaled outcome
    free: Array | None  # (k,) of the fixed terms, for a binary or survival outcome
    criteria: Criteria
    converged: Array  # ()


class Search(NamedTuple):
    current: Choice  # the last solution that passed its check
    best: Choice
    ranking: Array  # (2 W,) the next working set, and then what a wider one would add
    lambda_max: Array  # ()
    stalls: Array  # () rounds since the last progress
    done: Array  # ()
    crowded: Array  # () waiting for a wider working set


class Segment(NamedTuple):
    """The solutions to be checked."""

    solutions: Solution  # (C,)
    criteria: Criteria  # (C,)
    solved: Array  # (C,)
    ended: Array  # ()
    lambda_max: Array  # ()


class _Candidate(NamedTuple):
    segment: Segment
    columns: Array  # (W,)
    residuals: Array  # (C, N)


def _rank_columns(priority: Array, width: int) -> Array:
    """Return `Search.ranking` for working sets of `width`, from the (..., P) `priority`."""
    return lax.top_k(priority, min(2 * width, priority.shape[-1]))[1].astype(jnp.uint32)


def _begin(
    width: int,
    vectorised: bool,
    has_half_scales: bool,
    matrix: Matrix,
    outcome: Array,
    terms: FixedTerms,
    factors: Array | None,
    subsets: Subset,
) -> tuple[Halves, Array | None, Array]:
    dtype, n_padded = matrix.dtype, matrix.shape[1]

    def open_half(subset: Subset) -> tuple[half_problem.Half, Array | None, Array]:
        half, free = half_problem.fit_fixed_terms(outcome, terms, subset, dtype)
        ranking = [half.residual]
        if factors is not None:
            on_rows = factors[:, subset.rows] * subset.present
            gram = on_rows @ on_rows.T + 1e-4 * jnp.eye(len(factors), dtype=dtype)
            ranking.append(
                half.residual - jnp.linalg.solve(gram, on_rows @ half.residual) @ on_rows
            )
        of_scales = [half.basis, subset.present.astype(dtype)] if has_half_scales else []
        return half, free, spread(jnp.vstack([*ranking, *of_scales]), subset.rows, n_padded)

    halves, free, vectors = map_lanes(open_half, subsets, lockstep=vectorised)
    n_rows = jnp.sum(subsets.present, axis=1, keepdims=True).astype(dtype)
    ranking_count = 1 if factors is None else 2

    def compute_gradients(block: Array) -> tuple[Array | None, Array]:
        if not has_half_scales:
            return None, jnp.abs(inner_products(vectors, block)) / n_rows[:, None]
        presence = vectors[:, -1]
        pieces = block.reshape(-1, min(SQUARING_BLOCK, len(block)), n_padded)
        squares = joined(lax.map(lambda piece: inner_products(presence, piece**2), pieces))
        products = inner_products(vectors[:, :-1], block)
        left = squares - jnp.sum(products[:, ranking_count:] ** 2, axis=1)
        inverse_scale = half_problem.compute_inverse_scales(squares, left, n_rows)
        sizes = jnp.abs(products[:, :ranking_count])
        return inverse_scale, sizes * (inverse_scale / n_rows)[:, None]

    inverse_scale, gradients = jax.tree.map(joined, map_blocks(compute_gradients, matrix))
    priority = gradients[:, 0]
    if factors is not None:
        # The path starts with the largest gradients. Later entries show best without the factors.
        leads = priority >= LEADING_SHARE * jnp.max(priority, axis=1, keepdims=True)
        priority = gradients[:, 1] + leads
    return Halves(halves, inverse_scale), free, _rank_columns(priority, width)


@partial(kernel, static_argnames=("width", "vectorised", "has_half_scales"))
def begin_search(
    matrix: Matrix,
    outcome: Array,
    terms: FixedTerms,
    factors: Array | None,
    subsets: Subset,
    *,
    width: int,
    vectorised: bool,
    has_half_scales: bool,
) -> tuple[Halves, Array | None, Array]:
    """Remove the fixed terms within each of a batch of halves, and rank the mediators.

    Returns the halves, the (B, k) coefficients of the fixed terms in a likelihood, and the first
    `Search.ranking`. The (F, N) scores of the mediators' `factors` only improve that ranking.
    """
    begin = partial(_begin, width, vectorised, has_half_scales)
    return across_devices(begin, (matrix, outcome, terms, factors), subsets)


def initialise_search(
    free: Array | None, ranking: Array, is_padding: np.ndarray, width: int, dtype: np.dtype
) -> Search:
    """Return the state before the first round, in which a split that `is_padding` is done."""

    def build_zeros(element_type: DTypeLike, *shape: int) -> Any:
        return np.zeros((len(ranking), *shape), element_type)

    zeros, counts, no_flags = build_zeros(dtype), build_zeros(np.int32), build_zeros(bool)
    empty = Choice(
        columns=build_zeros(np.uint32, width),
        coefficients=build_zeros(dtype, width),
        free=free,
        criteria=Criteria(counts, zeros, zeros, zeros),
        converged=~no_flags,
    )
    return Search(
        current=empty,
        best=empty,
        ranking=ranking,
        lambda_max=zeros,
        stalls=counts,
        done=no_flags | is_padding,
        crowded=no_flags,
    )


def widen_search(search: Search, width: int, column_count: int) -> Search:
    """Return the state for working sets of `width`, among `column_count` padded mediators."""

    def widen_array(values: Array, size: int = width) -> Any:
        return pad(np.asarray(values), len(values), size)

    def widen_choice(choice: Choice) -> Choice:
        return choice._replace(
            columns=widen_array(choice.columns), coefficients=widen_array(choice.coefficients)
        )

    return search._replace(
        current=widen_choice(search.current),
        best=widen_choice(search.best),
        ranking=widen_array(search.ranking, min(2 * width, column_count)),
        crowded=jax.tree.map(np.zeros_like, search.crowded),
    )


def _choose_checks(path: Path, lambda_max: Array, check_count: int, stalls: Array) -> Segment:
    """Return `check_count` solutions of `path`: all, or the one of least BIC and some before it."""
    indices = jnp.arange(len(path.criteria.bic))
    if check_count == len(indices):
        return Segment(
            path.solutions, path.criteria, indices < path.n_solved, path.ended, lambda_max
        )
    best = jnp.argmin(jnp.where(indices < path.n_solved, path.criteria.bic, jnp.inf))
    indices = best * jnp.arange(check_count + 1, 2 * check_count + 1) // (2 * check_count)
    # Before stalls widen the working set, the first check moves to where it is likelier to pass.
    indices = indices.at[0].set(indices[0] // jnp.where(stalls == MAX_STALLS - 1, 2, 1))
    solutions, criteria = jax.tree.map(lambda stack: stack[indices], path[:2])
    ended = path.ended & (indices[-1] == best)
    return Segment(solutions, criteria, indices < path.n_solved, ended, lambda_max)


def _solve_segment(
    plan: Plan,
    matrix: Matrix,
    n_columns: Array,
    rule: PathRule,
    half: half_problem.Half,
    search: Search,
) -> _Candidate:
    """Follow one split's path from `search.current`, on the mediators of highest priority."""
    current, columns = search.current, search.ranking[: plan.width]
    free, criteria = current.free, current.criteria
    start = jnp.sum(jnp.where(columns[:, None] == current.columns, current.coefficients, 0), axis=1)
    problem, design = half_problem.pose_problem(matrix, half, columns)
    solver = half_problem.solver_for(
        problem, start, free, rule.refresh_every, plan.penalty, vectorised=plan.vectorised
    )

    largest = jnp.max(jnp.abs(problem.correlations))
    lambda_max = jnp.where(criteria.step == 0, largest, search.lambda_max)
    lambdas = lambda_at(rule, lambda_max, criteria.step + 1 + jnp.arange(plan.length))
    tolerances = jnp.maximum(rule.tolerance, rule.relative_tolerance * lambdas).astype(start.dtype)
    judge_solution = partial(judge, rule, problem.n_rows, n_columns)
    is_waiting = search.done | search.crowded
    path = follow_path(solver, lambdas, tolerances, criteria, judge_solution, is_waiting)
    segment = _choose_checks(path, lambda_max, plan.checks, search.stalls)
    residuals = half_problem.residuals_of(half, design, segment.solutions) / problem.n_rows
    return _Candidate(segment, columns, spread(residuals, half.subset.rows, matrix.shape[1]))


def _either[Tree](condition: Array, first: Tree, second: Tree) -> Tree:
    return jax.tree.map(partial(jnp.where, condition), first, second)


def _check(
    matrix: Matrix, rule: PathRule, inverse_scale: Array | None, candidates: _Candidate
) -> tuple[Array, Array]:
    """Gradients over lambda: the (batch, C) largest outside the working set, and all."""
    segments, columns, residuals = candidates
    lambdas = lambda_at(rule, segments.lambda_max[:, None], segments.criteria.step)
    shares = jnp.where(segments.solved & (lambdas > 0), 1 / lambdas, 0)[..., None]
    residuals *= shares
    lanes = jnp.arange(len(lambdas))[:, None]

    def gradients(block: Array, is_outside: Array, *scales: Array) -> tuple[Array, Array]:
        sizes = jnp.abs(inner_products(residuals, block))
        if scales:
            sizes *= scales[0][:, None]
        return jnp.max(sizes * is_outside[:, None], axis=2), jnp.max(sizes, axis=1)

    is_outside = jnp.ones((len(lambdas), len(matrix)), bool).at[lanes, columns].set(False)
    scales = () if inverse_scale is None else (inverse_scale,)
    strongest, each = map_blocks(gradients, matrix, is_outside, *scales)
    fitted = jnp.max(jnp.abs(segments.solutions.coefficients) * shares, axis=1)
    return jnp.max(strongest, axis=0), joined(each).at[lanes, columns].max(fitted + (fitted > 0))


def _keep_what_passed(
    search: Search, candidate: _Candidate, strongest: Array, priority: Array
) -> Search:
    """Advance to the last solution before the first one that a mediator outside violates."""
    segment, columns, _ = candidate
    violated = strongest > 1 + OPTIMALITY_SLACK
    passed = segment.solved & (jnp.cumsum(violated) == 0)
    n_passed = jnp.sum(passed)

    def choice(index: Array) -> Choice:
        found, criteria = jax.tree.map(
            lambda stack: stack[index], (segment.solutions, segment.criteria)
        )
        return Choice(columns, found.coefficients, found.free, criteria, found.converged)

    moved = n_passed > 0
    current = _either(moved, choice(n_passed - 1), search.current)
    challenger = choice(jnp.argmin(jnp.where(passed, segment.criteria.bic, jnp.inf)))
    best = _either(
        moved & (challenger.criteria.bic < search.best.criteria.bic), challenger, search.best
    )

    stalls = jnp.where(moved, 0, search.stalls + 1)
    done = segment.ended & (n_passed == jnp.sum(segment.solved))
    width = len(columns)
    is_active = current.coefficients != 0
    full = jnp.sum(is_active) > FULLEST_WORKING_SET * width
    active_priority = ACTIVE_PRIORITY * (jnp.abs(current.coefficients) + 1) * is_active
    return Search(
        current=current,
        best=best,
        ranking=_rank_columns(priority.at[current.columns].max(active_priority), width),
        lambda_max=segment.lambda_max,
        stalls=stalls % MAX_STALLS,
        done=done,
        crowded=~done & (full | (stalls == MAX_STALLS)) & (width < len(priority)),
    )


def _advance(
    plan: Plan, matrix: Matrix, n_columns: Array, rule: PathRule, halves: Halves, search: Search
) -> Search:
    solve = jax.jit(partial(_solve_segment, plan, matrix, n_columns, rule))

    def solve_unless_waiting(half: half_problem.Half, search: Search) -> _Candidate:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, half, search))
        return lax.cond(search.done | search.crowded, lambda *_: blank, solve, half, search)

    solve_one = solve if plan.vectorised else solve_unless_waiting
    candidates = map_lanes(solve_one, halves.half, search, lockstep=plan.vectorised)
    gradients = _check(matrix, rule, halves.inverse_scale, candidates)
    advanced = jax.vmap(_keep_what_passed)(search, candidates, *gradients)
    return jax.vmap(_either)(search.done | search.crowded, search, advanced)


@partial(kernel, static_argnames="plan")
def advance_search(
    matrix: Matrix, n_columns: Array, rule: PathRule, halves: Halves, search: Search, *, plan: Plan
) -> Search:
    """One round for every split that is neither done nor crowded."""
    return across_devices(partial(_advance, plan), (matrix, n_columns, rule), halves, search)
