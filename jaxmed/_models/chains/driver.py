"""The driver of every Bayesian method: chains, warm-up, summaries and the stopping rule.

A prior supplies a `Sampler`. The driver advances all chains a short round at a time, so an
interrupt is prompt, and keeps every draw of the scalars but only summaries of each mediator.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxmed._models.chains.mediation_draws import (
    GROUPS,
    GroupPosterior,
    GroupRecord,
    Round,
    add_to_summaries,
    start_summaries,
)
from jaxmed._numerics.mcmc import convergence, streaming
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.checkpoint import Checkpoint
from jaxmed._runtime.devices import for_every_device, moved_here, replicated
from jaxmed._runtime.hosts import host_count, over_hosts
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.progress import progress_bar
from jaxmed._study.study import Groups
from jaxmed.errors import JaxmedError

ROUND_LENGTH = 25
WARMUP_ROUNDS = 8
EFFECTS = ("indirect", "direct", "total", "tau")
# Diagnostics of fewer rounds than this are too noisy to stop on.
_MIN_ROUNDS = 12
_CHECK_GROWTH = 1.15
# An R-hat above this suggests that some chain is still on its way in.
_UNSETTLED_R_HAT = 1.1
_SETTLING, _REGROUPED, _SAMPLING = range(3)
SECONDS_BETWEEN_CHECKPOINTS = 30.0


class Run(NamedTuple):
    """The options that every sampler takes."""

    seed: int
    n_chains: int
    max_draws: int
    confidence: float
    checkpoint: Checkpoint
    progress: bool


class Sampler(Protocol):
    """A prior's Markov chain. A state holds a batch of `c` chains, which do not interact.

    A sampler that `regroup` or `enlarged` changes, or that runs on several devices, is a dataclass.
    """

    @property
    def hyperparameters(self) -> Sequence[str]:
        """The names of the columns of `Round.hyperparameters`."""

    @property
    def fixed(self) -> Sequence[str]:
        """The hyperparameters that the prior holds constant, which are not monitored."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about how the chains were run."""

    def start(self, generators: Mapping[int, np.random.Generator]) -> Any:
        """A dispersed state, from the generators of some chains by their numbers."""

    def is_settled(self, state: Any) -> bool:
        """Whether warm-up may end. Tuning must make this true eventually."""

    def regroup(self, states: Sequence[Any]) -> tuple["Sampler", list[Any]]:
        """A look at all chains together, late in each warm-up."""

    def tune(self, state: Any, weight: float) -> Any:
        """Adapt to the current state, giving it `weight` against all earlier ones."""

    def advance(self, state: Any, keys: Array, n_draws: int) -> tuple[Any, Round]:
        """`n_draws` iterations. `keys` is (c, 3). `state` must remain usable."""

    def enlarged(self, rounds: Sequence[Round]) -> "Sampler | None":
        """A sampler with larger buffers if `rounds` outgrew these. They are then run again."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """Summaries on the standardised scale, for `p` mediators.

    Attributes
    ----------
    draws : (n_chains, n_draws) for each of `EFFECTS`, the hyperparameters and the groups' shares.
    means : (3, p) of alpha, beta and their product.
    intervals : (3, p, 2) of the same, between the quantiles at the two `levels`.
    group_probabilities : (4, p)
    pip_error : (p,) the Monte Carlo standard error of each PIP.
    diagnostics : a row for each monitored quantity.
    shortfalls : each way in which the stopping rule was missed; none after convergence.
    n_warmup : draws discarded from each chain.
    notes : the sampler's.
    groups : of groups of mediators, if there are any.
    """

    draws: dict[str, np.ndarray]
    means: np.ndarray
    intervals: np.ndarray
    levels: tuple[float, float]
    group_probabilities: np.ndarray
    pip_error: np.ndarray
    diagnostics: pd.DataFrame
    shortfalls: list[str]
    n_warmup: int
    notes: Sequence[str]
    groups: GroupPosterior | None

    @property
    def n_draws(self) -> int:
        return self.draws["direct"].shape[1]


class _Chains:
    """All chains, in batches that run side by side."""

    def __init__(self, sampler: Sampler, seed: Sequence[int], n_chains: int, batch_size: int):
        self.sampler = self._first_sampler = sampler
        self.n_rounds = 0
        self._seed = seed
        self.phase = _SETTLING
        chains = range(n_chains)
        self._batches = [chains[first : first + batch_size] for first in chains[::batch_size]]
        self._states = [
            sampler.start({chain: np.random.default_rng(self._entropy(chain)) for chain in batch})
            for batch in self._batches
        ]

    def _entropy(self, chain: int, *purpose: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._seed, spawn_key=(chain, *purpose))

    def _tuning_weight(self) -> float:
        """Warm-up forgets fast. Later tuning is ever rarer, which keeps the chain's limit exact."""
        if self.phase != _SAMPLING:
            return 1.0 if self.n_rounds < 3 else 0.5
        root = math.isqrt(self.n_rounds)
        return 1 / (root + 1) if root**2 == self.n_rounds else 0.0

    def _advance_batch(self, index: int) -> tuple[Any, Round]:
        state = self._states[index]
        if weight := self._tuning_weight():
            state = self.sampler.tune(state, weight)
        words = [self._entropy(c, self.n_rounds).generate_state(6) for c in self._batches[index]]
        key_data = jax.device_put(np.reshape(words, (-1, 3, 2)))
        keys = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        return jax.block_until_ready(self.sampler.advance(state, keys, ROUND_LENGTH))

    def advance(self) -> list[Round]:
        """One round of each batch."""
        while True:
            advanced = over_hosts(
                partial(run_overlapped, self._advance_batch), range(len(self._batches))
            )
            rounds = [draws for _, draws in advanced]
            larger = self.sampler.enlarged(rounds)
            if larger is None:
                break
            self.sampler = larger
        self._states = [state for state, _ in advanced]
        self.n_rounds += 1
        return rounds

    def warm_up(self, min_rounds: int) -> list[Round]:
        """One round of it. Every chain must settle, both before and after regrouping."""
        rounds = self.advance()
        least_rounds = min_rounds - (self.phase == _SETTLING)
        if all(map(self.sampler.is_settled, self._states)) and self.n_rounds >= least_rounds:
            if self.phase == _SETTLING:
                self.sampler, self._states = self.sampler.regroup(self._states)
            self.phase += 1
        return rounds

    def snapshot(self) -> tuple[Any, ...]:
        """It does not depend on how the chains are batched."""
        first = vars(self._first_sampler)
        changes = {k: v for k, v in vars(self.sampler).items() if v is not first[k]}
        states = jax.tree.map(lambda *leaves: np.concatenate(leaves), *self._states)
        return changes, states, self.n_rounds, self.phase

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        changes, states, self.n_rounds, self.phase = snapshot
        first = self._first_sampler
        self.sampler = replace(first, **changes) if changes else first  # type: ignore[type-var]
        self._states = [jax.tree.map(itemgetter(list(batch)), states) for batch in self._batches]


