from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxmed
from jaxmed._methods.bslmm import models, scheduling
from jaxmed._methods.bslmm import rounds as bslmm_round
from jaxmed._methods.bslmm import sampler as bslmm_sampler
from jaxmed._methods.bslmm.forward_selection import estimate_inclusion
from jaxmed._methods.bslmm.priors import resolve_priors
from jaxmed._methods.bslmm.rotation import rotate
from jaxmed._methods.bslmm.sampler import block_rates
from jaxmed._models.chains import mediation_draws, standardised
from jaxmed._numerics.linalg import gram as eigenbasis
from jaxmed._numerics.mcmc import streaming
from jaxmed._runtime.placement import full_precision
from jaxmed._study.design import project_out
from tests.studies import arrays
from tests.support import assert_lowers_for_cuda

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("n", "p"), [(30, 8), (12, 11), (12, 40)])
def test_rotation_keeps_inner_products(n, p, monkeypatch):
    monkeypatch.setattr(standardised, "_BLOCK_CELLS", 100)
    rng = np.random.default_rng(0)
    raw = 1e4 + rng.normal(size=(n, p))
    raw[:, 0] = raw[:, 1] - raw[:, 2]
    basis = standardised.covariate_basis(rng.normal(size=(n, 2)))
    vectors = project_out(basis, rng.normal(size=(n, 3)))
    with full_precision():
        rotation = rotate(standardised.adjust_mediators(raw, basis), vectors.T)
    mediators = project_out(basis, (raw - raw.mean(0)) / raw.std(0, ddof=1))
    before, after = (
        np.hstack([mediators, vectors]),
        np.vstack([rotation.mediators, rotation.vectors]),
    )
    np.testing.assert_allclose(after @ after.T, before.T @ before, atol=1e-5)
    squares = rotation.mediators.T @ rotation.mediators
    np.testing.assert_allclose(squares, np.diag(rotation.eigenvalues), atol=1e-4)


def simulate_factor_study(n, p):
    """Three factors give the Gram matrix a few large eigenvalues. Ten mediators have a beta."""
    rng = np.random.default_rng(0)
    exposure = rng.normal(size=n)
    mediators = rng.normal(size=(n, p)) + rng.normal(size=(n, 3)) @ rng.normal(0, 0.5, (3, p))
    mediators[:, :20] += 0.5 * exposure[:, None]
    outcome = mediators[:, :10].sum(axis=1) / 2 + 0.3 * exposure + rng.normal(size=n)
    return {"exposure": exposure, "mediators": mediators, "outcome": outcome}


def adjust_study(study):
    basis = standardised.covariate_basis(np.empty((len(study["outcome"]), 0)))
    vectors = project_out(basis, np.column_stack([study["exposure"], study["outcome"]])).T
    return standardised.adjust_mediators(study["mediators"], basis), vectors


@pytest.mark.parametrize(("n", "p"), [(900, 520), (520, 900)])
def test_a_float32_rotation_gives_the_float64_likelihood(n, p):
    def compute_deviance(rotation, ratio):
        residual = rotation.vectors[1] - 0.5 * rotation.mediators[:10].sum(axis=0, dtype=float)
        variances = 1 + ratio * rotation.eigenvalues
        return np.sum(residual**2 / variances + np.log(variances))

    adjusted = adjust_study(simulate_factor_study(n, p))
    with full_precision():
        actual, expected = rotate(*adjusted), rotate(*adjusted, allow_float32=False)
    assert not np.allclose(actual.eigenvalues, expected.eigenvalues, rtol=1e-9)
    for ratio in (1e-5, 1e-3, 1e-1):
        deviance = compute_deviance(expected, ratio)
        # Rounding gives errors of up to about 0.01, which vary with the processor and its threads.
        assert compute_deviance(actual, ratio) == pytest.approx(deviance, abs=0.03)


