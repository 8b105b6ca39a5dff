"""A regression in the eigenbasis of M M', where a dense normal effect has diagonal covariance.

The one square matrix has the smaller of `n` and `p` as its side, so it is never larger than M.
On a CPU, a large one is decomposed in float32, and again in float64 if it is ill-conditioned.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxmed._models.chains.standardised import AdjustedMediators, blocks
from jaxmed._numerics.linalg.gram import Values, add_gram, eigendecompose, rotate_rows
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.placement import on_accelerator

# A smaller Gram matrix takes under 0.1 s in float64.
MIN_FLOAT32_SIZE = 512
# The rounding error of an eigenvalue is at most about eps times the largest one, and far less for
# the small ones. At this condition number, that bound is 1% of the smallest eigenvalue.
MAX_FLOAT32_CONDITION = 0.01 / np.finfo(np.float32).eps
# LAPACK's eigenvectors are column-major, and a panel of this width is transposed within the cache.
_TRANSPOSE_WIDTH = 64


class Rotation(NamedTuple):
    """`r` coordinates that keep every inner product among the mediators and `v` other vectors.

    Attributes
    ----------
    mediators : (p, r) float32, with orthogonal columns.
    eigenvalues : (r,) the squared lengths of those columns.
    vectors : (v, r)
    gram : (p, p) of the mediators if `n > p` on a CPU, and otherwise None.
    """

    mediators: np.ndarray
    eigenvalues: np.ndarray
    vectors: np.ndarray
    gram: Values | None = None


class _Eigenbasis(NamedTuple):
    """`gram` is M M' if `n <= p`, and otherwise M'M. On an accelerator it has been donated."""

    gram: Values
    eigenvalues: np.ndarray
    eigenvectors: Values


def _decompose_gram(mediators: AdjustedMediators, dtype: DTypeLike) -> _Eigenbasis:
    n, p = mediators.raw.shape
    gram: Values = np.zeros((min(n, p),) * 2, dtype)
    for part in blocks(max(n, p), min(n, p)):
        if n <= p:
            gram = add_gram(gram, mediators.block(columns=part, dtype=dtype))
        else:
            gram = add_gram(gram, mediators.block(rows=part, dtype=dtype).T)
    return _Eigenbasis(gram, *eigendecompose(gram))


def _compute_eigenbasis(mediators: AdjustedMediators, allow_float32: bool) -> _Eigenbasis:
    """As `_decompose_gram`, in float32 if that resolves every eigenvalue that is not zero."""
    n, p = mediators.raw.shape
    null_count = max(0, min(n, p) - (n - mediators.basis.shape[1]))
    # For n > p the outcome is divided by the singular values, so none may be zero.
    if allow_float32 and min(n, p) >= MIN_FLOAT32_SIZE and (n <= p or not null_count):
        basis = _decompose_gram(mediators, np.float32)
        if basis.eigenvalues[-1] < MAX_FLOAT32_CONDITION * basis.eigenvalues[null_count]:
            basis.eigenvalues[:null_count] = 0
            return basis
        del basis
    return _decompose_gram(mediators, np.float64)


def _rotate_wide(mediators: AdjustedMediators, vectors: np.ndarray, basis: _Eigenbasis) -> Rotation:
    n, p = mediators.raw.shape
    eigenvectors = jax.device_put(basis.eigenvectors)
    rotated = np.empty((p, n), np.float32)
    for part in blocks(p, n):
        block = mediators.block(columns=part, dtype=eigenvectors.dtype)
        rotated[part] = rotate_rows(block.T, eigenvectors)
    return Rotation(rotated, basis.eigenvalues, vectors @ np.asarray(eigenvectors))


def _rotate_tall(mediators: AdjustedMediators, vectors: np.ndarray, basis: _Eigenbasis) -> Rotation:
    eigenvalues, eigenvectors = basis.eigenvalues, np.asarray(basis.eigenvectors)
    p, lengths = len(eigenvalues), np.sqrt(eigenvalues)
    # Unlike a matrix product, einsum makes no float64 copy of float32 eigenvectors.
    projections = np.einsum("vi,ij->vj", mediators.compute_cross_products(vectors), eigenvectors)
    inside = projections / np.where(lengths > 0, lengths, np.inf)
    # What the mediators do not span needs only as many coordinates as there are vectors.
    squares, directions = np.linalg.eigh(vectors @ vectors.T - inside @ inside.T)
    outside = directions * np.sqrt(np.maximum(squares, 0))
    rotated = np.zeros((p, p + len(vectors)), np.float32)
    for columns in steps(p, _TRANSPOSE_WIDTH):
        rotated[:, columns] = eigenvectors[:, columns] * lengths[columns]
    eigenvalues, gram = (
        np.pad(eigenvalues, (0, len(vectors))),
        None if on_accelerator() else basis.gram,
    )
    return Rotation(rotated, eigenvalues, np.hstack([inside, outside]), gram)


def count_coordinates(mediators: AdjustedMediators, vector_count: int) -> int:
    """Return the `r` of a rotation with `vector_count` vectors."""
    n, p = mediators.raw.shape
    return n if n <= p else p + vector_count


def rotate(
    mediators: AdjustedMediators, vectors: np.ndarray, *, allow_float32: bool = True
) -> Rotation:
    """Rotate the mediators together with `vectors` (v, n), which are adjusted likewise."""
    n, p = mediators.raw.shape
    # Four float64 squares for the eigendecomposition; later three float32 copies of the result.
    side = min(n, p)
    require_memory(max(32 * side**2, 12 * side * p), "BSLMM")
    eigenbasis = _compute_eigenbasis(mediators, allow_float32 and not on_accelerator())
    return (_rotate_wide if n <= p else _rotate_tall)(mediators, vectors, eigenbasis)


def rotate_with_directions(
    mediators: AdjustedMediators, exposure: np.ndarray
) -> tuple[Rotation, np.ndarray]:
    """For an outcome that changes: the exposure's rotation, and its (r, n) orthonormal axes."""
    n, p = mediators.raw.shape
    rotation = rotate(mediators, exposure[None], allow_float32=False)
    # Below this share of the largest eigenvalue, float32 cannot give the axis back.
    kept = rotation.eigenvalues > 1e-8 * rotation.eigenvalues.max()
    rotated, eigenvalues = rotation.mediators[:, kept], rotation.eigenvalues[kept]
    axes = np.zeros((len(eigenvalues) + 1, n))
    for part in blocks(p, n):
        axes[:-1] += (rotated[part] / eigenvalues).T @ mediators.block(columns=part).T
    outside = exposure - (axes @ exposure) @ axes
    if outside @ outside > 1e-8 * (exposure @ exposure):
        axes[-1] = outside / np.linalg.norm(outside)
    rotated = np.pad(rotated, ((0, 0), (0, 1)))
    return Rotation(rotated, np.append(eigenvalues, 0), (axes @ exposure)[None]), axes