class _Record:
    """What is kept of the rounds after warm-up."""

    def __init__(
        self,
        sampler: Sampler,
        pilot: list[Round],
        n_chains: int,
        n_mediators: int,
        groups: Groups | None,
    ):
        self.n_rounds = 0
        self._groups = None if groups is None else GroupRecord(groups, pilot)
        self._names = (*EFFECTS, *sampler.hyperparameters, *(f"share_{name}" for name in GROUPS))
        self._monitored = [
            name for name in (*EFFECTS, *sampler.hyperparameters) if name not in sampler.fixed
        ]
        self._n_mediators = n_mediators
        self._histograms = start_summaries(pilot)
        self._scalars: list[np.ndarray] = []
        self._group_sums = np.zeros((len(GROUPS), n_mediators))
        self._pips = convergence.BatchMeans(n_chains, n_mediators)

    def _add_batch(self, draws: Round) -> np.ndarray:
        """Count the mediators' draws, and give the scalars (c, t, names)."""
        self._histograms, *sums = add_to_summaries(self._histograms, draws.alpha, draws.beta)
        if self._groups:
            self._groups.add(draws)
        indirect, tau, direct = map(np.asarray, (*sums, draws.direct))
        shares = np.asarray(draws.group_counts) / self._n_mediators
        return np.dstack([indirect, direct, indirect + direct, tau, draws.hyperparameters, shares])

    def add(self, rounds: list[Round]) -> None:
        scalars = np.concatenate([self._add_batch(draws) for draws in rounds])
        if not np.isfinite(scalars).all():
            raise JaxmedError(
                "The sampler lost numerical precision. The likely cause is an extreme value in "
                "priors; move it towards its default."
            )
        self._scalars.append(scalars)
        probabilities = np.concatenate([draws.group_probabilities for draws in rounds])
        probabilities = probabilities[..., : self._n_mediators]
        self._group_sums += probabilities.mean(axis=0)
        self._pips.add(probabilities[:, 0])
        self.n_rounds += 1

    def snapshot(self) -> tuple[Any, ...]:
        groups = self._groups and (self._groups.histograms, self._groups.n_active)
        sums = (self._group_sums, vars(self._pips), groups)
        return self.n_rounds, self._histograms, self._scalars, *sums

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self.n_rounds, self._histograms, self._scalars, self._group_sums, pips, groups = snapshot
        vars(self._pips).update(pips)
        if self._groups:
            self._groups.histograms, self._groups.n_active = groups

    def _draws(self) -> dict[str, np.ndarray]:
        scalars = np.concatenate(self._scalars, axis=1)
        return {name: scalars[..., column] for column, name in enumerate(self._names)}

    def check(self) -> tuple[pd.DataFrame, list[str]]:
        """The diagnostics, and how they miss the stopping rule."""
        draws = self._draws()
        diagnostics = convergence.diagnose({name: draws[name] for name in self._monitored})
        return diagnostics, convergence.shortfalls(diagnostics, self._pips.standard_error())

    def posterior(
        self, chains: _Chains, diagnostics: pd.DataFrame, shortfalls: list[str], confidence: float
    ) -> Posterior:
        draws, p = self._draws(), self._n_mediators
        levels = ((1 - confidence) / 2, (1 + confidence) / 2)
        means = np.asarray(self._histograms.sums) / draws["direct"].size
        intervals = np.asarray(streaming.quantiles(self._histograms, levels))
        return Posterior(
            draws=draws,
            means=means.reshape(3, -1)[:, :p],
            intervals=intervals.reshape(3, -1, 2)[:, :p],
            levels=levels,
            group_probabilities=np.clip(self._group_sums / self.n_rounds, 0, 1),
            pip_error=self._pips.standard_error(),
            diagnostics=diagnostics,
            shortfalls=shortfalls,
            n_warmup=(chains.n_rounds - self.n_rounds) * ROUND_LENGTH,
            notes=chains.sampler.notes,
            groups=self._groups.posterior(draws["direct"].size, levels) if self._groups else None,
        )


