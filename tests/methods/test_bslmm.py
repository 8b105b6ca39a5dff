"""BSLMM as a user calls it. Most studies have one of two shapes, to share compiled code."""

import itertools
import json
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import jaxmed
from jaxmed._runtime import scope
from tests.support import REAL_DATA, REFERENCE, needs_real_data

pytestmark = [pytest.mark.filterwarnings("error::jaxmed.JaxmedWarning"), pytest.mark.slow]
GROUPS = ["prob_active", "prob_alpha_only", "prob_beta_only", "prob_neither"]


def tiny(seed=0, p=4):
    """Correlated mediators with doubtful effects, and another covariate for each regression."""
    rng, n = np.random.default_rng(seed), 40
    x, first, second = rng.normal(size=(3, n))
    noise = 0.6 * rng.normal(size=(n, 4)) + rng.normal(size=(n, 1))
    mediators = noise + np.outer(x, [0.7, 0.4, 0, 0.5]) + second[:, None]
    return {
        "exposure": 3 * (x + 0.5 * second),
        "mediators": (mediators * [1, 10, 0.1, 2])[:, :p],
        "outcome": mediators @ [0.5, 0.3, 0.3, 0] + 0.3 * x + first + rng.normal(size=n),
        "covariates": first,
        "mediator_covariates": second,
    }


def wide(beta, seed=0, correlation=0.0):
    """The shape of the reference input. The first ten mediators respond to the exposure."""
    rng = np.random.default_rng(seed)
    x, mediators = rng.normal(size=300), rng.normal(size=(300, 400))
    mediators[:, 1] = correlation * mediators[:, 0] + np.sqrt(1 - correlation**2) * mediators[:, 1]
    mediators[:, :10] += 0.5 * x[:, None]
    y = mediators[:, : len(beta)] @ beta + 0.3 * x + rng.normal(size=300)
    return {"exposure": x, "mediators": mediators, "outcome": y}


def standard_errors(result):
    return result.diagnostics["sd"] / np.sqrt(result.diagnostics["ess"])


@pytest.fixture(scope="module")
def reference_study():
    samples = pd.read_csv(REFERENCE / "input" / "samples.csv", index_col="id")
    mediators = pd.read_csv(REFERENCE / "input" / "mediators.csv.gz", index_col="id")
    roles = {"exposure": "x", "outcome": "y", "covariates": ["age", "sex"]}
    return jaxmed.prepare(data=samples, mediators=mediators, **roles)


@pytest.fixture(scope="module")
def reference_fit(reference_study):
    return jaxmed.bslmm(reference_study, n_chains=8, permutation_check=True, as_published=True)


@pytest.fixture(scope="module")
def tiny_fit():
    return jaxmed.bslmm(**tiny())


def test_scalars_match_the_reference(reference_study, reference_fit):
    reference = json.loads((REFERENCE / "bslmm" / "posterior.json").read_text())
    expected = {name: entry["mean"] for name, entry in reference["outcome_model"].items()}
    expected |= reference["mediator_model_means"]
    expected["indirect"] = reference["indirect_mean_in_original_units"]
    expected["direct"] *= reference_study.outcome.std() / reference_study.exposure.std()
    errors = standard_errors(reference_fit)
    for name, mean in expected.items():
        found = reference_fit.diagnostics.loc[name, "mean"]
        assert abs(found - mean) < 4 * errors[name] + 0.01 * mean, name


def test_mediators_match_the_reference(reference_study, reference_fit):
    expected, found = pd.read_csv(REFERENCE / "bslmm" / "mediators.csv"), reference_fit.mediators
    np.testing.assert_allclose(found["pip"], expected["pip"], atol=0.02)
    for path in ("alpha", "beta"):
        large = found["pip"] + found[f"prob_{path}_only"]
        np.testing.assert_allclose(large, expected[f"p_{path}_large"], atol=0.03)
    spread = reference_study.mediators.std(axis=0)
    alpha = found["alpha"] * reference_study.exposure.std() / spread
    beta = found["beta"] * spread / reference_study.outcome.std()
    np.testing.assert_allclose(alpha, expected["alpha_mean"], rtol=0.01, atol=0.004)
    np.testing.assert_allclose(beta, expected["beta_mean"], rtol=0.01, atol=0.004)
    assert list(found.index[found["selected"]]) == ["m1", "m5", "m9", "m13", "m17"]


