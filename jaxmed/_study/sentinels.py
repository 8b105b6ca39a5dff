"""Finding numbers such as -999 that stand for a missing value, but were not declared."""

from collections.abc import Callable, Collection

import numpy as np
from scipy import special

from jaxmed.errors import InputError

_SIZES = np.array(
    [10**digits - 1 for digits in range(1, 10)]
    + [int(digit * length) for digit in "78" for length in (2, 3, 4)]
    + [97, 98, 997, 998, 9997, 9998, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
)
# The last is what R's missing integer becomes in other programs.
SENTINELS = np.concatenate([_SIZES, -_SIZES, [-1, -7, -8, -(2**31)]])
# Counts have real 9s and 99s among their outliers. They pass unless they are this improbable.
CHANCE = 0.01
MOST_COMPARED = 500


def among(values: np.ndarray, codes: Collection[float] | np.ndarray) -> np.ndarray:
    """Compared in the precision of `values`, in which 99.9 may have been rounded."""
    return np.isin(values, np.array(list(codes)).astype(values.dtype))


def is_far_outside(value: float, others: np.ndarray) -> bool:
    """Beyond the `others` by half their range, or set off from them by being the only negative."""
    others = np.unique(others[np.isfinite(others)])
    if len(others) < 2:
        return False
    gap = max(others[0] - value, value - others[-1])
    # One step beyond a scale is the next point of that scale.
    if gap <= 2 * np.diff(others).min():
        return False
    return bool(gap > (others[-1] - others[0]) / 2 or value < 0 <= others[0])


def far_sentinels(column: np.ndarray, real: Collection[float]) -> list[float]:
    """The sentinels that lie far outside the rest of `column`, but for the `real` ones."""
    is_suspect = among(column, SENTINELS) & ~among(column, real)
    rest = column[~is_suspect & ~np.isnan(column)]
    suspects = np.unique(column[is_suspect]).tolist()
    # Nearest first: a -1 that belongs to the scale widens it for the next.
    centre, far = np.median(rest) if len(rest) else 0, []
    for value in sorted(suspects, key=lambda value: abs(value - centre)):
        if is_far_outside(value, rest):
            far.append(value)
        else:
            rest = np.append(rest, value)
    return far[::-1]


def _is_by_chance(value: float, n_found: int, values: np.ndarray, extremes: np.ndarray) -> bool:
    """Whether other columns have so many outliers of that size that some would equal `value`."""
    ratio, step = extremes / value, 1 if value == round(value) else 0.1
    on_grid = np.isclose(extremes / step, np.rint(extremes / step), rtol=1e-7, atol=0)
    near = np.argwhere((ratio > 0.5) & (ratio < 2) & on_grid & ~among(extremes, SENTINELS))
    compared = near[:: 1 + len(near) // MOST_COMPARED]
    outliers = [
        is_far_outside(extremes[side, j], values[:, j][values[:, j] != extremes[side, j]])
        for side, j in compared
    ]
    expected = np.mean(outliers or [False]) * len(near) * step / (1.5 * abs(value))
    # Small sentinels are many, and one of them will be several times too frequent.
    return bool(special.pdtrc(n_found - 1, expected) > CHANCE ** min(n_found, 2))


def refuse_sentinels(
    values: np.ndarray,
    extremes: np.ndarray,
    real: Collection[float],
    locate: Callable[[int, int], str],
) -> None:
    """`extremes` (2, p) are the least and greatest values, and `locate` names a row and column."""
    columns: dict[float, list[int]] = {}
    is_suspect = among(extremes, SENTINELS) & ~among(extremes, real)
    for column in np.flatnonzero(is_suspect.any(axis=0)).tolist():
        for value in far_sentinels(values[:, column], real):
            columns.setdefault(value, []).append(column)
    for value, found in columns.items():
        if not _is_by_chance(value, len(found), values, extremes):
            row = int(np.argmax(values[:, found[0]] == value))
            text = f"{value:.10g}" if value == round(value) else f"{value:.6g}"
            raise InputError(
                f"{locate(row, found[0])} is {text}, far outside the other values, and looks like "
                f"a code for a missing value. If it is one, pass missing_values=[{text}] "
                f"(--missing-values={text}). If it was measured, pass real_values=[{text}] "
                f"(--real-values={text})."
            )