def _with_parts(sampler: Sampler, change: Callable[[Any], Any]) -> Sampler:
    parts = {name: change(part) for name, part in vars(sampler).items()}
    return replace(sampler, **parts)  # type: ignore[type-var]


def _assign_devices(sampler: Sampler, n_chains: int, batch_size: int | None) -> tuple[Sampler, int]:
    """Return `sampler` with its arrays on this scope's devices, and the chains in a batch."""
    if jax.default_backend() != "cpu" and not on_accelerator() and is_dataclass(sampler):
        sampler = _with_parts(sampler, moved_here)
    if batch_size is None:
        is_together = on_accelerator() or for_every_device(1) > 1
        batch_size = math.ceil(n_chains / host_count()) if is_together else 1
    if for_every_device(1) > 1 and n_chains % batch_size == 0:
        sampler = _with_parts(sampler, partial(replicated, n_lanes=batch_size))
    return sampler, batch_size


def compile_kernels(sampler: Sampler, n_mediators: int, n_chains: int) -> None:
    """Take one batch through two rounds and the summaries on one host, and discard the draws.

    `sampler` needs only the shapes of the real one, whose data need not be ready.
    """
    sampler, batch_size = _assign_devices(sampler, n_chains, None)
    chains, batch_count = _Chains(sampler, (0,), batch_size, batch_size), n_chains // batch_size
    chains.advance()
    rounds = chains.advance() * batch_count
    record = _Record(sampler, rounds, n_chains, n_mediators, None)
    record.add(rounds)
    record.posterior(chains, *record.check(), confidence=0.95)


