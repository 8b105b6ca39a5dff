"""Sequential loops that subtract multiples of matrix rows from vectors.

They contain no reduction or matrix product, so XLA compiles each to one native function.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._runtime.xla import as_one_function

# Subtracting this many rows in one pass reaches the memory bandwidth: twice the speed of one row.
BATCH_SIZE = 8


def apply_if[Operand](
    condition: Array, update: Callable[[Operand], Operand], operand: Operand
) -> Operand:
    """Return `update(operand)` if `condition`, else `operand`, without copying its buffers."""
    start: tuple[Array | bool, Operand] = (condition, operand)
    return lax.while_loop(lambda carry: carry[0], lambda carry: (False, update(carry[1])), start)[1]


def set_element(array: Array, value: Array, index: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, 0)


class RowBatch(NamedTuple):
    """Row subtractions that are not yet applied. Unused slots have a weight of 0."""

    indices: Array  # (BATCH_SIZE,)
    weights: Array  # (BATCH_SIZE,)

    def subtract_from(self, values: Array, get_row: Callable[[Array], Array]) -> Array:
        for slot in range(BATCH_SIZE):
            values -= self.weights[slot] * get_row(self.indices[slot])
        return values


def scan_rows[Vectors, Carry](
    visit_row: Callable[[Array, RowBatch, Vectors, Carry], tuple[Array, Carry]],
    apply_batch: Callable[[RowBatch, Vectors], Vectors],
    row_count: int,
    vectors: Vectors,
    carry: Carry,
) -> tuple[Vectors, Carry]:
    """Call `visit_row` for each row in order, and `apply_batch` for those with a non-zero weight.

    `visit_row` takes the row index, the pending batch, the `vectors` without that batch applied,
    and the `carry`. It returns the row's weight and the next `carry`.
    """

    def process_batch(loop_state: tuple[Array, Vectors, Carry]) -> tuple[Array, Vectors, Carry]:
        index, vectors, carry = loop_state

        def add_row(batch_state: tuple[Any, ...]) -> tuple[Any, ...]:
            index, size, batch, carry = batch_state
            weight, carry = visit_row(index, batch, vectors, carry)
            batch = RowBatch(
                # An unused slot refers to row 0, which stays in the cache.
                set_element(batch.indices, jnp.where(weight != 0, index, 0), size),
                set_element(batch.weights, weight, size),
            )
            return index + 1, size + (weight != 0), batch, carry

        empty = RowBatch(jnp.full(BATCH_SIZE, 0 * index), jnp.zeros(BATCH_SIZE))
        index, _, batch, carry = lax.while_loop(
            lambda batch_state: (batch_state[0] < row_count) & (batch_state[1] < BATCH_SIZE),
            add_row,
            (index, jnp.uint32(0), empty, carry),
        )
        return index, apply_batch(batch, vectors), carry

    return lax.while_loop(
        lambda loop_state: loop_state[0] < row_count, process_batch, (jnp.uint32(0), vectors, carry)
    )[1:]


@as_one_function
def subtract_rows(vector: Array, weights: Array, matrix: Array) -> Array:
    """Return `vector - weights @ matrix`, reading only the rows with a non-zero weight."""
    return scan_rows(
        lambda index, *_: (weights[index], None),
        lambda batch, values: batch.subtract_from(values, lambda index: matrix[index]),
        len(weights),
        vector,
        None,
    )[0]