def test_the_outputs_agree_with_each_other(reference_study, reference_fit):
    effects, mediators = reference_fit.effects["estimate"], reference_fit.mediators
    assert mediators["contribution"].sum() == pytest.approx(effects["indirect"], rel=1e-6)
    assert effects["total"] == pytest.approx(effects["indirect"] + effects["direct"])
    ratio = effects["indirect"] / effects["total"]
    assert effects["proportion_mediated"] == pytest.approx(ratio, rel=0.02)
    explained = np.var(effects["indirect"] * reference_study.exposure)
    assert effects["variance_explained"] == pytest.approx(
        explained / reference_study.outcome.var(), rel=0.06
    )
    np.testing.assert_allclose(mediators[GROUPS].sum(axis=1), 1)
    shares = effects[[name.replace("prob", "share") for name in GROUPS]]
    np.testing.assert_allclose(mediators[GROUPS].mean(), shares, atol=5e-4)
    diagnostics = reference_fit.diagnostics
    assert diagnostics["r_hat"].max() <= 1.01 and diagnostics["ess"].min() >= 400


def test_a_permuted_outcome_has_no_active_mediator(reference_fit):
    assert reference_fit.mediators["pip_permuted"].max() < 0.2
    assert "permuted" in reference_fit.notes[-1]


def enumerate_posterior(fixed, design, response, priors):
    """Sum over every set of indicators, and integrate the variances by quasi-Monte Carlo.

    `response` holds contrasts free of the covariates. Returns the chances of a large coefficient,
    and the coefficients' first and second moments.
    """
    p = design.shape[1] - fixed
    points = stats.qmc.Sobol(5, seed=0).random_base2(14).T
    noise, small, large, direct = stats.invgamma.ppf(points[:4], 2) * np.array(priors)[:, None]
    pi = p ** -points[4]
    models, weights, moments = np.array(list(itertools.product([0, 1], repeat=p))), [], []
    for is_large in models:
        prior = np.vstack([np.where(is_large[:, None], large, small), *[direct] * fixed]).T
        precision = design.T @ design / noise[:, None, None] + np.eye(p + fixed) / prior[:, None]
        score, covariance = design.T @ response / noise[:, None], np.linalg.inv(precision)
        mean = np.einsum("sij,sj->si", covariance, score)
        deviance = len(response) * np.log(noise) + response @ response / noise
        deviance += np.linalg.slogdet(precision)[1] + (np.log(prior) - mean * score).sum(axis=1)
        log_prior = stats.bernoulli.logpmf(is_large[:, None], pi).sum(axis=0)
        weights.append(np.where(small < large, log_prior - deviance / 2, -np.inf))
        moments.append([mean, mean**2 + np.einsum("sii->si", covariance)])
    weights = special.softmax(weights)
    return weights.sum(axis=1) @ models, *np.einsum("ms,mksi->ki", weights, moments)


def test_a_tiny_problem_matches_enumeration():
    study = tiny()
    x, m, y = (stats.zscore(study[name], ddof=1) for name in ("exposure", "mediators", "outcome"))
    outcome_side, mediator_side = (
        np.linalg.svd(np.column_stack([np.ones(40), study[name]]))[0][:, 2:].T
        for name in ("covariates", "mediator_covariates")
    )
    beta_large, beta, beta_squared = enumerate_posterior(
        1, outcome_side @ np.column_stack([m, x]), outcome_side @ y, [1, 0.01, 0.3, 0.2]
    )
    stacked = np.kron(np.eye(4), mediator_side @ x[:, None])
    alpha_large, alpha, alpha_squared = enumerate_posterior(
        0, stacked, (mediator_side @ m).T.ravel(), [0.5, 0.02, 0.4, 1]
    )
    scales = {"beta_small": 0.01, "beta_large": 0.3, "direct": 0.2}
    scales |= {"mediator": 0.5, "alpha_small": 0.02, "alpha_large": 0.4}
    priors = {f"var_{name}_scale": scale for name, scale in scales.items()}
    result = jaxmed.bslmm(**study, priors=priors, n_chains=16, as_published=True)

    exact = alpha_large * beta_large
    assert ((exact > 0.1) & (exact < 0.9)).sum() >= 3
    assert (abs(result.mediators["pip"] - exact) < 4 * result.mediators["pip_mcse"] + 0.002).all()
    unit = study["outcome"].std() / study["exposure"].std()
    expected = {
        "indirect": alpha @ beta[:4] * unit,
        "direct": beta[4] * unit,
        "tau": alpha_squared @ beta_squared[:4] * unit**2,
    }
    for name, mean in expected.items():
        assert abs(result.effects.loc[name, "estimate"] - mean) < 4 * standard_errors(result)[name]


