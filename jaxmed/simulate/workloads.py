"""The designs that speed and calibration are stated on, and a design on real mediators."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxmed._io.inputs import prepare
from jaxmed._study.study import Study
from jaxmed.errors import InputError
from jaxmed.simulate.model import Errors, Seed, Simulated, ar1, linear_model
from jaxmed.simulate.papers import methylation_noise

COMPONENTS_PER_PATCH = 10


def lung(seed: Seed = 0, *, n: int = 8897, patches: int = 581) -> Simulated:
    """The shape of the COPDGene study: 10 components of each correlated patch; 30 are active."""
    rng, p = np.random.default_rng(seed), patches * COMPONENTS_PER_PATCH
    noise = ar1(rng, (n, patches, COMPONENTS_PER_PATCH), 0.6).reshape(n, p)
    noise *= 0.9
    noise += rng.normal(size=(n, 8)) @ rng.normal(0, 0.15, (8, p))
    alpha, beta = np.zeros((2, p))
    order = rng.permutation(p)
    beta[order[:80]] = rng.choice([-1, 1], 80) * rng.uniform(0.04, 0.2, 80)
    alpha[order[:30]] = np.sign(beta[order[:30]]) * rng.uniform(0.04, 0.15, 30)
    alpha[order[80:680]] = rng.normal(0, 0.05, len(order[80:680]))
    return linear_model(rng, noise, alpha, beta, direct=0.25)


def methylation(seed: Seed = 0, *, n: int = 1000, p: int = 2000) -> Simulated:
    """Like the BSLMM paper's large design: 1% active, 2% with a beta, 3% with an alpha."""
    rng = np.random.default_rng(seed)
    noise = methylation_noise(rng, n, p)
    alpha, beta = np.zeros((2, p))
    order, k = rng.permutation(p), p // 100
    beta[order[: 2 * k]] = rng.normal(0, 0.2, 2 * k)
    alpha[order[:k]] = rng.normal(0, 0.4, k)
    alpha[order[2 * k : 4 * k]] = rng.normal(0, 0.4, 2 * k)
    return linear_model(rng, noise, alpha, beta)


def weak(seed: Seed = 0, *, errors: Errors = "normal") -> Simulated:
    """Five weak active mediators among decoys: n = 500, p = 1,000, indirect effect 0.25."""
    rng = np.random.default_rng(seed)
    alpha, beta = np.zeros((2, 1000))
    order = rng.permutation(1000)
    beta[order[:10]] = 0.2
    alpha[order[:5]] = alpha[order[10:60]] = 0.25
    return linear_model(rng, ar1(rng, (500, 1000), 0.5), alpha, beta, errors=errors)


def factor_null(seed: Seed = 0) -> Simulated:
    """No active mediator, but shared factors let exposure-driven ones stand in for outcome ones."""
    rng = np.random.default_rng(seed)
    noise = 0.7 * ar1(rng, (500, 1000), 0.5)
    noise += rng.normal(size=(500, 3)) @ rng.normal(0, 0.5, (3, 1000))
    alpha, beta = np.zeros((2, 1000))
    order = rng.permutation(1000)
    beta[order[:30]] = rng.normal(0, 0.15, 30)
    alpha[order[30:330]] = rng.normal(0, 0.5, 300)
    return linear_model(rng, noise, alpha, beta)


def scattered_effects(
    rng: np.random.Generator,
    p: int,
    *,
    n_active: int,
    n_outcome_only: int,
    n_exposure_only: int,
    alpha: float,
    beta: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Alphas and betas of one size each, on mediators chosen at random."""
    counts = (n_outcome_only, n_active, n_exposure_only)
    if min(counts) < 0 or sum(counts) > p:
        raise InputError(
            f"{n_active} active, {n_outcome_only} outcome-only and {n_exposure_only} exposure-only"
            f" mediators do not fit among {p}. Give counts from 0 that sum to at most {p}."
        )
    order = rng.permutation(p)
    alphas, betas = np.zeros((2, p))
    betas[order[: n_outcome_only + n_active]] = beta
    alphas[order[n_outcome_only : sum(counts)]] = alpha
    return alphas, betas


def standardise_pilot(mediators: Any) -> np.ndarray:
    """Columns of mean 0 and variance 1. A missing cell gets the mean; constant columns go."""
    values = np.array(mediators, dtype=float)
    if values.ndim != 2 or len(values) < 3 or np.isinf(values).any():
        raise InputError("The mediators must be a matrix with at least 3 rows and no infinities.")
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    if not values.size:
        raise InputError("Every mediator is constant or missing. Give mediators that vary.")
    centred = values - np.nanmean(values, axis=0)
    values = np.nan_to_num(centred)
    return values / values.std(axis=0)


def on_real_mediators(
    seed: Seed = 0,
    *,
    mediators: Any,
    n_active: int = 0,
    n_outcome_only: int = 5,
    n_exposure_only: int = 50,
    alpha: float = 0.5,
    beta: float = 0.5,
) -> Simulated:
    """Real, standardised `mediators` serve as the noise, around a new exposure and outcome."""
    rng, noise = np.random.default_rng(seed), standardise_pilot(mediators)
    effects = scattered_effects(
        rng,
        noise.shape[1],
        n_active=n_active,
        n_outcome_only=n_outcome_only,
        n_exposure_only=n_exposure_only,
        alpha=alpha,
        beta=beta,
    )
    return linear_model(rng, noise, *effects)


def regions(seed: Seed = 0, *, n: int = 500, n_regions: int = 100, n_active: int = 5) -> Simulated:
    """Regions of 10 mediators, correlated at 0.8, whose effects are spread over all ten.

    Beside the active ones, 10 have only alphas, 5 only betas, and 5 have both in different members.
    """
    rng, shape = np.random.default_rng(seed), (n_regions, COMPONENTS_PER_PATCH)
    shared = ar1(rng, (n, n_regions, 1), 0.3)
    noise = np.sqrt(0.8) * shared + np.sqrt(0.2) * rng.normal(size=(n, *shape))
    alpha, beta = np.zeros((2, *shape))
    active, alpha_only, beta_only, apart, _ = np.split(
        rng.permutation(n_regions), n_active + np.array([0, 10, 15, 20])
    )
    alpha[active] = alpha[alpha_only] = alpha[apart, :5] = 0.3
    beta[active] = beta[beta_only] = 0.04
    beta[apart, 5:] = 0.08
    study = linear_model(rng, noise.reshape(n, -1), alpha.ravel(), beta.ravel())
    return replace(study, other_arguments={"groups": np.repeat(np.arange(n_regions), shape[1])})


def example(seed: Seed = 1) -> Study:
    """A small study for trying a call. Of 20 mediators, m1 and m2 carry an indirect effect of 1."""
    rng, first_two = np.random.default_rng(seed), np.arange(20) < 2
    truth = linear_model(
        rng, rng.normal(size=(120, 20)), 0.8 * first_two, first_two / 1.6, n_covariates=1
    )
    return prepare(**truth.arguments)
