from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxmed
from jaxmed._methods.priors import designs
from jaxmed._methods.priors.working_set import Scales, select_working_set
from jaxmed._models.chains import driver
from jaxmed._runtime.placement import full_precision
from tests import reference_study as reference

pytestmark = pytest.mark.slow
# Of their 1,497 thinned draws, judged by the spread between their chains.
AUTHORS_ESS = 600
RAW = {"standardise": False, "as_published": True}


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
@pytest.mark.parametrize(("method", "p"), [("gmm", 400), ("ptg", 40), ("ptg", 400)])
def test_matches_the_authors_programs(method, p):
    """Within four and a half standard errors, of their three chains and of ours."""
    stored = reference.stored(f"bayesian-priors/author_{method}_p{p}.json")
    study = reference.study() if p == 400 else reference.first_forty(with_covariates=True)
    # The authors' PTG has a flat prior on the direct effect, which the default shrinks by 2%.
    priors = {"var_direct_scale": 1e6} if method == "ptg" else None
    result = getattr(jaxmed, method)(study, max_draws=2500, priors=priors, **RAW)
    pip, theirs = result.mediators["pip"], np.array(stored["pip"])
    both = (pip + theirs) / 2
    se = np.hypot(result.mediators["pip_mcse"], np.sqrt(both * (1 - both) / AUTHORS_ESS))
    assert (abs(pip - theirs) <= 4.5 * se + 1 / AUTHORS_ESS).all()
    for name in ("alpha", "beta"):
        # Both errors are about those of the authors' least certain coefficient.
        limit = 2 * stored["largest_range_between_chains"][name]
        assert_allclose(result.mediators[name], stored[name], atol=limit)
    for name in ("indirect", "direct"):
        mean, sd, ess = result.diagnostics.loc[name, ["mean", "sd", "ess"]]
        assert abs(mean - stored[name]) <= 4.5 * sd * np.sqrt(1 / ess + 1 / AUTHORS_ESS)


def test_horseshoe_matches_its_package():
    stored = reference.stored("bayesian-priors/horseshoe_outcome_p40.json")
    vague = {"var_direct_scale": 1e4, "var_outcome_shape": 1e-6, "var_outcome_scale": 1e-6}
    result = jaxmed.horseshoe(reference.first_forty(with_covariates=True), priors=vague, **RAW)
    assert_allclose(result.mediators["beta"], stored["beta_mean"], atol=0.01)
    assert "pip" not in result.mediators


def test_spike_slab_matches_an_enumeration_of_its_models():
    rng, n, p = np.random.default_rng(0), 40, 6
    x = rng.normal(size=n)
    mediators = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + 0.4 * x[:, None]
    y = mediators[:, :2] @ [0.5, -0.4] + rng.normal(size=n)
    pinned = {
        f"var_{name}_{part}": 1e7
        for name in ("beta", "outcome", "direct")
        for part in ("shape", "scale")
    }
    result = jaxmed.spike_slab(exposure=x, mediators=mediators, outcome=y, priors=pinned, **RAW)

    x, mediators, y = (values - values.mean(axis=0) for values in (x, mediators, y))
    models, weights = np.array(list(product([False, True], repeat=p))), []
    for model in models:
        design, k = np.column_stack([x, mediators[:, model]]), model.sum()
        prior = integrate.quad(lambda c, k=k: c ** (k - 1) * (1 - c) ** (p - k), 1 / p, 1)[0]
        weights.append(prior * stats.multivariate_normal(cov=np.eye(n) + design @ design.T).pdf(y))
    found = result.mediators["prob_active"] + result.mediators["prob_beta_only"]
    # The chains stop at a Monte Carlo error of 0.01.
    assert_allclose(found, np.average(models, axis=0, weights=weights), atol=3.5 * 0.01)


def test_default_gmm_does_not_take_one_path_for_two():
    assert reference.found(jaxmed.gmm(reference.study())) == reference.TRUE_MEDIATORS


def test_an_unknown_hyperparameter_is_refused():
    with pytest.raises(jaxmed.InputError, match="Did you mean 'psi_beta'"):
        jaxmed.gmm(reference.study(), priors={"psi_bta": 1})


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
@pytest.mark.parametrize("error_sd", [1.0, 1e-4])
def test_draws_do_not_depend_on_the_design_representation(error_sd, monkeypatch):
    """With `error_sd` 1e-4, a float32 Gram matrix cannot resolve the residual sum of squares."""
    rng = np.random.default_rng(0)
    x, mediators = rng.normal(size=40), rng.normal(size=(40, 6))
    y = mediators[:, :2] @ [0.5, -0.4] + error_sd * rng.normal(size=40)
    arguments = {"exposure": x, "mediators": mediators, "outcome": y, "max_draws": 50, **RAW}
    actual = jaxmed.spike_slab(priors={"var_outcome_scale": 1e-12}, **arguments)
    monkeypatch.setattr(designs, "MAX_GRAM_SIZE_RATIO", 0)
    expected = jaxmed.spike_slab(priors={"var_outcome_scale": 1e-12}, **arguments)
    for name in ("var_outcome", "direct"):
        values = expected.tables["draws"][name]
        assert_allclose(actual.tables["draws"][name], values, rtol=0, atol=0.02 * values.std())


def test_the_working_set_includes_a_pair_that_is_supported_only_jointly():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(32, 500)).astype(np.float32)
    matrix[1::2] += 3 * matrix[::2]
    outcome = 0.2 * (3 * matrix[20] - matrix[21]) + rng.normal(size=500)
    zeros = np.zeros((2, 32))
    with full_precision():
        design = designs.build_gram_design(matrix, outcome)
        working_set = select_working_set(design, zeros, zeros + 1, zeros, Scales(0.15, 0.1, 1.0))
    indices, pairs = np.asarray(working_set.indices), np.asarray(working_set.pairs.indices)
    assert [20, 21] in indices[pairs].tolist()


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
def test_ptg_resumes_with_its_working_set(tmp_path, monkeypatch):
    arguments = {"max_draws": 100, "checkpoint": tmp_path / "chains", **RAW}
    study = reference.first_forty(with_covariates=True)
    expected = jaxmed.ptg(study, **arguments | {"checkpoint": None})
    add_round = driver._Record.add

    def add_until_interrupted(record, rounds):
        if record.n_rounds == 2:
            raise KeyboardInterrupt
        add_round(record, rounds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(driver._Record, "add", add_until_interrupted)
        jaxmed.ptg(study, **arguments)
    assert_allclose(jaxmed.ptg(study, **arguments).tables["draws"], expected.tables["draws"])
