"""Principal axes of a few columns."""

import numpy as np


def largest_positive(axes: np.ndarray) -> np.ndarray:
    """Each column with the sign that makes its largest entry positive; the first, of equal ones."""
    sizes = np.abs(axes)
    leading = np.argmax(sizes >= sizes.max(axis=0) * (1 - 1e-9), axis=0)
    return axes * np.sign(np.take_along_axis(axes, leading[None], axis=0))


def standardised_axes(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Of (n, p) columns: (p, k) loadings, (n, k) scores, and their share of the variance."""
    scaled = values - values.mean(axis=0, dtype=float)
    scaled /= scaled.std(axis=0, ddof=1)
    is_wide = scaled.shape[1] > len(scaled)
    squares, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
    kept = np.flatnonzero(squares > 1e-10 * squares[-1])[::-1][:most]
    axes = vectors[:, kept]
    axes = largest_positive(scaled.T @ axes / np.sqrt(squares[kept]) if is_wide else axes)
    return axes, scaled @ axes, squares[kept].sum() / squares.sum()
