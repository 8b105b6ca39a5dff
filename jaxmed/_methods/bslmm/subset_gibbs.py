"""Gibbs moves over which of `k` regressors are in a normal linear model.

Every coefficient is integrated out. Goodnight's sweep operator keeps each regressor's Bayes factor
at hand: reading one costs O(1), and adding or removing a regressor costs O(k^2).

In `lockstep`, as suits a GPU, the same moves take more arithmetic and fewer trips of loops.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmed._numerics.linalg.inverse_root import inverse_root

# exp(600) is finite, and as good as certainty.
LARGEST_EXPONENT = 600.0
STEPS_IN_A_TRIP = 3
# The regressors that `build_tableau` includes in one pass over the matrix, which limits its speed.
FLIPS_PER_PASS = 4


class Tableau(NamedTuple):
    """The posterior precision and score of all `k` coefficients, swept on the included ones.

    Attributes
    ----------
    matrix : (k, k)
        Among included regressors, minus the posterior covariance. The diagonal is not kept here.
    diagonal : (k,)
        Minus the posterior variance of an included regressor; for another, the precision that it
        would have once included.
    score : (k,)
        The posterior mean of an included regressor; for another, its precision times that mean.
    """

    matrix: Array
    diagonal: Array
    score: Array

    @property
    def included(self) -> Array:
        return self.diagonal < 0

    @property
    def covariance(self) -> Array:
        """(k, k) of the included coefficients, with zeros for the others."""
        swept = jnp.where(jnp.eye(len(self.score), dtype=bool), self.diagonal, self.matrix)
        return jnp.where(self.included & self.included[:, None], -swept, 0.0)


_Progress = tuple[Tableau, Array]


def _after_flip(tableau: Tableau, index: Array, row: Array) -> tuple[Array, Array, Array]:
    """The row that flipping a regressor eliminates, then the new diagonal and score.

    `row` is the regressor's current row of the matrix.
    """
    pivot, score = tableau.diagonal[index], tableau.score[index]
    is_pivot = jnp.arange(len(tableau.score)) == index
    row = jnp.where(is_pivot, pivot - jnp.sign(pivot), row)
    return (
        row,
        jnp.where(is_pivot, -1 / pivot, tableau.diagonal - row**2 / pivot),
        jnp.where(is_pivot, score / jnp.abs(pivot), tableau.score - row * (score / pivot)),
    )


def _flip_several(tableau: Tableau, indices: Array, count: Array | int) -> tuple[Tableau, Array]:
    """Flip the first `count` of a few `indices` in turn, with one update of the matrix.

    A flip includes an excluded regressor, and the reverse. Also return the product of the pivots.
    """
    size = len(indices)

    def eliminate(turn: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        rows, inverse_pivots, diagonal, score = carry
        index = indices[turn]
        row = tableau.matrix[index]
        for earlier in range(size - 1):
            row -= rows[earlier, index] * inverse_pivots[earlier] * rows[earlier]
        row, *vectors = _after_flip(Tableau(tableau.matrix, diagonal, score), index, row)
        return rows.at[turn].set(row), inverse_pivots.at[turn].set(1 / diagonal[index]), *vectors

    initial = (jnp.zeros((size, len(tableau.score))), jnp.zeros(size), *tableau[1:])
    rows, inverse_pivots, diagonal, score = lax.fori_loop(0, count, eliminate, initial)
    update = sum(map(jnp.outer, rows, rows * inverse_pivots[:, None]))
    pivot_product = 1 / jnp.where(jnp.arange(size) < count, inverse_pivots, 1).prod()
    return Tableau(tableau.matrix - update, diagonal, score), pivot_product


def _flip(tableau: Tableau, index: Array) -> Tableau:
    """Include the regressor if it is excluded, and the reverse."""
    row, diagonal, score = _after_flip(tableau, index, tableau.matrix[index])
    return Tableau(tableau.matrix - jnp.outer(row, row / tableau.diagonal[index]), diagonal, score)


def _first(mask: Array) -> Array:
    """The first true position, or the length if there is none."""
    return jnp.min(jnp.where(mask, jnp.arange(len(mask)), len(mask)))


def _repeat(
    step: Callable[[_Progress], _Progress], start: _Progress, end: Array | int, lockstep: bool
) -> Tableau:
    """Until the count beside the tableau reaches `end`."""

    def several_steps(state: _Progress) -> _Progress:
        for _ in range(STEPS_IN_A_TRIP):
            state = jax.tree.map(partial(jnp.where, state[1] < end), step(state), state)
        return state

    return lax.while_loop(lambda state: state[1] < end, several_steps if lockstep else step, start)[
        0
    ]


def _swept_at_once(empty: Tableau, included: Array) -> tuple[Tableau, Array]:
    precision = jnp.where(jnp.eye(len(included), dtype=bool), empty.diagonal, empty.matrix)
    root = inverse_root(precision, included)
    # Minus the identity in the included columns gives each block of the swept matrix its sign.
    whitened = root @ jnp.where(included, -jnp.eye(len(included)), precision)
    matrix = jnp.where(included | included[:, None], 0, precision) - whitened.T @ whitened
    score = jnp.where(included, 0, empty.score) - (root @ empty.score) @ whitened
    log_determinant = -2 * jnp.sum(jnp.log(jnp.where(included, jnp.diag(root), 1)))
    return Tableau(matrix, jnp.diag(matrix), score), log_determinant


def build_tableau(
    gram: Array, score: Array, prior_variances: Array, included: Array, lockstep: bool = False
) -> tuple[Tableau, Array]:
    """From X'X (k, k) and X'y (k,) of a regression with unit noise variance.

    Also gives the log determinant of the included coefficients' posterior precision. LAPACK would
    be no faster at these sizes, and its idle threads take time from other chains.
    """
    empty = Tableau(gram, jnp.diagonal(gram) + 1 / prior_variances, score)
    if lockstep:
        return _swept_at_once(empty, included)
    count, pass_limit = included.sum(), -(-len(included) // FLIPS_PER_PASS)
    order = jnp.nonzero(included, size=pass_limit * FLIPS_PER_PASS)[0].reshape(pass_limit, -1)

    def include(turn: Array, built: tuple[Tableau, Array]) -> tuple[Tableau, Array]:
        flip_count = jnp.minimum(FLIPS_PER_PASS, count - turn * FLIPS_PER_PASS)
        tableau, pivot_product = _flip_several(built[0], order[turn], flip_count)
        return tableau, built[1] + jnp.log(pivot_product)

    return lax.fori_loop(0, -(-count // FLIPS_PER_PASS), include, (empty, jnp.array(0.0)))


def log_evidence(diagonal: Array, score: Array) -> Array:
    """Log Bayes factors for inclusion given the rest, less their term -log(prior variance) / 2."""
    size = jnp.abs(diagonal)
    return (score**2 / size - jnp.sign(diagonal) * jnp.log(size)) / 2


def gibbs_sweep(
    tableau: Tableau, offsets: Array, uniforms: Array, lockstep: bool = False
) -> Tableau:
    """Redraw every indicator in turn.

    `offsets` (k,) are the prior log odds less half the log prior variance: infinite to hold an
    indicator. Only a flip changes the state, so the loop jumps from one flip to the next.
    """
    positions = jnp.arange(len(offsets))
    thresholds = jnp.where(jnp.isinf(offsets), 0.0, jax.scipy.special.logit(uniforms)) - offsets

    def next_flip(tableau: Tableau, last: Array | int) -> Array:
        wanted = log_evidence(tableau.diagonal, tableau.score) > thresholds
        return _first((wanted != tableau.included) & (positions > last))

    def flip(state: _Progress) -> _Progress:
        flipped = _flip(*state)
        return flipped, next_flip(flipped, state[1])

    return _repeat(flip, (tableau, next_flip(tableau, -1)), len(offsets), lockstep)


def _draw_index(weights: Array, uniform: Array, lockstep: bool) -> Array:
    """Return an index with probability proportional to `weights`, by inversion."""
    if lockstep:
        positions = jnp.arange(len(weights))
        cumulative = jnp.where(positions <= positions[:, None], weights, 0.0).sum(axis=1)
        return _first(cumulative > uniform * cumulative[-1])
    return lax.while_loop(
        lambda search: (search[1] >= 0) & (search[0] < len(weights) - 1),
        lambda search: (search[0] + 1, search[1] - weights[search[0] + 1]),
        (jnp.array(-1), uniform * weights.sum()),
    )[0]


def relocate(tableau: Tableau, offsets: Array, uniforms: Array, lockstep: bool = False) -> Tableau:
    """Take each included regressor out, and draw its successor from all that are then excluded.

    This Gibbs step keeps the model's size, and so moves between correlated regressors without
    passing through the unlikely models that hold both or neither. `uniforms` is (k, 3).
    """
    size = len(offsets)
    positions = jnp.arange(size)
    movable = tableau.included & jnp.isfinite(offsets)
    n_movable = movable.sum()
    # The turns must be in random order: an order by position would depend on the state.
    order = jnp.argsort(jnp.where(movable, uniforms[:, 0], 2.0))

    def odds_of_moving(tableau: Tableau, turn: Array) -> Array:
        leaving = order[turn]
        _, diagonal, score = _after_flip(tableau, leaving, tableau.matrix[leaving])
        exponents = offsets + score**2 / (2 * diagonal)
        relative = jnp.minimum(exponents - exponents[leaving], LARGEST_EXPONENT)
        odds = jnp.exp(relative) * jnp.sqrt(diagonal[leaving] / diagonal)
        return jnp.where(tableau.included, 0.0, odds)

    def stays(search: tuple[Array, Array]) -> Array:
        turn, odds = search
        total = odds.sum()
        return (turn < n_movable) & ~(uniforms[turn, 1] * (1 + total) < total)

    def next_mover(tableau: Tableau, first_turn: Array) -> tuple[Array, Array]:
        if lockstep:
            odds = jax.vmap(partial(odds_of_moving, tableau))(positions)
            turn = _first(~jax.vmap(stays)((positions, odds)) & (positions >= first_turn))
            return turn, odds[turn]

        def advance(search: tuple[Array, Array]) -> tuple[Array, Array]:
            return search[0] + 1, odds_of_moving(tableau, search[0] + 1)

        return lax.while_loop(stays, advance, (first_turn - 1, jnp.zeros(size)))

    def move(state: _Progress) -> _Progress:
        tableau, first_turn = state
        turn, odds = next_mover(tableau, first_turn)
        pair = jnp.stack([order[turn], _draw_index(odds, uniforms[turn, 2], lockstep)])
        if lockstep:
            moved = _flip(_flip(tableau, pair[0]), pair[1])
            return jax.tree.map(partial(jnp.where, turn < n_movable), moved, tableau), turn + 1
        return _flip_several(tableau, pair, jnp.where(turn < n_movable, 2, 0))[0], turn + 1

    return _repeat(move, (tableau, jnp.array(0)), n_movable, lockstep)


def draw_coefficients(tableau: Tableau, perturbation: Array) -> Array:
    """A draw of the included coefficients (k,), with zeros for the others.

    `perturbation` (k,) is normal with the unswept precision matrix as its covariance, which spares
    a Cholesky factor.
    """
    noise = (tableau.covariance * perturbation).sum(axis=1)
    return jnp.where(tableau.included, tableau.score + noise, 0.0)
