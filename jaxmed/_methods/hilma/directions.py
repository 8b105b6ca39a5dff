"""Projection directions: sparse v with |Rv - target| at most tau, for a correlation matrix R."""

from typing import NamedTuple

import numpy as np
from jax import Array

from jaxmed._numerics.paths.fold_moments import fitted_values, scaled_products, working_grams
from jaxmed._numerics.paths.lasso import NOT_SOLVED, Lasso, all_rows
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._runtime.blocks import bucket, pad
from jaxmed.errors import InputError, JaxmedError

GROWTH = 1.25
TOLERANCE = 1e-6
SLACK = 1e-6
MOST_COLUMNS = 512


class Direction(NamedTuple):
    weights: np.ndarray  # (K,) v
    score: np.ndarray  # (N,) the columns, summed with those weights
    tau: float


class Directions:
    """For the rows of a (K, N) matrix, of which `n` columns are not padding."""

    def __init__(self, matrix: Array, n: int, max_size: int) -> None:
        self._matrix, self._rows = matrix, all_rows(n, matrix.shape[1])
        self._limits = Limits(TOLERANCE, max_size)
        self._moments = Lasso(matrix, self._rows, self._limits).moments

    def of_least_variance(self, target: np.ndarray, tau: float, factors: np.ndarray) -> Direction:
        """At `tau`, or at the least multiple by powers of 1.25 that a sparse direction reaches.

        Each column's bound is tau times its factor, so a factor of 0 makes it exact.
        """
        largest = max(np.abs(target).max(), tau)
        taus = tau * GROWTH ** np.arange(np.ceil(np.log(largest / tau) / np.log(GROWTH)), -1, -1)
        found = None
        lasso = Lasso(self._matrix, self._rows, self._limits)
        for bound in taus:
            fits = lasso.solve(target[None], bound * factors[None])
            if not fits.fitted.size:
                break
            found = Direction(
                fits.coefficients[0, 0], fits.fitted[0, 0] * self._rows[0], float(bound)
            )
        if found is None:
            raise InputError(f"No projection direction was found. {NOT_SOLVED}")
        return found

    def _applied(self, columns: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scores of (L, W) weights on these columns, and R times those weights."""
        scores = fitted_values(self._matrix, self._moments, columns, vectors[None])
        products = scaled_products(self._matrix, self._moments, scores)
        return np.asarray(scores)[0] * self._rows, np.asarray(products)[0]

    def gaps(self, direction: Direction, target: np.ndarray) -> np.ndarray:
        products = scaled_products(self._matrix, self._moments, direction.score[None, None])
        return np.abs(np.asarray(products)[0, 0] - target)

    def of_least_sum(self, start: Direction, target: np.ndarray, usable: np.ndarray) -> Direction:
        """The least sum of |v| at the same tau: a linear program that grows until it is optimal."""
        from scipy import optimize

        members = np.flatnonzero(start.weights)
        while size := len(members):
            columns = pad(members, bucket(size, smallest=64))
            gram = np.asarray(working_grams(self._matrix, self._moments, columns))[0, :size, :size]
            solved = optimize.linprog(
                np.repeat([1, 1, 0], size),
                A_eq=np.hstack([gram, -gram, np.eye(size)]),
                b_eq=target[members],
                bounds=[(0, None)] * (2 * size) + [(-start.tau, start.tau)] * size,
                options={"presolve": False},
            )
            if not solved.success:
                raise JaxmedError(f"The projection direction was not found: {solved.message}")
            weights = solved.x[:size] - solved.x[size : 2 * size]
            vectors = pad(np.stack([weights, solved.eqlin.marginals]), 2, len(columns))
            scores, (primal, dual) = self._applied(columns, vectors)
            excess = np.maximum(np.abs(primal - target) / start.tau, np.abs(dual)) * usable
            excess[members] = 0
            worst = np.argsort(-excess)[: max(size // 2, 16)]
            if excess[worst[0]] <= 1 + SLACK:
                dense = np.zeros(len(target))
                dense[members] = weights
                return Direction(dense, scores[0], start.tau)
            # Columns that nearly violate would be the next round's violators.
            members = np.union1d(members, worst[excess[worst] > 0.9])
        return start
