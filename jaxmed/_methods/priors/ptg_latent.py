"""The conditional distribution of one latent value under the product threshold prior."""

from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxmed._methods.priors.sweeps import Evidence

# Beyond this many standard deviations, a normal's tail is taken as exponential.
FAR = 30.0
# Stands in for infinity, whose differences are not numbers.
ENDLESS = 1e6
# Exceeds the absolute error of erf.
ROUNDING_MARGIN = 1e-12


class _Scaled(NamedTuple):
    """The number `mantissa` * exp(`exponent`). Unlike a logarithm, exp is vectorised on a CPU."""

    mantissa: Array
    exponent: Array


class _Point(NamedTuple):
    """A value of a standard normal."""

    z: Array
    tail: Array  # the probability of a value above |z|, which can underflow

    def compute_scaled_tail(self) -> _Scaled:
        """Return `tail` without underflow."""
        size = jnp.abs(self.z)
        return _Scaled(
            jnp.where(size > FAR, 1 / (size * jnp.sqrt(2 * jnp.pi)), self.tail),
            jnp.where(size > FAR, -(size**2) / 2, 0),
        )


def _compute_mass_between(low: _Point, high: _Point) -> _Scaled:
    first, second = low.compute_scaled_tail(), high.compute_scaled_tail()
    exponent = jnp.maximum(first.exponent, second.exponent)
    ratio = jnp.exp(-jnp.abs(first.exponent - second.exponent))
    difference = jnp.where(
        first.exponent > second.exponent,
        first.mantissa - ratio * second.mantissa,
        ratio * first.mantissa - second.mantissa,
    )
    contains_zero = (low.z < 0) & (high.z > 0)
    mantissa = jnp.where(contains_zero, 1 - low.tail - high.tail, jnp.abs(difference))
    return _Scaled(jnp.where(low.z < high.z, mantissa, 0), jnp.where(contains_zero, 0, exponent))


def _compute_mass_above(point: _Point) -> _Scaled:
    mantissa, exponent = point.compute_scaled_tail()
    is_tail = point.z > 0
    return _Scaled(jnp.where(is_tail, mantissa, 1 - point.tail), jnp.where(is_tail, exponent, 0))


def _draw_truncated_normal(first: _Point, second: _Point, uniform: Array) -> Array:
    """Return a standard normal between `first` and `second`, which ascend."""
    # The lower side keeps the digits of small probabilities.
    is_reflected = first.z + second.z > 0
    low = jnp.where(is_reflected, -second.z, first.z)
    high = jnp.where(is_reflected, -first.z, second.z)
    below = jnp.where(is_reflected, second.tail, first.tail)
    above = jnp.where(is_reflected, first.tail, second.tail)
    above = jnp.where(high > 0, 1 - above, above)
    near = special.ndtri(below + uniform * (above - below))
    far = high - jnp.log1p(uniform * jnp.expm1((high - low) * high)) / high
    return jnp.where(is_reflected, -1, 1) * jnp.clip(jnp.where(high < -FAR, far, near), low, high)


class Intervals(NamedTuple):
    """The conditional distribution of a latent value z, apart from its prior and its evidence.

    Its coefficient is non-zero if |z| >= `lower`, and the product passes if |z| >= `upper`.
    """

    lower: Array
    upper: Array
    log_factor_central: Array  # of the density where |z| < lower
    log_factor_middle: Array  # where lower <= |z| < upper
    log_factor_outer: Array  # where |z| >= upper


class LatentDraw(NamedTuple):
    value: Array
    nonzero_probability: Array  # of |z| >= lower
    product_probability: Array  # of |z| >= upper


def compute_bounds(partner: Array, threshold: Array, product: Array) -> tuple[Array, Array]:
    """Return `Intervals.lower` and `Intervals.upper`, given the other latent value of the pair."""
    upper = jnp.minimum(product / jnp.abs(partner), ENDLESS)
    return jnp.minimum(threshold, upper), upper


