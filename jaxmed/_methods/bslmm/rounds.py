"""The compiled steps of BSLMM, for a batch of `c` chains.

The two regressions are independent a posteriori. They are compiled apart, so that a larger block
recompiles only the outcome model's chain.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array

from jaxmed._methods.bslmm.dense_part import add_dense_part
from jaxmed._methods.bslmm.mediator_model import Jumps, MediatorModel, sample_mediator_model
from jaxmed._methods.bslmm.outcome_model import (
    OutcomeDraws,
    OutcomeModel,
    OutcomeState,
    sample_outcome_model,
)
from jaxmed._methods.bslmm.survey import Survey, survey
from jaxmed._models.chains.mediation_draws import Round
from jaxmed._runtime.devices import share_lanes
from jaxmed._runtime.kernels import kernel

HYPERPARAMETERS = (
    "var_outcome",
    "var_beta_small",
    "var_beta_large",
    "var_direct",
    "pi_beta",
    "var_mediator",
    "var_alpha_small",
    "var_alpha_large",
    "pi_alpha",
)


@partial(kernel, static_argnames=("n_draws", "block_size", "lockstep", "product_dtype"))
def advance_outcome(
    model: OutcomeModel,
    states: OutcomeState,
    rates: Array,
    keys: Array,
    n_draws: int,
    block_size: int,
    lockstep: bool,
    product_dtype: str,
) -> tuple[OutcomeState, OutcomeDraws]:
    """`n_draws` draws of the outcome model in each chain, without the dense part."""
    advance = partial(
        sample_outcome_model,
        n_draws=n_draws,
        block_size=block_size,
        lockstep=lockstep,
        product_dtype=product_dtype,
    )
    return share_lanes(advance, (model,), states, rates, keys, lockstep=lockstep)


@partial(kernel, static_argnames="lockstep")
def complete_betas(
    model: OutcomeModel, draws: OutcomeDraws, keys: Array, lockstep: bool
) -> OutcomeDraws:
    """Add the dense part to each chain's `draws`."""
    return share_lanes(add_dense_part, (model,), draws, keys, lockstep=lockstep)


@partial(kernel, static_argnames="lockstep")
def complete_round(
    model: MediatorModel,
    jumps: Jumps,
    positions: Array,
    keys: Array,
    outcomes: OutcomeDraws,
    lockstep: bool,
) -> tuple[Array, Round]:
    """Pair each draw of the outcome model with one of the mediator model.

    `positions` (c, t, 4) are the mediator model's in the last round; the new ones are returned.
    """

    def split_into_groups(total: Array, alpha: Array, beta: Array, axis: int) -> Array:
        """Sum along `axis` for each of the four groups, given the sum `total` of all four."""
        both, alpha, beta = (values.sum(axis, float) for values in (alpha * beta, alpha, beta))
        return jnp.stack([both, alpha - both, beta - both, total - alpha - beta + both])

    def complete(
        model: MediatorModel, jumps: Jumps, last: Array, key: Array, outcome: OutcomeDraws
    ) -> tuple[Array, Round]:
        n_draws = len(outcome.direct)
        mediator = sample_mediator_model(model, jumps, last, key, n_draws, lockstep)
        counts = split_into_groups(model.is_mediator.sum(), mediator.is_large, outcome.is_large, 1)
        probabilities = split_into_groups(
            n_draws * model.is_mediator, mediator.probability_large, outcome.probability_large, 0
        )
        return mediator.positions, Round(
            alpha=mediator.alpha,
            beta=outcome.beta,
            direct=outcome.direct,
            hyperparameters=jnp.hstack([outcome.hyperparameters, mediator.hyperparameters]),
            group_counts=counts.T,
            group_probabilities=probabilities / n_draws,
            is_active=mediator.is_large & outcome.is_large,
        )

    return share_lanes(
        complete, (model, jumps), positions[:, -1], keys, outcomes, lockstep=lockstep
    )


@partial(kernel, static_argnames=("size", "lockstep"))
def survey_chains(model: OutcomeModel, states: OutcomeState, size: int, lockstep: bool) -> Survey:
    """The `survey` of each chain."""
    return share_lanes(
        partial(survey, size=size, lockstep=lockstep), (model,), states, lockstep=lockstep
    )
