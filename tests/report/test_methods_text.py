"""The methods text says what ran, for each design and option, and nothing else."""

import re
from dataclasses import replace

import numpy as np
import pytest

import jaxmed
from jaxmed._report import monte_carlo
from jaxmed._report.methods import compared_methods_text
from tests.methods.test_every_method import N
from tests.stored_study import findings_by_the_text, run, tables, text_of
from tests.support import REFERENCE

pytestmark = [pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning"), pytest.mark.slow]


def with_holes():
    samples, mediators = (table.copy() for table in tables())
    mediators["flat"], mediators["sparse"] = 1.0, np.where(np.arange(N) % 2, np.nan, samples["y"])
    mediators.iloc[10:13, 0] = samples.loc[:1, "age"] = np.nan
    return {"data": samples, "mediators": mediators}


def with_levels():
    levels = np.resize(["never", "former", "current"], N)
    return {"data": tables()[0].assign(x=levels), "reference": "never"}


@pytest.mark.parametrize(
    ("method", "design", "options", "said", "unsaid"),
    [
        ("ps5", "gaussian", {"n_splits": 0}, "without sample splitting", "random split"),
        (
            "ps5",
            "gaussian",
            {"n_splits": 12, "fdr": 0.1, "fdr_method": "by", "seed": 7},
            "12 random splits.*0.35 quantile.*Yekutieli.*within each split.*at most 0.1 .*seed 7",
            "Hochberg",
        ),
        ("ps5", "gaussian", {"aggregation": "adaptive"}, "adaptive quantile", "the median of"),
        ("mediate", "binomial", {"prevalence": 0.02}, "prevalence of 2%", "No prevalence"),
        ("mediate", "gaussian", {"contrast": (25, 30)}, "in x from 25 to 30", "per unit"),
        ("mediate", "gaussian", with_levels, "reference level never.*Bonferroni", "per unit"),
        (
            "mediate",
            "gaussian",
            {"exposure": ["x", "age"], "covariates": None},
            "of x and age.*adjusted for the other exposures.*no covariates",
            "reference",
        ),
        (
            "mediate",
            "gaussian",
            with_holes,
            "118 samples.*dropped 2 further.*excluded 2 further.*constant: 1.*imputed 3 missing",
            "120",
        ),
        ("mediate", "gaussian", {"n_factors": 1}, "1 hidden factor came", "no covariates"),
        ("mediate", "survey", {"group_components": 4}, "at most 4 principal", "hidden"),
        ("mediate", "gaussian", {"transform": "rank_normal"}, "normal scores", "logarithms"),
        (
            "mediate",
            "gaussian",
            {"interaction": True},
            "had interactions.*either arm.*each arm",
            "No exposure-",
        ),
        ("single", "gaussian", {"test": "quasi_bayesian"}, "1,000 quasi-Bayesian", "Sobel"),
        (
            "bslmm",
            "gaussian",
            {"mediator_covariates": "weight", "fdr": 0.2},
            "adjusted for age, and the mediator models for weight.*Bayesian false discovery rate",
            "exceeds",
        ),
    ],
)
def test_designs_and_options(method, design, options, said, unsaid):
    result = run(method, design, **(options() if callable(options) else options))
    text = text_of(result)
    assert re.search(said, text) and unsaid not in text
    assert (findings_by_the_text(text, result.mediators) == result.mediators["selected"]).all()


def test_pooling_and_p_values_alone():
    text = text_of(jaxmed.pool([run("mediate")] * 3))
    assert "3 imputed data sets" in text and "many weak" not in text
    p_values = np.random.default_rng(0).uniform(size=(2, 50))
    text = text_of(jaxmed.hdmt(p_alpha=p_values[0], p_beta=p_values[1]))
    assert "50 candidate mediators from their p-values" in text and "linear model" not in text


def test_a_released_result_says_only_what_it_records():
    text = text_of(jaxmed.load(REFERENCE / "released" / "levels"))
    assert "The samples were not split." in text and "does not record the further rules" in text
    assert "excluded 1 further mediator (constant)" in text
    assert not re.search("per unit|reference level|quantile|Benjamini|neighbours", text)


def test_a_comparison_describes_the_shared_estimator_once():
    results = [run(method) for method in ("mediate", "hima", "single")]
    sharing = jaxmed.Comparison({one.method: one for one in results}, {}).sharing
    text = " ".join(compared_methods_text(results, sharing))
    assert sharing == ("mediate", "hima") and text.count("Belloni") == 1
    assert "One estimate of the effects serves mediate and hima." in text


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    result, rng = run("ps5", as_published=True), np.random.default_rng(0)

    def with_other_splits():
        """The figures of 50 splits from a known distribution."""
        splits = result.diagnostics.iloc[[0] * 50]
        splits = splits.assign(indirect=rng.normal(size=50), p_value=rng.uniform(size=50))
        settings, p_value = {**result.settings, "n_splits": 50}, np.sort(splits["p_value"])[25]
        return replace(result, diagnostics=splits, settings=settings, p_value=p_value)

    runs = [with_other_splits() for _ in range(12)]
    errors = [monte_carlo.effect_errors(one)["indirect"] for one in runs]
    widths = [np.ptp(monte_carlo.p_value_range(one)) for one in runs]
    # Each varies by a quarter of itself, so the mean of 12 has a standard error of 7%.
    assert np.mean(errors) == pytest.approx(np.sqrt(np.pi / 2 / 50), rel=0.25)
    assert np.mean(widths) == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(50), rel=0.25)
