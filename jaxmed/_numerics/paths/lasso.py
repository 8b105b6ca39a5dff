"""The lasso over any number of columns, on a working set that grows as the path needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmed._numerics.paths import fold_moments
from jaxmed._numerics.paths.penalized_path import Path
from jaxmed._numerics.paths.plain_paths import Limits, gram_paths
from jaxmed._runtime.batching import run_overlapped, stop_if_abandoned
from jaxmed._runtime.blocks import bucket, pad, steps
from jaxmed._runtime.placement import on_host

SEGMENT = 8
N_FOLDS = 10
OPTIMALITY_SLACK = 1e-4
FULLEST_WORKING_SET = 0.75
# Narrower problems are over before threads would help.
LEAST_WIDTH_FOR_THREADS = 256
LANES_OF_ONE_GRAM = 128
NOT_SOLVED = "Some mediators may be near copies of each other. Leave those out, or use mediate."


class Fits(NamedTuple):
    """Of `B` problems, at the first `L` lambdas that all could solve within the limits."""

    coefficients: np.ndarray  # (B, L, P) of the columns, scaled within each problem's rows
    fitted: np.ndarray  # (B, L, N)


def lasso_paths(
    grams: np.ndarray, targets: np.ndarray, starts: np.ndarray, lambdas: np.ndarray, limits: Limits
) -> Path:
    """`gram_paths`, on all cores."""
    count, together = len(targets), 1 if grams.ndim == 3 else LANES_OF_ONE_GRAM
    if count <= together or grams.shape[-1] < LEAST_WIDTH_FOR_THREADS:
        return gram_paths(grams, targets, starts, lambdas, limits)

    def solve(first: int) -> Path:
        lanes = np.arange(first, first + together) % count
        own = grams[first : first + 1] if grams.ndim == 3 else shared
        return jax.device_get(
            gram_paths(own, targets[lanes], starts[lanes], lambdas[lanes], limits)
        )

    with on_host():
        shared = jax.device_put(grams) if grams.ndim == 2 else None
        parts = run_overlapped(solve, range(0, count, together))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)


def left_out_rows(rows: np.ndarray) -> np.ndarray | None:
    """Of the (B, N) sets, as `working_grams` takes them."""
    missing = rows.any(axis=0) & ~rows
    size = bucket(int(missing.sum(axis=1).max()))
    rows = np.stack([pad(np.flatnonzero(own) + 1, size) - 1 for own in missing])
    return rows if missing.any() else None


class WorkingSetLasso(ABC):
    """Minimises u'Ru / 2 - target'u + sum(penalty |u|), where R is the columns' correlation.

    Each of `B` problems has its own rows and target. Every call starts from the last solution.
    """

    first_width, growth_factor = 128, 2

    def __init__(self, is_varying: np.ndarray, limits: Limits) -> None:
        """`is_varying` is (B, P), and false for a column that is constant on a problem's rows."""
        self._is_varying, self._limits = is_varying, limits
        self._last: np.ndarray = np.zeros(is_varying.shape)
        self._columns = np.empty(0, int)

    @abstractmethod
    def _compute_grams(self, columns: np.ndarray) -> np.ndarray:
        """Return the (B, W, W) correlations of the (W,) `columns`."""

    @abstractmethod
    def _compute_fitted(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (B, L, N) fitted values of the working set's (B, L, W) `coefficients`."""

    @abstractmethod
    def _compute_products(self, coefficients: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Return Ru for all columns, as (B, L, P), from `coefficients` or their `fitted` values."""

    def _choose(self, kept: np.ndarray, violations: np.ndarray) -> None:
        """A working set with the `kept` columns, and then those that violate optimality most."""
        width = max(len(self._columns), self.first_width)
        while kept.sum() > FULLEST_WORKING_SET * width:
            width *= self.growth_factor
        self._columns = np.sort(np.lexsort((-violations, ~kept))[:width])
        self._grams = self._compute_grams(self._columns)

    def solve(self, targets: np.ndarray, penalties: np.ndarray) -> Fits:
        """`penalties` is (L, P) or (L, 1). Infinity leaves a column out."""
        targets = np.where(self._is_varying, targets, 0)
        penalties = np.broadcast_to(penalties, (len(penalties), targets.shape[1]))
        kept = self._last.any(axis=0) | ((penalties[0] == 0) & targets.any(axis=0))
        if not len(self._columns):
            self._choose(kept, (np.abs(targets) - penalties[-1]).max(axis=0))
        while True:
            stop_if_abandoned()
            columns = self._columns
            lambdas = np.broadcast_to(
                penalties[:, columns], (len(targets), len(penalties), len(columns))
            )
            path = lasso_paths(
                self._grams, targets[:, columns], self._last[:, columns], lambdas, self._limits
            )
            found, n_solved = np.asarray(path.solutions.coefficients), int(np.min(path.n_solved))
            # A problem that does not converge has no minimum, and nor have the later ones.
            n_solved = int(
                np.asarray(path.solutions.converged)[:, :n_solved].all(0).cumprod().sum()
            )
            fitted = self._compute_fitted(found)
            if len(columns) == targets.shape[1]:
                break
            products = self._compute_products(found, fitted)
            excess = np.abs(targets[:, None] - products) - penalties * (1 + OPTIMALITY_SLACK)
            violations = excess[:, :n_solved].max(axis=(0, 1), initial=-np.inf)
            violated = violations > self._limits.tolerance
            violated[columns] = False
            if not violated.any():
                break
            # What is kept only grows, so the loop ends.
            kept[columns] |= found[:, :n_solved].any(axis=(0, 1))
            kept[np.argmax(np.where(violated, violations, -np.inf))] = True
            self._choose(kept, violations)
        coefficients = np.zeros((len(targets), n_solved, targets.shape[1]))
        coefficients[..., columns] = found[:, :n_solved]
        if n_solved:
            self._last = coefficients[:, -1]
        return Fits(coefficients, fitted[:, :n_solved])

    def follow(
        self, targets: np.ndarray, lambdas: np.ndarray, factors: ArrayLike = 1.0
    ) -> Iterator[Fits]:
        """A segment of decreasing `lambdas` at a time, for as long as the caller asks."""
        for segment in steps(len(lambdas), SEGMENT):
            wanted = segment.stop - segment.start
            filled = np.pad(lambdas[segment], (0, SEGMENT - wanted), "edge")
            fits = Fits(
                *(part[:, :wanted] for part in self.solve(targets, filled[:, None] * factors))
            )
            yield fits
            if fits.fitted.shape[1] < wanted:
                return


class Lasso(WorkingSetLasso):
    """`B` problems with one working set, whose moments are computed on the device."""

    def __init__(self, matrix: Array, rows: np.ndarray, limits: Limits) -> None:
        """`matrix` is (P, N), and `rows` is (B, N) and true for each problem's own."""
        self._matrix, self._left_out = matrix, left_out_rows(rows)
        self.moments = fold_moments.column_moments(matrix, rows / rows.sum(axis=1, keepdims=True))
        super().__init__(np.asarray(self.moments.inverse_scales) > 0, limits)

    def targets(self, outcome: ArrayLike) -> np.ndarray:
        """(B, P) for a regression of the (N,) `outcome`."""
        vectors = np.broadcast_to(outcome, (len(self._last), 1, self._matrix.shape[1]))
        return np.asarray(fold_moments.scaled_products(self._matrix, self.moments, vectors))[:, 0]

    def _compute_grams(self, columns: np.ndarray) -> np.ndarray:
        return np.asarray(
            fold_moments.working_grams(self._matrix, self.moments, columns, self._left_out)
        )

    def _compute_fitted(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(
            fold_moments.fitted_values(self._matrix, self.moments, self._columns, coefficients)
        )

    def _compute_products(self, coefficients: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return np.asarray(fold_moments.scaled_products(self._matrix, self.moments, fitted))


def all_rows(n: int, padded: int) -> np.ndarray:
    return np.arange(padded)[None] < n


def draw_folds(n: int, seed: int) -> np.ndarray:
    """(n,) each row's fold, from 0."""
    return np.random.default_rng(seed).permutation(n) % min(N_FOLDS, n // 2)


def training_rows(folds: np.ndarray, padded: int) -> np.ndarray:
    return pad(folds != np.arange(folds.max() + 1)[:, None], folds.max() + 1, padded)


def is_past_minimum(errors: np.ndarray, patience: int = SEGMENT) -> bool:
    """Whether so many cross-validated errors have followed the least."""
    return bool(np.argmin(errors) < len(errors) - patience)


class CrossValidated(NamedTuple):
    """At the `L` lambdas that were tried. The fits are of all rows."""

    errors: np.ndarray  # (L,) mean squared errors of prediction
    error_se: np.ndarray  # (L,)
    coefficients: np.ndarray  # (L, P)
    squares: np.ndarray  # (L,) residual sums of squares


def lambda_grid(largest: float, ratio: float, size: int = 100) -> np.ndarray:
    return largest * np.geomspace(1, ratio, size)


def score_segments(
    segments: Iterable[tuple[np.ndarray, np.ndarray]], folds: np.ndarray
) -> CrossValidated:
    """Consume `segments` until the error has passed its minimum.

    Each has the (L, P) coefficients on all rows, and (1 + folds, L) residual sums of squares: of
    that fit, and then of each held-out fold.
    """
    sizes = np.bincount(folds)
    squares, coefficients = np.empty((1 + len(sizes), 0)), []
    for segment_coefficients, segment_squares in segments:
        squares = np.hstack([squares, segment_squares])
        coefficients.append(segment_coefficients)
        if is_past_minimum(errors := squares[1:].sum(axis=0) / len(folds)):
            break
    spread = np.average((squares[1:] / sizes[:, None] - errors) ** 2, axis=0, weights=sizes)
    se = np.sqrt(spread / (len(sizes) - 1))
    return CrossValidated(errors, se, np.vstack(coefficients), squares[0])


def cross_validate(
    matrix: Array,
    outcome: np.ndarray,
    folds: np.ndarray,
    lambdas: np.ndarray,
    limits: Limits,
    first_width: int = Lasso.first_width,
) -> CrossValidated:
    """Go down `lambdas` until the error has passed its minimum. `outcome` is (N,).

    The working set starts with `first_width` columns, and each width compiles the solver again.
    """
    everyone, training = all_rows(len(folds), len(outcome)), training_rows(folds, len(outcome))
    rows, scored = np.vstack([everyone, training]), np.vstack([everyone, everyone & ~training])
    lasso = Lasso(matrix, rows, limits)
    lasso.first_width = first_width
    centred = outcome - (rows @ outcome / rows.sum(axis=1))[:, None]
    segments = (
        (coefficients[0], np.sum(((centred[:, None] - fitted) * scored[:, None]) ** 2, axis=2))
        for coefficients, fitted in lasso.follow(lasso.targets(outcome), lambdas)
    )
    return score_segments(segments, folds)


def scaled_rows(columns: np.ndarray, *shape: int) -> tuple[Array, np.ndarray]:
    """(n, k) columns as padded rows of mean 0 and mean square 1, and what they were divided by."""
    centred = columns - columns.mean(axis=0, dtype=float)
    scales = np.sqrt(np.mean(centred**2, axis=0))
    return jax.device_put(pad((centred / scales).T, *shape)), scales
