"""Resampling the rows of a study, with the same rows for every column."""

from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._models.residualised import Residualised
from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.regression.marginal import FixedTerms, Slope, half_terms, residualise
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel
from jaxmed.errors import InputError

# A column with less of its sum of squares left in a resample says nothing about the outcome.
LEAST_VARIATION = 1e-5


class Resamples(NamedTuple):
    counts: Array  # (B, N) how often each row was drawn
    probes: Array  # (B, k + 2, N) for the fixed terms, the slope on the exposure, and the outcome
    total: Array  # (B,) less the total effect on all rows; NaN if the exposure is lost


@kernel
def resample(terms: FixedTerms, slope: Slope, outcome: Array, counts: Array) -> Resamples:
    def one(counts: Array) -> tuple[Array, Array]:
        roots = jnp.sqrt(counts)
        drawn = half_terms(terms, jnp.arange(len(counts)), roots)
        weights = drawn.slope_weights(terms, slope)
        probes = jnp.vstack([drawn.basis, weights, residualise(outcome * roots, drawn.basis)])
        return probes * roots, weights @ (outcome * roots)

    return Resamples(counts, *jax.vmap(one)(counts))


@kernel
def resampled_paths(resamples: Resamples, block: Array) -> tuple[Array, Array]:
    """For (K, N) residuals: the (B, K) changes in their alphas, and their betas."""
    counts, probes = (part.astype(block.dtype) for part in resamples[:2])
    products = inner_products(probes, block)
    squares = inner_products(counts, block**2)
    left = squares - jnp.sum(products[:, :-2] ** 2, axis=1)
    return products[:, -2], jnp.where(left > LEAST_VARIATION * squares, products[:, -1] / left, 0)


TOGETHER = 125


class Resampled(NamedTuple):
    products: np.ndarray  # (B, K) alpha times beta, for each column on its own
    total: np.ndarray  # (B, 1)


class Bootstrap:
    """Holds the resamples, for any number of blocks of columns."""

    def __init__(self, residualised: Residualised, n_draws: int, seed: int | None) -> None:
        """Without a `seed`, the jackknife: each draw leaves one row out."""
        self._residualised, self._n_draws = residualised, n_draws
        n, rng = residualised.study.n_samples, np.random.default_rng(seed or 0)
        self._batches: list[tuple[Resamples, np.ndarray]] = []
        n_usable = 0
        for start in range(0, n if seed is None else 20 * n_draws, TOGETHER):
            if seed is None:
                counts = np.arange(n) != np.arange(start, start + TOGETHER)[:, None]
            else:
                counts = self._counted(rng.integers(n, size=(TOGETHER, n)))
            self._batches.append(batch := self._prepare(counts))
            if (n_usable := n_usable + batch[1].sum()) >= n_draws:
                return
        if seed is not None:
            raise InputError("The exposure is constant in most resamples. Use another test.")

    @staticmethod
    def _counted(draws: Iterable[np.ndarray]) -> np.ndarray:
        return np.array([np.bincount(rows, minlength=len(rows)) for rows in draws])

    def _prepare(self, counts: np.ndarray) -> tuple[Resamples, np.ndarray]:
        study = self._residualised
        padded = pad(counts.astype(float), TOGETHER, len(study.outcome))
        drawn = resample(
            study.terms, jax.tree.map(itemgetter(0), study.slopes), study.outcome, padded
        )
        return drawn, ~np.isnan(drawn.total)

    def of(self, block: Array | np.ndarray, alpha: np.ndarray) -> Resampled:
        """For (K, N) residuals, of which the first have these alphas. The outcome's unit is 1."""
        products, totals, block = [], [], jax.device_put(block)
        for resamples, usable in self._batches:
            shift, beta = (
                np.asarray(part)[usable, : len(alpha)] for part in resampled_paths(resamples, block)
            )
            products.append((alpha + shift) * beta)
            totals.append(np.asarray(resamples.total)[usable, None])
        total = np.vstack(totals) + self._residualised.outcome_fit.slope[0]
        return Resampled(np.vstack(products)[: self._n_draws], total[: self._n_draws])
