"""The lasso on all samples but a fold, from a Gram matrix of all samples that is already known."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from jaxmed._numerics.paths.fold_moments import LEAST_VARIANCE
from jaxmed._numerics.paths.lasso import CrossValidated, WorkingSetLasso, score_segments
from jaxmed._numerics.paths.plain_paths import Limits


class DowndatedLasso(WorkingSetLasso):
    """One problem, whose moments are those of all samples less those of the held-out samples.

    The subtraction is in float64, so the training samples keep their precision beside a held-out
    outlier. Fitted values are of the held-out samples, or of all samples if none is held out.
    """

    # Each width compiles the solver again, which takes longer than a narrow working set saves.
    first_width, growth_factor = 512, 3

    def __init__(
        self,
        matrix: np.ndarray,
        gram: np.ndarray,
        held_out_mask: np.ndarray,
        means: np.ndarray,
        limits: Limits,
        dtype: DTypeLike,
    ) -> None:
        """`matrix` is (p, n), `gram` is `matrix @ matrix.T`, and `held_out_mask` is (n,).

        `means` (p,) are over the training samples. The working set is solved in `dtype`.
        """
        self._dtype = dtype
        self._matrix, self._gram, self._means = matrix, gram, means
        self._held_out = matrix.compress(held_out_mask, axis=1)
        self._sample_count = int(np.sum(~held_out_mask))
        squares = np.diag(gram) - np.vecdot(self._held_out, self._held_out)
        variances = squares / self._sample_count - self._means**2
        is_varying = variances > LEAST_VARIANCE * np.diag(gram) / len(held_out_mask)
        self._inverse_scales = is_varying / np.sqrt(np.where(is_varying, variances, 1))
        super().__init__(is_varying[None], limits)

    def compute_targets(self, covariances: np.ndarray) -> np.ndarray:
        """Return the (1, p) targets, from the (p,) training `covariances` with the outcome."""
        return (covariances * self._inverse_scales)[None]

    def _compute_grams(self, columns: np.ndarray) -> np.ndarray:
        means = self._means[columns] * np.sqrt(self._sample_count)
        removed = np.column_stack([self._held_out[columns], means])
        gram = self._gram[np.ix_(columns, columns)]
        gram -= removed @ removed.T
        gram *= self._inverse_scales[columns] / self._sample_count
        gram *= self._inverse_scales[columns, None]
        return gram.astype(self._dtype)[None]

    def _unscale(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns that have a nonzero coefficient, and their (L, k) slopes."""
        is_nonzero = coefficients[0].any(axis=0)
        support = self._columns[is_nonzero]
        return support, coefficients[0][:, is_nonzero] * self._inverse_scales[support]

    def _compute_fitted(self, coefficients: np.ndarray) -> np.ndarray:
        support, slopes = self._unscale(coefficients)
        samples = self._held_out if self._held_out.size else self._matrix
        return (slopes @ samples[support] - slopes @ self._means[support, None])[None]

    def _compute_products(self, coefficients: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        support, slopes = self._unscale(coefficients)
        sums = slopes @ self._gram[support] - slopes @ self._held_out[support] @ self._held_out.T
        mean_products = np.outer(slopes @ self._means[support], self._means)
        return ((sums / self._sample_count - mean_products) * self._inverse_scales)[None]


def cross_validate_from_gram(
    matrix: np.ndarray,
    gram: np.ndarray,
    outcome: np.ndarray,
    folds: np.ndarray,
    lambdas: np.ndarray,
    limits: Limits,
    dtype: DTypeLike,
) -> CrossValidated:
    """As `cross_validate`, for an unpadded (p, n) `matrix` whose float64 `gram` is known.

    Each fold has its own working set, which is solved in `dtype`.
    """
    held_out_masks = folds == np.arange(-1, folds.max() + 1)[:, None]
    weights = ~held_out_masks / np.sum(~held_out_masks, axis=1, keepdims=True)
    centred = outcome - (weights @ outcome)[:, None]
    # One pass over `matrix` serves all folds.
    means, covariances = np.split(np.vstack([weights, weights * centred]) @ matrix.T, 2)

    def follow_fold(index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        held_out_mask = held_out_masks[index]
        lasso = DowndatedLasso(matrix, gram, held_out_mask, means[index], limits, dtype)
        scored = centred[index, held_out_mask] if held_out_mask.any() else centred[index]
        for coefficients, fitted in lasso.follow(
            lasso.compute_targets(covariances[index]), lambdas
        ):
            yield coefficients[0], np.sum((scored - fitted[0]) ** 2, axis=1)

    def iter_segments() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        paths = [follow_fold(index) for index in range(len(held_out_masks))]
        for segments in zip(*paths, strict=False):
            coefficients, squares = zip(*segments, strict=True)
            count = min(map(len, squares))
            yield coefficients[0][:count], np.array([values[:count] for values in squares])

    return score_segments(iter_segments(), folds)
