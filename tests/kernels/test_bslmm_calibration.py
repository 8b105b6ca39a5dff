"""Geweke's test, on independent replicates.

Parameters from the prior and data from the model are a posterior draw and its data. A correct
sampler keeps that joint distribution, so no function of the two may drift.
"""

import jax
import numpy as np
import pytest
from scipy import special

from jaxmed._methods.bslmm import block_gram
from jaxmed._methods.bslmm import mediator_model as bslmm_mediator
from jaxmed._methods.bslmm import outcome_model as bslmm_outcome
from jaxmed._methods.bslmm.dense_part import add_dense_part
from jaxmed._methods.bslmm.probit import Probit
from jaxmed._numerics.mcmc.normal_mixture import InverseGamma, MixturePrior
from jaxmed._runtime.placement import full_precision

pytestmark = pytest.mark.slow
REPLICATES, STEPS = 6000, 6
P, PADDED = 10, 16
# The two variances overlap, so that their order matters.
MIXTURE = MixturePrior(InverseGamma(3.0, 0.15), InverseGamma(3.0, 1.5), np.log(0.1), np.log(0.6))
NOISE, DIRECT = InverseGamma(3.0, 2.0), InverseGamma(2.5, 1.0)
IS_MEDIATOR = np.arange(PADDED) < P
# Some statistic of a correct sampler passes this in about 1 of 10,000 runs.
Z_LIMIT = 4.5


def variances(rng, prior, size=REPLICATES):
    return prior.scale / rng.gamma(prior.shape, size=size)


def mixture_draws(rng):
    """The small and large variances, the level of pi, and the indicators."""
    small, large = (variances(rng, prior, 2 * REPLICATES) for prior in MIXTURE[:2])
    ordered = np.flatnonzero(small < large)[:REPLICATES]
    level = rng.uniform(size=REPLICATES)
    is_large = rng.uniform(size=(REPLICATES, PADDED)) < np.exp(MIXTURE.log_pi(level))[:, None]
    return small[ordered], large[ordered], level, is_large & IS_MEDIATOR


def normals(rng, variance, size=PADDED):
    return np.sqrt(variance)[:, None] * rng.normal(size=(REPLICATES, size))


def mixture_statistics(coefficients, is_large, hyperparameters):
    _, small, large = hyperparameters[:, :3].T
    scaled = coefficients**2 / np.where(is_large, large[:, None], small[:, None])
    logs, count = np.log(hyperparameters).T, is_large.sum(axis=1)
    return [*logs, *logs**2, *is_large.T[:P], count, count * logs[-1], scaled.sum(axis=1)]


def largest_drift(before, after):
    change = np.array(after, float) - np.array(before, float)
    assert (change != 0).mean(axis=1).min() > 0.05, "a quantity hardly moves"
    return np.abs(change.mean(axis=1) / change.std(axis=1) * np.sqrt(REPLICATES)).max()


def run(sample, *arguments):
    with full_precision():
        keys = jax.random.split(jax.random.key(0), REPLICATES)
        return jax.tree.map(
            lambda leaf: np.asarray(leaf)[:, -1], jax.jit(jax.vmap(sample))(keys, *arguments)
        )


def sample_with_dense_part(model, state, rates, key, *options):
    chain_key, dense_key = jax.random.split(key)
    _, draws = bslmm_outcome.sample_outcome_model(model, state, rates, chain_key, STEPS, *options)
    return add_dense_part(model, draws, dense_key)


