"""Each of `T` mediators' correlated neighbours, and what is left of it after them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.rules import ESTIMATOR
from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.linalg.matrix import MOST_UNBLOCKED, Matrix, fold_blocks, gather, take_samples
from jaxmed._runtime.kernels import kernel

# Of a local regression. It is just above the rounding of float32 products.
RIDGE = 2e-6
N_SINGLE = 16


class Neighbours(NamedTuple):
    """`M` slots for each mediator: itself, then its neighbours from the closest."""

    members: Array  # (T, M)
    correlations: Array  # (T, M) 1 for itself, and 0 for an empty slot


class Search(NamedTuple):
    """What is the same for every mediator. Correlations are taken on `R` of the rows."""

    rows: Array | None  # (R,); None if the matrix holds the `unit_samples` already
    present: Array  # (R,)
    factors: Array  # (F, R) orthonormal on these rows, or zero
    cuts: Array  # (M - 1,) the correlation that the k-th closest neighbour needs


def _weighted_sum(
    rows_of: Callable[[Array], Array], found: Neighbours, first: Array | int
) -> Array:
    """(T, ...) over the slots from `first`, up to the last that any mediator fills."""

    def add(slot: Array, total: Array) -> Array:
        rows = rows_of(found.members[:, slot])
        return total + found.correlations[:, slot, None].astype(rows.dtype) * rows

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(rows_of, found.members[:, 0]))
    return lax.fori_loop(first, jnp.max(jnp.sum(found.correlations != 0, axis=1)), add, zeros)


def _strongest(keys: Array, count: int, *values: Array) -> list[Array]:
    places = lax.top_k(keys, count)[1]
    return [jnp.take_along_axis(own, places, axis=1) for own in values]


def _units(block: Array, search: Search) -> Array:
    if search.rows is None:
        return block
    sample = block if len(search.rows) == block.shape[1] else take_samples(block, search.rows)
    sample = jnp.clip(sample, -ESTIMATOR.clip, ESTIMATOR.clip).astype(jnp.float32) * search.present
    sample -= jnp.sum(sample, axis=1, keepdims=True) / jnp.sum(search.present) * search.present
    return sample * lax.rsqrt(jnp.sum(sample**2, axis=1, keepdims=True) + 1e-6)


@kernel
def unit_samples(matrix: Matrix, search: Search) -> Array:
    """(P, R) every mediator on the search's rows: clipped, centred and of length 1."""
    stacked = fold_blocks(lambda _, block: (None, _units(block, search)), None, matrix)[1]
    return stacked.reshape(len(matrix), -1)