def draw_latent(
    evidence: Evidence, intervals: Intervals, variance: Array, uniforms: Array
) -> LatentDraw:
    """Draw a latent value from five intervals with normal densities.

    `uniforms[0]` selects the central interval if it is at most that interval's probability.
    """
    lower, upper = intervals[:2]
    (mean, sd), prior_sd = evidence.posterior(variance), jnp.sqrt(variance)
    inner = lower / prior_sd
    values = jnp.stack([*((end - mean) / sd for end in (-upper, -lower, lower, upper)), inner])
    # All five tails share one compiled copy of erfc.
    tails = lax.optimization_barrier(special.erfc(jnp.abs(values) / jnp.sqrt(2)) / 2)
    *ends, central = map(_Point, values, tails)
    masses = [
        (_compute_mass_between(*ends[:2]), intervals.log_factor_middle),
        (_compute_mass_between(*ends[2:]), intervals.log_factor_middle),
        (_compute_mass_above(_Point(-ends[0].z, ends[0].tail)), intervals.log_factor_outer),
        (_compute_mass_above(ends[3]), intervals.log_factor_outer),
    ]
    # The Bayes factor of the untruncated prior is sd / prior_sd * exp(gain).
    gain = mean * evidence.linear / 2
    weights = [_Scaled(1 - 2 * central.tail, intervals.log_factor_central)] + [
        _Scaled(mass.mantissa * sd / prior_sd, mass.exponent + gain + log_factor)
        for mass, log_factor in masses
    ]
    exponents = [jnp.where(weight.mantissa > 0, weight.exponent, -jnp.inf) for weight in weights]
    top = reduce(jnp.maximum, exponents)
    *cumulative, total = accumulate(
        weight.mantissa * jnp.exp(exponent - top)
        for weight, exponent in zip(weights, exponents, strict=True)
    )
    passed = [uniforms[0] * total > level for level in cumulative]

    def select_point(point: _Point, *alternatives: _Point) -> _Point:
        for is_passed, alternative in zip(passed, alternatives, strict=True):
            point = jax.tree.map(partial(jnp.where, is_passed), alternative, point)
        return point

    minimum, maximum = (_Point(jnp.asarray(z), jnp.zeros(())) for z in (-1e12, 1e12))
    low = select_point(_Point(-inner, central.tail), ends[0], ends[2], minimum, ends[3])
    high = select_point(central, ends[1], ends[3], ends[0], maximum)
    z = _draw_truncated_normal(low, high, uniforms[1])
    latent = jnp.where(passed[0], mean + sd * z, z * prior_sd)
    return LatentDraw(latent, 1 - cumulative[0] / total, 1 - cumulative[2] / total)


def screen_central_interval(
    precision: Array, intervals: Intervals, variance: Array, uniforms: Array
) -> tuple[Array, Array]:
    """Return a bound on |`Evidence.linear`| below which `draw_latent` selects the central interval.

    Also return the value that it then draws. The other intervals' weight is at most their prior
    probability times their maximum likelihood ratio. Only the outer log factor may be non-zero.
    """
    lower, width = intervals.lower, jnp.sqrt(2 * variance)
    central_mass = special.erf(lower / width)
    outer_mass = 1 - central_mass + ROUNDING_MARGIN
    max_log_ratio = jnp.log(central_mass * (1 - uniforms[0]) / (outer_mass * uniforms[0]))
    max_log_ratio -= jnp.maximum(intervals.log_factor_outer, 0)
    penalty = precision * lower**2 / 2
    bound = jnp.where(
        max_log_ratio > penalty,
        jnp.sqrt(2 * precision * max_log_ratio),
        (max_log_ratio + penalty) / lower,
    )
    return bound, width * special.erfinv((2 * uniforms[1] - 1) * central_mass)


def apply_threshold(latent: Array, intervals: Intervals) -> Array:
    """Return the coefficient of a `latent` value."""
    return jnp.where(jnp.abs(latent) >= intervals.lower, latent, 0)
