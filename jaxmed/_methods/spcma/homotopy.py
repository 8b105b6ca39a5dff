"""The homotopy of Osborne, Presnell and Turlach (2000) on a working set of columns.

Its sizes change at every step, which suits NumPy and not a compiled kernel.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

GAP = 1e-9


class ReducedProblem(NamedTuple):
    """Minimise v'Gv / 2 - (target + lambda target_slope)'v + lambda sum |v|, over `W` columns."""

    gram: np.ndarray  # (W, W)
    target: np.ndarray  # (W,)
    target_slope: np.ndarray  # (W,)
    min_pivots: np.ndarray  # (W,) lower bounds on the squared diagonal of a Cholesky factor


class Knot(NamedTuple):
    """A point at which `column` joins or leaves the active set."""

    lambda_: float
    solution: np.ndarray
    signs: np.ndarray  # of the active columns below this knot, and 0 for the others
    column: int
    sign: float  # with which `column` joined or left


class _Active:
    """The active columns, their rows of G, and a packed Cholesky factor that grows in place."""

    def __init__(self, gram: np.ndarray, min_pivots: np.ndarray) -> None:
        size, self._min_pivots = len(gram), min_pivots
        self._gram, self.columns, self.signs = gram, np.empty(0, int), np.empty(0)
        self.rows, self._packed = np.empty((size, size)), np.empty(size * (size + 1) // 2)

    def add(self, column: int, sign: float) -> None:
        size, new = len(self.columns), self._gram[column, self.columns]
        if size:
            new = linalg.blas.dtpsv(size, self._packed, new, trans=1)
        start = size * (size + 1) // 2
        pivot = max(self._gram[column, column] - new @ new, self._min_pivots[column])
        self._packed[start : start + size + 1] = np.append(new, np.sqrt(pivot))
        self.rows[size] = self._gram[column]
        self.columns, self.signs = np.append(self.columns, column), np.append(self.signs, sign)

    def remove(self, place: int) -> None:
        size = len(self.columns)
        triangle = linalg.lapack.dtpttr(size, self._packed[: size * (size + 1) // 2])[0]
        triangle = linalg.qr_delete(
            np.eye(size, order="F"),
            triangle,
            place,
            which="col",
            check_finite=False,
            overwrite_qr=True,
        )[1]
        self._packed[: size * (size - 1) // 2] = linalg.lapack.dtrttp(triangle[:-1])[0]
        self.rows[place : size - 1] = self.rows[place + 1 : size]
        self.columns, self.signs = np.delete(self.columns, place), np.delete(self.signs, place)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        if not len(vector):
            return vector
        half = linalg.blas.dtpsv(len(vector), self._packed, vector, trans=1)
        return linalg.blas.dtpsv(len(vector), self._packed, half)


def iter_knots(problem: ReducedProblem, start: Knot, gradient: np.ndarray) -> Iterator[Knot]:
    """Yield the knots below `start`, at which the loss has the negative gradient `gradient`.

    The last has a lambda of 0: it is the end of the path, and its signs and column are stale.
    """
    size, knot, active = len(gradient), start, _Active(problem.gram, problem.min_pivots)
    for index in np.flatnonzero(start.signs).tolist():
        active.add(index, start.signs[index])
    boundaries = np.array([[1.0], [-1.0]])
    while True:
        columns = active.columns
        intercept = active.solve(problem.target[columns])
        direction = active.solve(active.signs - problem.target_slope[columns])
        slope = problem.target_slope + direction @ active.rows[: len(columns)]
        gradient_at_zero = gradient - knot.lambda_ * slope
        # Rows of `events`: joining with sign +1, joining with -1, leaving.
        events = np.zeros((3, size))
        with np.errstate(divide="ignore", invalid="ignore"):
            events[:2] = gradient_at_zero / (boundaries - slope)
            events[:2, columns], events[2, columns] = 0, intercept / direction
        # Rounding must not reverse the previous event.
        events[2 if knot.signs[knot.column] else int(knot.sign < 0), knot.column] = 0
        events[~(events < knot.lambda_ * (1 - GAP))] = 0
        kind, column = divmod(int(np.argmax(events)), size)
        lambda_, solution, signs = max(events[kind, column], 0), np.zeros(size), knot.signs.copy()
        solution[columns] = intercept - lambda_ * direction
        if not lambda_:
            yield knot._replace(lambda_=0.0, solution=solution)
            return
        gradient = gradient_at_zero + lambda_ * slope
        if kind == 2:
            sign, signs[column], solution[column] = signs[column], 0, 0
            active.remove(int(np.argmax(columns == column)))
        else:
            sign = signs[column] = 1 - 2 * kind
            active.add(column, sign)
        yield (knot := Knot(lambda_, solution, signs, column, sign))