def outcome_drift(lockstep=False, has_lookup=False):
    """With 8 samples, correlated mediators, and a block that often overflows."""
    rng = np.random.default_rng(0)
    n = 8
    design = rng.normal(size=(n, PADDED)) + rng.normal(size=(n, 1))
    design[:, P:-1] = 0
    eigenvalues, basis = np.linalg.eigh(design[:, :P] @ design[:, :P].T)
    regressors = (design.T @ basis).astype(np.float32)
    small, large, level, is_large = mixture_draws(rng)
    noise, direct = variances(rng, NOISE), variances(rng, DIRECT)
    sparse = normals(rng, large - small) * is_large
    sparse[:, -1:] = normals(rng, direct, 1)
    beta = (sparse + normals(rng, small)) * IS_MEDIATOR
    y = beta @ regressors + sparse[:, -1:] * regressors[-1] + normals(rng, noise, n)
    hyperparameters = np.column_stack([noise, small, large, direct, np.exp(MIXTURE.log_pi(level))])
    state = bslmm_outcome.OutcomeState(
        included=is_large | (np.arange(PADDED) == PADDED - 1),
        sparse=sparse,
        residual=y - sparse @ regressors,
        position=np.column_stack([np.log(hyperparameters[:, :4]), level]),
        is_scout=np.zeros(REPLICATES, bool),
    )
    rates = rng.uniform(0.1, 0.9, PADDED) * IS_MEDIATOR

    def sample(key, y, state):
        arrays = map(jax.numpy.asarray, (regressors, y, eigenvalues, IS_MEDIATOR))
        model = bslmm_outcome.OutcomeModel(*arrays, n, MIXTURE, NOISE, DIRECT)
        if has_lookup:
            gram = jax.numpy.asarray(regressors @ regressors.T)
            model = model._replace(lookup=block_gram.GramLookup(gram, n - block_gram.LEADING_COUNT))
        dtype = "float32" if has_lookup else "float64"
        return sample_with_dense_part(
            model, state, jax.numpy.asarray(rates), key, 8, lockstep, dtype
        )

    def statistics(beta, is_large, direct, hyperparameters):
        residual = y - beta @ regressors - direct[:, None] * regressors[-1]
        return [
            *mixture_statistics(beta, is_large, hyperparameters),
            (residual**2).sum(axis=1) / hyperparameters[:, 0],
            direct**2 / hyperparameters[:, 3],
        ]

    last = run(sample, y, state)
    before = statistics(beta, is_large, sparse[:, -1], hyperparameters)
    after = statistics(last.beta, last.is_large, last.direct, last.hyperparameters)
    # The probabilities that PIPs average must be unbiased for the indicators.
    return largest_drift([*before, *is_large.T[:P]], [*after, *last.probability_large.T[:P]])


def probit_drift(lockstep=False):
    """Covariates are left out, as their flat prior cannot be drawn from."""
    rng = np.random.default_rng(2)
    n, r = 20, 16
    design = (rng.normal(size=(n, PADDED)) + rng.normal(size=(n, 1))) / 2
    design[:, P:-1] = 0
    basis, singular, _ = np.linalg.svd(design[:, :P], full_matrices=False)
    outside = design[:, -1] - basis @ (basis.T @ design[:, -1])
    directions = np.zeros((r, n), np.float32)
    directions[: P + 1] = np.vstack([basis.T, outside / np.linalg.norm(outside)])
    regressors = (directions @ design).T.astype(np.float32)
    small, large, level, is_large = mixture_draws(rng)
    direct = variances(rng, DIRECT)
    sparse = normals(rng, large - small) * is_large
    sparse[:, -1:] = normals(rng, direct, 1)
    beta = (sparse + normals(rng, small)) * IS_MEDIATOR
    latent = beta @ design.T + sparse[:, -1:] * design[:, -1] + rng.normal(size=(REPLICATES, n))
    signs, rotated = np.sign(latent), latent @ directions.T
    pi = np.exp(MIXTURE.log_pi(level))
    hyperparameters = np.column_stack([np.ones(REPLICATES), small, large, direct, pi])
    state = bslmm_outcome.OutcomeState(
        included=is_large | (np.arange(PADDED) == PADDED - 1),
        sparse=sparse,
        residual=rotated - sparse @ regressors,
        position=np.column_stack([np.log(hyperparameters[:, :4]), level]),
        is_scout=np.zeros(REPLICATES, bool),
        latent=(rotated, np.zeros((REPLICATES, 1))),
    )

    def sample(key, signs, state):
        arrays = (regressors, np.zeros(r), np.pad(singular**2, (0, r - P)), IS_MEDIATOR)
        probit = Probit(signs, *map(jax.numpy.asarray, (directions, np.zeros((1, n)))))
        model = bslmm_outcome.OutcomeModel(
            *map(jax.numpy.asarray, arrays), n, MIXTURE, NOISE, DIRECT, probit
        )
        rates = jax.numpy.asarray(1.0 * IS_MEDIATOR)
        return sample_with_dense_part(model, state, rates, key, PADDED, lockstep)

    def statistics(beta, is_large, direct, hyperparameters):
        margins = signs * (beta @ design.T + direct[:, None] * design[:, -1])
        of_mixture = mixture_statistics(beta, is_large, hyperparameters)
        return [
            # The noise variance is fixed.
            *(values for values in of_mixture if np.ptp(values * 1.0) > 1e-9),
            special.log_ndtr(margins).sum(axis=1),
            np.log(np.sum(beta**2, axis=1)),
            direct**2 / hyperparameters[:, 3],
        ]

    last = run(sample, signs, state)
    before = statistics(beta, is_large, sparse[:, -1], hyperparameters)
    return largest_drift(
        before, statistics(last.beta, last.is_large, last.direct, last.hyperparameters)
    )


