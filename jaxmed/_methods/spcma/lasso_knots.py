"""The points at which the path of v'Gv / 2 - c'v + lambda pen(v) bends.

Its sizes change at every step, which suits NumPy and not a compiled kernel.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

GAP = 1e-9


class Knots(NamedTuple):
    lambdas: np.ndarray  # (m,) decreasing and positive
    solutions: np.ndarray  # (m, p)
    is_complete: bool


class _Active:
    """The active columns, their rows of G, and a packed Cholesky factor that grows in place."""

    def __init__(self, gram: np.ndarray, most: int) -> None:
        self._gram, self.columns, self.signs = gram, np.empty(0, int), np.empty(0)
        self.rows, self._packed = np.empty((most, len(gram))), np.empty(most * (most + 1) // 2)

    def add(self, column: int, sign: float) -> None:
        size, new = len(self.columns), self._gram[column, self.columns]
        if size:
            new = linalg.blas.dtpsv(size, self._packed, new, trans=1)
        start = size * (size + 1) // 2
        pivot = max(self._gram[column, column] - new @ new, 1e-14 * self._gram[column, column])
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
        half = linalg.blas.dtpsv(len(vector), self._packed, vector, trans=1)
        return linalg.blas.dtpsv(len(vector), self._packed, half)


def lasso_knots(gram: np.ndarray, target: np.ndarray, max_steps: int) -> Knots:
    """For pen(v) = sum |v|, by the homotopy of Osborne, Presnell and Turlach (2000)."""
    p, active = len(target), _Active(gram, min(len(target), max_steps))
    if not target.any():
        return Knots(np.empty(0), np.empty((0, p)), True)
    column = int(np.argmax(np.abs(target)))
    lambdas, solutions = [abs(target[column])], [np.zeros(p)]
    # Rows of `events`: joining with sign +1, joining with -1, leaving.
    active.add(column, np.sign(target[column]))
    undo, fitted = (2, column), np.zeros(p)
    while len(lambdas) < max_steps:
        line = np.stack([active.solve(target[active.columns]), active.solve(active.signs)])
        slope = line[1] @ active.rows[: len(active.columns)]
        reached = fitted + lambdas[-1] * slope
        events = np.zeros((3, p))
        with np.errstate(divide="ignore", invalid="ignore"):
            events[:2] = (target - reached) / (np.array([[1], [-1]]) - slope)
            events[:2, active.columns], events[2, active.columns] = 0, line[0] / line[1]
        events[undo] = 0
        events[~(events < lambdas[-1] * (1 - GAP))] = 0
        kind, column = divmod(int(np.argmax(events)), p)
        if events[kind, column] <= 0:
            return Knots(np.array(lambdas), np.array(solutions), True)
        lambdas.append(events[kind, column])
        fitted = reached - lambdas[-1] * slope
        solutions.append(np.zeros(p))
        solutions[-1][active.columns] = line[0] - lambdas[-1] * line[1]
        if kind == 2:
            place = int(np.argmax(active.columns == column))
            undo, solutions[-1][column] = (int(active.signs[place] < 0), column), 0
            active.remove(place)
        else:
            undo = (2, column)
            active.add(column, 1 - 2 * kind)
    return Knots(np.array(lambdas), np.array(solutions), False)


def fused_knots(gram: np.ndarray, target: np.ndarray, max_steps: int) -> Knots:
    """For pen(v) = sum |v[j + 1] - v[j]|: the lasso of v's increments, with the first free."""
    summed = gram[::-1, ::-1].cumsum(axis=0).cumsum(axis=1)[::-1, ::-1]
    sums, slopes = target[::-1].cumsum()[::-1], summed[0, 1:] / summed[0, 0]
    first_row = summed[0, 1:]
    left = summed[1:, 1:] - np.outer(first_row, slopes)
    knots = lasso_knots(left, sums[1:] - slopes * sums[0], max_steps)
    first = sums[0] / summed[0, 0] - knots.solutions @ slopes
    return knots._replace(solutions=np.column_stack([first, knots.solutions]).cumsum(axis=1))


def sparse_fused_start(target: np.ndarray, gamma: float) -> float:
    """The least lambda at which v = 0, when pen(v) adds gamma sum |v| to the fused penalty."""
    sums, places = np.append(0, target.cumsum()), np.arange(len(target) + 1)
    inner = (places > 0) & (places < len(target))
    return max(
        np.max(
            np.abs(sums[i + 1 :] - sums[i])
            / (gamma * (places[i + 1 :] - i) + inner[i] + inner[i + 1 :])
        )
        for i in places[:-1]
    )
