"""With few mediators, the interactions and the further outcomes give R's values."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from statsmodels.genmod.families import NegativeBinomial

import jaxmed
from tests.support import REAL_DATA, REFERENCE, needs_real_data

R = json.loads((REFERENCE / "extensions" / "r.json").read_text())
Z = 1.96


@cache
def samples():
    return pd.read_csv(REFERENCE / "extensions" / "samples.csv")


def analysed(method="mediate", **arguments):
    roles = {"exposure": "x", "mediators": "m1,m2", "outcome": "y", "covariates": "age"}
    return getattr(jaxmed, method)(**{"data": samples()} | roles | arguments)


def errors(table):
    return (table["upper"] - table["lower"]) / (2 * Z)


@pytest.mark.parametrize("method", ["mediate", "ps5"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("four_way_binary", {"controlled_at": 1}),
        (
            "four_way_continuous",
            {"exposure": "dose", "contrast": (-0.5, 1.5), "controlled_at": {"m1": 2}},
        ),
    ],
)
def test_the_four_parts_are_those_of_cmaverse(method, name, arguments):
    result = analysed(method, mediators="m1", covariates="age,sex", interaction=True, **arguments)
    names = {
        "cde": "controlled_direct",
        "intref": "reference_interaction",
        "intmed": "mediated_interaction",
        "pnie": "indirect_unexposed",
        "tnie": "indirect_exposed",
        "pnde": "direct_unexposed",
        "tnde": "direct_exposed",
        "te": "total",
        "int": "proportion_interaction",
        "pe": "proportion_eliminated",
    }
    table = result.tables["four_way"].combine_first(result.effects).loc[list(names.values())]
    expected = pd.DataFrame(R[name]).loc[list(names)]
    assert table["estimate"].tolist() == approx(expected["estimate"].tolist(), rel=1e-6)
    # Ours are robust, and never below the classical ones that CMAverse gives.
    ratios = errors(table).to_numpy() / expected["se"].to_numpy()
    assert ((ratios > 0.98) & (ratios < 1.2)).all()
    own, whole = result.tables["interactions"].loc["m1"], result.tables["four_way"]["estimate"]
    for part in ("reference_interaction", "mediated_interaction"):
        assert own[part] == approx(whole[part])
    assert result.mediators.at["m1", "contribution_exposed"] == approx(table["estimate"].iloc[4])


@needs_real_data
def test_jobs_under_each_arm():
    roles = {"exposure": "treat", "mediators": "job_seek", "outcome": "depress2"}
    study = jaxmed.prepare(
        data=REAL_DATA / "jobs" / "samples.csv.gz", covariates="econ_hard,sex,age", **roles
    )
    arms = jaxmed.mediate(study, interaction=True).effects["estimate"]
    assert arms[["indirect_unexposed", "indirect_exposed"]].tolist() == approx(
        [-0.0198, -0.0141], abs=1e-4
    )
    default = jaxmed.mediate(study)
    assert default.effects.at["indirect", "estimate"] == approx(-0.01574, abs=5e-6)
    assert default.tables["tests"].at["interaction", "p_value"] == approx(0.154, abs=0.1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("entry", {"family": "cox", "outcome": ("entry", "time", "died")}),
        ("strata", {"family": "cox", "outcome": "time,died", "strata": "site"}),
        ("entry_and_strata", {"family": "cox", "outcome": "entry,time,died", "strata": "site"}),
        ("matched", {"family": "binomial", "outcome": "case", "strata": "set"}),
        ("counts", {"family": "poisson", "outcome": "visits", "person_time": "years"}),
    ],
)
def test_the_outcome_models_are_those_of_survival_and_mass(name, arguments):
    result = analysed(**arguments, interaction=False)
    plain, full = (pd.DataFrame(R[name][model]) for model in ("plain", "full"))
    assert result.effects.at["total", "estimate"] == approx(plain["estimate"].item(), rel=1e-4)
    assert errors(result.effects)["total"] == approx(plain["se"].item(), rel=0.12)
    # The weak prior moves them a little.
    assert result.mediators["beta"].tolist() == approx(full["estimate"].tolist(), rel=5e-3)
    assert result.mediators["beta_se"].tolist() == approx(full["se"].tolist(), rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "formula"),
    [
        ({"family": "cox", "outcome": "time,died", "strata": "site"}, "C(site)"),
        ({"family": "binomial", "outcome": "case", "strata": "set"}, "C(set) + case"),
    ],
)
def test_alphas_are_found_within_strata(arguments, formula):
    fit = smf.ols(f"m1 ~ x + age + {formula}", samples()).fit()
    alpha, se = analysed(**arguments).mediators.loc["m1", ["alpha", "alpha_se"]]
    assert alpha == approx(fit.params["x"]) and se == approx(fit.bse["x"], rel=0.25)


def test_an_offset_is_the_log_of_the_person_time_and_rates_add_up():
    counts = {"family": "poisson", "outcome": "visits", "interaction": False}
    result = analysed(**counts, offset=np.log(samples()["years"].to_numpy()))
    pd.testing.assert_frame_equal(result.effects, analysed(**counts, person_time="years").effects)
    fit = smf.glm(
        "visits ~ x + age",
        samples(),
        exposure=samples()["years"],
        family=NegativeBinomial(alpha=R["counts"]["dispersion"]),
    ).fit()
    unexposed, exposed = (fit.predict(samples().assign(x=x)).mean() for x in (0, 1))
    assert result.effects.at["rate_total", "estimate"] == approx(exposed - unexposed, rel=1e-3)


@pytest.mark.parametrize(("family", "outcome"), [("binomial", "ill"), ("cox", ("time", "died"))])
def test_one_mediator_at_a_time_gives_the_likelihood_s_maximum(family, outcome):
    expected = R["single"][family]
    for method in ("single", "hdmt"):
        row = analysed(method, family=family, outcome=outcome).mediators.loc["m1"]
        assert row["beta"] == approx(expected["estimate"]["m1"], rel=1e-4)
        assert row["beta_se"] == approx(expected["se"]["m1"], rel=0.1)


@pytest.mark.parametrize(("moderator", "values"), [("sex", None), ("age", [40, 60])])
def test_subgroups_are_those_of_two_regressions_with_products(moderator, values):
    arguments = {"moderator": moderator, "moderator_values": values, "interaction": False}
    result = analysed(mediators="m1", **arguments)
    table, each = result.tables["moderation"], result.tables["moderated_mediators"]
    for value in values or (0, 1):
        data = samples().assign(w=samples()[moderator] - value)
        others = " + age" * (moderator != "age")
        alpha = smf.ols(f"m1 ~ x * w{others}", data).fit()
        beta = smf.ols(f"y ~ (x + m1) * w{others}", data).fit()
        a, b, label = alpha.params["x"], beta.params["m1"], str(value)
        assert table.at[(label, "indirect"), "estimate"] == approx(a * b)
        assert each.at["m1", f"contribution[{label}]"] == approx(a * b)
        sobel = np.hypot(a * beta.bse["m1"], b * alpha.bse["x"])
        assert errors(table)[label, "indirect"] == approx(sobel, rel=0.15)
        total = smf.ols(f"y ~ x * w{others}", data).fit().params["x"]
        assert table.at[(label, "total"), "estimate"] == approx(total)
    p_value = result.tables["tests"].at["moderation", "p_value"]
    assert p_value == approx(table.at[(label, "indirect_difference"), "p_value"])
    assert np.log(p_value) == approx(np.log(each.at["m1", "p_value"]), rel=0.2, abs=0.2)