def test_two_seeds_agree_on_a_highly_correlated_pair():
    study = wide(np.array([0.2, 0.2]), seed=1, correlation=0.95)
    first, second = (jaxmed.bslmm(**study, seed=seed).mediators["pip"] for seed in (0, 1))
    assert first.iloc[:2].between(0.1, 0.9).all()
    assert 0 < (first - second).abs().max() < 0.05


def test_chains_leave_a_dense_mode_that_holds_no_mass():
    beta = np.resize([1.0, -1.0], 64)
    result = jaxmed.bslmm(**wide(beta), n_chains=2)
    large = result.mediators["pip"] + result.mediators["prob_beta_only"]
    np.testing.assert_array_equal(np.flatnonzero(large > 0.9), np.arange(64))
    assert any("modes" in note for note in result.notes)


def test_alpha_modes_are_weighted_as_by_quadrature():
    """Every mediator responds to the exposure, and either normal could hold them all."""
    study = wide(np.ones(1))
    study["mediators"] += np.outer(study["exposure"], np.random.default_rng(1).normal(0, 0.3, 400))
    result = jaxmed.bslmm(**study)
    slopes = stats.zscore(study["exposure"]) @ stats.zscore(study["mediators"]) / 300
    grid = np.geomspace(3e-6, 10, 150)
    spread = np.sqrt(grid + result.diagnostics.loc["var_mediator", "mean"] / 299)
    density = stats.norm.pdf(slopes, scale=spread[:, None])
    small, large = np.triu_indices(len(grid), 1)
    log_prior = -2 * np.log(grid[small] * grid[large]) - 1e-4 / grid[small] - 1 / grid[large]
    edges = np.concatenate([np.geomspace(1 / 400, 0.5, 20), 1 - np.geomspace(0.4, 1e-5, 40)])
    pis = (edges[1:] + edges[:-1]) / 2
    log_mass = [
        special.logsumexp(
            np.log((1 - pi) * density[small] + pi * density[large]).sum(1) + log_prior
        )
        for pi in pis
    ]
    exact = special.softmax(log_mass + np.log(np.diff(np.log(edges)))) @ pis
    assert 0.1 < exact < 0.9
    found = result.diagnostics.loc["pi_alpha", "mean"]
    assert abs(found - exact) < 4 * standard_errors(result)["pi_alpha"] + 0.01


def test_without_any_effect_nothing_is_selected_and_no_share_is_mediated():
    study = wide(np.zeros(1))
    study["outcome"] -= 0.3 * study["exposure"]
    result = jaxmed.bslmm(**study)
    assert not result.mediators["selected"].any()
    assert result.effects.loc["proportion_mediated"].isna().all()


def test_units_change_no_conclusion(tiny_fit):
    study = tiny()
    study["exposure"] = study["exposure"] / 4 + 100
    study["mediators"] = study["mediators"] * 1000 - 5e4
    study["outcome"] = study["outcome"] * 2
    result = jaxmed.bslmm(**study)
    factors = {"pip": 1, "contribution": 8, "upper": 8, "alpha_lower": 4000, "beta_upper": 2e-3}
    for name, factor in factors.items():
        np.testing.assert_allclose(result.mediators[name], factor * tiny_fit.mediators[name], 1e-4)
    for name, factor in {"indirect": 8, "tau": 64, "variance_explained": 1}.items():
        np.testing.assert_allclose(
            result.effects.loc[name], factor * tiny_fit.effects.loc[name], 1e-4
        )


