"""The study of the stored results, and helpers that parse the methods text of its analyses."""

import re
from functools import cache

import numpy as np
import pandas as pd

import jaxmed
from jaxmed._report.methods import methods_text
from jaxmed._report.references import REFERENCES, cited_in
from tests.methods.test_every_method import QUICK, N, P

DESIGNS = {
    "gaussian": {"outcome": "y"},
    "binomial": {"outcome": "case", "family": "binomial"},
    "cox": {"outcome": ("time", "event"), "family": "cox"},
    "survey": {"outcome": "y", "weights": "weight", "clusters": "home", "group_pattern": "^."},
}


@cache
def tables():
    """Pairs of correlated mediators, of which three are active."""
    rng = np.random.default_rng(0)
    x, age = rng.normal(size=(2, N))
    noise = rng.normal(size=(N, P)) + 1.5 * rng.normal(size=(N, P // 2)).repeat(2, axis=1)
    mediators = noise + np.outer(x, np.arange(P) < 5) + 0.3 * age[:, None]
    y = mediators[:, [0, 2, 4, 10]] @ [0.6, 0.4, -0.3, 0.5] + 0.3 * x + rng.normal(size=N)
    samples = {
        "x": x,
        "age": age,
        "y": y,
        "case": y / 2 > rng.logistic(size=N),
        "time": rng.exponential(size=N) * np.exp(-y / 3),
        "event": np.arange(N) % 5 > 0,
        "weight": rng.uniform(1, 2, N),
        "home": np.arange(N) // 2,
    }
    names = [f"{'abcd'[j // 5]}{j}" for j in range(P)]
    return pd.DataFrame(samples), pd.DataFrame(mediators, columns=names)


def run(method, design="gaussian", **options):
    samples, mediators = tables()
    usual = {"data": samples, "mediators": mediators, "exposure": "x", "covariates": "age"}
    return getattr(jaxmed, method)(**usual | DESIGNS[design] | QUICK.get(method, {}) | options)


def text_of(result):
    """Checked for citations that the reference list lacks."""
    text = " ".join(methods_text(result))
    for citation in re.findall(r"\((?:compare )?([^()]+, \d{4})\)", text):
        assert REFERENCES[citation] in cited_in([text])
    return text


def findings_by_the_text(text, table):
    """The rule as a reader would apply it to the table."""
    rule = re.search(r"A mediator counts as a finding if (.*?)\.(?: |$)", text)[1]
    tests = {
        r"q-value is at most ([\d.]+)": lambda level: table["q_value"] <= level,
        r"Bonferroni-adjusted p-value is below ([\d.]+)": lambda level: table["p_fwer"] < level,
        r"\(PIP\) exceeds ([\d.]+)": lambda level: table["pip"] > level,
        r"Bayesian false discovery rate of (\d+)%": lambda level: table["q_value"] <= level / 100,
        r"(95)% credible interval": lambda _: table["lower"] * table["upper"] > 0,
        r"passes the joint test at a false discovery rate of (\d+)%": lambda _: table["confirmed"],
        r"the method picked it()": lambda _: table["fitted"],
        r"the penalised fit picked it()": lambda _: table["beta"] != 0,
        r"penalised contribution exceeds ([\d.]+)": lambda level: standardised(table) > level,
    }
    met = [test(float(m[1] or 0)) for words, test in tests.items() if (m := re.search(words, rule))]
    assert met
    return np.logical_and.reduce(met)


def standardised(table):
    given_age = tables()[0][["x", "y", "age"]].cov()
    variances = np.diag(given_age) - given_age["age"] ** 2 / given_age.at["age", "age"]
    return table["contribution"].abs() * np.sqrt(variances["x"] / variances["y"])
