"""The (P, N) matrix of residuals: on the device, or made from the raw values as it is needed.

Kernels read it only through `gather` and the block functions, so the same code serves both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Protocol
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._runtime.kernels import kernel

# Up to this many mediators, nothing that is computed for each needs much memory.
MOST_UNBLOCKED = 16_384
# From this many mediators on, a pass over them takes longer than compiling a kernel.
MIN_COLUMNS_OF_LONG_PASS = 65_536
BLOCK_CELLS = 4_000_000
FEWEST_IN_A_BLOCK = 32
# Up to this many fixed terms are subtracted in one pass over a block, without a matrix product.
MAX_FUSED_TERMS = 12


class Source(Protocol):
    def read(self, columns: np.ndarray) -> np.ndarray:
        """(B, n) raw values, or (n, B) if samples are contiguous. Padding may hold any."""


# A kernel takes a source's key as data, so another study of the same size does not recompile it.
SOURCES: WeakValueDictionary[int, Source] = WeakValueDictionary()
_KEYS = count()


def register(source: Source) -> np.int32:
    SOURCES[key := next(_KEYS)] = source
    return np.int32(key)


def _read(key: Array, columns: Array) -> np.ndarray:
    """As 32-bit words, since a callback runs outside the scope that allows float64."""
    return SOURCES[int(key)].read(np.asarray(columns))[..., None].view(np.uint32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Streamed:
    key: Array  # () in `SOURCES`
    inverse_scales: Array  # (P,) 0 for padding
    projections: Array  # (P, k) of the scaled columns on `basis`
    root_weights: Array  # (n,)
    basis: Array  # (k, N) of the fixed terms
    raw_dtype: str = field(metadata={"static": True})
    has_samples_first: bool = field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        return self.inverse_scales.shape[0], self.basis.shape[1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, columns: Array, working: DTypeLike) -> Array:
        shape, dtype = (len(columns), len(self.root_weights)), np.dtype(self.raw_dtype)
        words = (*(shape[::-1] if self.has_samples_first else shape), dtype.itemsize // 4)
        result = jax.ShapeDtypeStruct(words, np.uint32)
        read = jax.pure_callback(
            _read, result, self.key, columns.astype(jnp.int32), vmap_method="sequential"
        )
        raw = lax.bitcast_convert_type(read, dtype).reshape(words[:2])
        # This works in the source's memory order, so that a product absorbs the transposition.
        axis = 0 if self.has_samples_first else 1
        padding = [(0, 0), (0, 0)]
        padding[axis] = (0, self.shape[1] - shape[1])
        # XLA does not vectorise arithmetic that is fused with padding.
        raw = lax.optimization_barrier(jnp.pad(raw, padding))

        def by_column(values: Array) -> Array:
            return jnp.expand_dims(values, axis).astype(working)

        def by_sample(values: Array) -> Array:
            return jnp.expand_dims(values, 1 - axis).astype(working)

        raw = raw.astype(jnp.promote_types(dtype, working))
        scales = jnp.expand_dims(self.inverse_scales[columns], axis).astype(raw.dtype)
        block = ((raw - lax.slice_in_dim(raw, 0, 1, axis=axis)) * scales).astype(working)
        block *= by_sample(jnp.pad(self.root_weights, padding[axis]))
        projections = self.projections[columns]
        if len(self.basis) <= MAX_FUSED_TERMS:
            for projection, term in zip(projections.T, self.basis, strict=True):
                block -= by_column(projection) * by_sample(term)
        else:
            factors = projections.astype(working), self.basis.astype(working)
            block -= jnp.einsum("bk,kn->nb" if self.has_samples_first else "bk,kn->bn", *factors)
        block = lax.optimization_barrier(block.astype(self.dtype))
        return block.T if self.has_samples_first else block


Matrix = Array | Streamed


def _block_width(size: int, n_padded: int) -> int:
    most = max(BLOCK_CELLS // n_padded, FEWEST_IN_A_BLOCK)
    return math.gcd(size, 1 << most.bit_length() - 1)


def gather(matrix: Matrix, columns: Array) -> Array:
    """(Q, N) rows, as exact as they would be stored."""
    if not isinstance(matrix, Streamed):
        return matrix[columns]
    pieces = jnp.reshape(columns, (-1, _block_width(len(columns), matrix.shape[1])))
    return lax.map(lambda piece: matrix.rows(piece, jnp.float64), pieces).reshape(len(columns), -1)


gathered = kernel(gather)


def take_samples(values: Array, samples: Array) -> Array:
    """`values[..., samples]`. Indexing would lay them out by sample, which slows later steps."""
    each = jnp.broadcast_to(samples, (*values.shape[:-1], len(samples)))
    return jnp.take_along_axis(values, each, axis=-1, mode="promise_in_bounds")


def gather_samples(matrix: Matrix, columns: Array, samples: Array) -> Array:
    """Return the (Q, H) elements of the mediators `columns` and the `samples`."""
    if isinstance(matrix, Streamed):
        return take_samples(gather(matrix, columns), samples)
    return matrix.at[columns[:, None], samples].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def fold_blocks(
    function: Callable[..., Any],
    start: Any,
    matrix: Matrix,
    *aligned: Array,
    least_width: int = 0,
    max_columns: int | None = None,
) -> Any:
    """`lax.scan` over (B, N) blocks: `function` takes the carry, a block, and parts of (..., P).

    A stored matrix of up to `least_width` mediators is one block. No block starts at or beyond
    the index `max_columns`.
    """
    size, n_padded = matrix.shape
    if not isinstance(matrix, Streamed) and size <= least_width:
        carry, output = function(start, matrix, *aligned)
        return carry, jax.tree.map(lambda part: part[None], output)
    width = _block_width(size, n_padded)

    def of_block(carry: Any, first: Array) -> Any:
        if isinstance(matrix, Streamed):
            block = matrix.rows(first + jnp.arange(width), jnp.float32)
        else:
            block = lax.dynamic_slice_in_dim(matrix, first, width)
        parts = (lax.dynamic_slice_in_dim(whole, first, width, -1) for whole in aligned)
        return function(carry, block, *parts)

    return lax.scan(of_block, start, jnp.arange(0, max_columns or size, width))


def map_blocks(function: Callable[..., Any], matrix: Matrix, *aligned: Array) -> Any:
    """Stack the outputs of `function` for each (B, N) block, and its parts of (..., P) arrays."""
    return fold_blocks(
        lambda _, *parts: (None, function(*parts)),
        None,
        matrix,
        *aligned,
        least_width=MOST_UNBLOCKED,
    )[1]


@kernel
def row_products(matrix: Matrix, vectors: Array) -> Array:
    """(V, P) of the (V, N) `vectors` with every row."""
    return joined(map_blocks(partial(inner_products, vectors.astype(matrix.dtype)), matrix))


@kernel
def row_sums(matrix: Matrix, coefficients: Array) -> Array:
    """(V, N) of the rows times (V, P) `coefficients`."""

    def add(total: Array, block: Array, own: Array) -> tuple[Array, None]:
        return total + own.astype(block.dtype) @ block, None

    start = jnp.zeros((len(coefficients), matrix.shape[1]))
    return fold_blocks(add, start, matrix, coefficients, least_width=MOST_UNBLOCKED)[0]


def joined(stacked: Array) -> Array:
    """From (blocks, ..., B) to (..., P)."""
    return jnp.moveaxis(stacked, 0, -2).reshape(*stacked.shape[1:-1], -1)
