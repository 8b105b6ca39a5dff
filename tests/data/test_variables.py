import numpy as np
import pandas as pd
import pytest

import jaxmed
from tests.studies import from_tables, noted, tables


def test_text_covariates_become_indicators():
    samples, mediators = tables()
    samples.loc["003", "site"] = " São\N{NO-BREAK SPACE}Paulo"
    study = from_tables(samples, mediators)
    assert study.covariate_names == ("age", "site[Lund]", "site[São Paulo]")
    np.testing.assert_array_equal(study.covariates[:, 1], samples["site"] == "Lund")
    assert study.mediator_covariates is study.covariates


@pytest.mark.parametrize(
    "covariates",
    ["age + I(age**2) + C(site)", "~ Age + I(Age**2) + site", ["age", "I(age**2)", "C(site)"]],
)
def test_formulas_drop_the_same_rows_as_everything_else(covariates):
    samples, mediators = tables()
    samples.loc["003", "age"], samples.loc["009", "site"] = np.nan, None
    study = from_tables(samples, mediators, covariates=covariates)
    complete = samples.dropna()
    np.testing.assert_allclose(study.covariates[:, 1], complete["age"] ** 2)
    np.testing.assert_array_equal(study.covariates[:, 2], complete["site"] == "Lund")
    np.testing.assert_array_equal(study.mediators, mediators.loc[complete.index])


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("bs(age, df=4)", 4),
        ("poly(age, 2) + np.log(`body mass`)", 3),
        ("age*site", 5),
        ("I(1 + age**2 + 1)", 1),
        ("0 + C(site)", 2),
        ("C(grade)", 2),
        ("C(batch), center(age)", 4),
        ("C(site, contr.treatment('Lund'))", 2),
    ],
)
def test_formula_forms(formula, columns):
    samples, mediators = tables()
    samples["body mass"] = samples["age"].to_numpy()[::-1]
    samples["grade"], samples["batch"] = np.resize(["1", "2", "3+"], 40), np.resize(range(4), 40)
    assert from_tables(samples, mediators, covariates=formula).covariates.shape == (40, columns)


def test_redundant_covariates_are_left_out():
    samples, mediators = tables()
    samples[["b", "t", "nk"]] = np.random.default_rng(0).dirichlet([2, 2, 2], 40)
    samples["one"], samples["year"] = 1, 2000 + samples["age"] / 3
    study = from_tables(samples, mediators, covariates="b,t,nk,one,year,I(year**2)")
    assert study.covariate_names == ("b", "t", "year", "I(year ** 2)")
    assert noted(study, "redundant", "'nk', 'one'")


@pytest.mark.parametrize(
    ("values", "reference", "zero"),
    [
        (["smoker", "None "] * 20, None, "None"),
        (["smoker", "never"] * 20, "Smoker", "smoker"),
        (pd.Categorical(["a", "b"] * 20, ["unused", "b", "a"]), None, "b"),
        ([1.0, 2.0] * 20, 2, "2"),
    ],
)
def test_a_two_level_exposure_reports_its_reference(values, reference, zero):
    samples, mediators = tables()
    study = from_tables(samples.assign(x=values), mediators, reference=reference)
    is_zero = [str(value).strip().removesuffix(".0") == zero for value in values]
    np.testing.assert_array_equal(study.exposure == 0, is_zero)
    assert noted(study, f"reference level {zero!r}")


def one_bad_cell(column, cell):
    return lambda samples: samples[column].astype(object).mask(samples.index == "005", cell)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": 2.5}, {}, "exposure 'x' is constant"),
        ({"x": "yes"}, {}, "exposure 'x' is constant"),
        ({"y": 0}, {}, "outcome 'y' is constant"),
        ({"x": lambda s: s["site"] == "Lund"}, {}, "explained by the covariates"),
        ({"y": lambda s: 2 * s["x"] - s["age"]}, {}, "outcome 'y' is explained"),
        ({"x": lambda s: s["site"]}, {}, "explained by the covariates"),
        ({"x": ["a", "b"] * 20}, {"reference": "c"}, "'c' is not a level"),
        ({"y": ["ill", "well"] * 20}, {}, "column 'y': 'ill' is not a number"),
        ({"age": one_bad_cell("age", "<LOD")}, {}, r"row 5 \('005'\), column 'age': '<LOD'"),
        ({"x": one_bad_cell("x", np.inf)}, {}, "row 5.*infinite"),
        ({"site": one_bad_cell("site", "LUND")}, {}, "letter case"),
        ({"age": [f"{n % 8} kg" for n in range(40)]}, {}, "'0 kg' is not a number"),
        ({"x": pd.date_range("2020", periods=40)}, {}, "datetime"),
        ({"site": [f"room{n}" for n in range(40)]}, {}, "40 different values"),
        ({}, {"covariates": ["agee"]}, "Did you mean 'age'"),
        ({}, {"covariates": "age + C(sitee)"}, "Did you mean 'site'"),
        ({}, {"covariates": "age + y"}, "'y' is the outcome"),
        ({}, {"covariates": "age:x"}, "'x' is the exposure"),
        ({}, {"outcome": "x"}, "'x' is the exposure"),
        ({}, {"covariates": "age + age^2"}, r"write I\(age\*\*2\)"),
        ({}, {"covariates": "age + ("}, "formula"),
        ({}, {"covariates": "np.log(age - 50)"}, "formula"),
        ({}, {"covariates": "nonsense(age)"}, "nonsense"),
    ],
)
def test_refusals(columns, options, message):
    samples, mediators = tables()
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(samples.assign(**columns), mediators, **options)
