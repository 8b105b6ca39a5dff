"""BSLMM's chain as a `Sampler`: its starts, the rates of its blocks, and their size.

Many modest effects can be explained by the dense part or by many large mediators, and no chain
crosses between those two modes. Left alone, every chain would fall into the first and R-hat would
see nothing. So every other chain starts as a scout, without the dense part, until it stops finding
mediators. If the chains then sit in two modes and one is clearly negligible, they all move to the
other; if that is not clear they stay apart, and the fit does not converge.

The mediator model can have two such modes as well. Its chains also start on either side, and then
jump between the places that the first two chains reached.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmed._methods.bslmm import rounds as bslmm_round
from jaxmed._methods.bslmm.mediator_model import Jumps, MediatorModel
from jaxmed._methods.bslmm.outcome_model import NOISE, OutcomeDraws, OutcomeModel, OutcomeState
from jaxmed._methods.bslmm.survey import Survey
from jaxmed._models.chains.driver import ROUND_LENGTH
from jaxmed._models.chains.mediation_draws import GROUPS, Round
from jaxmed._numerics.mcmc.normal_mixture import MixturePrior
from jaxmed._numerics.mcmc.random_numbers import UNIFORM_STEP
from jaxmed._runtime.blocks import bucket
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.placement import on_accelerator

FIRST_BLOCK_SIZE = 64
# A block grows when large mediators take more of it than this, so it never limits the model.
_LARGE_SHARE = 0.75
# Other mediators take up to this part on average, and leave the block some room to vary.
_CANDIDATE_SHARE = 0.35
_SPARE_SHARE = 0.12
# The part of the candidates that is chosen blindly, so that no mediator is out of reach.
_BLIND_SHARE = 0.1
_LARGEST_START = 20
_SCOUTING_ROUNDS = 3
# Until regrouping, every jump proposes a level of pi far out of range, and is refused.
_FIRST_JUMPS = Jumps(np.full((2, 3), -100.0), np.ones((2, 3)))
# Rounds that a chain needs in the full model before it is judged or kept: the first number if its
# count of large mediators is stable, and otherwise the second.
_MIN_SETTLING_ROUNDS, _MAX_SETTLING_ROUNDS = 2, 4
MIN_WARMUP_ROUNDS = _SCOUTING_ROUNDS + _MIN_SETTLING_ROUNDS + 1
# A survey costs as much as a round. The driver's tunings of at most this weight are at least 9
# rounds apart, so each of them has one. Earlier ones have one only if the chain needs it.
_MAX_PERIODIC_WEIGHT = 1 / 6
# With fewer coordinates, a block's products are a small part of an iteration even in float64.
MIN_FLOAT32_COORDINATES = 512
# Above this variance inflation factor, float32 could change a conditional variance by over 0.1%.
MAX_FLOAT32_INFLATION = 1e-3 / np.finfo(np.float32).eps
# By how much the log mass of a mode must be lower to give it up. Estimates err by a few units.
_NEGLIGIBLE_LOG_MASS = 20.0


class Chains(NamedTuple):
    """A batch of `c` chains.

    Attributes
    ----------
    outcome : each field with a leading axis `c`.
    mediator : (c, t, 4) the mediator model's positions in the last round.
    chances : (c, p) a running average of each mediator's `Survey.chances`.
    rates : (c, p) the probability of being in a block when not large.
    n_large, log_noise : (c,) when the chain was last tuned.
    age : (c,) tunings since it started, stopped scouting or was moved. A scout's rises to 0.
    needs_survey : (c,) whether the next tuning must update `chances`.
    """

    outcome: OutcomeState
    mediator: Array | np.ndarray
    chances: np.ndarray
    rates: np.ndarray
    n_large: np.ndarray
    log_noise: np.ndarray
    age: np.ndarray
    needs_survey: np.ndarray


def block_rates(chances: np.ndarray, is_candidate: np.ndarray, budget: float) -> np.ndarray:
    """Rates (p,) in proportion to `chances`, at most 1, that sum to `budget` over candidates."""
    if is_candidate.sum() <= budget:
        return np.ones(len(chances))
    weights = chances + _BLIND_SHARE * chances[is_candidate].mean() + np.finfo(np.float32).tiny
    ranked = np.sort(weights[is_candidate])
    # With the i largest weights capped, the rest share budget - i. Too few or too many capped
    # both give a smaller factor than the right number does.
    n_capped = np.arange(math.ceil(budget))
    factors = (budget - n_capped) / np.cumsum(ranked)[::-1][n_capped]
    factor = np.max(factors)
    return np.ceil(np.minimum(1, factor * weights) / UNIFORM_STEP) * UNIFORM_STEP


def choose_block_size(n_large: int) -> int:
    """Return a size that holds `n_large` mediators, the variation of that count, and candidates."""
    return bucket(math.ceil(1.6 * n_large) + 16, smallest=FIRST_BLOCK_SIZE, steps_per_doubling=4)


@kernel
def _split_keys(keys: Array) -> tuple[Array, ...]:
    """Return the columns of `keys`. Indexing outside a kernel costs a dispatch for each."""
    return tuple(keys.T)


def _count_large(state: Chains) -> np.ndarray:
    return np.asarray(state.outcome.included).sum(axis=1) - 1


def _outcome_start(generator: np.random.Generator, prior: MixturePrior, p: int) -> np.ndarray:
    """A position with variances from all that standardised data allow, and a sparse pi."""
    noise, dense, large, direct = np.log(10) * generator.uniform([-1, -3, -1, -1], [0, 0, 0, 1])
    span = prior.log_pi_max - prior.log_pi_min
    pi_level = generator.uniform(0, math.log(_LARGEST_START) / max(span, math.log(_LARGEST_START)))
    return np.array([noise, min(dense - math.log(p), large - 1), large, direct, pi_level])


def _mediator_start(
    generator: np.random.Generator, model: MediatorModel, p: int, chain: int
) -> np.ndarray:
    """A position in which one normal holds every slope: the small or the large, by turns."""
    wide = math.log(np.square(model.slopes).sum() / p + 1 / model.exposure_squares)
    noise, offset = generator.uniform(-1, 0, 2)
    if chain % 2 == 0:
        return np.array([noise, wide, max(offset, wide + 2), -offset / 10])
    usual_small = math.log(model.mixture.small.scale / model.mixture.small.shape)
    return np.array([noise, min(usual_small, wide - 2) + offset, wide, 1 - 0.1 / p])


@dataclass(frozen=True, eq=False)
class BslmmSampler:
    """Both models, padded to the same `p`. Blocks have `block_size` places, or `p` if fewer.

    `initial_chances` (p,) choose the candidates of the first round. Until the first `regroup`,
    `is_draw_complete` is false, and the draws lack the dense part, because none of them is used.
    """

    outcome: OutcomeModel
    mediator: MediatorModel
    n_mediators: int
    initial_chances: np.ndarray
    block_size: int
    is_draw_complete: bool = False
    jumps: Jumps = _FIRST_JUMPS
    notes: tuple[str, ...] = ()
    hyperparameters: Sequence[str] = bslmm_round.HYPERPARAMETERS

    @property
    def fixed(self) -> Sequence[str]:
        priors = {"pi_beta": self.outcome.mixture, "pi_alpha": self.mediator.mixture}
        fixed = [name for name, prior in priors.items() if prior.log_pi_min == prior.log_pi_max]
        return fixed if self.outcome.probit is None else [*fixed, "var_outcome"]

    @property
    def _padded(self) -> int:
        return len(self.outcome.is_mediator)

    @property
    def _holds_all(self) -> bool:
        return self.block_size > self.n_mediators

    @property
    def _max_large(self) -> int:
        return int(_LARGE_SHARE * self.block_size)

    def _start_chain(self, chain: int, generator: np.random.Generator) -> Chains:
        p = self.n_mediators
        included = np.zeros(self._padded, bool)
        included[[*generator.integers(p, size=generator.integers(_LARGEST_START)), -1]] = True
        position = _outcome_start(generator, self.outcome.mixture, p)
        zeros = np.zeros(self._padded)
        latent = None
        if self.outcome.probit is not None:
            position[NOISE] = 0
            latent = (self.outcome.outcome, np.zeros(len(self.outcome.probit.covariates)))
        outcome: Any = (included, zeros, self.outcome.outcome, position, chain % 2 == 1, latent)
        return Chains(
            outcome=OutcomeState(*outcome),
            mediator=np.tile(
                _mediator_start(generator, self.mediator, p, chain), (ROUND_LENGTH, 1)
            ),
            chances=self.initial_chances,
            rates=zeros,
            n_large=np.array(0),
            log_noise=np.array(0.0),
            age=np.array(-_SCOUTING_ROUNDS),
            needs_survey=np.array(False),
        )

    def start(self, generators: Mapping[int, np.random.Generator]) -> Chains:
        chains = [self._start_chain(*numbered) for numbered in generators.items()]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *chains)

    def _survey(self, state: Chains) -> Survey:
        size = self._padded if self._holds_all else self._max_large + 1
        return bslmm_round.survey_chains(self.outcome, state.outcome, size, on_accelerator())

    def tune(self, state: Chains, weight: float) -> Chains:
        n_large, log_noise = _count_large(state), np.asarray(state.outcome.position)[:, NOISE]
        is_finding = (n_large > 1.1 * state.n_large + 2) | (log_noise < state.log_noise - 0.25)
        is_scout = np.asarray(state.outcome.is_scout) & ((state.age < 0) | is_finding)
        # The first round takes `initial_chances`, and the second always has a survey.
        is_first = state.age == -_SCOUTING_ROUNDS
        is_periodic = weight <= _MAX_PERIODIC_WEIGHT
        is_surveyed = ~is_first & (state.needs_survey | is_scout | is_finding | is_periodic)
        scout_age, chain_age = np.minimum(state.age + 1, 0), np.maximum(state.age, 0) + 1
        state = state._replace(
            needs_survey=is_first,
            outcome=state.outcome._replace(is_scout=jax.device_put(is_scout)),
            n_large=n_large,
            log_noise=log_noise,
            age=np.where(is_scout, scout_age, chain_age),
        )
        p = self.n_mediators
        rates = np.zeros_like(state.rates)
        if self._holds_all:
            rates[:, :p] = 1
            return state._replace(rates=rates)
        chances = state.chances
        if is_surveyed.any():
            latest = np.nan_to_num(self._survey(state).chances, nan=1.0)
            chances = np.where(is_surveyed[:, None], chances + weight * (latest - chances), chances)
        shares = np.minimum(_CANDIDATE_SHARE, 1 - _SPARE_SHARE - n_large / self.block_size)
        for chain, included in enumerate(np.asarray(state.outcome.included)):
            budget = shares[chain] * self.block_size
            rates[chain, :p] = block_rates(chances[chain, :p], ~included[:p], budget)
        return state._replace(chances=chances, rates=rates)

    def _advance_outcome(
        self, state: Chains, keys: Array, n_draws: int
    ) -> tuple[OutcomeState, OutcomeDraws]:
        """On a CPU, try float32 products. If a block is ill-conditioned, repeat in float64."""
        size, lockstep = min(self.block_size, self._padded), on_accelerator()
        arguments = (state.outcome, state.rates, keys, n_draws, size, lockstep)
        if not lockstep and len(self.outcome.eigenvalues) >= MIN_FLOAT32_COORDINATES:
            outcome, draws = bslmm_round.advance_outcome(self.outcome, *arguments, "float32")
            if np.asarray(draws.max_inflation).max() < MAX_FLOAT32_INFLATION:
                return outcome, draws
        model = self.outcome._replace(lookup=None)
        return bslmm_round.advance_outcome(model, *arguments, "float64")

    def advance(self, state: Chains, keys: Array, n_draws: int) -> tuple[Chains, Round]:
        outcome_keys, mediator_keys, dense_keys = _split_keys(keys)
        outcome, draws = self._advance_outcome(state, outcome_keys, n_draws)
        if self.is_draw_complete:
            draws = bslmm_round.complete_betas(self.outcome, draws, dense_keys, on_accelerator())
        mediator, completed = bslmm_round.complete_round(
            self.mediator, self.jumps, state.mediator, mediator_keys, draws, on_accelerator()
        )
        return state._replace(outcome=outcome, mediator=mediator), completed

    def enlarged(self, rounds: Sequence[Round]) -> "BslmmSampler | None":
        counts = np.concatenate([draws.group_counts for draws in rounds])
        most = (counts[..., GROUPS.index("active")] + counts[..., GROUPS.index("beta_only")]).max()
        if self._holds_all or not most > self._max_large:
            return None
        return replace(self, block_size=choose_block_size(int(most)))

    def is_settled(self, state: Chains) -> bool:
        is_stable = np.abs(_count_large(state) - state.n_large) <= 4 + state.n_large / 4
        required = np.where(is_stable, _MIN_SETTLING_ROUNDS, _MAX_SETTLING_ROUNDS)
        return bool((state.age >= required).all())

    def regroup(self, states: Sequence[Chains]) -> tuple["BslmmSampler", list[Chains]]:
        chains = jax.tree.map(lambda *leaves: np.concatenate(leaves), *states)
        n_large = _count_large(chains)
        differences = n_large - n_large[:, None]
        gaps, fewer = np.abs(differences), np.minimum.outer(n_large, n_large)
        elsewhere = gaps > 10 + fewer
        sources, notes = np.arange(len(n_large)), self.notes
        # The masses of modes cannot be compared across different latent outcomes.
        if elsewhere.any() and self.outcome.probit is None:
            low, high = np.concatenate([self._survey(state).log_mass for state in states]).T
            best = np.argmax(low)
            moved = elsewhere[best] & (high < low[best] - _NEGLIGIBLE_LOG_MASS)
            sources[moved], chains.age[moved] = best, 0
            if moved.any():
                notes += (
                    f"Warm-up found modes with about {n_large[best]:,} and {n_large[moved][0]:,} "
                    "large outcome effects. The second was left, as its estimated log posterior "
                    f"mass is lower by at least {low[best] - high[moved].max():.0f}.",
                )
        chains = chains._replace(
            outcome=jax.tree.map(lambda leaf: leaf[sources], chains.outcome),
            chances=chains.chances[sources],
            needs_survey=np.ones(len(sources), bool),
        )
        # Scouts may have enlarged the block for a mode that is not there. A slightly smaller block
        # would not repay its compilation.
        block_size = choose_block_size(int(n_large[sources].max()))
        if block_size > 0.7 * self.block_size:
            block_size = self.block_size
        ends = np.cumsum([len(state.age) for state in states])
        parts = [slice(end - len(state.age), end) for state, end in zip(states, ends, strict=True)]
        regrouped = [jax.tree.map(itemgetter(part), chains) for part in parts]
        reached = chains.mediator[:2, :, 1:]
        jumps = Jumps(reached.mean(axis=1), 1.5 * reached.std(axis=1) + 1e-6)
        sampler = replace(
            self, block_size=block_size, jumps=jumps, notes=notes, is_draw_complete=True
        )
        return sampler, regrouped
