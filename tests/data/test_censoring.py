"""Cells beyond a detection limit."""

import numpy as np
import pytest
import statsmodels.api as sm

import jaxmed
from tests.studies import noted

N, P = 4000, 12
SCALES = {"plain": lambda m: m, "intensities": lambda m: np.exp(m / 2), "cycles": lambda m: 30 - m}


def complete_study(seed=0):
    """The exposure affects the odd mediators of a chain, and the even ones affect the outcome."""
    rng = np.random.default_rng(seed)
    exposure = rng.normal(size=N)
    root = np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(np.arange(P), np.arange(P))))
    latent = rng.normal(size=(N, P)) @ root.T + 0.5 * np.outer(exposure, np.arange(P) % 2)
    return exposure, latent, rng


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("weighted", [False, True])
def test_alphas_and_betas_are_those_of_the_complete_data(scale, weighted):
    exposure, latent, rng = complete_study()
    complete = SCALES[scale](latent)
    outcome = complete[:, ::2].sum(axis=1) + rng.normal(size=N)
    censored = np.where(latent < np.quantile(latent, 0.19, axis=0), np.nan, complete)
    censored[:, 0] = complete[:, 0]
    weights = rng.uniform(1, 3, N) if weighted else None
    study = jaxmed.prepare(exposure=exposure, outcome=outcome, mediators=censored, weights=weights)
    assert noted(study, "11 mediators", "detection limit")
    for fit in (
        lambda m: sm.OLS(outcome, np.column_stack([m, exposure, np.ones(N)])).fit(),
        lambda m: sm.OLS(m[:, 1::2].sum(axis=1), np.column_stack([exposure, np.ones(N)])).fit(),
    ):
        filled, known = fit(study.mediators), fit(complete)
        assert np.abs((filled.params - known.params) / known.bse)[:-1].max() < 2
    assert (study.alpha_se_inflation[:, 1:] > 1).all() and (study.alpha_se_inflation < 1.1).all()


@pytest.mark.parametrize(
    "shape", [lambda m: m, np.exp, np.square, lambda m: 1 / (1 + np.exp(3 - 2 * m)), np.sign]
)
def test_holes_at_random_in_a_skewed_mediator_are_not_taken_for_a_limit(shape):
    exposure, latent, rng = complete_study()
    mediators = np.where(rng.random((N, P)) < 0.15, np.nan, shape(latent))
    study = jaxmed.prepare(exposure=exposure, outcome=rng.normal(size=N), mediators=mediators)
    assert noted(study, "Imputed") and not noted(study, "detection limit")
