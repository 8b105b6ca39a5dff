"""Orthonormal bases of the regressions' designs, which no unit or offset affects."""

from collections.abc import Sequence

import numpy as np

# Shares of a variable's variance that other variables leave unexplained.
REDUNDANT = 1e-10
EXPLAINED = 1e-6


def rounding_noise(magnitude: np.ndarray | float, n: int, dtype: np.dtype) -> np.ndarray:
    """The sum of squares that rounding alone gives `n` values of this size."""
    return n * np.square(2 * float(np.finfo(dtype).eps) * np.asarray(magnitude, dtype=np.float64))


def is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= 4 * np.finfo(values.dtype).eps * np.abs(values).max())


def project_out(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The residuals of `values` (n, ...) on an orthonormal `basis`."""
    return values - basis @ (basis.T @ values)


def new_direction(basis: np.ndarray, values: np.ndarray, tolerance: float) -> np.ndarray | None:
    """The unit vector that `values` add to `basis`, or None if less than `tolerance` is new."""
    if is_constant(values):
        return None
    residual = (values - values.mean()) / np.ptp(values)
    total = residual @ residual
    # A second pass removes what rounding left of the first.
    for _ in range(2):
        residual = project_out(basis, residual)
    left = residual @ residual
    return residual / np.sqrt(left) if left > tolerance * total else None


def orthonormal_basis(columns: Sequence[np.ndarray], n: int) -> tuple[np.ndarray, list[int]]:
    """An (n, k) basis, the intercept first, and which columns added a direction to it."""
    basis = np.empty((n, len(columns) + 1), order="F")
    basis[:, 0] = n**-0.5
    kept: list[int] = []
    for position, values in enumerate(columns):
        direction = new_direction(basis[:, : len(kept) + 1], values, REDUNDANT)
        if direction is not None:
            kept.append(position)
            basis[:, len(kept)] = direction
    return basis[:, : len(kept) + 1], kept
