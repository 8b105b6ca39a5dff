"""Means and quantiles of many quantities, in memory that does not grow with the draws.

The posterior of a coefficient is often a narrow spike near zero beside a lump far from it. Each
quantity therefore gets a histogram whose bins are fine near zero and near its own centre, and
widen geometrically away from both. Exact zeros have their own bin, so no quantile has the wrong
sign.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._runtime.kernels import kernel

N_BINS = 256
# The bins then reach thousands of standard deviations to either side.
_BIN_WIDTH = 0.12
# How much narrower than the whole distribution a spike at zero can be and still be resolved.
_SPIKE_RATIO = 30.0
_BISECTIONS = 48
_SEARCH_RANGE = 40.0


class Histograms(NamedTuple):
    """Of `q` quantities.

    Attributes
    ----------
    centre, spread : (q,) float32, from pilot draws.
    counts : (q, N_BINS) int32
    sums : (q,) float64
    """

    centre: Array
    spread: Array
    counts: Array
    sums: Array


def _asinh(values: Array) -> Array:
    # Faster than `jnp.arcsinh`; its absolute error is what matters here.
    return jnp.sign(values) * jnp.log(jnp.abs(values) + jnp.sqrt(values**2 + 1))


def _bin_scale(values: Array, centre: Array, spread: Array) -> Array:
    """An increasing map that keeps zero, and takes the edges of bins to whole numbers."""
    near_zero = _asinh(values * (_SPIKE_RATIO / spread)) / 2
    near_centre = _asinh((values - centre) / spread) + _asinh(centre / spread)
    return (near_zero + near_centre) / _BIN_WIDTH


def _zero_bin(centre: Array, spread: Array) -> Array:
    """Where zero falls when the centre is in the middle bin."""
    return N_BINS // 2 - jnp.round(_bin_scale(centre, centre, spread))


def empty_histograms(pilot: Array) -> Histograms:
    """Lay out the bins from `pilot` draws (q, t), which are not counted."""
    centre, spread = pilot.mean(axis=1), pilot.std(axis=1)
    spread = jnp.where(spread > 0, spread, jnp.where(centre == 0, 1.0, jnp.abs(centre)))
    counts = jnp.zeros((len(pilot), N_BINS), jnp.int32)
    return Histograms(centre, spread, counts, jnp.zeros(len(pilot)))


def add_draws(histograms: Histograms, draws: Array) -> Histograms:
    """Count `draws` (q, t)."""
    centre, spread = histograms.centre[:, None], histograms.spread[:, None]
    distance = jnp.maximum(1, jnp.ceil(jnp.abs(_bin_scale(draws, centre, spread))))
    bins = jnp.clip(_zero_bin(centre, spread) + jnp.sign(draws) * distance, 0, N_BINS - 1)
    counts = histograms.counts.at[jnp.arange(len(draws))[:, None], bins.astype(jnp.int32)].add(1)
    return histograms._replace(counts=counts, sums=histograms.sums + draws.sum(1, dtype=float))


@kernel
def quantiles(histograms: Histograms, levels: tuple[float, ...]) -> Array:
    """(q, len(levels)), interpolated within a bin. Beyond the bins' reach they are infinite."""
    counts = histograms.counts
    ranks = counts.sum(axis=1, keepdims=True) * jnp.array(levels)

    def pass_bin(index: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        below, place = found
        count = counts[:, index, None]
        inside = (below < ranks) & (ranks <= below + count)
        return below + count, jnp.where(inside, index + (ranks - below) / count - 1, place)

    _, place = lax.fori_loop(0, N_BINS, pass_bin, (jnp.zeros_like(ranks), jnp.zeros_like(ranks)))
    centre, spread = histograms.centre[:, None], histograms.spread[:, None]
    # The zero bin takes up (-1, 0] of this scale, and none of the asinh one.
    from_zero = place - _zero_bin(centre, spread)
    target = jnp.where(from_zero > 0, from_zero, jnp.minimum(from_zero + 1, 0))

    def bisect(index: Array, guess: Array) -> Array:
        error = _bin_scale(spread * jnp.sinh(guess), centre, spread) - target
        return guess - jnp.sign(error) * _SEARCH_RANGE * 0.5 ** (index + 1.0)

    values = spread * jnp.sinh(lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros_like(target)))
    values = jnp.where(jnp.sign(values) == jnp.sign(target), values, 0.0)
    return jnp.where(place <= 0, -jnp.inf, jnp.where(place > N_BINS - 2, jnp.inf, values))
