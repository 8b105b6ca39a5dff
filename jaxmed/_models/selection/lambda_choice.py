"""Which solution of a penalised path is kept, and where the path ends."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

N_LAMBDAS = 100
# For each mediator in the fit. A path that is about to find many real effects stays within this.
NEAR_LEAST = 1.5
USUAL_EXCESS = 4.0


class PathRule(NamedTuple):
    """The least BIC wins, among the fits that compete before the path ends.

    With more mediators than rows the BIC falls without end, by fitting noise. So a large fit must
    also do well by the extended BIC, which charges for the search among mediators.
    """

    lambda_ratio: ArrayLike  # the last lambda of the grid over the first
    tolerance: ArrayLike  # of coordinate descent, in standard deviations of the outcome,
    relative_tolerance: ArrayLike  # or as a share of lambda, whichever is larger
    refresh_every: ArrayLike  # iterations that one local quadratic of a likelihood serves
    efficiency: ArrayLike  # the effective share of the rows, under sampling weights
    capacity: ArrayLike  # the rows, or the events, that a fit can use up
    free_size: ArrayLike  # the BIC charges nothing for this many mediators
    plain_size: ArrayLike  # a larger fit competes only if its extended BIC is the least so far
    search_size: ArrayLike  # a larger fit ends the path unless its extended BIC is near the least
    max_size: ArrayLike  # a larger fit ends the path,
    patience: ArrayLike  # as does a BIC above its least by the penalty of this many mediators


class Criteria(NamedTuple):
    """They are relative to the empty fit's."""

    step: Array  # the index on the grid of lambdas
    bic: Array  # infinite for a fit that does not compete
    least_bic: Array
    least_extended_bic: Array


def lambda_at(rule: PathRule, lambda_max: Array, step: Array) -> Array:
    return (lambda_max * rule.lambda_ratio ** (step / (N_LAMBDAS - 1))).astype(lambda_max.dtype)


def judge(
    rule: PathRule, n_rows: Array, n_columns: Array, last: Criteria, misfit: Array, size: Array
) -> tuple[Criteria, Array]:
    """Give the next solution's criteria, and say whether the path ends without it."""
    dtype = last.bic.dtype
    penalty, charged = jnp.log(n_rows), jnp.maximum(size - rule.free_size, 0)
    bic = misfit * rule.efficiency + penalty * charged
    # Chen and Chen's (2008) term with gamma = 1/2, by log C(p, q) <= q log(e p / q). It is raised
    # as the fit uses up the rows, because noise then explains a larger share of what is left.
    search_penalty = (1 + jnp.log(n_columns / jnp.maximum(size, 1))) / jnp.maximum(
        1 - size / rule.capacity, 0.01
    )
    # Gamma rises to 1 as the mediators outnumber the rows by more.
    search_penalty *= jnp.clip(jnp.log(n_columns / n_rows) / jnp.log(USUAL_EXCESS), 1, 2)
    extended_bic = bic + search_penalty * size
    excess = extended_bic - last.least_extended_bic
    competes = (size <= rule.plain_size) | (excess <= 0)
    criteria = Criteria(
        step=last.step + 1,
        bic=jnp.where(competes, bic, jnp.inf).astype(dtype),
        least_bic=jnp.minimum(last.least_bic, bic).astype(dtype),
        least_extended_bic=jnp.minimum(last.least_extended_bic, extended_bic).astype(dtype),
    )
    ended = (
        (criteria.step >= N_LAMBDAS)
        | (size > rule.max_size)
        | ((size > rule.search_size) & (excess > NEAR_LEAST * size))
        | (bic > last.least_bic + penalty * rule.patience)
    )
    return criteria, ended