def sample_posterior(
    sampler: Sampler,
    n_mediators: int,
    run: Run,
    description: str,
    *,
    stream: int = 0,
    batch_size: int | None = None,
    groups: Groups | None = None,
    min_warmup_rounds: int = WARMUP_ROUNDS,
) -> Posterior:
    """Sample until the stopping rule is met, or each chain has kept `max_draws` draws.

    Call this inside `full_precision`. `max_draws` is rounded up to whole rounds. `batch_size`
    chains share a compiled call: by default one, and threads overlap them; on a GPU or several CPU
    devices, all of a host's. It does not change the answer.
    Each `stream` of one seed has random numbers of its own.
    """
    seed, n_chains, max_draws, confidence, checkpoint, progress = run
    checkpoint = checkpoint.part(stream)
    sampler, batch_size = _assign_devices(sampler, n_chains, batch_size)
    max_rounds = math.ceil(max_draws / ROUND_LENGTH)
    chains = _Chains(sampler, (seed, stream), n_chains, batch_size)
    new_record = partial(
        _Record, sampler, n_chains=n_chains, n_mediators=n_mediators, groups=groups
    )
    record, next_check, last_kept = None, min(_MIN_ROUNDS, max_rounds), time.monotonic()
    if (kept := checkpoint.read().get(0)) is not None:
        if kept[1] is not None:
            # One round gives the record its shapes.
            record = new_record(chains.advance())
            record.restore(kept[1])
        chains.restore(kept[0])
        next_check = kept[2]

    def keep() -> None:
        if checkpoint.path is not None:
            checkpoint.write({0: (chains.snapshot(), record and record.snapshot(), next_check)})

    with progress_bar(description, min_warmup_rounds * ROUND_LENGTH, enabled=progress) as bar:
        while True:
            if time.monotonic() - last_kept >= SECONDS_BETWEEN_CHECKPOINTS:
                keep()
                last_kept = time.monotonic()
            # The end is not known in advance, so the bar runs to the next check.
            ahead = (
                next_check - record.n_rounds
                if record
                else _MIN_ROUNDS + max(1, min_warmup_rounds - chains.n_rounds)
            )
            bar(chains.n_rounds * ROUND_LENGTH, (chains.n_rounds + ahead) * ROUND_LENGTH)
            if record is None:
                pilot = chains.warm_up(min_warmup_rounds)
                record = new_record(pilot) if chains.phase == _SAMPLING else None
            elif record.n_rounds < next_check:
                record.add(chains.advance())
            else:
                diagnostics, shortfalls = record.check()
                if not shortfalls or record.n_rounds == max_rounds:
                    keep()
                    return record.posterior(chains, diagnostics, shortfalls, confidence)
                # Discarding only once kept draws outnumber the warm-up at most doubles the cost.
                may_discard = chains.n_rounds <= min(2 * record.n_rounds, max_rounds / 2)
                if may_discard and diagnostics["r_hat"].max() > _UNSETTLED_R_HAT:
                    record, chains.phase = None, _SETTLING
                grown = math.ceil(record.n_rounds * _CHECK_GROWTH) if record else 0
                next_check = min(max(_MIN_ROUNDS, grown), max_rounds)
