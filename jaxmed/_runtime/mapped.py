"""Matrices that live in a file, and take memory only while they are read."""

import mmap
import shutil
import tempfile

import numpy as np
from numpy.typing import DTypeLike

from jaxmed._runtime.memory import fits_in_memory
from jaxmed.errors import InputError

MOST_MAPPED_BYTES = 64e6
# Reading one cell can map a page of this size.
HUGE_PAGE = 2**21


def mapping_of(values: np.ndarray) -> mmap.mmap | None:
    """The file behind `values`, unless they may hold changes that the file lacks."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    is_shared = isinstance(values, np.memmap) and values.mode != "c"
    return values.base if is_shared and isinstance(values.base, mmap.mmap) else None


class Pages:
    """Hands a mapped file's pages back now and then, so that they do not pile up in the process."""

    def __init__(self, values: np.ndarray) -> None:
        self._mapping = mapping_of(values) if hasattr(mmap, "MADV_DONTNEED") else None
        self._n_bytes = 0.0
        self._itemsize = values.itemsize

    def release(self) -> None:
        if self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)
        self._n_bytes = 0

    def used(self, n_cells: int, n_places: int = 0) -> None:
        """`n_places` counts reads at scattered places."""
        self._n_bytes += n_cells * self._itemsize + n_places * HUGE_PAGE
        if self._n_bytes > MOST_MAPPED_BYTES:
            self.release()


def on_disk(shape: tuple[int, int], dtype: DTypeLike) -> np.ndarray:
    """A matrix in a private temporary file without a name, which goes when the matrix does."""
    folder, needed = tempfile.gettempdir(), np.prod(shape, dtype=float) * np.dtype(dtype).itemsize
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"The mediators need {needed / 1e9:,.1f} GB, which neither the memory nor {folder} has"
            " free. Set TMPDIR to a folder on a larger disk."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def allocate(shape: tuple[int, int], dtype: DTypeLike) -> np.ndarray:
    """In memory if that leaves half as much again for the analysis, and otherwise on disk."""
    needed = np.prod(shape, dtype=float) * np.dtype(dtype).itemsize
    return np.empty(shape, dtype) if fits_in_memory(1.5 * needed) else on_disk(shape, dtype)


class ColumnReader:
    """Reads any columns of an (n, p) matrix, in its own memory order."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, self._pages = values, Pages(values)
        self.has_samples_first = abs(values.strides[0]) >= abs(values.strides[1])

    def read(self, columns: np.ndarray) -> np.ndarray:
        values, first, last = self._values, int(columns[0]), int(columns[-1])
        if last < values.shape[1] and np.array_equal(columns, np.arange(first, last + 1)):
            self._pages.used(len(values) * len(columns))
            run = slice(first, last + 1)
            return values[:, run] if self.has_samples_first else values.T[run]
        columns = np.minimum(columns, values.shape[1] - 1)
        if self.has_samples_first:
            self._pages.used(values.size)
            return values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]
        rows = np.empty((len(columns), len(values)), values.dtype)
        for row, column in zip(rows, columns, strict=True):
            row[:] = values[:, column]
            self._pages.used(len(values), n_places=1)
        return rows
