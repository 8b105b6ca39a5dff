"""BSLMM's prior for a vector of coefficients: a mixture of a small and a large normal."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# Slice intervals span this many standard deviations, where those can be foreseen.
SLICE_SPAN = 10.0
# The interval for the logarithm of a variance that the data may say little about.
LOG_VARIANCE_WIDTH = 7.0


class InverseGamma(NamedTuple):
    """A variance v with density proportional to v^(-shape - 1) exp(-scale / v)."""

    shape: float
    scale: float

    def log_density(self, log_variance: Array) -> Array:
        """Of the variance's logarithm, up to a constant."""
        return -self.shape * log_variance - self.scale * jnp.exp(-log_variance)


class MixturePrior(NamedTuple):
    """Two ordered variances, and a log-uniform probability `pi` of the large one.

    `pi` is sampled as its `pi_level`, from 0 at `log_pi_min` to 1 at `log_pi_max`. The level is
    uniform even when the two bounds meet and fix `pi`.
    """

    small: InverseGamma
    large: InverseGamma
    log_pi_min: float
    log_pi_max: float

    def log_pi(self, pi_level: Array) -> Array:
        return self.log_pi_min + pi_level * (self.log_pi_max - self.log_pi_min)

    def log_odds(self, pi_level: Array) -> Array:
        log_pi = self.log_pi(pi_level)
        return log_pi - jnp.log(-jnp.expm1(log_pi))

    def pi_level_width(self, n_large: Array) -> Array:
        """A slice interval for `pi_level`."""
        span = self.log_pi_max - self.log_pi_min
        return jnp.minimum(2.0, SLICE_SPAN / (jnp.sqrt(n_large + 1.0) * span))

    def log_density(
        self,
        log_small: Array,
        log_large: Array,
        pi_level: Array,
        n_large: ArrayLike,
        n_small: ArrayLike,
    ) -> Array:
        """Of the three hyperparameters and the indicators, up to a constant."""
        log_pi = self.log_pi(pi_level)
        density = (
            self.small.log_density(log_small)
            + self.large.log_density(log_large)
            + n_large * log_pi
            + n_small * jnp.log(-jnp.expm1(log_pi))
        )
        allowed = (log_small < log_large) & (pi_level >= 0) & (pi_level < 1)
        return jnp.where(allowed, density, -jnp.inf)


def normal_log_likelihood(count: Array | float, sum_of_squares: Array, variance: Array) -> Array:
    """Of `count` centred normal values with one variance, up to a constant."""
    return -(count * jnp.log(variance) + sum_of_squares / variance) / 2


def sum_logarithms(values: Array) -> Array:
    """Of `values` between 1e-38 and 1e38, whose length is a multiple of 8.

    Groups of 8 are multiplied first, because a logarithm costs as much as many products.
    """
    return jnp.log(reduce(jnp.multiply, jnp.split(values, 8))).sum()
