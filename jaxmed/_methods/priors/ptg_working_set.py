"""Extra updates of a working set of betas under the product threshold prior.

A non-zero beta is at least its threshold. So two correlated betas often can only become non-zero
together, or replace each other, and single-site updates rarely cross between those states.

These Metropolis-Hastings updates evaluate no special function, so an iteration can afford many
sweeps. The latent values of zero betas are integrated out, and `State.latent` is not updated: a
Gibbs sweep over all latent betas must follow.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxmed._methods.priors import sweeps
from jaxmed._methods.priors.ptg_latent import Intervals
from jaxmed._methods.priors.row_updates import apply_if, set_element, subtract_rows
from jaxmed._methods.priors.sweeps import Model, State
from jaxmed._methods.priors.working_set import SWEEP_COUNT, PairList, WorkingSet
from jaxmed._runtime.xla import as_one_function

# The rate of the exponential proposal of |beta| - threshold, times the conditional standard
# deviation of beta. It affects only the acceptance rate.
PROPOSAL_RATE = 1.7


class _Coefficient(NamedTuple):
    """The constants of the conditional distribution of one beta, or (S,) of all."""

    precision: Array  # of the likelihood and the latent value's prior
    slope: Array  # the least-squares alpha
    lower: Array
    upper: Array
    log_factor_outer: Array
    rate: Array  # of the proposal
    log_constant: Array  # of the prior odds of a non-zero beta, over the proposal density

    def compute_log_weight(self, beta: Array, linear: Array) -> Array:
        """Return the log ratio of target to proposal at `beta`, relative to a beta of 0."""
        size = jnp.abs(beta)
        log_weight = beta * (linear - self.precision * beta / 2) + self.rate * size
        log_weight += self.log_constant + self.compute_log_factor(beta)
        return jnp.where(beta == 0, 0, log_weight)

    def compute_log_factor(self, beta: Array) -> Array:
        return jnp.where(jnp.abs(beta) >= self.upper, self.log_factor_outer, 0)

    def propose_flip(self, beta: Array, sign: Array, exponential: Array) -> Array:
        """Return 0 for a non-zero `beta`, else a value of that `sign` beyond the threshold."""
        return jnp.where(beta == 0, sign * (self.lower + exponential / self.rate), 0)


class _Target(NamedTuple):
    """The distribution of `S` betas, given everything else."""

    coefficients: _Coefficient  # (S,)
    gram: Array  # (S, S)
    error_precision: Array  # ()
    total_precision: Array  # ()
    prior_precision: Array  # ()

    def get_coefficient(self, index: Array) -> _Coefficient:
        return _Coefficient(*(array[index] for array in self.coefficients))


class _LoopState(NamedTuple):
    beta: Array  # (S,)
    residual: Array  # (S,) M'(y - M beta)
    gap: Array  # () the total effect less the indirect effect at the least-squares alphas


def _compute_linear(target: _Target, state: _LoopState, index: Array) -> Array:
    """Return the `Evidence.linear` of beta `index`."""
    coefficient = target.get_coefficient(index)
    linear = state.residual[index] * target.error_precision
    linear += state.gap * target.total_precision * coefficient.slope
    return linear + (coefficient.precision - target.prior_precision) * state.beta[index]


def _set_beta(target: _Target, index: Array, value: Array, state: _LoopState) -> _LoopState:
    change = value - state.beta[index]
    return _LoopState(
        set_element(state.beta, value, index),
        state.residual - change * target.gram[index],
        state.gap - change * target.coefficients.slope[index],
    )


def _set_betas(
    target: _Target, indices: Sequence[Array], values: Sequence[Array], state: _LoopState
) -> _LoopState:
    """Call `_set_beta` in a loop.

    If it is unrolled, XLA splits a long row among threads, and then dispatches every operation of
    the enclosing loop separately, which is ten times slower.
    """
    index_array, value_array = jnp.stack(indices), jnp.stack(values)

    def set_next(position: Array, state: _LoopState) -> _LoopState:
        return _set_beta(target, index_array[position], value_array[position], state)

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(len(indices)), set_next, state)


def _get_sign(value: Array) -> Array:
    return jnp.where(value < 0, -1.0, 1.0)


def _flip_single(
    target: _Target, exponentials: Array, index: Array, state: _LoopState
) -> _LoopState:
    """Propose to flip beta `index` between zero and non-zero, with the sign of its evidence."""
    coefficient, beta = target.get_coefficient(index), state.beta[index]
    linear = _compute_linear(target, state, index)
    sign = _get_sign(linear)
    flipped = coefficient.propose_flip(beta, sign, exponentials[0, index])
    log_ratio = coefficient.compute_log_weight(flipped + beta, linear) * jnp.where(beta == 0, 1, -1)
    is_accepted = (log_ratio > -exponentials[1, index]) & (sign * beta >= 0)
    return apply_if(is_accepted, partial(_set_beta, target, index, flipped), state)


def _reflect(target: _Target, exponentials: Array, index: Array, state: _LoopState) -> _LoopState:
    """Propose to reflect a non-zero beta `index` about its conditional mean without a threshold."""
    coefficient, beta = target.get_coefficient(index), state.beta[index]
    reflected = 2 * _compute_linear(target, state, index) / coefficient.precision - beta
    log_ratio = coefficient.compute_log_factor(reflected) - coefficient.compute_log_factor(beta)
    is_accepted = (beta != 0) & (jnp.abs(reflected) >= coefficient.lower)
    is_accepted &= log_ratio > -exponentials[2, index]
    return apply_if(is_accepted, partial(_set_beta, target, index, reflected), state)


def _flip_pair(
    target: _Target, pairs: Array, exponentials: Array, pair_index: Array, state: _LoopState
) -> _LoopState:
    """Propose to flip both betas of a pair: to exchange them, or to add or remove both.

    Two betas are added with the signs at which their contributions to the fit partly cancel.
    """
    indices = pairs[pair_index, 0], pairs[pair_index, 1]
    coefficients = [target.get_coefficient(index) for index in indices]
    betas = [state.beta[index] for index in indices]
    cross_precision = target.gram[indices] * target.error_precision
    cross_precision += target.total_precision * coefficients[0].slope * coefficients[1].slope
    linears = [
        _compute_linear(target, state, index) + cross_precision * other
        for index, other in zip(indices, betas[::-1], strict=True)
    ]
    is_exchange, relative_sign = (betas[0] == 0) != (betas[1] == 0), -_get_sign(cross_precision)
    joint_sign = _get_sign(linears[0] + relative_sign * linears[1])
    log_ratio, is_reversible, proposed = jnp.zeros(()), jnp.array(True), []
    factors: tuple[Array | int, Array] = (1, relative_sign)
    for side, factor in enumerate(factors):
        coefficient, beta, linear = coefficients[side], betas[side], linears[side]
        sign = jnp.where(is_exchange, _get_sign(linear), factor * joint_sign)
        proposed.append(coefficient.propose_flip(beta, sign, exponentials[side, pair_index]))
        log_weight = coefficient.compute_log_weight(beta + proposed[side], linear)
        log_ratio += jnp.where(beta == 0, log_weight, -log_weight)
        is_reversible &= sign * beta >= 0
    log_ratio -= cross_precision * (proposed[0] * proposed[1] - betas[0] * betas[1])
    is_accepted = is_reversible & (log_ratio > -exponentials[2, pair_index])
    return apply_if(is_accepted, partial(_set_betas, target, indices, proposed), state)


@as_one_function
def _flip_pairs(
    exponentials: Array, target: _Target, pairs: PairList, state: _LoopState
) -> _LoopState:
    update = partial(_flip_pair, target, pairs.indices, exponentials)
    return lax.fori_loop(jnp.uint32(0), pairs.length, update, state)


@as_one_function
def _update_singles(exponentials: Array, target: _Target, state: _LoopState) -> _LoopState:
    for update in (_flip_single, _reflect):
        state = lax.fori_loop(
            jnp.uint32(0), jnp.uint32(len(state.beta)), partial(update, target, exponentials), state
        )
    return state


def _build_target(model: Model, state: State, intervals: Intervals) -> _Target:
    """Return the distribution of all betas. `model.design` is a `GramDesign`."""
    variance, (lower, upper, *_, log_factor_outer) = state.hyperparameters[0], intervals
    precision = sweeps.compute_beta_precisions(model, state) + 1 / variance
    rate = PROPOSAL_RATE * jnp.sqrt(precision)
    central_mass = special.erf(lower / jnp.sqrt(2 * variance))
    log_constant = -jnp.log(central_mass * rate * jnp.sqrt(2 * jnp.pi * variance)) - rate * lower
    log_constant = jnp.where(model.is_mediator, log_constant, -jnp.inf)
    return _Target(
        _Coefficient(precision, model.slopes, lower, upper, log_factor_outer, rate, log_constant),
        model.design.matrix,
        1 / state.variances[0],
        sweeps.total_precision(model, state),
        1 / variance,
    )


def get_uniform_shapes(working_set: WorkingSet) -> list[tuple[int, ...]]:
    """Return the shapes of the `uniforms` of `update_working_set`."""
    return [
        (3, len(working_set.rare_pairs.indices)),
        (SWEEP_COUNT, 3, len(working_set.pairs.indices)),
        (SWEEP_COUNT, 3, len(working_set.indices)),
    ]


def update_working_set(
    uniforms: list[Array], model: Model, working_set: WorkingSet, state: State, intervals: Intervals
) -> tuple[State, Array]:
    """Flip the rare pairs, then sweep the working set with pair flips, flips and reflections.

    Also return the (2, S) fractions of the sweeps after which |beta| is at least `intervals.lower`
    and `intervals.upper`. The `intervals` are (P,), and `model.design` is a `GramDesign`.
    """
    exponentials = [-jnp.log(part.astype(jnp.float32)) for part in uniforms]
    target, indices = _build_target(model, state, intervals), working_set.indices
    initial = _LoopState(state.beta, state.residual, model.total - model.slopes @ state.beta)
    beta, residual, gap = _flip_pairs(exponentials[0], target, working_set.rare_pairs, initial)
    target = target._replace(coefficients=target.get_coefficient(indices), gram=working_set.gram)
    bounds = jnp.stack([target.coefficients.lower, target.coefficients.upper])

    def add_sweep(index: Array, carry: tuple[_LoopState, Array]) -> tuple[_LoopState, Array]:
        loop_state = _flip_pairs(exponentials[1][index], target, working_set.pairs, carry[0])
        loop_state = _update_singles(exponentials[2][index], target, loop_state)
        return loop_state, carry[1] + (jnp.abs(loop_state.beta) >= bounds)

    carry = _LoopState(beta[indices], residual[indices], gap), jnp.zeros_like(bounds)
    final, counts = lax.fori_loop(jnp.uint32(0), working_set.sweep_count, add_sweep, carry)
    new_beta = beta.at[indices].set(final.beta)
    residual = subtract_rows(residual, new_beta - beta, model.design.matrix)
    fractions = counts / jnp.maximum(working_set.sweep_count, 1)
    return state._replace(beta=new_beta, residual=residual), fractions
