"""The outcome model on all samples: the factors, and the mediators that predict the outcome."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.outcome_model import OutcomeModel, fit_on_all_rows
from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.sizes import spare_rows
from jaxmed._models.subsets import everyone_in
from jaxmed._numerics.linalg.matrix import Matrix, gather, joined, map_blocks
from jaxmed._numerics.regression.marginal import residualise
from jaxmed._numerics.regression.sandwich import Clusters, variance_of_sum
from jaxmed._runtime.batching import stop_if_abandoned
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.kernels import kernel

WORKING_SET = 256
LEAST_NEW_VARIATION = 1e-4


class Steps(NamedTuple):
    columns: Array  # (W,) in the order in which they entered
    n_added: Array  # () of those that pay
    scores: Array  # (P,) each mediator's z with the residuals from before these steps


class _Sweep(NamedTuple):
    gram: Array  # (W, W) given those that have entered
    cross: Array  # (W,) with the residuals
    squares: Array  # () of the residuals
    order: Array  # (W,)
    step: Array
    gain: Array  # in twice the log likelihood, less the penalties
    best_gain: Array
    best_step: Array


@kernel
def step_forward(
    matrix: Matrix,
    model: OutcomeModel,
    clusters: Clusters | None,
    is_open: Array,
    penalty: Array,
    room: Array,
) -> Steps:
    """Add up to `room` of the (P,) open mediators, from a working set of the most promising."""
    residuals, n_rows = model.rows.residuals, model.gram[0, 0]
    scores = residuals if model.rows.scales is None else residuals * model.rows.scales
    products = joined(map_blocks(lambda block: block @ scores, matrix))
    keys = jnp.where(is_open, jnp.abs(products), -1).astype(jnp.float32)
    columns = lax.top_k(keys, min(WORKING_SET, len(matrix)))[1]
    block = model.scaled(gather(matrix, columns)) * is_open[columns, None]
    block = residualise(block, model.rows.basis)
    gram = (block @ block.T).astype(float)
    # Weights, clusters and heavy tails spread every statistic by about the same factor.
    robust = jnp.sum(variance_of_sum(block * residuals, clusters))
    penalty *= jnp.maximum(robust / (model.noise * jnp.trace(gram)), 1)

    def enter(last: _Sweep) -> _Sweep:
        left = jnp.diag(last.gram)
        drops = jnp.where(left > LEAST_NEW_VARIATION * n_rows, last.cross**2 / left, 0)
        best = jnp.argmax(drops)
        statistic = drops[best] / model.noise
        if not model.has_known_noise:
            share = jnp.minimum(drops[best] / last.squares, 1 - 1e-6)
            statistic = -(model.df - last.step - 1) * jnp.log1p(-share)
        along, gain = last.gram[best] / left[best], last.gain + statistic - penalty
        return _Sweep(
            gram=last.gram - jnp.outer(along, last.gram[best]),
            cross=last.cross - along * last.cross[best],
            # Below this share, float32 products cannot measure what is left.
            squares=jnp.maximum(last.squares - drops[best], 1e-4 * squares),
            order=last.order.at[last.step].set(columns[best]),
            step=last.step + 1,
            gain=gain,
            best_gain=jnp.fmax(gain, last.best_gain),
            best_step=jnp.where(gain > last.best_gain, last.step + 1, last.best_step),
        )

    def goes_on(last: _Sweep) -> Array:
        has_room = last.step < jnp.minimum(room, len(columns))
        return has_room & (last.gain > last.best_gain - ESTIMATOR.selection_patience * penalty)

    zero, first, squares = jnp.zeros(()), jnp.int32(0), jnp.sum(residuals.astype(float) ** 2)
    cross = (block @ residuals).astype(float)
    start = _Sweep(gram, cross, squares, columns, first, zero, zero, first)
    end = lax.while_loop(goes_on, enter, start)
    return Steps(end.order, end.best_step, products / jnp.sqrt(model.noise * n_rows))


USUAL_SLOTS = 128
MOST_PREDICTORS = 1024


class Predictors(NamedTuple):
    columns: np.ndarray  # (q,) in the order in which they entered
    model: OutcomeModel
    mediated: np.ndarray  # (N,) the part of its prediction that comes from the mediators


def selection_penalty(n_mediators: int) -> float:
    """The squared z of the luckiest of so many null mediators (Foster and George, 1994)."""
    return 2 * np.log(max(n_mediators, 2))


def most_predictors(residualised: Residualised) -> int:
    study = residualised.study
    each = ESTIMATOR.rows_per_predictor if study.events is None else ESTIMATOR.events_per_predictor
    return min(spare_rows(study) // each, study.n_mediators, MOST_PREDICTORS)


def fit_predictors(
    residualised: Residualised, factors: Factors, columns: np.ndarray, *, restrained: bool = True
) -> Predictors:
    # One size serves most selections, so that a growing model compiles nothing.
    usual = min(bucket(most_predictors(residualised), smallest=32), USUAL_SLOTS)
    slots = bucket(len(columns), smallest=usual, steps_per_doubling=1 + 15 * (len(columns) > 1024))
    model, mediated = fit_on_all_rows(
        residualised.matrix,
        residualised.terms,
        residualised.outcome,
        everyone_in(residualised),
        factors,
        pad(columns, slots),
        np.arange(slots) < len(columns),
        np.bool_(restrained),
    )
    return Predictors(columns, model, np.asarray(mediated))


def select_predictors(
    residualised: Residualised, factors: Factors
) -> tuple[Predictors, np.ndarray]:
    """By forward selection. Also gives each mediator's (p,) z with the final residuals."""
    matrix, p = residualised.matrix, residualised.study.n_mediators
    columns, penalty = np.empty(0, int), np.float64(selection_penalty(p))
    while True:
        stop_if_abandoned()
        predictors = fit_predictors(residualised, factors, columns)
        is_open = np.arange(len(matrix)) < p
        is_open[columns] = False
        room = np.int32(most_predictors(residualised) - len(columns))
        added, count, scores = jax.device_get(
            step_forward(
                matrix, predictors.model, residualised.terms.clusters, is_open, penalty, room
            )
        )
        if not count:
            return predictors, scores[:p]
        columns = np.append(columns, added[:count])
