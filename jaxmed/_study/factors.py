"""Hidden factors, such as batch or cell type, estimated from the mediators.

What the exposure cannot explain gives the factors' loadings. Their own link to the exposure is then
the part of the alphas that most mediators share along those loadings, found by a robust regression
that the few truly affected mediators do not move (Wang, Zhao, Hastie and Owen, 2017).
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from jaxmed._runtime.blocks import steps
from jaxmed._runtime.wording import count, option
from jaxmed._study.design import project_out
from jaxmed.errors import InputError

FactorCount = int | Literal["auto"]

MEDIATORS_PER_FACTOR, SAMPLES_PER_FACTOR = 20, 10
MOST_FOUND = 20
EDGE_POINTS = 5
SPARE_VECTORS = 15
POWER_STEPS = 6
BLOCK_CELLS = 1 << 22
ROBUST_STEPS = 30
# Tuned, as usual, to lose 5% of efficiency on normal errors.
HUBER, BISQUARE = 1.345, 4.685


class _Residuals:
    """The mediators' residuals on a `basis`, each of length 1, read a block at a time."""

    def __init__(self, values: np.ndarray, basis: np.ndarray) -> None:
        self._values, self._basis = values, basis
        self.lengths = np.concatenate(
            [np.linalg.norm(project_out(self._basis, block), axis=0) for _, block in self._blocks()]
        )

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for step in steps(self._values.shape[1], BLOCK_CELLS // len(self._values)):
            yield step, self._values[:, step].astype(np.float64, copy=False)

    def raw_products(self, vectors: np.ndarray) -> np.ndarray:
        """(p, v): of the scaled mediators, before projection, with (n, v) centred vectors."""
        products = np.concatenate([block.T @ vectors for _, block in self._blocks()])
        return products / self.lengths[:, None]

    def leading_components(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Unit scores (n, size), loadings (p, size) and eigenvalues, by subspace iteration."""
        # A start among the samples keeps the answer free of the columns' order and signs.
        vectors = np.random.default_rng(0).standard_normal((len(self._values), size))
        for _ in range(POWER_STEPS):
            weights = self.raw_products(np.linalg.qr(project_out(self._basis, vectors))[0])
            weights /= self.lengths[:, None]
            block_products = [block @ weights[step] for step, block in self._blocks()]
            vectors = np.sum(block_products, axis=0)
        vectors = project_out(self._basis, np.linalg.qr(project_out(self._basis, vectors))[0])
        directions, singular, rotation = np.linalg.svd(self.raw_products(vectors), False)
        return vectors @ rotation.T, directions * singular, singular**2


def _count_factors(eigenvalues: np.ndarray, most: int) -> int:
    """Onatski's (2010) rule: the last gap that is wide against the slope of the noise's edge."""
    found = most
    for _ in range(10):
        ranks = np.arange(found, found + EDGE_POINTS)
        slope = np.polyfit(ranks ** (2 / 3), eigenvalues[ranks], 1)[0]
        wide = np.flatnonzero(-np.diff(eigenvalues[: most + 1]) >= 2 * abs(slope))
        found = int(wide[-1]) + 1 if len(wide) else 0
    return found


def _robust_slopes(design: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Huber's estimate, and from there Tukey's, which ignores outliers altogether."""
    weights = np.ones(len(response))
    for step in range(2 * ROBUST_STEPS):
        slopes = np.linalg.solve((design.T * weights) @ design, (design.T * weights) @ response)
        errors = np.abs(response - design @ slopes)
        errors /= max(np.median(errors) / 0.6745, 1e-12)
        weights = HUBER / np.maximum(errors, HUBER)
        if step >= ROBUST_STEPS:
            weights = np.maximum(1 - (errors / BISQUARE) ** 2, 0) ** 2
    return slopes


def hidden_factors(
    mediators: np.ndarray, basis: np.ndarray, n_exposures: int, n_factors: FactorCount
) -> tuple[np.ndarray, str]:
    """(n, r) factors, and a note. The orthonormal `basis` ends with the exposures."""
    (n, p), k = mediators.shape, basis.shape[1]
    limit = min(p // MEDIATORS_PER_FACTOR, (n - k) // SAMPLES_PER_FACTOR)
    if limit < (1 if n_factors == "auto" else n_factors):
        raise InputError(
            f"Each hidden factor needs {MEDIATORS_PER_FACTOR} mediators and {SAMPLES_PER_FACTOR} "
            f"samples, so this study allows {limit}. Lower {option('n_factors')}."
        )
    most = min(limit, MOST_FOUND) if n_factors == "auto" else n_factors
    residuals = _Residuals(mediators, basis)
    size = min(most + EDGE_POINTS + SPARE_VECTORS, p, n - k)
    scores, loadings, eigenvalues = residuals.leading_components(size)
    found = _count_factors(eigenvalues, most) if n_factors == "auto" else most
    if not found:
        return np.empty((n, 0)), "No hidden factor stands out from the mediators' noise."
    scores, loadings, exposures = scores[:, :found], loadings[:, :found], basis[:, -n_exposures:]
    # The floor keeps a mediator that is little more than the factors from deciding alone.
    noise = np.sqrt(np.maximum(1 - np.sum(loadings**2, axis=1), 0.05))[:, None]
    alphas = residuals.raw_products(exposures) / noise
    links = np.array([_robust_slopes(loadings / noise, alpha) for alpha in alphas.T])
    factors = scores + exposures @ links
    overlap = np.linalg.norm(np.linalg.qr(factors)[0].T @ exposures, 2) ** 2
    note = (
        f"Adjusted both models for {count(found, 'hidden factor')}, holding "
        f"{eigenvalues[:found].sum() / p:.0%} of the mediators' residual variance and "
        f"{overlap:.0%} of the exposure's. An effect that passes through a factor counts as "
        "confounding."
    )
    return factors, note
