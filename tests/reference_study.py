"""The common input of the stored R outputs."""

import json
from functools import cache

import numpy as np
import pandas as pd

import jaxmed
from jaxmed._models.residualised import residualise_study
from jaxmed._models.subsets import subset_of
from tests.support import REFERENCE

TRUE_MEDIATORS = ["m1", "m5", "m9", "m13", "m17"]
OUTCOMES = {"gaussian": "y", "binomial": "case", "cox": ("time", "event")}


@cache
def samples():
    return pd.read_csv(REFERENCE / "input" / "samples.csv", index_col="id")


@cache
def mediators():
    return pd.read_csv(REFERENCE / "input" / "mediators.csv.gz", index_col="id")


def arguments(**changes):
    roles = {"exposure": "x", "outcome": "y", "covariates": ["age", "sex"]}
    return {"data": samples(), "mediators": mediators(), **roles, **changes}


@cache
def study(family="gaussian"):
    return jaxmed.prepare(**arguments(family=family, outcome=OUTCOMES[family]))


def everyone(study):
    """All rows, unpadded, with their likelihood."""
    return subset_of(residualise_study(study), np.arange(study.n_samples), study.n_samples)


def stored(name):
    return json.loads((REFERENCE / name).read_text())


def scaled_half(rows):
    """Step 2 by plain least squares: the mediators and outcome, and what each was divided by."""
    half = samples().iloc[rows]
    design = np.column_stack([np.ones(len(half)), half[["x", "age", "sex"]]])
    values = np.column_stack([mediators().iloc[rows], half["y"]])
    values = values - design @ np.linalg.lstsq(design, values)[0]
    scales = values.std(axis=0)
    values /= scales
    return values[:, :-1], values[:, -1], scales[:-1], scales[-1]


def dense(coefficients):
    return (
        pd.Series(coefficients, dtype=float).reindex(mediators().columns, fill_value=0).to_numpy()
    )


@cache
def first_forty(with_covariates=False):
    covariates = ["age", "sex"] if with_covariates else None
    return jaxmed.prepare(**arguments(mediators=mediators().iloc[:, :40], covariates=covariates))


def deviations():
    """Of the exposure, and of each mediator."""
    return samples()["x"].std(), mediators().std()


def found(result):
    return result.mediators.index[result.mediators["selected"]].tolist()


def standard_error(result, effect):
    """Behind a normal 95% interval."""
    estimate, _, upper = result.effects.loc[effect]
    return (upper - estimate) / 1.959963984540054


def number(result, name):
    return result.diagnostics.at[name, "value"]
