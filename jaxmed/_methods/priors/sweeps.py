"""Gibbs sweeps over the mediators, for priors that treat each one on its own.

The direct effect is integrated out of every sweep, so large alphas do not slow the chain.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmed._methods.priors.designs import Design, GramDesign, compute_residual
from jaxmed._methods.priors.row_updates import RowBatch, apply_if, scan_rows, set_element
from jaxmed._methods.priors.working_set import WorkingSet
from jaxmed._models.chains.mediation_draws import Round
from jaxmed._numerics.mcmc.variates import (
    UNIFORMS_PER_GAMMA,
    convert_to_log_gammas,
    convert_to_normals,
)
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.xla import as_one_function

VARIANCES = ("var_outcome", "var_mediator", "var_direct")
# The shape of the uniforms that `draw_variances` takes.
VARIANCE_UNIFORMS = (len(VARIANCES) + 1, UNIFORMS_PER_GAMMA)
FREQUENCY_UPDATE_WEIGHT = 0.4
Priors = Mapping[str, Array]


class Model(NamedTuple):
    """The data on the priors' scale, with the covariates and the exposure regressed out."""

    design: Design
    slopes: Array  # (P,) least-squares alphas
    precisions: Array  # (P,) of those, for an error variance of 1; 0 for padding
    total: Array  # () the outcome's slope on the exposure
    exposure_squares: Array  # ()
    mediator_squares: Array  # () the sum of all squared rows
    n_contrasts: Array  # () the samples less the covariates and the intercept
    working_set: WorkingSet | None = None  # only with a `GramDesign`

    @property
    def is_mediator(self) -> Array:
        return self.precisions > 0


class State(NamedTuple):
    beta: Array  # (P,)
    alpha: Array  # (P,)
    latent: Array  # (2, P) the prior's own, for beta and for alpha
    hyperparameters: Array  # the prior's own
    variances: Array  # (3,) the `VARIANCES`
    direct: Array  # ()
    residual: Array  # as `Model.design` defines it; empty between calls of `advance`
    nonzero_frequencies: Array  # (P,) of the betas, an exponential moving average over rounds


class Evidence(NamedTuple):
    """A coefficient's log likelihood is `linear` b - `precision` b^2 / 2."""

    precision: Array
    linear: Array

    def posterior(self, variance: Array) -> tuple[Array, Array]:
        """The mean and standard deviation, under a centred normal prior."""
        precision = self.precision + 1 / variance
        return self.linear / precision, lax.rsqrt(precision)

    def draw(self, variance: Array, normals: Array) -> Array:
        mean, sd = self.posterior(variance)
        return mean + sd * normals

    def log_bayes_factor(self, variance: Array) -> Array:
        """Of that prior, against zero."""
        gain = self.linear**2 / (self.precision + 1 / variance)
        return (gain - jnp.log1p(variance * self.precision)) / 2


class Step(NamedTuple):
    state: State
    groups: Array  # (P,) each mediator's place in `GROUPS`
    probabilities: Array  # (4, P) of those


def group_of(has_beta: Array, has_alpha: Array) -> Array:
    return 3 - 2 * has_alpha - has_beta


def compute_group_probabilities(beta: Array, alpha: Array) -> Array:
    """Return (4, P) probabilities, from independent ones of a non-zero beta and alpha."""
    return jnp.stack(
        [alpha * beta, alpha * (1 - beta), (1 - alpha) * beta, (1 - alpha) * (1 - beta)]
    )


def alpha_evidence(model: Model, state: State) -> Evidence:
    precision = model.precisions / state.variances[1]
    return Evidence(precision, precision * model.slopes)


def total_precision(model: Model, state: State) -> Array:
    """With which the total effect bears on the indirect one, once the direct is integrated out."""
    return 1 / (state.variances[0] / model.exposure_squares + state.variances[2])


