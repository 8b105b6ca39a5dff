"""Gram matrices and their eigenvectors."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmed._numerics.linalg.triangular import dispatch_to_blas, write_gram
from jaxmed._numerics.linalg.tridiagonal import decompose_by_tridiagonalisation
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import on_accelerator

type Values = Array | np.ndarray

LEAST_TILE, MOST_TILES = 512, 8


def inner_products(vectors: Array, rows: Array) -> Array:
    """(..., P) of the (..., N) `vectors` with the (P, N) `rows`.

    On a CPU, XLA multiplies up to three times faster with the larger matrix on the left.
    """
    flat = vectors.reshape(-1, vectors.shape[-1])
    products = lax.optimization_barrier(rows @ flat.T).T if len(rows) > len(flat) else flat @ rows.T
    return products.reshape(*vectors.shape[:-1], len(rows))


def gram_matrix(rows: Array) -> Array:
    """Return `rows @ rows.T`."""
    return dispatch_to_blas(_compute_tiled_gram, write_gram, rows)


def _compute_tiled_gram(rows: Array) -> Array:
    """`rows @ rows.T`. XLA does not see the symmetry, so a large one is made of tiles."""
    size = len(rows)
    count = min(size // LEAST_TILE, MOST_TILES)
    if count < 3:
        return rows @ rows.T
    width = -(-size // count)

    def fill(gram: Array, corner: tuple[Array, Array]) -> tuple[Array, None]:
        first, second = (lax.dynamic_slice_in_dim(rows, start, width) for start in corner)
        tile = first @ second.T
        gram = lax.dynamic_update_slice(gram, tile, corner)
        return lax.dynamic_update_slice(gram, tile.T, corner[::-1]), None

    corners = tuple(np.minimum(width * index, size - width) for index in np.tril_indices(count))
    return lax.scan(fill, jnp.zeros((size, size), rows.dtype), corners)[0]  # type: ignore[arg-type]


# Smaller eigenvalues, relative to the largest, are rounding error.
_RANK_TOLERANCE = 1e-12
# A smaller matrix takes SciPy under 0.1 s.
MIN_STAGED_SIZE = 512


@partial(kernel, donate_argnames="gram")
def _add_gram(gram: Array, rows: Array) -> Array:
    return gram + gram_matrix(rows)


def add_gram(gram: Values, rows: Values) -> Values:
    """`gram` (s, s), which is used up, plus the inner products of `rows` (s, b), in its dtype.

    On a CPU, BLAS is twice as fast at this as XLA, and three times as fast at the eigenvectors.
    """
    if on_accelerator():
        # Waiting keeps blocks from piling up in the queue.
        return _add_gram(gram, rows).block_until_ready()
    rows = np.asarray(rows, gram.dtype)
    products = rows @ rows.T
    return np.add(gram, products, out=products)


@partial(kernel, donate_argnames="gram")
def _eigendecompose(gram: Array) -> tuple[Array, Array]:
    return jnp.linalg.eigh(gram, symmetrize_input=False)


def eigendecompose(gram: Values) -> tuple[np.ndarray, Values]:
    """Eigenvalues (s,), with rounding error set to zero, and eigenvectors as columns (s, s)."""
    if on_accelerator():
        values, vectors = _eigendecompose(gram)
    elif len(gram) >= MIN_STAGED_SIZE:
        values, vectors = decompose_by_tridiagonalisation(np.asarray(gram))
    else:
        from scipy.linalg import eigh

        values, vectors = eigh(gram, driver="evd", check_finite=False)
    values = np.asarray(values, float)
    return np.where(values > _RANK_TOLERANCE * values[-1], values, 0.0), vectors


@kernel
def rotate_rows(rows: Array, eigenvectors: Array) -> Array:
    """`rows` (b, s) in the new basis, narrowed only afterwards."""
    return (rows @ eigenvectors).astype(jnp.float32)
