"""Slice sampling of a few hyperparameters (Neal, 2003)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

MAX_SHRINKS = 30
UNIFORMS_PER_MOVE = 2 + MAX_SHRINKS
_Ends = tuple[Array, Array]


def _shrink(ends: _Ends, uniform: Array) -> tuple[_Ends, Array]:
    """A step within the interval, after what is left of the interval if it is rejected."""
    low, high = ends
    step = low + (high - low) * uniform
    return (jnp.where(step < 0, step, low), jnp.where(step < 0, high, step)), step


def _one_by_one(
    height_at: Callable[[Array], Array], level: Array, ends: _Ends, uniforms: Array
) -> tuple[Array, Array]:
    """The first step that reaches `level`, and its height. If none does, one that does not."""

    def try_next(trial: tuple[Array, _Ends, Array, Array]) -> tuple[Array, _Ends, Array, Array]:
        count, ends, _, _ = trial
        ends, step = _shrink(ends, uniforms[count])
        return count + 1, ends, step, height_at(step)

    first = (jnp.array(0), ends, ends[0], jnp.array(-jnp.inf))
    return lax.while_loop(
        lambda trial: ~(trial[3] >= level) & (trial[0] < len(uniforms)), try_next, first
    )[2:]


def _all_at_once(
    height_at: Callable[[Array], Array], level: Array, ends: _Ends, uniforms: Array
) -> tuple[Array, Array]:
    steps = lax.scan(_shrink, ends, uniforms, unroll=True)[1]
    heights = jax.vmap(height_at)(steps)
    first = jnp.argmax(heights >= level)
    return steps[first], heights[first]


def slice_moves(
    log_density: Callable[[Array], Array],
    position: Array,
    move: Callable[[Array, Array, Array], Array],
    widths: Array,
    uniforms: Array,
    lockstep: bool = False,
) -> Array:
    """Take one slice-sampling step along each of `m` curves in turn.

    An interval is placed at random and only shrunk. Too wide an interval costs one more
    evaluation for each doubling, so nothing needs tuning.

    Parameters
    ----------
    log_density : up to a constant; minus infinity outside the support.
    position : (d,)
    move : from a position, the index of a curve and a step, the new position. Steps along a curve
        must add up and preserve volume.
    widths : (m,), which must not depend on `position`.
    uniforms : (m, UNIFORMS_PER_MOVE)
    lockstep : evaluate all of a step's proposals together, as suits a GPU. The result is the same,
        since each proposal depends only on the earlier ones' being rejected.
    """

    def along(index: Array, current: tuple[Array, Array]) -> tuple[Array, Array]:
        start, height = current
        level = height + jnp.log1p(-uniforms[index, 0])
        low = -widths[index] * uniforms[index, 1]
        search = _all_at_once if lockstep else _one_by_one
        step, proposal_height = search(
            lambda step: log_density(move(start, index, step)),
            level,
            (low, low + widths[index]),
            uniforms[index, 2:],
        )
        proposal = move(start, index, step)
        # Staying put after the last shrink keeps the step reversible.
        accepted = proposal_height >= level
        return jnp.where(accepted, proposal, start), jnp.where(accepted, proposal_height, height)

    return lax.fori_loop(0, len(widths), along, (position, log_density(position)))[0]


def move_coordinate(position: Array, index: Array, step: Array) -> Array:
    """The plain `move`: along one axis."""
    return position + step * (jnp.arange(len(position)) == index)