def compute_beta_precisions(model: Model, state: State) -> Array:
    """Return the (P,) `Evidence.precision` of each beta, given the other betas."""
    tied_precisions = total_precision(model, state) * model.slopes**2
    return model.design.gram_diagonal / state.variances[0] + tied_precisions


class _Vectors(NamedTuple):
    gradient: Array  # (W,) M'(y - M beta) in the current window
    residual: Array | None  # None for a `GramDesign`, which has one window of all mediators


class _SweepState(NamedTuple):
    gap: Array  # () the total effect less the indirect effect at the least-squares alphas
    beta: Array  # (P,)
    linear: Array  # (P,) the `Evidence.linear` of each beta at its update
    outputs: Any


def sweep(
    model: Model,
    state: State,
    propose: Callable[[Evidence, Any], tuple[Array, Any]],
    inputs: Any,
    default_outputs: Any = None,
    min_linear: Array | None = None,
) -> tuple[State, Evidence, Any]:
    """Update the betas in order. Also return each one's evidence at its update, and the outputs.

    Parameters
    ----------
    propose : maps one beta's evidence and its elements of `inputs` to the new beta and its outputs.
    inputs, default_outputs : pytrees of (..., P) and of (P,) arrays.
    min_linear : (P,). If the absolute `Evidence.linear` is below this, `propose` is skipped, and
        the beta and the `default_outputs` are retained.
    """
    design, precisions = model.design, compute_beta_precisions(model, state)
    min_linear = jnp.where(model.is_mediator, 0 if min_linear is None else min_linear, jnp.inf)
    constants = (
        design.matrix,
        1 / state.variances[0],
        (precisions, state.beta, model.slopes, total_precision(model, state) * model.slopes),
        min_linear,
        inputs,
    )

    @as_one_function
    def update_window(
        vectors: _Vectors, carry: _SweepState, start: Array, gram: Array, constants: Any
    ) -> tuple[_Vectors, _SweepState]:
        matrix, error_precision, coefficients, min_linear, inputs = constants

        def update_coordinate(
            offset: Array, batch: RowBatch, vectors: _Vectors, carry: _SweepState
        ) -> tuple[Array, _SweepState]:
            index = start + offset
            precision, old_beta, slope, tied_slope = (array[index] for array in coefficients)
            gradient = batch.subtract_from(vectors.gradient[offset], lambda row: gram[row, offset])
            linear = gradient * error_precision + carry.gap * tied_slope + precision * old_beta

            def draw_beta(current: tuple[Array, Any]) -> tuple[Array, Any]:
                elements = jax.tree.map(lambda array: array[..., index], inputs)
                values = propose(Evidence(precision, linear), elements)
                return jax.tree.map(partial(set_element, index=index), current, values)

            is_skipped = jnp.abs(linear) < min_linear[index]
            beta, outputs = apply_if(~is_skipped, draw_beta, (carry.beta, carry.outputs))
            change, linears = beta[index] - old_beta, set_element(carry.linear, linear, index)
            return change, _SweepState(carry.gap - change * slope, beta, linears, outputs)

        def apply_batch(batch: RowBatch, vectors: _Vectors) -> _Vectors:
            gradient, residual = vectors
            if residual is not None:
                residual = batch.subtract_from(residual, lambda row: matrix[start + row])
            return _Vectors(batch.subtract_from(gradient, lambda row: gram[row]), residual)

        return scan_rows(update_coordinate, apply_batch, len(gram), vectors, carry)

    gap = model.total - model.slopes @ state.beta
    initial = _SweepState(gap, state.beta, jnp.zeros_like(state.beta), default_outputs)
    if isinstance(design, GramDesign):
        (residual, _), final = update_window(
            _Vectors(state.residual, None), initial, jnp.uint32(0), design.matrix, constants
        )
    else:
        width = design.window_grams.shape[1]

        def visit_window(loop_state: Any, window: Any) -> tuple[Any, None]:
            (residual, carry), (start, gram) = loop_state, window
            rows = lax.dynamic_slice_in_dim(design.matrix, start, width)
            vectors = _Vectors((rows @ residual.astype(rows.dtype)).astype(float), residual)
            vectors, carry = update_window(vectors, carry, start, gram, constants)
            return (vectors.residual, carry), None

        windows = (jnp.arange(0, len(state.beta), width, jnp.uint32), design.window_grams)
        (residual, final), _ = lax.scan(visit_window, (state.residual, initial), windows)
    state = state._replace(beta=final.beta, residual=residual)
    return state, Evidence(precisions, final.linear), final.outputs


