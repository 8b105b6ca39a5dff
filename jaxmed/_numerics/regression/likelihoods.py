"""The logistic, negative binomial and Cox likelihoods, on `H` rows.

Designs carry the roots of the mediator model's weights, so each method takes the linear predictor
with that factor in, and gives derivatives with respect to it. Padding has weight 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

LEAST_CURVATURE = 1e-12


class Local(NamedTuple):
    log_likelihood: Array  # ()
    residual: Array  # (H,) the first derivative
    curvature: Array  # (H,) minus the second; for Cox's, a diagonal that bounds it


class Shares(NamedTuple):
    """Each row's part in a fit of `K` terms."""

    information_root: Array  # (K, H) times its transpose, at most the information
    scores: Array  # (K, H)


def _of_independent_rows(design: Array, local: Local) -> Shares:
    return Shares(design * jnp.sqrt(local.curvature), design * local.residual)


class Logistic(NamedTuple):
    case: Array  # (H,) 0 or 1
    weight: Array  # (H,)
    unweight: Array  # (H,) what takes the design's weights out

    def at(self, predictor: Array) -> Local:
        log_odds = predictor * self.unweight
        tail = jnp.exp(-jnp.abs(log_odds))
        risk = jnp.where(log_odds > 0, 1, tail) / (1 + tail)
        losses = jnp.maximum(log_odds, 0) - self.case * log_odds + jnp.log1p(tail)
        variance = jnp.maximum(tail / (1 + tail) ** 2, LEAST_CURVATURE)
        scale = self.weight * self.unweight
        return Local(
            -jnp.sum(self.weight * losses),
            scale * (self.case - risk),
            scale * self.unweight * variance,
        )

    def information(self, design: Array, predictor: Array) -> Array:
        return (design * self.at(predictor).curvature) @ design.T

    def shares(self, design: Array, predictor: Array) -> Shares:
        return _of_independent_rows(design, self.at(predictor))

    def firth_residual(self, predictor: Array, leverage: Array) -> Array:
        """What Firth's (1993) penalty adds to the residual."""
        return leverage * (0.5 - jax.nn.sigmoid(predictor * self.unweight)) * self.unweight


class Counts(NamedTuple):
    """Negative binomial, with the variance mean (1 + dispersion mean)."""

    observed: Array  # (H,)
    weight: Array  # (H,)
    unweight: Array  # (H,) what takes the design's weights out
    offset: Array  # (H,)
    dispersion: Array  # (H,) the same in every row

    def at(self, predictor: Array) -> Local:
        """The curvature is the expected one, which does not depend on the counts."""
        log_mean = predictor * self.unweight + self.offset
        mean, counts, spread = jnp.exp(log_mean), self.observed, jnp.maximum(self.dispersion, 1e-9)
        half_deviances = counts * (jnp.log(jnp.maximum(counts, 1)) - log_mean)
        half_deviances -= (counts + 1 / spread) * (
            jnp.log1p(spread * counts) - jnp.log1p(spread * mean)
        )
        scale = self.weight * self.unweight / (1 + spread * mean)
        return Local(
            -jnp.sum(self.weight * half_deviances),
            scale * (counts - mean),
            scale * self.unweight * jnp.maximum(mean, LEAST_CURVATURE),
        )

    def information(self, design: Array, predictor: Array) -> Array:
        mean = jnp.exp(predictor * self.unweight + self.offset)
        observed_share = (1 + self.dispersion * self.observed) / (1 + self.dispersion * mean)
        return (design * self.at(predictor).curvature * observed_share) @ design.T

    def shares(self, design: Array, predictor: Array) -> Shares:
        return _of_independent_rows(design, self.at(predictor))


def _running_sums(values: Array) -> Array:
    """From (H, ...) to (H + 1, ...): over the rows before each position."""
    return lax.cumsum(jnp.concatenate([jnp.zeros_like(values[:1]), values]))


