import numpy as np
import pytest
import statsmodels.api as sm

import jaxmed
from jaxmed._study import neighbours
from tests.studies import arrays, noted


def incomplete():
    arguments = arrays()
    arguments["mediators"][np.argsort(arguments["exposure"])[-6:], 0] = np.nan
    arguments["mediators"][:30, 1] = np.nan
    return arguments


def correlated(n, p=12, share=0.2, seed=0):
    """A chain of mediators: the exposure affects the odd ones, and the even ones the outcome."""
    rng = np.random.default_rng(seed)
    exposure = rng.normal(size=n)
    root = np.linalg.cholesky(0.6 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p))))
    complete = rng.normal(size=(n, p)) @ root.T + np.outer(exposure, np.arange(p) % 2)
    outcome = complete[:, ::2].sum(axis=1) + rng.normal(size=n)
    mediators = np.where(rng.random((n, p)) < share, np.nan, complete)
    return {"exposure": exposure, "outcome": outcome, "mediators": mediators, "max_missing": 0.5}


def alpha_fit(mediator, study):
    design = np.column_stack([study.exposure, np.ones(study.n_samples), study.mediator_covariates])
    observed = ~np.isnan(mediator)
    design = design[:, design[observed].any(axis=0)]
    return sm.OLS(mediator[observed], design[observed]).fit()


@pytest.mark.parametrize("mediator_model", ["same", "separate", "a level wholly missing"])
def test_without_neighbours_alpha_is_the_complete_case_one(mediator_model):
    arguments = incomplete()
    given = arguments["mediators"][:, 0]
    if mediator_model == "separate":
        arguments["mediator_covariates"] = arrays(seed=1)["covariates"][:, 0]
    elif mediator_model != "same":
        arguments["covariates"][:, 1] = np.isnan(given)
    study = jaxmed.prepare(**arguments)
    filled, complete = alpha_fit(study.mediators[:, 0], study), alpha_fit(given, study)
    assert filled.params[0] == pytest.approx(complete.params[0], rel=1e-9)
    # The cells are missing at high exposure, where the robust error needs the larger inflation.
    assert 1 - 1e-9 < filled.bse[0] * study.alpha_se_inflation[0, 0] / complete.bse[0] < 1.25
    assert (study.alpha_se_inflation[0, 1:] == 1).all()
    assert noted(study, "Imputed 6 missing cells", "1 mediator")
    assert "missing in more than" in study.exclusions["m2"]


def test_a_correlated_mediator_does_not_stand_in_for_missing_cells():
    study = jaxmed.prepare(**correlated(n=4000))
    design = np.column_stack([study.exposure, np.ones(4000), study.mediators])
    direct = sm.OLS(study.outcome, design).fit()
    assert abs(direct.tvalues[0]) < 3.5