@pytest.mark.parametrize(("n", "p"), [(900, 520), (520, 900)])
def test_an_ill_conditioned_rotation_is_repeated_in_float64(n, p):
    study = simulate_factor_study(n, p)
    # A near-duplicate on the shorter axis gives the Gram matrix a tiny eigenvalue.
    rows = study["mediators"].T if n > p else study["mediators"]
    rows[0] = rows[1] + 1e-3 * rows[0]
    with full_precision():
        actual = rotate(*adjust_study(study))
        expected = rotate(*adjust_study(study), allow_float32=False)
    np.testing.assert_array_equal(actual.eigenvalues, expected.eigenvalues)


def test_forward_selection_finds_the_large_betas():
    mediators, vectors = adjust_study(simulate_factor_study(600, 300))
    inclusion = estimate_inclusion(mediators, *vectors, max_selected=200)
    assert (inclusion[:10] == 1).all() and (inclusion == 1).sum() <= 15
    assert (estimate_inclusion(mediators, *vectors, max_selected=3) == 1).sum() == 3


def test_the_gram_lookup_holds_the_products_of_the_regressors(monkeypatch):
    monkeypatch.setattr(models, "MIN_LOOKUP_MEDIATORS", 300)
    model = build_sampler(simulate_factor_study(600, 300)).outcome
    regressors, eigenvalues = np.asarray(model.regressors, float), np.asarray(model.eigenvalues)
    np.testing.assert_allclose(model.lookup.gram, regressors @ regressors.T, atol=1e-3)
    end = model.lookup.first_leading + models.LEADING_COUNT
    assert eigenvalues.argmax() == end - 1 and not eigenvalues[end:].any()


def test_block_rates_spend_the_budget_and_reach_everyone():
    chances = np.concatenate([np.ones(8), np.full(100, 0.001), np.zeros(100)])
    is_candidate = np.arange(208) >= 3
    rates = block_rates(chances, is_candidate, 20.5)
    assert rates[is_candidate].sum() == pytest.approx(20.5, abs=1e-3)
    assert (rates[:8] == 1).all() and rates.min() > 0
    assert block_rates(np.zeros(208), is_candidate, 20.5) == pytest.approx(0.1, abs=1e-3)


def build_sampler(arguments):
    study = jaxmed.prepare(**arguments)
    with full_precision():
        inputs = models.prepare_inputs(study, resolve_priors(None, study.n_mediators))
        sampler = inputs.build_sampler(
            *inputs.build_outcome_models(), *inputs.estimate_inclusions()
        )
    return replace(sampler, is_draw_complete=True)


@pytest.fixture(scope="module")
def sampler():
    return build_sampler(arrays(40, 4))


def started(sampler, chains):
    state = sampler.start({chain: np.random.default_rng(chain) for chain in chains})
    keys = jax.random.split(jax.random.key(0), (2, 3))[np.array(chains)]
    return sampler.tune(state, 1.0), keys


def test_a_chain_is_the_same_alone_and_in_a_batch(sampler):
    with full_precision():
        together, alone = (sampler.advance(*started(sampler, c), 25)[1] for c in ([0, 1], [1]))
    for batched, single in zip(together, alone, strict=True):
        np.testing.assert_allclose(np.asarray(batched)[1:], single, rtol=1e-4, atol=1e-6)