class Cox(NamedTuple):
    """With Efron's rule for ties. Rows are in order of stratum and time, events first.

    A matched set is a stratum in which all have the same time.
    """

    event: Array  # (H,) 0 or 1
    weight: Array  # (H,)
    unweight: Array  # (H,) what takes the design's weights out
    first: Array  # (H,) the first row with the same time
    after: Array  # (H,) the row after the last event at that time
    gone: Array  # (H,) the share of the tied events that has left this event's risk set
    tie_weight: Array  # (H,) the mean weight of those events; 0 if censored
    start: Array | None = None  # (H,) the first row at whose time this one is at risk, if not 0
    stratum: Array | None = None  # (H,) numbered from 0

    def _widened(self, values: Array) -> Array:
        """A risk set with a start is a small difference of two long sums."""
        return values if self.start is None else values.astype(float)

    def _over_risk_set(self, values: Array) -> Array:
        """Sum (H, ...) `values` over each event's risk set."""
        wide = self._widened(jnp.concatenate([values, jnp.zeros_like(values[:1])]))
        later = lax.cumsum(wide, reverse=True)
        gone = self._widened(self.gone)
        sums = ((1 - gone) * later[self.first].T + gone * later[self.after].T).T
        if self.start is not None:
            entering = jnp.zeros_like(wide).at[self.start].add(wide[:-1])
            sums -= lax.cumsum(entering, reverse=True)[self.first + 1]
        return sums.astype(values.dtype)

    def _while_at_risk(self, values: Array) -> Array:
        """Sum (H, ...) `values` over the events at which each row is at risk."""
        missed = self._over_ties((values.T * self.gone).T).T * self.event
        sums = _running_sums(self._widened(values))
        since = sums[self.after] - (0 if self.start is None else sums[self.start])
        return since.astype(values.dtype) - missed.T

    def _over_ties(self, values: Array) -> Array:
        """Sum (H, ...) `values` over the events at each row's time."""
        sums = _running_sums(self._widened(values))
        return (sums[self.after] - sums[self.first]).astype(values.dtype)

    def _hazards(self, predictor: Array) -> tuple[Array, Array, Array]:
        """Log relative hazards, weighted hazards, and those summed over each risk set."""
        log_hazard = predictor * self.unweight
        log_hazard -= jnp.max(log_hazard)
        hazard = self.weight * jnp.exp(log_hazard)
        least = (1 - self.gone) * hazard + (1e-30 if hazard.dtype == jnp.float32 else 1e-290)
        at_risk = jnp.maximum(self._over_risk_set(hazard), least)
        return log_hazard, hazard, at_risk

    def at(self, predictor: Array) -> Local:
        log_hazard, hazard, at_risk = self._hazards(predictor)
        observed = self.weight * self.event
        expected = hazard * self._while_at_risk(self.tie_weight / at_risk)
        return Local(
            jnp.sum(observed * log_hazard - self.tie_weight * jnp.log(at_risk)),
            (observed - expected) * self.unweight,
            jnp.maximum(expected, LEAST_CURVATURE * self.weight) * self.unweight**2,
        )

    def cumulative_hazard(self, predictor: Array) -> Array:
        """(H + 1,) for a log hazard of zero, over the events before each position."""
        at_risk = self._hazards(predictor)[2] * jnp.exp(jnp.max(predictor * self.unweight))
        return _running_sums(self.tie_weight / at_risk)

    def _means(self, design: Array, predictor: Array) -> Array:
        """(H, K) over each event's risk set."""
        _, hazard, at_risk = self._hazards(predictor)
        return self._over_risk_set((design * self.unweight * hazard).T) / at_risk[:, None]

    def schoenfeld(self, design: Array, predictor: Array) -> Array:
        """(K, H) each event's terms less their means over its risk set."""
        return (design * self.unweight - self._means(design, predictor).T) * self.event

    def information(self, design: Array, predictor: Array) -> Array:
        means = self._means(design, predictor)
        squares = (design * self.at(predictor).curvature) @ design.T
        return squares - (means.T * self.tie_weight) @ means

    def shares(self, design: Array, predictor: Array) -> Shares:
        """Lin and Wei's (1989) scores, which are independent where the plain terms are not."""
        local = self.at(predictor)
        _, hazard, at_risk = self._hazards(predictor)
        means = self._means(design, predictor)
        expected = self._while_at_risk(means * (self.tie_weight / at_risk)[:, None]).T * hazard
        tied = self._over_ties(means * self.event[:, None])
        observed = tied.T * self.weight * self.event / jnp.maximum(self.after - self.first, 1)
        centred = design * local.curvature - expected * self.unweight
        inverse_root = jnp.where(local.curvature > 0, lax.rsqrt(local.curvature), 0)
        return Shares(centred * inverse_root, design * local.residual - observed + expected)


Likelihood = Logistic | Counts | Cox


class Subset(NamedTuple):
    """Some rows of a study, padded to `H`."""

    rows: Array  # (H,)
    present: Array  # (H,) False for padding
    likelihood: Likelihood | None  # None for a continuous outcome


def narrowed(likelihood: Likelihood, dtype: jnp.dtype) -> Likelihood:
    return jax.tree.map(
        lambda field: field.astype(dtype) if field.dtype.kind == "f" else field, likelihood
    )
