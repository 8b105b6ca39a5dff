"""PS5 with binary and survival outcomes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import jaxmed
from jaxmed import InputError
from jaxmed._models.subsets import draw_split
from jaxmed._numerics.regression.newton import maximise
from tests import reference_study as reference
from tests.support import REAL_DATA, needs_real_data

pytestmark = pytest.mark.slow
FAMILIES = ["binomial", "cox"]


def small(n=300, seed=0):
    rng = np.random.default_rng(seed)
    exposure, covariate = rng.integers(0, 2, n), rng.normal(size=n)
    mediators = rng.normal(size=(n, 3)) + np.outer(exposure, [1, 0.5, 0])
    predictor = mediators @ [0.8, 0, -0.5] + 0.4 * exposure + 0.3 * covariate - 0.5
    study = {"exposure": exposure, "mediators": mediators, "covariates": covariate}
    times = np.ceil(5 * rng.exponential(size=n) / np.exp(predictor))
    outcomes = {"binomial": rng.logistic(size=n) < predictor, "cox": (times, rng.random(n) < 0.7)}
    design = np.column_stack([np.ones(n), covariate, exposure, mediators])
    return study, outcomes, design


def fit_all(study, outcomes, family, **options):
    return jaxmed.ps5(**study, family=family, outcome=outcomes[family], **options)


@pytest.mark.usefixtures("precision")
@pytest.mark.parametrize("family", FAMILIES)
def test_unpenalised_fit_matches_statsmodels(family):
    study, outcomes, design = small()
    rows, _, likelihood = reference.everyone(
        jaxmed.prepare(**study, family=family, outcome=outcomes[family])
    )
    if family == "cox":
        expected = sm.PHReg(
            outcomes["cox"][0], design[:, 1:], outcomes["cox"][1], ties="efron"
        ).fit()
    else:
        expected = sm.Logit(outcomes["binomial"], design).fit(disp=False)
    fit = maximise(design[rows].T, np.ones(6, bool), likelihood, False)
    kept = np.asarray(fit.fitted)
    np.testing.assert_allclose(fit.coefficients[kept], expected.params, atol=1e-7)
    np.testing.assert_allclose(np.linalg.norm(fit.root, axis=0)[kept], expected.bse, rtol=1e-4)


@pytest.mark.usefixtures("precision")
def test_cox_scores_are_the_effect_of_each_sample_on_the_score():
    study, outcomes, design = small(60)
    prepared = jaxmed.prepare(**study, family="cox", outcome=outcomes["cox"])
    rows, _, likelihood = reference.everyone(prepared)
    design = design[rows, 1:].T
    predictor = design.sum(axis=0) / 3
    scores = np.asarray(likelihood.shares(design, predictor).scores)
    np.testing.assert_allclose(scores.sum(axis=1), design @ likelihood.at(predictor).residual)
    for row in np.flatnonzero(likelihood.event == 0)[:5]:
        heavier = likelihood._replace(weight=1 + 1e-6 * (np.arange(60) == row))
        change = design @ (heavier.at(predictor).residual - likelihood.at(predictor).residual)
        np.testing.assert_allclose(scores[:, row], change / 1e-6, atol=1e-4)


def test_log_odds_and_risk_differences_follow_their_definitions():
    study, outcomes, design = small()
    result = fit_all(study, outcomes, "binomial", n_splits=0, as_published=True)
    logit = sm.Logit(outcomes["binomial"], design).fit(disp=False)
    alpha = np.linalg.lstsq(design[:, :3], study["mediators"])[0][2]
    indirect, direct = alpha @ logit.params[3:], logit.params[2]
    unexposed = design @ logit.params - (direct + indirect) * study["exposure"]
    risks = [special.expit(unexposed + shift).mean() for shift in (0, direct, direct + indirect)]
    estimates = result.effects["estimate"]
    np.testing.assert_allclose(result.mediators["beta"], logit.params[3:], atol=1e-5)
    np.testing.assert_allclose(estimates[["indirect", "direct"]], [indirect, direct], atol=1e-5)
    np.testing.assert_allclose(
        estimates[["risk_direct", "risk_indirect"]], np.diff(risks), atol=1e-6
    )
    margin = result.effects.at["direct", "upper"] - direct
    assert margin == pytest.approx(stats.t.ppf(0.975, logit.df_resid) * logit.bse[2], rel=1e-3)


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
def test_separated_cases_get_firths_finite_estimate():
    study, _, design = small(120)
    cases = study["mediators"][:, 0] > 0.5

    def penalised_loss(coefficients):
        risk = special.expit(design @ coefficients)
        information = (design.T * risk * (1 - risk)) @ design
        fit = special.log_expit((2 * cases - 1) * (design @ coefficients)).sum()
        return -fit - np.linalg.slogdet(information)[1] / 2

    expected = optimize.minimize(penalised_loss, np.zeros(6), tol=1e-9).x[3:]
    for as_published in (False, True):
        result = fit_all(
            study, {"binomial": cases}, "binomial", n_splits=0, as_published=as_published
        )
        np.testing.assert_allclose(result.mediators["beta"], expected, atol=0.01)
        assert any("separated" in note for note in result.notes) == as_published


@pytest.mark.parametrize("family", FAMILIES)
def test_a_mediator_that_decides_the_outcome_is_found(family):
    decisive = reference.mediators()["m1"]
    # If the censored times followed it too, it would be excluded as a copy of the outcome.
    times = np.exp(-5 * decisive).where(decisive > -1, 1)
    outcome = decisive > 0 if family == "binomial" else (times, decisive > -1)
    with pytest.warns(jaxmed.JaxmedWarning, match="'m1' predict the outcome perfectly"):
        result = jaxmed.ps5(**reference.arguments(family=family, outcome=outcome))
    assert result.mediators.query("selected").index.tolist() == ["m1"]
    assert result.p_value < 0.01
    assert np.isfinite(result.effects.loc["indirect"]).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_true_mediators_come_first(family, tmp_path):
    result = jaxmed.ps5(reference.study(family))
    assert result.p_value < 0.01
    assert set(result.ranked().index[:3]) <= set(reference.TRUE_MEDIATORS)
    assert set(result.mediators.query("selected").index) <= set(reference.TRUE_MEDIATORS)
    result.save(tmp_path / "result")
    assert jaxmed.load(tmp_path / "result").summary() == result.summary()
    assert result.sensitivity()["e_value"].iloc[0] > 1


def test_naming_the_other_level_only_turns_the_signs():
    plain = jaxmed.ps5(reference.study("binomial"))
    turned = jaxmed.ps5(**reference.arguments(family="binomial", outcome="case", event_level=0))
    rows = ["indirect", "direct", "risk_indirect"]
    np.testing.assert_allclose(
        turned.effects["estimate"][rows], -plain.effects["estimate"][rows], 1e-3
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_splits_share_the_events_evenly(family):
    study = reference.study(family)
    for index in range(5):
        halves = draw_split(study, 0, index)
        assert sorted(np.concatenate(halves)) == list(range(300))
        assert np.ptp([study.events[rows].sum() for rows in halves]) <= 1


def test_too_few_cases_are_refused():
    arguments = reference.arguments(family="binomial", outcome=np.arange(300) < 12)
    with pytest.raises(InputError, match=r"Too few events.*only 12"):
        jaxmed.ps5(**arguments)


def real(name, **arguments):
    files = (REAL_DATA / name / f"{table}.csv.gz" for table in ("phenotypes", "mediators"))
    return jaxmed.ps5(**dict(zip(("data", "mediators"), files, strict=True)), **arguments)


@needs_real_data
@pytest.mark.extended
def test_qmdiab_runs_with_a_binary_outcome():
    result = real("qmdiab", exposure="bmi", outcome="t2d", covariates="age,sex", family="binomial")
    assert len(result.mediators) == 1524
    assert result.effects.at["total", "lower"] < 0.06 < result.effects.at["total", "upper"]


@needs_real_data
@pytest.mark.extended
def test_tcga_has_no_share_mediated():
    outcome = ("time_years", "death")
    result = real(
        "tcga_lusc", exposure="pack_years", outcome=outcome, covariates="sex", family="cox"
    )
    assert result.study["n_samples"] == 110
    assert any("51 events" in note for note in result.notes)
    assert pd.isna(result.effects.at["proportion_mediated", "estimate"])


def test_bslmm_takes_a_probit_outcome():
    study, outcomes, design = small()
    result = jaxmed.bslmm(**study, family="binomial", outcome=outcomes["binomial"])
    probit = sm.Probit(outcomes["binomial"], design).fit(disp=False)
    assert not result.warnings
    assert result.mediators["selected"].tolist() == [True, False, False]
    errors = (result.mediators["beta"] - probit.params[3:]) / probit.bse[3:]
    assert np.abs(errors[["m1", "m3"]]).max() < 0.5
    assert (
        abs(result.effects.at["posterior_direct", "estimate"] - probit.params[2])
        < 0.5 * probit.bse[2]
    )
