"""Records of NumPy arrays whose first axis is a batch, such as the splits of an analysis."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxmed._runtime.blocks import pad


def take_rows[Record](record: Record, indices: np.ndarray) -> Record:
    """Return the rows `indices` of every array in `record`."""
    return jax.tree.map(lambda array: np.asarray(array)[indices], record)


def assign_rows[Record](record: Record, indices: np.ndarray, rows: Record) -> None:
    """Overwrite the rows `indices` of every array in `record` with the first of `rows`."""
    for target, source in zip(jax.tree.leaves(record), jax.tree.leaves(rows), strict=True):
        target[indices] = np.asarray(source)[: len(indices)]


def merge_batches[Record](
    batches: Sequence[Record], indices: Sequence[Sequence[int] | np.ndarray]
) -> Record:
    """Join `batches` in the order of their rows' `indices`, and keep one row for each index.

    Arrays that differ in their other axes are padded with zeros.
    """

    def concatenate(*arrays: np.ndarray) -> np.ndarray:
        shape = np.max([array.shape for array in arrays], axis=0)[1:]
        return np.concatenate([pad(array, len(array), *shape) for array in arrays])

    first_rows = np.unique(np.concatenate(indices), return_index=True)[1]
    return take_rows(jax.tree.map(concatenate, *batches), first_rows)