@pytest.mark.parametrize("at_high_exposure", [False, True])
@pytest.mark.parametrize("errors", ["nonrobust", "HC2"])
def test_inflated_standard_errors_cover_the_spread_of_alpha(errors, at_high_exposure):
    rng = np.random.default_rng(0)
    n, p = 200, 1000
    exposure, outcome = rng.normal(size=(2, n))
    mediators = rng.normal(size=(n, p)) + rng.normal(size=(n, p // 2)).repeat(2, axis=1)
    risk = rng.normal(size=(n, p)) + 2 * at_high_exposure * exposure[:, None]
    mediators[risk > np.quantile(risk, 0.8, axis=0)] = np.nan
    study = jaxmed.prepare(exposure=exposure, outcome=outcome, mediators=mediators)
    design = np.column_stack([exposure, np.ones(n)])
    t = [sm.OLS(column, design).fit(cov_type=errors).tvalues[0] for column in study.mediators.T]
    assert 0.75 < np.std(t / study.alpha_se_inflation) < 1 + 3 / np.sqrt(2 * p)


@pytest.mark.parametrize("bounded_search", [False, True])
def test_column_order_units_and_signs_change_nothing(bounded_search, monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 16)
    arguments = correlated(n=200, p=40)
    rng = np.random.default_rng(1)
    arguments["mediators"] += 2 * rng.normal(size=(200, 1))
    every_pair = jaxmed.prepare(**arguments)
    if bounded_search:
        monkeypatch.setattr(neighbours, "MAX_PAIRS", 0)
        monkeypatch.setattr(neighbours, "FEWEST_LEADERS", 10)
    plain = jaxmed.prepare(**arguments)
    assert np.array_equal(plain.mediators, every_pair.mediators) != bounded_search
    order, units = rng.permutation(40), rng.normal(size=40) * 1e3
    other = jaxmed.prepare(**arguments | {"mediators": arguments["mediators"][:, order] * units})
    np.testing.assert_allclose(other.mediators / units, plain.mediators[:, order], atol=1e-9)
    np.testing.assert_allclose(other.alpha_se_inflation, plain.alpha_se_inflation[:, order])


def test_the_outcome_takes_no_part_in_imputation():
    arguments = correlated(n=200)
    first = jaxmed.prepare(**arguments | {"outcome": arrays(n=200)["outcome"]})
    with_copy = np.column_stack([arguments["mediators"], arguments["outcome"]])
    second = jaxmed.prepare(**arguments | {"mediators": with_copy})
    np.testing.assert_allclose(first.mediators, second.mediators, atol=1e-12)


def test_imputation_follows_the_units():
    arguments = incomplete()
    plain = jaxmed.prepare(**arguments)
    scaled = jaxmed.prepare(**{name: 1e4 * values + 1e6 for name, values in arguments.items()})
    np.testing.assert_allclose(scaled.mediators, 1e4 * plain.mediators + 1e6, rtol=1e-12)
    np.testing.assert_allclose(scaled.alpha_se_inflation, plain.alpha_se_inflation)


def test_missing_cells_hide_no_degenerate_mediator():
    arguments = arrays()
    x = arguments["exposure"] = (np.arange(60) < 4) * 1.0
    matrix = arguments["mediators"]
    matrix[:, :3] = np.column_stack([arguments["outcome"], x, np.full(60, 0.1)])
    matrix[10:14, :3] = matrix[:4, 3] = matrix[:, 4] = np.nan
    reasons = jaxmed.prepare(**arguments).exclusions.tolist()
    for reason, word in zip(
        reasons, ["outcome", "exposure", "constant", "too few", "missing"], strict=False
    ):
        assert word in reason


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"max_missing": 0.5}, (60, 8)),
        ({"max_missing": 0.1}, (60, 7)),
        ({"missing": "drop_mediators"}, (60, 6)),
    ],
)
def test_alternatives(options, shape):
    assert jaxmed.prepare(**incomplete(), **options).mediators.shape == shape


def test_dropping_samples_keeps_the_complete_rows():
    matrix = incomplete()["mediators"]
    study = jaxmed.prepare(**incomplete(), missing="drop_samples")
    np.testing.assert_array_equal(study.mediators, matrix[~np.isnan(matrix).any(axis=1)])


def test_refusing():
    with pytest.raises(jaxmed.InputError, match="missing values"):
        jaxmed.prepare(**incomplete(), missing="refuse")


def test_samples_without_a_variable_or_any_mediator_are_dropped():
    arguments = arrays()
    arguments["exposure"][0] = arguments["outcome"][1] = np.nan
    arguments["covariates"][2, 1] = arguments["mediators"][3] = np.nan
    study = jaxmed.prepare(**arguments)
    np.testing.assert_array_equal(study.mediators, arguments["mediators"][4:])
    np.testing.assert_array_equal(study.outcome, arguments["outcome"][4:])
    assert study.sample_ids.tolist() == list(range(5, 61))
    assert noted(study, "Dropped 4 of 60", "'c2' is missing in 1")


def test_a_covariate_may_not_discard_most_of_the_study():
    arguments = arrays()
    arguments["covariates"][:40, 0] = np.nan
    with pytest.raises(jaxmed.InputError, match=r"Only 20 of 60.*'c1' is missing in 40"):
        jaxmed.prepare(**arguments)


def test_declared_codes_are_missing():
    arguments = arrays()
    arguments["exposure"][0] = arguments["mediators"][5, 2] = -999
    study = jaxmed.prepare(**arguments, missing_values=[-999])
    assert study.n_samples == 59 and study.mediators.min() > -10
