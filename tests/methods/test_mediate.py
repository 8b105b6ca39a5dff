"""`mediate` through its public call, and the faults that every default must be free of."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import jaxmed
from jaxmed import InputError, JaxmedWarning, simulate
from jaxmed._compare import METHODS
from tests import reference_study as reference
from tests.support import REAL_DATA, needs_real_data

pytestmark = pytest.mark.slow
EFFECTS = ["indirect", "direct", "total"]
QUICK = {name: {"max_draws": 50, "n_chains": 2} for name in ("bslmm", "gmm")} | {
    "ps5": {"n_splits": 4},
    "spcma": {"n_components": 2, "max_steps": 20},
}
BOTH = pytest.mark.parametrize("method", [jaxmed.mediate, jaxmed.ps5])


@cache
def result(family="gaussian"):
    return jaxmed.mediate(reference.study(family))


def small(n=120, p=20, seed=0):
    rng = np.random.default_rng(seed)
    exposure, mediators = rng.normal(size=n), rng.normal(size=(n, p))
    mediators[:, 0] += exposure
    outcome = mediators[:, 0] + exposure + rng.normal(size=n)
    return {"exposure": exposure, "mediators": mediators, "outcome": outcome}


def test_finds_the_true_mediators_and_estimates_all():
    table = result().mediators
    assert set(table.index[table["p_fwer"] <= 0.05]) == set(reference.TRUE_MEDIATORS)
    assert np.isfinite(table.drop(columns=["excluded", "selected", "p_value_is_bound"])).all(
        axis=None
    )
    assert_allclose(table["alpha"] * table["beta"], table["contribution"])
    assert_allclose(table[["p_alpha", "p_beta"]].max(axis=1), table["p_value"])
    df = result().diagnostics.at["df", "value"]
    assert_allclose(2 * special.stdtr(df, -abs(table["beta"] / table["beta_se"])), table["p_beta"])
    assert (
        result().effects.at["indirect", "lower"] < 0.66 < result().effects.at["indirect", "upper"]
    )
    assert result().p_value < 1e-6


def test_column_order_and_signs_change_nothing():
    mediators = reference.mediators().sample(frac=1, axis="columns", random_state=0)
    other = jaxmed.mediate(**reference.arguments(mediators=mediators * np.resize([3, -0.1], 400)))
    table = other.mediators.loc[result().mediators.index]
    assert_allclose(table["contribution"], result().mediators["contribution"], atol=1e-4)
    assert_allclose(other.effects, result().effects, atol=1e-4)


def test_few_mediators_give_least_squares():
    mediators = reference.mediators()[["m1", "m5", "m31"]]
    fitted = jaxmed.mediate(**reference.arguments(mediators=mediators))
    design = sm.add_constant(reference.samples()[["x", "age", "sex"]]).join(mediators)
    expected = sm.OLS(reference.samples()["y"], design).fit()
    assert_allclose(fitted.mediators["beta"], expected.params[mediators.columns], atol=1e-10)
    assert fitted.effects.at["direct", "estimate"] == pytest.approx(expected.params["x"])
    classical, robust = expected.bse[mediators.columns], expected.HC2_se[mediators.columns]
    assert (fitted.mediators["beta_se"] >= classical - 1e-10).all()
    assert (
        fitted.mediators["beta_se"] <= classical * max(1, (robust / classical).max()) + 1e-10
    ).all()


def test_contributions_that_cancel_are_seen():
    alpha, beta = np.zeros((2, 400))
    alpha[:60], beta[:60] = 0.5, np.resize([0.1, -0.1], 60)
    rng = np.random.default_rng(0)
    fitted = jaxmed.mediate(
        **simulate.linear_model(rng, rng.normal(size=(300, 400)), alpha, beta).arguments
    )
    assert fitted.effects.at["indirect", "lower"] < 0 < fitted.effects.at["indirect", "upper"]
    assert fitted.p_value < 1e-3
    assert fitted.diagnostics["value"].filter(like="p_").idxmin() == "p_many_weak"


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
@pytest.mark.parametrize(
    "method",
    [
        "ps5",
        "bslmm",
        "gmm",
        "hima",
        "hima2",
        "hilma",
        "guo",
        "pathway_lasso",
        "huang_pan",
        "spcma",
        "hdmm",
    ],
)
def test_every_default_has_the_same_effects_and_a_row_of_its_own(method):
    study = jaxmed.prepare(**small(), groups=np.arange(20) // 4)
    found, expected = METHODS[method](study, **QUICK.get(method, {})), jaxmed.mediate(study)
    assert_allclose(found.effects.loc[EFFECTS], expected.effects.loc[EFFECTS], atol=1e-5)
    assert_allclose(found.groups["contribution"], expected.groups["contribution"], atol=1e-5)
    (own,) = found.effects.filter(like="_indirect", axis="index")["estimate"]
    assert np.isfinite(own)
    assert method == "hima2" or own != found.effects.at["indirect", "estimate"]


def test_streaming_gives_the_same_answer(monkeypatch):
    stored = result()
    monkeypatch.setattr("jaxmed._models.residualised._should_stream", lambda *_: True)
    streamed = jaxmed.mediate(reference.study())
    assert_allclose(streamed.effects, stored.effects, atol=1e-4)
    assert_allclose(streamed.mediators["beta"], stored.mediators["beta"], atol=1e-3)


def test_among_very_many_only_some_are_searched(monkeypatch):
    for name, value in {"MOST_ALL_SEARCHED": 0, "FEWEST_TARGETS": 64}.items():
        monkeypatch.setattr(f"jaxmed._models.orthogonal.layer.{name}", value)
    table = jaxmed.mediate(reference.study()).mediators
    assert table["n_neighbours"].isna().sum() > 200
    assert table.loc[reference.TRUE_MEDIATORS, "n_neighbours"].notna().all()
    assert set(table.index[table["p_fwer"] <= 0.05]) == set(reference.TRUE_MEDIATORS)


def test_imputations_are_pooled():
    rng, arguments = np.random.default_rng(1), small()
    each = [
        jaxmed.mediate(**arguments | {"outcome": arguments["outcome"] + 0.3 * rng.normal(size=120)})
        for _ in range(4)
    ]
    betas, errors = (
        np.array([one.mediators[name] for one in each]) for name in ("beta", "beta_se")
    )
    expected = np.sqrt(np.mean(errors**2, axis=0) + 1.25 * betas.var(axis=0, ddof=1))
    assert_allclose(jaxmed.pool(each).mediators["beta_se"], expected)


@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
@pytest.mark.parametrize(
    "method", ["mediate", "hima", "hima2", "hilma", "guo", "pathway_lasso", "gmm"]
)
def test_two_mediators_that_the_exposure_all_but_determines(method):
    rng = np.random.default_rng(0)
    exposure, noise = rng.normal(size=120), rng.normal(size=(120, 2))
    mediators = exposure[:, None] * [-1.5, 1] + 0.4 * noise @ [[1, 0.3], [0, 1]]
    outcome = mediators @ [1.2, -0.8] + 0.3 * rng.normal(size=120)
    found = METHODS[method](
        exposure=exposure, mediators=mediators, outcome=outcome, **QUICK.get(method, {})
    )
    assert found.effects.at["indirect", "estimate"] == pytest.approx(-2.6, abs=0.25)
    assert method == "hilma" or found.mediators["selected"].all()


@pytest.mark.parametrize(
    ("method", "limit", "value", "options"),
    [
        ("hilma", "_methods.hilma.method.MOST_ROUNDS", 1, {}),
        ("hdmm", "_methods.hdmm.method.MOST_SLOPE", 0, {}),
        ("pathway_lasso", "_methods.pathway_lasso.method.MAX_ITERATIONS", 0, {}),
        ("guo", "_methods.guo.TOLERANCE", 1e-5, {"lambdas": 1e-9}),
    ],
)
def test_a_solver_that_fails_gives_no_number(method, limit, value, options, monkeypatch):
    monkeypatch.setattr(f"jaxmed.{limit}", value)
    with pytest.raises(InputError, match="converge"):
        METHODS[method](**small(n=300, p=400), as_published=True, **options)


def test_published_survival_hima_refuses_another_penalty():
    with pytest.raises(InputError, match="cannot use penalty='mcp'"):
        jaxmed.hima(reference.study("cox"), as_published=True, penalty="mcp")


@pytest.mark.parametrize("method", ["mediate", "ps5", "hima", "single", "hdmt"])
def test_an_effect_that_rests_on_one_sample_is_refused(method):
    arguments, one = small(), 1.0 * (np.arange(120) == 6)
    nearly_the_same = np.column_stack([arguments["exposure"], arguments["exposure"] + one])
    for exposure in (one, nearly_the_same):
        with pytest.raises(InputError, match="rests on the sample 7 alone"):
            METHODS[method](**arguments | {"exposure": exposure})


@BOTH
def test_two_exposed_samples_give_wide_finite_intervals(method):
    effects = method(**small() | {"exposure": 1.0 * (np.arange(120) < 2)}).effects.loc[EFFECTS]
    assert (effects["upper"] - effects["lower"]).between(3, 300).all()


@BOTH
@pytest.mark.parametrize("cause", ["mediators 'm1'", "exposure and covariates"])
def test_separation_is_a_warning(method, cause):
    arguments = small(p=3)
    decisive = arguments["exposure"] if "exposure" in cause else arguments["mediators"][:, 0]
    with pytest.warns(JaxmedWarning, match="perfectly"):
        fitted = method(**arguments | {"outcome": decisive > 0}, family="binomial")
    assert any(cause.split()[0] in warning for warning in fitted.warnings)


@BOTH
def test_binary_totals_are_the_plain_regressions(method):
    samples = reference.samples().assign(x=lambda table: 1.0 * (table["x"] > 0))
    design = sm.add_constant(samples[["x", "age", "sex"]])
    plain = sm.Logit(samples["case"], design).fit(disp=False)
    found = method(**reference.arguments(data=samples, family="binomial", outcome="case")).effects
    assert found.at["total", "estimate"] == pytest.approx(plain.params["x"], abs=1e-6)
    assert_allclose(found.loc["total"][1:], plain.conf_int().loc["x"], atol=0.1 * plain.bse["x"])
    margins = plain.get_margeff(dummy=True).summary_frame().loc["x"]
    assert found.at["risk_total", "estimate"] == pytest.approx(margins.iloc[0], abs=1e-6)
    assert_allclose(found.loc["risk_total"][1:], margins.iloc[-2:], atol=0.1 * margins.iloc[1])
    for scale in ("", "risk_"):
        indirect, direct, total = found["estimate"][[scale + name for name in EFFECTS]]
        assert indirect + direct == pytest.approx(total)


def test_survival_totals_are_the_plain_regressions():
    samples = reference.samples().assign(x=lambda table: 1.0 * (table["x"] > 0))
    time, event, design = samples["time"], samples["event"], samples[["x", "age", "sex"]]
    plain, horizon = sm.PHReg(time, design, event, ties="efron").fit(), time.median()
    arguments = reference.arguments(data=samples, family="cox", outcome="time,event")
    found = jaxmed.mediate(**arguments, horizon=horizon).effects["estimate"]
    assert found["total"] == pytest.approx(plain.params[0], abs=1e-6)
    hazards = np.exp(design @ plain.params)
    jumps = event / [hazards[time >= moment].sum() for moment in time]
    baseline = np.array([jumps[time <= moment].sum() for moment in np.linspace(0, horizon, 500)])
    areas = [
        np.exp(-np.outer(np.exp(design.assign(x=x) @ plain.params), baseline)).mean()
        for x in (0, 1)
    ]
    assert found["rmst_total"] == pytest.approx(horizon * (areas[1] - areas[0]), rel=0.02)
    with pytest.raises(InputError, match="horizon must be"):
        jaxmed.mediate(**arguments, horizon=2 * time.max())


@pytest.mark.parametrize(
    "add_outcome", [simulate.with_binary_outcome, simulate.with_survival_outcome]
)
@pytest.mark.extended
def test_strong_mediators_of_a_common_event_are_decomposed_without_bias(add_outcome):
    rng = np.random.default_rng(0)
    study = simulate.linear_model(rng, rng.normal(size=(20_000, 2)), np.array([0.5, 0]), np.ones(2))
    truth = add_outcome(study, rng)
    found = jaxmed.mediate(**truth.arguments).effects
    names = found.index.intersection(list(truth.effects))
    errors = (found["estimate"] / pd.Series(truth.effects) - 1)[names]
    assert len(names) == 8
    assert errors.abs().max() < 0.1
    assert found.at["indirect", "upper"] < 0.85 * found.at["conditional_indirect", "estimate"]


@BOTH
@pytest.mark.parametrize("n_others", [0, 2, pytest.param(200, marks=pytest.mark.extended)])
def test_fractions_give_one_answer_in_any_order(method, n_others):
    rng = np.random.default_rng(0)
    exposure = rng.normal(size=300)
    fractions = special.softmax(
        0.5 * rng.normal(size=(300, 4)) + np.outer(exposure, [0.3, 0, 0, 0]), 1
    )
    mediators = pd.DataFrame(np.hstack([fractions, rng.normal(size=(300, n_others))])).add_prefix(
        "c"
    )
    outcome = 4 * fractions[:, 0] + rng.normal(size=300)
    first, *others = (
        method(
            exposure=exposure,
            outcome=outcome,
            mediators=mediators.iloc[:, np.roll(range(4 + n_others), -k)],
            transform="none",
        )
        for k in range(3)
    )
    for other in others:
        assert np.log(other.p_value) == pytest.approx(np.log(first.p_value), rel=0.01)
        assert_allclose(other.effects.loc[EFFECTS], first.effects.loc[EFFECTS], atol=1e-3)
    assert first.p_value < 0.01
    assert first.mediators["beta"].isna().tolist() == [True] * 4 + [False] * n_others
    assert any("linear combinations" in note for note in first.notes)


def test_an_exposure_that_is_a_sum_of_mediators_has_no_decomposition():
    arguments = small(p=3)
    arguments["mediators"][:, 2] = arguments["exposure"] - arguments["mediators"][:, 1]
    with pytest.warns(JaxmedWarning, match="cannot be told apart"):
        effects = jaxmed.mediate(**arguments).effects["estimate"]
    assert effects[EFFECTS].isna().tolist() == [True, True, False]


def test_ps5_shows_only_measured_numbers_and_ranks_rare_picks_low():
    fitted = jaxmed.ps5(**reference.arguments(outcome=np.random.default_rng(0).normal(size=300)))
    table = fitted.mediators
    assert (table["selection_frequency"] == 0).any()
    assert (table["beta"] != 0).all()
    assert (table["p_value"] < 1).all()
    assert table["lower"].notna().all()
    assert fitted.ranked()["selection_frequency"].iloc[0] > 0.02


def test_a_published_method_s_placeholders_are_not_shown():
    fitted = jaxmed.hima(**small(), as_published=True)
    last = fitted.ranked().iloc[-1]
    assert (last["beta"], last["p_value"]) == (0, 1)
    (line,) = (
        row for row in fitted.summary(top=20).splitlines() if row.startswith(f"{last.name} ")
    )
    assert line.split() == [last.name, "False"]


@needs_real_data
@BOTH
def test_small_public_studies_agree_with_r(method):
    jobs = method(
        data=REAL_DATA / "jobs" / "samples.csv.gz",
        exposure="treat",
        mediators="job_seek",
        outcome="depress2",
        covariates="econ_hard,sex,age",
    )
    assert jobs.effects.at["indirect", "estimate"] == pytest.approx(-0.01574, abs=1e-5)
    pbc = method(
        data=REAL_DATA / "pbc" / "samples.csv.gz",
        exposure="late",
        mediators="lbili,albumin,lprot",
        outcome="time,status",
        event_level=2,
        covariates="age,sex",
        family="cox",
    )
    assert pbc.effects.at["total", "estimate"] == pytest.approx(1.072, abs=1e-3)
    assert pbc.effects.at["conditional_indirect", "estimate"] == pytest.approx(1.198, abs=0.01)