def test_chains_in_lockstep_make_the_same_draws(sampler, monkeypatch):
    with full_precision():
        expected = sampler.advance(*started(sampler, [0, 1]), 25)[1]
        monkeypatch.setattr("jaxmed._methods.bslmm.sampler.on_accelerator", lambda: True)
        found = sampler.advance(*started(sampler, [0, 1]), 25)[1]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("difference", "expected"), [(1.0, ["float32"]), (1e-4, ["float32", "float64"])]
)
def test_a_round_with_collinear_members_is_repeated_in_float64(difference, expected, monkeypatch):
    study = simulate_factor_study(40, 12)
    pair_sum = study["mediators"][:, 1:3].sum(axis=1)
    study["mediators"][:, 0] = pair_sum + difference * study["mediators"][:, 0]
    study["outcome"] += 20 * (study["mediators"][:, 1] - study["mediators"][:, 2])
    sampler, advance, dtypes = build_sampler(study), bslmm_round.advance_outcome, []
    # A wide prior keeps the prior precision from bounding the variance inflation factor.
    mixture = sampler.outcome.mixture
    mixture = mixture._replace(large=mixture.large._replace(scale=1e4))
    sampler = replace(sampler, outcome=sampler.outcome._replace(mixture=mixture))

    def record_dtype(*arguments):
        dtypes.append(arguments[-1])
        return advance(*arguments)

    with full_precision():
        in_float64 = sampler.advance(*started(sampler, [0, 1]), 25)[1]
        monkeypatch.setattr(bslmm_sampler, "MIN_FLOAT32_COORDINATES", 0)
        monkeypatch.setattr(bslmm_round, "advance_outcome", record_dtype)
        actual = sampler.advance(*started(sampler, [0, 1]), 25)[1]
    assert dtypes == expected
    np.testing.assert_allclose(actual.beta, in_float64.beta, atol=1e-3)


def test_the_gpu_form_runs_more_chains_and_agrees_with_the_cpu(monkeypatch):
    study = simulate_factor_study(100, 80) | {"as_published": True}
    expected = jaxmed.bslmm(**study)
    for module in ("sampler", "rotation", "models", "scheduling"):
        monkeypatch.setattr(f"jaxmed._methods.bslmm.{module}.on_accelerator", lambda: True)
    for module in ("_models.chains.driver", "_numerics.linalg.gram"):
        monkeypatch.setattr(f"jaxmed.{module}.on_accelerator", lambda: True)
    monkeypatch.setattr(scheduling, "loops_on_accelerator", lambda pays: True)
    monkeypatch.setattr(scheduling, "GPU_CHAIN_COUNT", 8)
    actual = jaxmed.bslmm(**study)
    assert (expected.settings["n_chains"], actual.settings["n_chains"]) == (4, 8)
    assert actual.tables["draws"]["chain"].nunique() == 8 and not actual.warnings
    np.testing.assert_allclose(actual.mediators["pip"], expected.mediators["pip"], atol=0.06)
    effects = expected.effects.loc[["indirect", "direct", "total"]]
    shifts = (actual.effects["estimate"] - effects["estimate"]).dropna().abs()
    assert (shifts < 0.1 * (effects["upper"] - effects["lower"])[shifts.index] / 2).all()


def test_every_kernel_lowers_for_cuda(sampler):
    with full_precision():
        state, keys = started(sampler, [0, 1])
        outcome = (sampler.outcome, state.outcome, state.rates, keys[:, 0], 25, 16, True, "float64")
        draws = bslmm_round.advance_outcome.jitted.eval_shape(*outcome)[1]
        mediator = (sampler.mediator, sampler.jumps, state.mediator, keys[:, 1], draws, True)
        completed = bslmm_round.complete_round.jitted.eval_shape(*mediator)[1]
        histograms = mediation_draws.start_summaries.jitted.eval_shape([completed])
    square = np.eye(4)
    for kernel, *arguments in [
        (bslmm_round.advance_outcome, *outcome),
        (bslmm_round.complete_betas, sampler.outcome, draws, keys[:, 2], True),
        (bslmm_round.complete_round, *mediator),
        (bslmm_round.survey_chains, sampler.outcome, state.outcome, 8, True),
        (mediation_draws.start_summaries, [completed]),
        (mediation_draws.add_to_summaries, histograms, completed.alpha, completed.beta),
        (streaming.quantiles, histograms, (0.025, 0.975)),
        (eigenbasis._add_gram, square, square),
        (eigenbasis._eigendecompose, square),
        (eigenbasis.rotate_rows, square, square),
    ]:
        assert_lowers_for_cuda(kernel, *arguments)