def draw_variances(
    uniforms: Array, model: Model, priors: Priors, state: State, extra_counts: Array | int = 0
) -> State:
    """Draw the direct effect, then the `VARIANCES`, adding `extra_counts` / 2 to their shapes."""
    gap = model.total - model.slopes @ state.beta
    precision = model.exposure_squares / state.variances[0]
    direct = Evidence(precision, precision * gap).draw(
        state.variances[2], convert_to_normals(uniforms[0, 0])
    )
    counts = jnp.stack([model.n_contrasts, model.n_contrasts * jnp.sum(model.is_mediator), 1])
    residual_squares = model.design.compute_residual_squares(state.beta, state.residual)
    squares = jnp.stack(
        [
            residual_squares + model.exposure_squares * (gap - direct) ** 2,
            model.mediator_squares + model.precisions @ (state.alpha - model.slopes) ** 2,
            direct**2,
        ]
    )
    variances = inverse_gamma(uniforms[1:], priors, VARIANCES, counts + extra_counts, squares)
    return state._replace(variances=variances, direct=direct)


def inverse_gamma(
    uniforms: Array, priors: Priors, names: tuple[str, ...], counts: Any, squares: Any
) -> Array:
    """Variances, given so many normal values with these sums of squares."""
    shapes, scales = (
        jnp.stack([priors[f"{name}_{part}"] for name in names]) for part in ("shape", "scale")
    )
    return (scales + squares / 2) * jnp.exp(-convert_to_log_gammas(uniforms, shapes + counts / 2))


@partial(kernel, static_argnames=("step", "n_draws"))
def advance(
    step: Callable[..., Step],
    model: Model,
    priors: Priors,
    states: State,
    keys: Array,
    n_draws: int,
) -> tuple[State, Round]:
    """`n_draws` iterations of a batch of chains."""

    def iterate(
        model: Model, priors: Priors, carry: tuple[State, Array], key: Array
    ) -> tuple[Any, Any]:
        state, groups, probabilities = step(key, model, priors, carry[0])
        counts = jnp.sum((groups == jnp.arange(4)[:, None]) & model.is_mediator, axis=1)
        paths = (path.astype(jnp.float32) for path in (state.alpha, state.beta))
        scalars = jnp.concatenate([state.hyperparameters, state.variances])
        return (state, carry[1] + probabilities), (
            *paths,
            state.direct,
            scalars,
            counts,
            groups == 0,
        )

    def run(model: Model, priors: Priors, state: State, key: Array) -> tuple[State, Round]:
        start = (
            state._replace(residual=compute_residual(model.design, state.beta)),
            jnp.zeros((4, len(state.beta))),
        )
        (state, sums), draws = lax.scan(
            partial(iterate, model, priors), start, jax.random.split(key, n_draws)
        )
        frequencies = jnp.mean(draws[1] != 0, axis=0, dtype=float) - state.nonzero_frequencies
        frequencies = state.nonzero_frequencies + FREQUENCY_UPDATE_WEIGHT * frequencies
        state = state._replace(residual=jnp.zeros(0), nonzero_frequencies=frequencies)
        return state, Round._make((*draws[:-1], sums / n_draws, draws[-1]))

    return share_lanes(run, (model, priors), states, keys, lockstep=False)
