"""What every Bayesian sampler hands over, and the summaries that are kept of it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._numerics.mcmc import streaming
from jaxmed._runtime.kernels import kernel
from jaxmed._study.study import Groups

# Table 1 of Song et al. (2020): both paths large, only alpha, only beta, neither.
GROUPS = ("active", "alpha_only", "beta_only", "neither")


class Round(NamedTuple):
    """`t` successive draws of each of `c` chains, on the standardised scale.

    Attributes
    ----------
    alpha, beta : (c, t, p) float32, zero for padding.
    direct : (c, t)
    hyperparameters : (c, t, h)
    group_counts : (c, t, 4) the number of mediators in each of the `GROUPS`.
    group_probabilities : (c, 4, p) averaged over the `t` draws.
    is_active : (c, t, p) bool
    """

    alpha: Array
    beta: Array
    direct: Array
    hyperparameters: Array
    group_counts: Array
    group_probabilities: Array
    is_active: Array


def _paths(alpha: Array, beta: Array) -> Array:
    """From (c, t, p) each to (3 p, c t): alpha, beta, and their product within each draw."""
    stacked = jnp.concatenate([alpha, beta, alpha * beta], axis=2)
    return stacked.reshape(-1, stacked.shape[2]).T


@kernel
def start_summaries(rounds: list[Round]) -> streaming.Histograms:
    """Empty histograms of every alpha, beta and product, with bins placed by `rounds`."""
    return streaming.empty_histograms(jnp.hstack([_paths(one.alpha, one.beta) for one in rounds]))


@partial(kernel, donate_argnames="histograms")
def add_to_summaries(
    histograms: streaming.Histograms, alpha: Array, beta: Array
) -> tuple[streaming.Histograms, Array, Array]:
    """Count draws (c, t, p). Also give their indirect effect and tau, (c, t) each."""
    products = alpha.astype(float) * beta
    histograms = streaming.add_draws(histograms, _paths(alpha, beta))
    return histograms, products.sum(axis=2), (products**2).sum(axis=2)


@partial(kernel, static_argnames="n_sets")
def sum_over_sets(draws: Round, columns: Array, owners: Array, n_sets: int) -> tuple[Array, Array]:
    """(n_sets, c t) summed products, and (n_sets,) in how many draws any member is active."""

    def summed(values: Array) -> Array:
        members = values.reshape(-1, values.shape[2]).T[columns].astype(jnp.float32)
        return jax.ops.segment_sum(members, owners, n_sets, indices_are_sorted=True)

    return summed(draws.alpha * draws.beta), jnp.sum(summed(draws.is_active) > 0, axis=1)


_add_draws = kernel(streaming.add_draws, donate_argnames="histograms")


class GroupPosterior(NamedTuple):
    groups: Groups
    means: np.ndarray  # (G,) of the summed contributions, on the standardised scale
    intervals: np.ndarray  # (G, 2)
    pip: np.ndarray  # (G,) that any member is active


class GroupRecord:
    def __init__(self, groups: Groups, pilot: list[Round]) -> None:
        self._groups = groups
        self.histograms = streaming.empty_histograms(
            jnp.hstack([self._sum(one)[0] for one in pilot])
        )
        self.n_active = np.zeros(len(groups.names))

    def _sum(self, draws: Round) -> tuple[jax.Array, jax.Array]:
        return sum_over_sets(
            draws, self._groups.columns, self._groups.owners, len(self._groups.names)
        )

    def add(self, draws: Round) -> None:
        sums, n_active = self._sum(draws)
        self.histograms = _add_draws(self.histograms, sums)
        self.n_active = self.n_active + np.asarray(n_active)

    def posterior(self, n_draws: int, interval: tuple[float, float]) -> GroupPosterior:
        ends = np.asarray(streaming.quantiles(self.histograms, interval))
        return GroupPosterior(
            self._groups, np.asarray(self.histograms.sums) / n_draws, ends, self.n_active / n_draws
        )
