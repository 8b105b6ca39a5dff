from dataclasses import replace

import numpy as np
import pytest

import jaxmed
from jaxmed import InputError
from tests import reference_study as reference
from tests.support import mark_extended


def alone(name):
    return jaxmed.ps5(**reference.arguments(mediators=reference.mediators()[[name]]))


def test_one_mediator_follows_imais_closed_form():
    result, study = alone("m1"), reference.study()
    design = np.column_stack([np.ones(300), study.covariates, study.exposure])
    values = np.column_stack([study.outcome, study.mediators[:, 0]])
    coefficients = np.linalg.lstsq(design, values)[0]
    of_outcome, of_mediator = (values - design @ coefficients).T
    r, rho = np.corrcoef(of_outcome, of_mediator)[0, 1], np.arange(-9, 10) / 10
    beta = of_outcome.std() / of_mediator.std() * (r - rho * np.sqrt((1 - r**2) / (1 - rho**2)))
    for mediator in (None, "m1"):
        curve = result.sensitivity_curve(mediator)
        np.testing.assert_allclose(curve["estimate"], coefficients[-1, 1] * beta, atol=1e-9)
    np.testing.assert_allclose(result.sensitivity()["rho_to_erase"], r)


def test_the_strengths_are_where_the_curve_reaches_zero():
    result = jaxmed.ps5(reference.study())
    strengths = result.sensitivity()
    assert strengths.index[1:6].tolist() == result.ranked().index[:5].tolist()
    for mediator, row in zip((None, "m5"), (strengths.iloc[0], strengths.loc["m5"]), strict=True):
        rho = [row["rho_to_erase"], row["rho_to_lose_significance"], 0]
        erased, doubtful, plain = result.sensitivity_curve(mediator, rho).to_numpy()
        assert erased[0] == pytest.approx(0, abs=1e-9)
        assert np.abs(doubtful[1:]).min() == pytest.approx(0, abs=1e-9)
        assert 0 < abs(rho[1]) < abs(rho[0]) < 1
        assert plain[0] == row["estimate"]


@pytest.mark.parametrize(("mediator", "rho", "cause"), [("m2", 0, "'m2'"), (None, 1, "between")])
def test_bad_requests_are_refused(mediator, rho, cause):
    with pytest.raises(InputError, match=cause):
        alone("m1").sensitivity_curve(mediator, rho)


def hidden_cause(family):
    """It is the whole of the apparent mediation, and the covariate is just as strong."""
    rng, n = np.random.default_rng(0), 12_000
    x, seen, hidden = rng.normal(size=(3, n))
    mediator = 0.5 * x + 0.5 * (seen + hidden) + rng.normal(size=n)
    predictor = 0.2 * x + 0.4 * (seen + hidden)
    outcome = {
        "gaussian": predictor + rng.normal(size=n),
        "binomial": predictor > rng.logistic(size=n),
        "poisson": rng.poisson(np.exp(predictor)),
        "cox": (rng.exponential(size=n) * np.exp(-predictor), np.arange(n) % 2),
    }[family]
    roles = {"exposure": x, "mediators": mediator, "outcome": outcome, "covariates": seen}
    return jaxmed.mediate(**roles, family=family, interaction=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", mark_extended(["gaussian", "binomial", "poisson", "cox"], except_for=["binomial"])
)
def test_a_hidden_cause_as_strong_as_a_covariate_is_about_once_that_covariate(family):
    result = hidden_cause(family)
    row = result.sensitivity_benchmarks().squeeze()
    assert row["r2_mediators"] == pytest.approx(0.25 / 1.5, rel=0.1)
    assert row["times_to_erase"] == pytest.approx(1, abs=0.25)
    rho = result.sensitivity()["rho_to_erase"].iloc[0]
    assert result.sensitivity_curve(rho=rho)["estimate"].item() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("family", "design", "effect", "expected"),
    [
        ("poisson", {}, np.log(3.9), 7.263),
        ("binomial", {"n_events": 6}, -np.log(3.9), 7.263),
        ("binomial", {"n_events": 60}, 2 * np.log(3.9), 7.263),
        ("binomial", {"n_events": 60, "prevalence": 0.01}, np.log(3.9), 7.263),
        ("cox", {"n_events": 60}, np.log(4), 4.560),
        ("gaussian", {"outcome_sd": 2}, 2 * np.log(3.9) / 0.91, 7.263),
        ("binomial", {}, 1, np.nan),
    ],
)
def test_e_values(family, design, effect, expected):
    result = jaxmed.mediate(jaxmed.simulate.example())
    effects = result.effects.copy()
    effects.loc["indirect"] = effect + np.array([0, -5, 5])
    study = {**result.study, "family": family, "design": design}
    row = replace(result, effects=effects, study=study).sensitivity().iloc[0]
    assert row["e_value"] == pytest.approx(expected, abs=1e-3, nan_ok=True)
    assert row["e_value_of_interval"] == 1 or np.isnan(expected)
