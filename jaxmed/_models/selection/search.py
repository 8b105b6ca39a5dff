"""Selecting mediators on each of many sets of rows, a batch at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.residualised import Residualised, compiles_longer_than_it_runs
from jaxmed._models.selection import rounds
from jaxmed._models.selection.lambda_choice import PathRule, lambda_at
from jaxmed._models.selection.rules import extended_bic_rule
from jaxmed._models.subsets import half_size, stack_subsets
from jaxmed._numerics.linalg.matrix import MIN_COLUMNS_OF_LONG_PASS
from jaxmed._numerics.paths.penalized_path import Penalty
from jaxmed._runtime.batching import stop_if_abandoned, worker_count
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.devices import fit_batch_on_device
from jaxmed._runtime.hosts import host_count
from jaxmed._runtime.memory import available_memory, fits_in_memory
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.records import assign_rows, merge_batches, take_rows

# Up to this many cells, checking a lambda costs less than solving it.
CHEAP_CHECK_CELLS = 4_000_000
# With so few rows a path soon fits noise, and a long segment seldom passes its check.
FEW_ROWS = 2048
# Then fewer checks mean more rounds, so they pay only for a larger matrix.
CHEAP_CHECK_CELLS_OF_FEW_ROWS = 16_000_000
# Vectors with a value for each mediator that one split holds at a time.
STATE_COPIES = 4
# A worker's batch may take this much, or this share of a large matrix; all batches at most
# that share of the free memory.
USUAL_BATCH_BYTES, MATRIX_SHARE, FREE_SHARE = 256e6, 0.15, 0.5
# A CPU checks so many splits with one product. A larger group is hardly more efficient, and has
# more splits that are already done.
CPU_GROUP_SIZE = 8


class Selections(NamedTuple):
    """Of `B` splits. Each has `Q` slots, of which its first `sizes` are used."""

    columns: np.ndarray  # (B, Q) the largest coefficient first
    coefficients: np.ndarray  # (B, Q) for a mediator and an outcome scaled within the half
    sizes: np.ndarray  # (B,)
    lambdas: np.ndarray  # (B,) on that scale
    converged: np.ndarray  # (B,)


def first_plan(
    residualised: Residualised, penalty: Penalty, *, check_every_lambda: bool
) -> rounds.Plan:
    n_columns, n_rows = residualised.matrix.shape
    width = min(n_columns, 128 if n_rows <= 512 else 256)
    plan = rounds.Plan(width, 8, 8, penalty, vectorised=on_accelerator())
    has_few_rows = n_rows <= FEW_ROWS
    cheap_size = CHEAP_CHECK_CELLS_OF_FEW_ROWS if has_few_rows else CHEAP_CHECK_CELLS
    if check_every_lambda or residualised.matrix.size <= cheap_size:
        return plan
    plan = plan._replace(has_half_scales=False)
    if not has_few_rows:
        return plan._replace(length=48, checks=1)
    # A long pass costs more than a segment, so a wider and longer segment pays by saving rounds.
    scale = 2 if n_columns >= MIN_COLUMNS_OF_LONG_PASS else 1
    return plan._replace(width=scale * width, length=scale * 12, checks=scale * 2)


def _count_state_elements(residualised: Residualised, plan: rounds.Plan) -> int:
    """Return the number of array elements that a split holds beside its working set."""
    n_columns, n_rows = residualised.matrix.shape
    return STATE_COPIES * n_columns + n_rows * (len(residualised.terms.basis) + 3 * plan.checks + 8)


def _get_device_batch_size(residualised: Residualised, plan: rounds.Plan) -> int:
    """Return the number of splits whose working sets and tableaux fit on the accelerators."""
    row_count = residualised.matrix.shape[1]
    block_copies = 1 if residualised.study.events is None else 3
    working_elements = plan.width * (block_copies * row_count + 8 * plan.width + 2 * plan.length)
    return fit_batch_on_device(4 * (_count_state_elements(residualised, plan) + working_elements))


def usual_batch_size(residualised: Residualised, plan: rounds.Plan, n_splits: int) -> int:
    """Large enough for efficient products, small enough for memory, and even over the workers."""
    if on_accelerator():
        most = _get_device_batch_size(residualised, plan)
    else:
        cells = _count_state_elements(residualised, plan)
        room = max(USUAL_BATCH_BYTES, MATRIX_SHARE * 4 * residualised.matrix.size)
        if not fits_in_memory(min(room, 128 * cells) * worker_count() / FREE_SHARE):
            room = FREE_SHARE * available_memory() / worker_count()
        most = min(32, int(room / (4 * cells)))
        if residualised.reader is not None and n_splits <= min(worker_count(), 2) * most:
            # Each batch reads a streamed matrix once in each round.
            return math.ceil(n_splits / host_count())
    workers = host_count() * (1 if on_accelerator() else worker_count())
    batches = workers * math.ceil(n_splits / (workers * max(most, 1)))
    return math.ceil(n_splits / batches)


def _get_group_size(residualised: Residualised, plan: rounds.Plan, batch_size: int) -> int:
    """Return how many splits of a batch go through one call of `advance_search`."""
    if on_accelerator():
        max_size = _get_device_batch_size(residualised, plan)
    else:
        # Reading a streamed matrix costs more than multiplying it.
        max_size = CPU_GROUP_SIZE if residualised.reader is None else batch_size
    return min(residualised.filled(max_size), batch_size)


def _extract_selections(search: rounds.Search, rule: PathRule, split_count: int) -> Selections:
    best, lambda_max = jax.tree.map(
        lambda array: np.asarray(array)[:split_count], (search.best, search.lambda_max)
    )
    sizes = np.count_nonzero(best.coefficients, axis=1)
    order = np.argsort(-np.abs(best.coefficients), axis=1, kind="stable")[:, : sizes.max()]
    coefficients = np.take_along_axis(best.coefficients, order, axis=1)
    columns = np.take_along_axis(best.columns, order, axis=1).astype(int) * (coefficients != 0)
    lambdas = np.asarray(lambda_at(rule, lambda_max, best.criteria.step))
    return Selections(columns, coefficients, sizes, lambdas, best.converged)


def _advance_in_groups(
    advance: Callable[[rounds.Halves, rounds.Search], rounds.Search],
    halves: rounds.Halves,
    search: rounds.Search,
    pending: np.ndarray,
    group_size: int,
) -> rounds.Search:
    """Run one round for the splits with the indices `pending`, `group_size` at a time."""
    if group_size == len(search.done):
        return advance(halves, search)
    search = jax.tree.map(np.array, search)
    for part in steps(len(pending), group_size):
        stop_if_abandoned()
        indices = pending[part]
        group_halves, group = take_rows((halves, search), np.resize(indices, group_size))
        group.done[len(indices) :] = True
        assign_rows(search, indices, advance(group_halves, group))
    return search


def select(
    residualised: Residualised,
    halves: list[np.ndarray],
    rule: PathRule,
    plan: rounds.Plan,
    *,
    lanes: int,
    factors: Factors | None = None,
) -> Selections:
    """Select for up to `lanes` splits. A split's answer does not depend on the others."""
    filled = [*halves, *halves[:1] * (lanes - len(halves))]
    is_whole = len(halves[0]) == residualised.study.n_samples
    size = residualised.matrix.shape[1] if is_whole else half_size(residualised.study)
    begin = partial(
        rounds.begin_search,
        residualised.matrix,
        residualised.outcome,
        residualised.terms,
        # A better first guess saves a round, which is worth it only if the rounds are long.
        factors.scores if factors and plan.checks < plan.length else None,
        width=plan.width,
        vectorised=plan.vectorised,
        has_half_scales=plan.has_half_scales,
    )
    subsets = stack_subsets(residualised, filled, size)
    group_size = _get_group_size(residualised, plan, lanes)
    if group_size < lanes and compiles_longer_than_it_runs(residualised.study):
        groups = np.resize(np.arange(lanes), (math.ceil(lanes / group_size), group_size))
        outputs = [jax.device_get(begin(take_rows(subsets, group))) for group in groups]
        opened, free, ranking = merge_batches(outputs, list(groups))
    else:
        opened, free, ranking = begin(subsets)
    is_padding = np.arange(lanes) >= len(halves)
    dtype = residualised.matrix.dtype
    search = rounds.initialise_search(free, ranking, is_padding, plan.width, dtype)
    shared = (residualised.matrix, *jax.device_put((residualised.study.n_mediators, rule)))
    while not np.all(done := np.asarray(search.done)):
        stop_if_abandoned()
        is_pending = ~(done | np.asarray(search.crowded))
        if not is_pending.any():
            plan = plan._replace(width=min(2 * plan.width, len(residualised.matrix)))
            search = rounds.widen_search(search, plan.width, len(residualised.matrix))
            is_pending = ~done
            group_size = _get_group_size(residualised, plan, lanes)
        advance = partial(rounds.advance_search, *shared, plan=plan)
        search = _advance_in_groups(advance, opened, search, np.flatnonzero(is_pending), group_size)
    return _extract_selections(search, rule, len(halves))


