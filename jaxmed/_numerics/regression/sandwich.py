"""Robust variances: HC2 for independent samples, and Bell and McCaffrey's CR2 for clusters.

`whitened` is a (K, H) design whose rows are orthonormal, or zero.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# A row that is fitted exactly has a zero residual, and must not be divided by zero.
LEAST_UNEXPLAINED = 1e-4
# Exact to 1% for a cluster that holds 85% of the information on some coefficient.
SERIES_TERMS = 20
# Of the errors within a cluster, assumed for the degrees of freedom alone.
WORKING_CORRELATION = 0.5


class Clusters(NamedTuple):
    ids: Array  # (H,) from 0; any for padding
    sizes: Array  # (G,) on all rows; 0 for padding

    def on(self, rows: Array) -> "Clusters":
        return self._replace(ids=self.ids[rows])


def cluster_sums(values: Array, clusters: Clusters | None) -> Array:
    """From (..., H) to (..., G). Without clusters, each sample is its own."""
    if clusters is None:
        return values
    sums = jnp.zeros((len(clusters.sizes), *values.shape[:-1]), values.dtype)
    return jnp.moveaxis(sums.at[clusters.ids].add(jnp.moveaxis(values, -1, 0)), 0, -1)


def variance_of_sum(terms: Array, clusters: Clusters | None) -> Array:
    """Over the last axis, whose terms have mean 0."""
    return jnp.sum(cluster_sums(terms, clusters) ** 2, axis=-1)


def unexplained_shares(whitened: Array) -> Array:
    """(H,) one less each row's leverage."""
    return jnp.maximum(1 - jnp.sum(whitened**2, axis=0), LEAST_UNEXPLAINED)


def undo_leverage(whitened: Array, vector: Array, clusters: Clusters | None) -> Array:
    """The (H,) `vector` times (I - H) ** -1/2, for each cluster's block of the hat matrix H.

    An estimate's weights times the residuals, one of the two treated so, are the terms of its
    robust variance. The binomial series needs no factorisation for each cluster, and stays finite
    when a covariate singles a cluster out.
    """
    if clusters is None:
        return vector * lax.rsqrt(unexplained_shares(whitened))

    def add_term(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        total, term = carry
        along = cluster_sums(whitened * term, clusters)[:, clusters.ids]
        term = jnp.sum(whitened * along, axis=0) * (1 - 0.5 / index).astype(term.dtype)
        return total + term, term

    return lax.fori_loop(1, SERIES_TERMS, add_term, (vector, vector))[0]


def satterthwaite_df(weights: Array, inflated: Array, clusters: Clusters | None) -> Array:
    """Of that variance, from the estimate's weights and robust weights on errors of one size."""

    def shares(weights: Array) -> Array:
        together = cluster_sums(weights, clusters) ** 2
        apart = cluster_sums(weights**2, clusters)
        return apart + WORKING_CORRELATION * (together - apart)

    return jnp.sum(shares(weights)) ** 2 / (shares(weights) @ shares(inflated))