def mediator_drift(lockstep=False, has_imputation=True):
    """By default, with some slopes made noisier by imputation."""
    rng = np.random.default_rng(1)
    exposure_squares, dof = 12.0, 5.0
    excess = np.resize([0.0, 0.5, 3.0], PADDED) * IS_MEDIATOR if has_imputation else 0.0
    small, large, level, is_large = mixture_draws(rng)
    noise = variances(rng, NOISE)
    alpha = np.where(is_large, normals(rng, large), normals(rng, small)) * IS_MEDIATOR
    slopes = alpha + normals(rng, noise / exposure_squares) * np.sqrt(1 + excess) * IS_MEDIATOR
    squares = noise * rng.chisquare(dof, REPLICATES)
    hyperparameters = np.column_stack([noise, small, large, np.exp(MIXTURE.log_pi(level))])

    centres = np.array([[-3.5, -1.0, 0.2], [-2.0, 0.0, 0.8]])
    jumps = bslmm_mediator.Jumps(centres, np.array([[0.5, 0.5, 0.2], [1.0, 0.8, 0.4]]))

    def sample(key, slopes, squares, position):
        model = bslmm_mediator.MediatorModel(
            slopes, excess, IS_MEDIATOR, exposure_squares, squares, dof, MIXTURE, NOISE
        )
        return bslmm_mediator.sample_mediator_model(model, jumps, position, key, STEPS, lockstep)

    def statistics(alpha, is_large, hyperparameters):
        misfit = (slopes - alpha)[:, :P] ** 2 / hyperparameters[:, :1]
        fit = squares / hyperparameters[:, 0]
        return [*mixture_statistics(alpha, is_large, hyperparameters), *misfit.T, fit]

    last = run(sample, slopes, squares, np.column_stack([np.log(hyperparameters[:, :3]), level]))
    return largest_drift(
        statistics(alpha, is_large, hyperparameters),
        statistics(last.alpha, last.is_large, last.hyperparameters),
    )


@pytest.mark.parametrize("drift", [outcome_drift, probit_drift, mediator_drift])
@pytest.mark.parametrize("lockstep", [False, True])
def test_the_sampler_keeps_the_joint_distribution(drift, lockstep):
    assert drift(lockstep) < Z_LIMIT


def test_the_mediator_model_without_imputation_keeps_the_joint_distribution():
    assert mediator_drift(has_imputation=False) < Z_LIMIT


@pytest.fixture
def small_lookup(monkeypatch):
    """Six of the eight coordinates are conditioned on, and some steps compute the Gram matrix."""
    monkeypatch.setattr(block_gram, "LEADING_COUNT", 2)
    monkeypatch.setattr(block_gram, "MAX_MISSING_INFORMATION", 0.6)


def test_a_gram_lookup_in_float32_keeps_the_joint_distribution(small_lookup):
    assert outcome_drift(has_lookup=True) < Z_LIMIT


def test_a_gram_lookup_that_ignores_the_dense_part_is_caught(small_lookup, monkeypatch):
    monkeypatch.setattr(block_gram, "draw_conditioned_error", lambda *_: 0.0)
    assert outcome_drift(has_lookup=True) > Z_LIMIT


def test_a_block_without_its_correction_is_caught(monkeypatch):
    correct = bslmm_outcome._block_offsets

    def uncorrected(model, position, rates, indices):
        return correct(model, position, rates**0, indices)

    monkeypatch.setattr(bslmm_outcome, "_block_offsets", uncorrected)
    assert outcome_drift() > 2 * Z_LIMIT


def test_indicators_that_ignore_imputation_are_caught(monkeypatch):
    correct = bslmm_mediator._probability_large

    def ignoring(model, position):
        return correct(model._replace(excess_variance=0.0), position)

    monkeypatch.setattr(bslmm_mediator, "_probability_large", ignoring)
    assert mediator_drift() > Z_LIMIT