@partial(kernel, static_argnames="max_columns")
def refine_neighbours(
    matrix: Matrix,
    search: Search,
    known: Neighbours,
    given_factors: Array,
    *,
    max_columns: int | None,
) -> Neighbours:
    """Take the mediators that correlate with the sum of each one and its `known` neighbours.

    A weak module shows more clearly in that sum than in any member. Where (T,) `given_factors` is
    true, correlations are partial ones, given the factors. With `max_columns`, only about so many
    of the first mediators are candidates.
    """
    size = known.members.shape[1]

    def inverse_lengths(rows: Array) -> Array:
        """Of unit rows, once the factors are gone."""
        return lax.rsqrt(jnp.maximum(1 - jnp.sum((rows @ search.factors.T) ** 2, axis=1), 1e-4))

    def member_rows(columns: Array) -> Array:
        rows = _units(gather(matrix, columns), search)
        return rows * jnp.where(given_factors, inverse_lengths(rows), 1)[:, None]

    sums = _weighted_sum(member_rows, known, 0)
    sums -= ((sums @ search.factors.T) * given_factors[:, None]) @ search.factors

    least = jnp.min(search.cuts) * jnp.linalg.norm(sums, axis=1, keepdims=True)

    def keep_closest(best: list[Array], block: Array, numbers: Array) -> tuple[list[Array], None]:
        rows = _units(block, search)
        products = sums @ rows.T * jnp.where(given_factors[:, None], inverse_lengths(rows), 1)
        # What no cut would pass is set to zero, which makes the largest faster to find.
        products = jnp.hstack([best[0], jnp.where(jnp.abs(products) > least, products, 0)])
        places = lax.top_k(jnp.abs(products), size)[1]
        earlier = jnp.take_along_axis(best[1], jnp.minimum(places, size - 1), axis=1)
        members = jnp.where(places < size, earlier, numbers[0] + places - size)
        return [jnp.take_along_axis(products, places, axis=1), members], None

    start = [jnp.zeros_like(known.correlations), jnp.zeros_like(known.members)]
    numbers = jnp.arange(len(matrix), dtype=known.members.dtype)
    closest, _ = fold_blocks(
        keep_closest, start, matrix, numbers, least_width=MOST_UNBLOCKED, max_columns=max_columns
    )
    products, found = closest

    # A known member must correlate with the sum of the others.
    is_same = (found[:, :, None] == known.members[:, None]) & (products != 0)[..., None]
    own = jnp.sum(is_same * known.correlations[:, None], axis=2)
    others = jnp.sum(sums**2, axis=1, keepdims=True) - 2 * own * products + own**2
    correlations = (products - own) * lax.rsqrt(jnp.maximum(others, 1e-6))
    # One that passes the strictest cut by itself stays, ahead of the rest.
    stays = jnp.abs(known.correlations) > search.cuts[0]
    correlations = jnp.where(jnp.abs(own) > search.cuts[0], 0, jnp.clip(correlations, -1, 1))
    keys = jnp.hstack([stays * (1 + jnp.abs(known.correlations)), jnp.abs(correlations)])
    keys, members, correlations = _strongest(
        keys.at[:, 0].set(3),
        size,
        keys,
        jnp.hstack([known.members, found]),
        jnp.hstack([known.correlations, correlations]),
    )
    # Step up, as Benjamini and Hochberg do: all that are closer than one that passes.
    count = jnp.max((keys[:, 1:] > search.cuts) * jnp.arange(1, size), axis=1, keepdims=True)
    return Neighbours(members, correlations * (jnp.arange(size) <= count))


@kernel
def local_residuals(
    matrix: Matrix, factors: Factors, found: Neighbours, n_rows: Array, n_single: Array
) -> tuple[Array, Array]:
    """(T, N) each mediator's residual on its neighbours, and on the factors without itself.

    The first `n_single` slots are fitted one by one, and the rest as one sum. Also gives the
    (T, N_SINGLE) weights of those slots in its beta, of which the first is the variance
    inflation factor.
    """
    single = (jnp.arange(N_SINGLE) < n_single) & (found.correlations[:, :N_SINGLE] != 0)
    rest = _weighted_sum(lambda columns: gather(matrix, columns), found, n_single)
    slots = jnp.pad(found.members[:, :N_SINGLE], ((0, 0), (0, 1)))
    rows = gather(matrix, slots.ravel()).reshape(*slots.shape, -1).at[:, -1].set(rest)
    used = jnp.pad(single, ((0, 0), (0, 1)), constant_values=True)
    loadings = (rows @ factors.scores.T).astype(float) * used[..., None]
    gram = (rows @ rows.mT).astype(float) * (used[:, None] & used[..., None])
    gram -= loadings @ loadings.mT
    identity = jnp.eye(N_SINGLE + 1)
    gram += RIDGE * identity * jnp.maximum(gram, n_rows)
    # The residual's product is 1 with the mediator, 0 with each neighbour, and with each factor
    # the mediator's weight in it.
    weights = inner_products(rows[:, 0], factors.probes)
    targets = identity[0] - jnp.einsum("tkf,tf->tk", loadings, weights)
    solved = jnp.linalg.solve(gram, targets[..., None])[..., 0] * n_rows
    of_factors = weights * n_rows - jnp.einsum("tk,tkf->tf", solved, loadings)
    residuals = jnp.einsum("tk,tkn->tn", solved.astype(rows.dtype), rows)
    residuals += of_factors.astype(rows.dtype) @ factors.scores
    scales = jnp.sum(residuals * rows[:, 0], axis=1) / jnp.sum(residuals**2, axis=1)
    return residuals * scales[:, None], solved[:, :-1]