def penalised_selection(residualised: Residualised, penalty: Penalty = "mcp") -> np.ndarray:
    """The mediators of least extended BIC on a penalised path over all, the strongest first."""
    study, plan = residualised.study, first_plan(residualised, penalty, check_every_lambda=False)
    rows = np.arange(study.n_samples)
    return select(residualised, [rows], extended_bic_rule(study), plan, lanes=1).columns[0]


class Selector:
    """Selects on the first halves of `n_splits` splits, in batches of up to `batch_size`."""

    def __init__(
        self,
        residualised: Residualised,
        rule: PathRule,
        penalty: Penalty,
        factors: Factors | None,
        n_splits: int,
        batch_size: int | None,
        *,
        check_every_lambda: bool,
    ) -> None:
        self.residualised = placed = residualised.on_every_device()
        plan = first_plan(placed, penalty, check_every_lambda=check_every_lambda)
        requested_size = batch_size or usual_batch_size(placed, plan, n_splits)
        self.batch_size = padded_size = placed.filled(min(requested_size, n_splits))
        if compiles_longer_than_it_runs(placed.study) and not on_accelerator():
            # Then one program serves any number of splits.
            padded_size = max(padded_size, placed.filled(CPU_GROUP_SIZE))
        self.select = partial(
            select, placed, rule=rule, plan=plan, lanes=padded_size, factors=factors
        )
