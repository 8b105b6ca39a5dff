"""Binary and survival outcomes, and samples that are not a simple random draw.

Every design has 300 mediators with AR(1) errors (rho 0.3). Five are active, five more affect only
the outcome, and 30 respond only to the exposure. With `null`, the active ones lose their alphas.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmed.simulate import outcomes
from jaxmed.simulate.model import Seed, Simulated, ar1, draw_exposure, linear_model
from jaxmed.simulate.workloads import scattered_effects

P, RHO, DIRECT = 300, 0.3, 0.3
POPULATION_PER_SAMPLE = 40


def _effects(
    rng: np.random.Generator, null: bool, alpha: float = 0.25, beta: float = 0.4
) -> tuple[np.ndarray, np.ndarray]:
    return scattered_effects(
        rng,
        P,
        n_active=0 if null else 5,
        n_outcome_only=10 if null else 5,
        n_exposure_only=30,
        alpha=alpha,
        beta=beta,
    )


def _plain(rng: np.random.Generator, n: int, null: bool, **options: np.ndarray) -> Simulated:
    return linear_model(rng, ar1(rng, (n, P), RHO), *_effects(rng, null), **options)  # type: ignore[arg-type]


def binary(seed: Seed = 0, *, null: bool = False, n: int = 1000) -> Simulated:
    """A cohort with a logistic outcome, in which about 40% are cases."""
    rng = np.random.default_rng(seed)
    return outcomes.with_binary_outcome(_plain(rng, n, null), rng)


def survival(seed: Seed = 0, *, null: bool = False, n: int = 600) -> Simulated:
    """Proportional hazards, with about 35% censored and times tied on a grid of 100."""
    rng = np.random.default_rng(seed)
    return outcomes.with_survival_outcome(_plain(rng, n, null), rng)


class _Population(NamedTuple):
    """Only what decides the outcome is drawn for everyone."""

    alpha: np.ndarray
    beta: np.ndarray
    exposure: np.ndarray
    signal: np.ndarray  # the mediators' errors, summed with their betas
    covariance: np.ndarray  # of each error with that sum

    @classmethod
    def draw(cls, rng: np.random.Generator, size: int, null: bool) -> "_Population":
        alpha, beta = _effects(rng, null)
        covariance = RHO ** np.abs(np.subtract.outer(np.arange(P), np.arange(P))) @ beta
        signal = rng.normal(0, np.sqrt(beta @ covariance), size)
        return cls(alpha, beta, rng.normal(size=size), signal, covariance)

    @property
    def predictor(self) -> np.ndarray:
        return self.signal + (self.alpha @ self.beta + DIRECT) * self.exposure

    def sample(self, rng: np.random.Generator, rows: np.ndarray, outcome: np.ndarray) -> Simulated:
        noise, exposure = ar1(rng, (len(rows), P), RHO), self.exposure[rows]
        gap = (self.signal[rows] - noise @ self.beta) / (self.beta @ self.covariance)
        mediators = noise + np.outer(gap, self.covariance) + np.outer(exposure, self.alpha)
        covariates = rng.normal(size=(len(rows), 3))
        return Simulated(
            exposure, mediators, outcome[rows], covariates, self.alpha, self.beta, DIRECT
        )


def case_control(seed: Seed = 0, *, null: bool = False, n: int = 1000) -> Simulated:
    """As many cases as controls, from a population in which about 5% are cases."""
    rng = np.random.default_rng(seed)
    population = _Population.draw(rng, POPULATION_PER_SAMPLE * n, null)
    log_odds = population.predictor - 3.8
    cases = (rng.logistic(size=len(log_odds)) < log_odds).astype(float)
    rows = np.concatenate([np.flatnonzero(cases == kind)[: n // 2] for kind in (0, 1)])
    study = population.sample(rng, rows, cases)
    return replace(
        study,
        other_arguments={"family": "binomial", "prevalence": float(cases.mean())},
        other_effects=outcomes.binary_truth(
            population.exposure, log_odds, study.effects["indirect"], DIRECT
        ),
    )


def weighted(seed: Seed = 0, *, null: bool = False, n: int = 600) -> Simulated:
    """A survey that is five times as likely to take people whose exposure and outcome agree."""
    rng = np.random.default_rng(seed)
    population = _Population.draw(rng, POPULATION_PER_SAMPLE * n, null)
    outcome = population.predictor + rng.normal(size=len(population.signal))
    chance = np.where(population.exposure * outcome > 0, 1, 0.2)
    rows = np.flatnonzero(rng.random(len(chance)) < chance)[:n]
    study = population.sample(rng, rows, outcome)
    return replace(study, other_arguments={"weights": 1 / chance[rows]})


def clustered(seed: Seed = 0, *, null: bool = False, n: int = 600, sites: int = 60) -> Simulated:
    """Sites of unequal size hold 70% of the exposure's variance, and 30% of each error's."""
    rng = np.random.default_rng(seed)
    site = rng.choice(sites, n, p=rng.dirichlet(np.full(sites, 4.0)))

    def mix(shared: np.ndarray, own: np.ndarray, share: float) -> np.ndarray:
        return np.sqrt(share) * shared[site] + np.sqrt(1 - share) * own

    noise = mix(ar1(rng, (sites, P), RHO), ar1(rng, (n, P), RHO), 0.3)
    exposure = mix(rng.normal(size=sites), rng.normal(size=n), 0.7)
    study = linear_model(rng, noise, *_effects(rng, null), exposure=exposure)
    outcome = outcomes.linear_predictor(study) + mix(
        rng.normal(size=sites), rng.normal(size=n), 0.3
    )
    return replace(study, outcome=outcome, other_arguments={"clusters": site})


def hidden_batch(seed: Seed = 0, *, null: bool = False, n: int = 600) -> Simulated:
    """Two unrecorded factors go with the exposure, and move every mediator and the outcome."""
    rng = np.random.default_rng(seed)
    study = _plain(rng, n, null)
    factors = 0.5 * study.exposure[:, None] + rng.normal(size=(n, 2))
    shifts = factors @ rng.normal(0, 0.6, (2, P))
    return replace(
        study,
        mediators=study.mediators + shifts,
        outcome=study.outcome + shifts @ study.beta + 0.5 * factors.sum(axis=1),
        other_arguments={"n_factors": "auto"},
    )


def three_levels(seed: Seed = 0, *, null: bool = False, n: int = 600) -> Simulated:
    """Levels a, b and c. Only b differs from a; the truth is for that contrast."""
    rng = np.random.default_rng(seed)
    level = draw_exposure(rng, n, "discrete").astype(int)
    effects = _effects(rng, null, alpha=0.5)
    study = linear_model(rng, ar1(rng, (n, P), RHO), *effects, exposure=1.0 * (level == 1))
    return replace(study, other_arguments={"exposure": np.array(list("abc"))[level]})


def two_exposures(seed: Seed = 0, *, null: bool = False, n: int = 600) -> Simulated:
    """A second exposure, correlated 0.5, acts through every beta. The truth is for the first."""
    rng = np.random.default_rng(seed)
    study = _plain(rng, n, null)
    second = 0.5 * study.exposure + np.sqrt(0.75) * rng.normal(size=n)
    shifts = np.outer(second, 0.25 * (study.beta != 0))
    return replace(
        study,
        mediators=study.mediators + shifts,
        outcome=study.outcome + shifts @ study.beta,
        other_arguments={"exposure": np.column_stack([study.exposure, second])},
    )
