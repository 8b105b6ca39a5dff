"""Operations on symmetric and triangular matrices, which a kernel on a CPU delegates to BLAS.

XLA has no triangular product, and its float64 products are slower on a CPU. Matrices here are
row-major, so BLAS receives their transposes, and a lower triangle is its upper triangle.
"""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback

# A kernel with a callback is not cached on disk. Below this row count, compiling it again takes
# longer than BLAS saves.
MIN_BLAS_SIZE = 2048


def is_large_float64(matrix: Array) -> bool:
    return matrix.dtype == np.float64 and len(matrix) >= MIN_BLAS_SIZE


def dispatch_to_blas(
    xla_function: Callable[..., Array], blas_routine: Callable[..., None], *operands: Array
) -> Array:
    """Return `xla_function(*operands)`, or use `blas_routine` on a CPU if `is_large_float64`.

    `blas_routine(output, *operands)` receives NumPy views of XLA's buffers, and fills `output`.
    Unlike `jax.pure_callback`, this copies nothing, and keeps float64 outside `enable_x64`.
    """
    if not all(map(is_large_float64, operands)):
        return xla_function(*operands)
    callback = buffer_callback(
        lambda _, *buffers: blas_routine(*map(np.asarray, buffers)),
        jax.eval_shape(xla_function, *operands),
        vmap_method="sequential",
    )
    return lax.platform_dependent(*operands, cpu=callback, default=xla_function)


def write_gram(output: np.ndarray, rows: np.ndarray) -> None:
    """Write `rows @ rows.T`, for which NumPy calls `dsyrk`."""
    np.matmul(rows, rows.T, out=output)


def write_inverse_cholesky(output: np.ndarray, square: np.ndarray) -> None:
    """Write the inverse lower Cholesky factor, or NaN if `square` is not positive definite."""
    from scipy.linalg import lapack

    output[...] = square
    _, info = lapack.dpotrf(output.T, overwrite_a=True)
    if info or lapack.dtrtri(output.T, overwrite_c=True)[1]:
        output.fill(np.nan)


def _write_triangular_product(
    output: np.ndarray, lower: np.ndarray, rows: np.ndarray, *, transpose: bool
) -> None:
    from scipy.linalg import blas

    output[...] = rows
    blas.dtrmm(1.0, lower.T, output.T, side=1, trans_a=transpose, overwrite_b=True)


def multiply_triangular(lower: Array, rows: Array, *, transpose: bool = False) -> Array:
    """Return `lower @ rows`, or `lower.T @ rows` if `transpose`. `lower` is lower triangular."""
    return dispatch_to_blas(
        lambda lower, rows: (lower.T if transpose else lower) @ rows,
        partial(_write_triangular_product, transpose=transpose),
        lower,
        rows,
    )
