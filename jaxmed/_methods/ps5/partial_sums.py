"""The partial-sum test of one split (section 3.2 of the paper).

Equation 5 is the null hypothesis that every product alpha_j beta_j is zero. With T_j the size of
the j-th product, the statistic PS_k is the sum of T_j^gamma over the k largest of them.
Each has a Monte Carlo p-value p_k, from normal draws of the alphas and betas whose products are
centred. The Cauchy combination of p_1 to p_q is the split's global p-value.
"""

import threading
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._methods.ps5.rules import Settings
from jaxmed._methods.ps5.sorting import sort_descending
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.xla import as_one_function

# A chunk of this many draws stays in a CPU's cache.
CHUNK = 512
CHUNKS_TOGETHER = 20


class Products(NamedTuple):
    """A split's `Q` products alpha_j beta_j, in units of their two standard errors."""

    alpha_z: ArrayLike  # (Q,)
    beta_z: ArrayLike  # (Q,)
    unit: ArrayLike  # (Q,) the product of the two standard errors; 0 for padding
    alpha_root: ArrayLike  # (Q, Q) times its transpose, the correlation of the alphas
    beta_root: ArrayLike  # (Q, Q)
    twins: ArrayLike | None  # (Q,) each product's twin, or itself; None if the study has none


def _joined(values: Array, twins: ArrayLike | None) -> Array:
    """(Q, draws), in which twins count as one term."""
    if twins is None:
        return values
    order = (jnp.asarray(twins) - jnp.arange(len(values)))[:, None]
    return jnp.where(order != 0, (values + values[twins]) * (order > 0), values)


def _count(
    gamma: float, lockstep: bool, normals: Array, n_draws: ArrayLike, products: Products
) -> Array:
    alpha, beta, unit, alpha_root, beta_root = (jnp.asarray(a, jnp.float32) for a in products[:5])
    # Relative to the largest product, powers cannot underflow where it matters.
    largest = jnp.max(jnp.abs(alpha * beta * unit))
    unit = unit / jnp.where(largest > 0, largest, 1)

    def power(values: Array) -> Array:
        terms = jnp.abs(_joined(values * unit[:, None], products.twins))
        return terms ** (int(gamma) if gamma.is_integer() else gamma)

    # PS_1 to PS_q.
    observed = jnp.cumsum(lax.top_k(power((alpha * beta)[:, None])[:, 0], len(unit))[0])
    width = normals.shape[-1]

    def partial_sums(terms: Array) -> Array:
        # On a CPU this is several times faster than `cumsum`.
        start = jnp.zeros(width, jnp.float32)
        return lax.scan(lambda total, row: (total + row,) * 2, start, sort_descending(terms))[1]

    def count_chunk(chunk: tuple[Array, Array]) -> Array:
        draws, start = chunk
        alpha_error, beta_error = alpha_root @ draws[0], beta_root @ draws[1]
        # (alpha + e)(beta + f) - alpha beta = e (beta + f) + alpha f
        centred = alpha_error * (beta[:, None] + beta_error) + alpha[:, None] * beta_error
        real = start + jnp.arange(width) < n_draws
        terms = power(centred)

        def count() -> Array:
            sums = (partial_sums if lockstep else as_one_function(partial_sums))(terms)
            return (sums >= observed[:, None]).astype(jnp.float32) @ real.astype(jnp.float32)

        if lockstep:
            return count()
        # Against a strong signal, bounds show without sorting that no draw reaches it.
        totals = jnp.ones(len(terms), jnp.float32) @ terms
        bounds = jnp.minimum(jnp.max(totals), jnp.max(terms) * jnp.arange(1, len(terms) + 1))
        return lax.cond(jnp.all(bounds < 0.999 * observed), lambda: jnp.zeros_like(observed), count)

    starts = jnp.arange(len(normals)) * width
    counts = lax.map(
        count_chunk, (normals, starts), batch_size=CHUNKS_TOGETHER if lockstep else None
    )
    return jnp.sum(counts.astype(jnp.int64), axis=0)


@partial(kernel, static_argnames=("gamma", "lockstep"))
def count_exceedances(
    products: Products, normals: Array, n_draws: ArrayLike, *, gamma: float, lockstep: bool
) -> Array:
    """(batch, Q): in how many draws each split's k-th partial sum reaches the observed one.

    `normals` is (chunks, 2, Q, draws a chunk); each split gives them its own covariance.
    A draw is alpha* beta* less its exact mean, alpha beta, as in section 3.2 of the PS5 paper.
    """
    count = partial(_count, gamma, lockstep)
    return share_lanes(count, (normals, n_draws), products, lockstep=lockstep)


class Normals:
    """The Monte Carlo draws, which all splits and exposures share."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_slots: dict[int, Array] = {}
        self._lock = threading.Lock()

    def has_slots(self, slots: int) -> bool:
        return slots in self._by_slots

    def for_slots(self, slots: int) -> Array:
        with self._lock:
            if slots not in self._by_slots:
                chunks = -(-self._settings.n_draws // CHUNK)
                # The splits use the seed with their index; this stream is apart from all of them.
                stream = np.random.SeedSequence(self._settings.seed, spawn_key=[0])
                shape = (chunks, 2, slots, CHUNK)
                require_memory(8.0 * np.prod(shape), f"n_draws={self._settings.n_draws:,}")
                draws = np.random.default_rng(stream).standard_normal(shape, np.float32)
                self._by_slots[slots] = jax.device_put(draws)
            return self._by_slots[slots]
