"""A large symmetric eigendecomposition on the CPU, during which other threads can run.

These are the three stages of LAPACK's `syevd`, which applies the Householder reflectors in blocks
too narrow for a fast matrix product. SciPy's Python wrappers hold the GIL, and JAX's reduction is
unblocked and three times as slow, so the routines are called through SciPy's Cython interface.
"""

import ctypes
from collections.abc import Callable
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from jaxmed._runtime.batching import stop_if_abandoned
from jaxmed._runtime.blocks import steps
from jaxmed.errors import JaxmedError

REFLECTOR_BLOCK_SIZE = 256
# At least LAPACK's block size for the reduction, which needs that many columns of workspace.
_REDUCTION_BLOCK_SIZE = 64
_PREFIXES = {"float32": "s", "float64": "d"}

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _call_routine(module: ModuleType, name: str, *arguments: np.ndarray | bytes | int) -> None:
    """Call the Fortran routine `name` without the GIL, passing each argument by reference.

    Integers are little-endian int64, which a library with 32-bit integers also reads correctly.
    """
    capsule = module.__pyx_capi__[name]
    address = _get_capsule_pointer(capsule, _get_capsule_name(capsule))
    arrays = [np.asarray(one, np.int64 if isinstance(one, int) else None) for one in arguments]
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(address)
    routine(*(array.ctypes.data for array in arrays))


def _call_lapack(name: str, *arguments: np.ndarray | bytes | int) -> None:
    """As `_call_routine`, adding and checking the last argument, `info`."""
    from scipy.linalg import cython_lapack

    info = np.zeros((), np.int64)
    _call_routine(cython_lapack, name, *arguments, info)
    if info:
        raise JaxmedError(f"The eigendecomposition failed: LAPACK's {name} returned info={info}.")


def _apply_reflectors(reflectors: np.ndarray, scales: np.ndarray, vectors: np.ndarray) -> None:
    """Transform the rows of `vectors` in place, by the compact WY form of each block."""
    from scipy.linalg import cython_blas

    (count, size), dtype = vectors.shape, vectors.dtype
    for block in reversed(list(steps(len(scales), REFLECTOR_BLOCK_SIZE))):
        stop_if_abandoned()
        householder = np.triu(reflectors[block, block.start + 1 :], 1)
        np.fill_diagonal(householder, 1)
        rank, length = householder.shape
        coupling = scales[block, None] * np.triu(householder @ householder.T, 1)
        triangular = np.linalg.solve(np.eye(rank) + coupling, np.diag(scales[block]))
        scaled = -triangular.T.astype(dtype) @ householder
        trailing, unit = vectors[:, block.start + 1 :], np.ones((), dtype)
        projections = trailing @ householder.T
        # trailing += projections @ scaled, in column-major terms and without a temporary array.
        operands = (unit, scaled, length, projections, rank, unit, trailing, size)
        name = f"{_PREFIXES[dtype.name]}gemm"
        _call_routine(cython_blas, name, b"N", b"N", length, count, rank, *operands)


def _find_by_inverse_iteration(
    diagonal: np.ndarray, off_diagonal: np.ndarray, values: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Return the eigenvectors for `values` as rows in `dtype`. The inputs must be float64.

    Each has its own call, so that LAPACK does not orthogonalise it against the others.
    """
    size = len(diagonal)
    vectors, vector = np.empty((len(values), size), dtype), np.empty(size)
    workspaces = (np.empty(5 * size), np.empty(size, np.int64), np.zeros(1, np.int64))
    for index in range(len(values)):
        selection = (1, values[index:], 1, size)
        _call_lapack("dstein", size, diagonal, off_diagonal, *selection, vector, size, *workspaces)
        # Negligible entries would be subnormal in float32, and slow down later products.
        vectors[index] = np.where(np.abs(vector) > np.finfo(dtype).eps ** 2, vector, 0)
    return vectors


def _solve_tridiagonal(
    diagonal: np.ndarray,
    off_diagonal: np.ndarray,
    count_vectors: Callable[[np.ndarray], int],
    dtype: np.dtype,
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending eigenvalues, and the last `count_vectors` eigenvectors as rows in `dtype`.

    Inverse iteration costs O(size) for each vector, and its error is inversely proportional to the
    gap between eigenvalues. It is used if that error is below the rounding of `dtype`.
    """
    size, values = len(diagonal), diagonal.copy()
    if diagonal.dtype != dtype:
        _call_lapack("dsterf", size, values, off_diagonal.copy())
        first = size - count_vectors(values)
        min_gap = np.diff(values[max(first - 1, 0) :]).min(initial=np.inf)
        if np.finfo(float).eps * np.abs(values).max() < np.finfo(dtype).eps * min_gap:
            return values, _find_by_inverse_iteration(diagonal, off_diagonal, values[first:], dtype)
    vectors, name = np.empty((size, size), values.dtype), f"{_PREFIXES[values.dtype.name]}stedc"
    work, indices = np.empty(1 + 4 * size + size**2, values.dtype), np.empty(3 + 5 * size, np.int64)
    workspaces = (work, len(work), indices, len(indices))
    _call_lapack(name, b"I", size, diagonal, off_diagonal, vectors, size, *workspaces)
    return diagonal, vectors[size - count_vectors(diagonal) :].astype(dtype, copy=False)


def decompose_by_tridiagonalisation(
    matrix: np.ndarray,
    count_vectors: Callable[[np.ndarray], int] = len,
    tridiagonal_dtype: DTypeLike | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending eigenvalues, and eigenvectors as columns in the dtype of `matrix`.

    Only the last `count_vectors(eigenvalues)` eigenvectors are computed. The tridiagonal problem is
    solved in `tridiagonal_dtype`, which is float64 or by default that of `matrix`. In float32, that
    stage mixes the eigenvectors of close eigenvalues far more than the reduction does.
    """
    size, dtype, prefix = len(matrix), matrix.dtype, _PREFIXES[matrix.dtype.name]
    reflectors = np.array(matrix, order="C")
    diagonal, off_diagonal, scales = np.zeros((3, size), dtype)
    work = np.empty(_REDUCTION_BLOCK_SIZE * size, dtype)
    outputs = (diagonal, off_diagonal, scales)
    _call_lapack(f"{prefix}sytrd", b"L", size, reflectors, size, *outputs, work, len(work))
    stop_if_abandoned()
    diagonal, off_diagonal = np.array([diagonal, off_diagonal], tridiagonal_dtype or dtype)
    values, vectors = _solve_tridiagonal(diagonal, off_diagonal, count_vectors, dtype)
    _apply_reflectors(reflectors, scales[:-1], vectors)
    return values, vectors.T