def test_a_lone_mediator_has_the_interval_of_the_indirect_effect_and_even_prior_odds():
    study = tiny(p=3)
    result = jaxmed.bslmm(**study | {"mediators": study["mediators"][:, 2]})
    interval = result.effects.loc["posterior_indirect", ["lower", "upper"]].to_numpy()
    found = result.mediators.iloc[0]
    np.testing.assert_allclose(
        [found["lower"], found["upper"]], interval, atol=0.02 * np.ptp(interval)
    )
    assert found["pip"] < 0.9
    assert "pi_beta" not in result.diagnostics.index


def test_fdr_changes_only_the_selection(tiny_fit):
    level = np.sort(tiny_fit.mediators["q_value"])[2]
    result = jaxmed.bslmm(**tiny(), fdr=level, as_published=True)
    assert result.mediators["selected"].sum() == 3
    posterior = tiny_fit.effects.drop(result.effects.index[:4]).rename(
        lambda name: name.removeprefix("posterior_")
    )
    pd.testing.assert_frame_equal(result.effects.loc[posterior.index], posterior, check_exact=True)


def test_stopping_early_is_said_first():
    with pytest.warns(jaxmed.JaxmedWarning, match="did not converge in 25 draws"):
        result = jaxmed.bslmm(**tiny(), max_draws=20)
    assert result.summary().startswith("WARNING: The sampler did not converge")


def test_a_second_study_of_the_same_shape_compiles_nothing(caplog, monkeypatch):
    monkeypatch.setattr(scope, "make_room_for_compiled_code", lambda: None)
    jaxmed.bslmm(**tiny(), confidence=0.8)
    with jax.log_compiles():
        jax.jit(lambda value: value + 1)(0)
        assert "Compiling" in caplog.text
    caplog.clear()
    # The setting must reach the worker threads too.
    jax.config.update("jax_log_compiles", True)
    try:
        jaxmed.bslmm(**tiny(seed=1), seed=5, priors={"var_direct_shape": 3})
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_draws_survive_saving_and_export_to_arviz(tiny_fit, tmp_path):
    pytest.importorskip("xarray")
    tiny_fit.save(tmp_path / "fit")
    posterior = jaxmed.load(tmp_path / "fit").to_arviz()["posterior"]
    assert posterior["tau"].dims == ("chain", "draw") and len(posterior["tau"]) == 4
    # Rounding in a change of units can swap two ranks, and a hyperparameter has no units.
    r_hat = array_stats.rhat(posterior["var_direct"].to_numpy())
    assert r_hat == pytest.approx(tiny_fit.diagnostics["r_hat"]["var_direct"])


def test_export_without_xarray_names_the_remedy(tiny_fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(jaxmed.JaxmedError, match="pip install"):
        tiny_fit.to_arviz()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_chains": 1}, "n_chains"),
        ({"max_draws": 0}, "max_draws"),
        ({"seed": -1}, "seed"),
        ({"fdr": 5}, "fdr"),
        ({"permutation_check": "no"}, "permutation_check"),
        ({"priors": [1]}, "must map names"),
        ({"priors": {"var_beta_smal_scale": 1}}, "Did you mean 'var_beta_small_scale'"),
        ({"priors": {"var_outcome_scale": 0}}, "above 0"),
        ({"priors": {"pi_beta_max": 0.1}}, "pi_beta_min <= pi_beta_max"),
        ({"priors": {"pi_alpha_min": 1}}, "pi_alpha_min < 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.bslmm(**tiny(), **options)


@needs_real_data
@pytest.mark.extended
def test_nnt_mediates_in_mouse_liver_whatever_the_units():
    samples, proteins = (
        pd.read_csv(REAL_DATA / "mouse_liver" / f"{name}.csv.gz", index_col="sample_id")
        for name in ("phenotypes", "mediators")
    )
    roles = {"exposure": "b6_dosage", "outcome": "tmem68", "covariates": ["sex", "diet"]}
    for factor in (1, 1000):
        result = jaxmed.bslmm(data=samples, mediators=proteins * factor, **roles)
        assert result.mediators.loc["Nnt", "pip"] > 0.99
        assert list(result.mediators.index[result.mediators["selected"]]) == ["Nnt"]
        assert result.mediators.loc["Nnt", "contribution"] == pytest.approx(-1.4, abs=0.2)
