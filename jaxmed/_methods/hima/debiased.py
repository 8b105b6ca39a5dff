"""Each column's lasso on the others, which removes a lasso's bias."""

from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._numerics.paths import lasso
from jaxmed._numerics.paths.fold_moments import Moments, column_moments, working_grams
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.kernels import kernel
from jaxmed.errors import InputError

TOLERANCE = 1e-5
TUNING_TOLERANCE = 1e-3
# The error that is averaged over this many columns has its minimum where that of all has.
MOST_TUNING_COLUMNS = 128
# Wider problems are solved in float32, as memory limits their speed.
WIDEST_EXACT = 512


def nodewise_paths(
    gram: Array | np.ndarray,
    targets: np.ndarray,
    lambdas: np.ndarray,
    tolerance: float = TOLERANCE,
    starts: np.ndarray | None = None,
) -> np.ndarray:
    """(B, L, W) for `B` target columns, at `lambdas` that broadcast to that shape."""
    width = len(gram)
    gram = np.asarray(gram, np.float32 if width > WIDEST_EXACT else None)
    correlations = gram[targets]
    is_target = (np.arange(width) == targets[:, None])[:, None]
    penalties = np.where(is_target, np.inf, lambdas)
    starts = np.zeros_like(correlations) if starts is None else starts
    path = lasso.lasso_paths(gram, correlations, starts, penalties, Limits(tolerance, width))
    # In tuning, a rough solution is judged by its own error.
    if tolerance <= TOLERANCE and not np.all(path.solutions.converged):
        raise InputError(
            f"The regressions of the mediators on each other do not converge. {lasso.NOT_SOLVED}"
        )
    return np.asarray(path.solutions.coefficients)


def correlations(block: Array, n: int) -> Array:
    moments = column_moments(block, lasso.all_rows(n, block.shape[1]) / n)
    return working_grams(block, moments, np.arange(len(block)))[0]


def tune_nodewise(block: Array, k: int, folds: np.ndarray) -> float:
    """The one lambda, for all `k` columns, with the least cross-validated error."""
    block, rows = block.astype(np.float32), lasso.training_rows(folds, block.shape[1])
    moments = column_moments(block, rows / rows.sum(axis=1, keepdims=True))
    held_out, count = lasso.left_out_rows(rows), min(k, MOST_TUNING_COLUMNS)
    assert held_out is not None
    grams = np.asarray(working_grams(block, moments, np.arange(len(block)), held_out))
    targets = np.arange(count) * k // count
    others = np.abs(grams[0])[~np.eye(len(block), dtype=bool)]
    lambdas = lasso.lambda_grid(others.max(), 0.01, 6 * lasso.SEGMENT)
    last, errors = np.zeros((len(rows), count, len(block)), np.float32), np.empty(0)
    for segment in steps(len(lambdas), lasso.SEGMENT):

        def fold_errors(fold: int, segment: slice = segment) -> Array:
            found = nodewise_paths(
                grams[fold], targets, lambdas[segment, None], TUNING_TOLERANCE, last[fold]
            )
            last[fold] = found[:, -1]
            return nodewise_errors(
                block, jax.tree.map(itemgetter(fold), moments), held_out[fold], targets, found
            )

        errors = np.append(errors, np.sum(run_overlapped(fold_errors, range(len(rows))), axis=0))
        if lasso.is_past_minimum(errors, lasso.SEGMENT // 2):
            break
    return float(lambdas[np.argmin(errors)])


class Debiased(NamedTuple):
    beta: np.ndarray  # (W,) NaN for padding
    unit_se: np.ndarray  # (W,) for a noise variance of 1


def debiased_lasso(
    block: Array, outcome: np.ndarray, n: int, initial: np.ndarray, nodewise_lambda: float
) -> tuple[Debiased, float]:
    """For a (W, N) `block` of mean square 1. Also gives the `initial` fit's sum of squares."""
    gram, residuals = correlations(block, n), outcome - initial @ np.asarray(block)
    nodewise = nodewise_paths(gram, np.arange(len(block)), np.full((1, 1), nodewise_lambda))[:, 0]
    found = jax.device_get(debias(block, nodewise, initial, residuals))
    return Debiased(*found), float(residuals @ residuals)


@kernel
def debias(block: Array, nodewise: Array, initial: Array, residuals: Array) -> tuple[Array, Array]:
    """The (W,) estimates, and their errors for a noise variance of 1.

    Row j of the (W, W) `nodewise` has the coefficients of the other columns for column j.
    """
    scores = block - nodewise.astype(block.dtype) @ block
    with_own_column = jnp.sum(scores * block, axis=1)
    errors = jnp.sqrt(jnp.sum(scores**2, axis=1)) / jnp.abs(with_own_column)
    return initial + scores @ residuals / with_own_column, errors


@kernel
def nodewise_errors(
    block: Array, fold: Moments, held_out: Array, targets: Array, coefficients: Array
) -> Array:
    """(L,) squared errors on (H,) `held_out` rows, for the (B, L, W) fits of `B` target columns.

    Rows of -1 are padding. `fold` has the training rows' moments.
    """
    rows = (
        (block[:, held_out] - fold.means[:, None]) * fold.inverse_scales[:, None] * (held_out >= 0)
    )
    errors = jnp.sum((rows[targets, None] - coefficients @ rows) ** 2, axis=2)
    inverse = fold.inverse_scales[targets]
    return jnp.where(inverse > 0, inverse**-2, 0) @ errors
