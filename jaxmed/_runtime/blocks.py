"""Arrays in pieces that fit a cache, and padded to a few sizes that are compiled once."""

from collections.abc import Iterator

import numpy as np

from jaxmed._runtime.mapped import Pages, allocate

# A tile of this many float64 cells stays in the processor's cache.
TILE_CELLS = 2**16
SHORTEST_SIDE, LONGEST_SIDE = 16, 1024


def steps(total: int, size: int) -> Iterator[slice]:
    size = max(1, size)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def _is_row_major(values: np.ndarray) -> bool:
    return abs(values.strides[0]) >= abs(values.strides[1])


def tiles(values: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Row and column ranges that cover `values`, long in the direction of its memory."""
    n, p = values.shape
    width = min(p, LONGEST_SIDE if _is_row_major(values) else TILE_CELLS // min(n, LONGEST_SIDE))
    pages = Pages(values)
    for columns in steps(p, width):
        for rows in steps(n, TILE_CELLS // width):
            yield rows, columns
            pages.used(TILE_CELLS)
    pages.release()


def copy_of(
    values: np.ndarray, rows: np.ndarray | None = None, columns: np.ndarray | None = None
) -> np.ndarray:
    """A copy of the chosen rows and columns, in the memory order of `values`."""
    if not _is_row_major(values):
        return copy_of(values.T, columns, rows).T
    rows = np.arange(values.shape[0]) if rows is None else rows
    shape = (len(rows), values.shape[1] if columns is None else len(columns))
    copy = allocate(shape, values.dtype)
    read, written = Pages(values), Pages(copy)
    for step in steps(len(rows), TILE_CELLS // values.shape[1]):
        block = values[rows[step]]
        copy[step] = block if columns is None else block.take(columns, axis=1)
        read.used(block.size)
        written.used(block.size)
    return copy


def take_rows_in_place(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Move `rows` to the top of `values`, and return a view of them."""
    for step in steps(values.shape[1], max(SHORTEST_SIDE, TILE_CELLS // len(values))):
        values[: len(rows), step] = values[rows, step]
    return values[: len(rows)]


def bucket(size: int, *, smallest: int = 8, steps_per_doubling: int = 1) -> int:
    """The least padded size that holds `size`: a power of two, or an even step between two."""
    if size <= smallest:
        return smallest
    step = max(1, (1 << (size - 1).bit_length()) // (2 * steps_per_doubling))
    return -(-size // step) * step


def pad(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = np.zeros(shape, values.dtype)
    padded[tuple(slice(size) for size in values.shape)] = values
    return padded
