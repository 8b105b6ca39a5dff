"""Each method's numbers and methods text. `--rewrite-stored-results` stores new numbers."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmed._report.references import cited_in
from jaxmed._results.comparison import GLOBAL_ONLY
from tests.methods.test_every_method import METHODS, SAMPLERS
from tests.stored_study import findings_by_the_text, run, tables, text_of
from tests.support import REFERENCE

pytestmark = pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
CASES = [
    *((method, "gaussian", form) for method in METHODS for form in ("default", "published")),
    *(
        (method, "binomial", form)
        for method in ("ps5", "hima")
        for form in ("default", "published")
    ),
    *(("hima", "cox", form) for form in ("default", "published")),
    *((method, design, "default") for method in ("mediate", "ps5") for design in ("cox", "survey")),
    *((method, "binomial", "default") for method in ("mediate", "bslmm")),
]
IN_A_QUICK_RUN = [(method, "gaussian", "default") for method in ("mediate", "ps5", "bslmm")]
AUTHORS = {
    "mediate": "Wang",
    "ps5": "Chang",
    **dict.fromkeys(("bslmm", "gmm", "ptg", "spike_slab"), "Song"),
    "horseshoe": "Carvalho",
    "hima": "Zhang H",
    "hima2": "Perera",
    "hilma": "Zhou",
    "guo": "Guo",
    "pathway_lasso": "Zhao Y, Luo",
    "huang_pan": "Huang",
    "spcma": "Zhao Y, Lindquist",
    "hdmm": "Chén",
    "dact": "Liu Z",
    "hdmt": "Dai",
    "single": "Benjamini",
    "multivariate": "VanderWeele",
}
WITHOUT_ESTIMATOR = ("single", "hdmt", "dact")


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            case, id="-".join(case), marks=() if case in IN_A_QUICK_RUN else pytest.mark.slow
        )
        for case in CASES
    ],
)
def case(request):
    """Pytest runs the tests of one case consecutively, so they share one analysis."""
    return request.param


@pytest.fixture(scope="module")
def result(case):
    method, design, form = case
    return run(method, design, as_published=form == "published")


def numbers(result):
    """Every numeric column, to seven digits."""
    actual = {"p_value": [result.p_value or np.nan]}
    frames = {name: getattr(result, name) for name in ("effects", "mediators", "diagnostics")}
    for name, frame in (frames | dict(result.tables)).items():
        if name != "draws":
            columns = frame.select_dtypes(["number", "bool"]).astype(float)
            actual |= {f"{name}.{column}": values for column, values in columns.items()}
    return {name: [float(f"{value:.7g}") for value in values] for name, values in actual.items()}


def test_the_numbers_are_the_stored_ones(case, result, request):
    method, design, form = case
    path = REFERENCE / "stored-results" / f"{method}-{design}-{form}.json"
    actual = numbers(result)
    if request.config.getoption("--rewrite-stored-results"):
        lines = (f"{json.dumps(name)}: {json.dumps(values)}" for name, values in actual.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stored = json.loads(path.read_text())
    assert list(actual) == list(stored)
    # Other processors round float32 differently, and an iterative solver stops a step apart.
    for name in stored.keys() - {"path.iterations"}:
        scale = np.nanmax(np.abs(np.nan_to_num(stored[name], posinf=0, neginf=0)), initial=0)
        # The two middle draws are equally far from their median, so rounding decides their ranks.
        tolerance = 1e-2 if name == "diagnostics.r_hat" else 1e-3
        assert_allclose(actual[name], stored[name], tolerance, 1e-4 * scale, err_msg=name)


def test_the_methods_text_describes_the_analysis(case, result):
    method, design, form = case
    is_published = form == "published" and method != "mediate"
    text, samples = text_of(result), tables()[0]
    has_estimator = not is_published and method not in WITHOUT_ESTIMATOR
    is_probit = (method, design) == ("bslmm", "binomial")
    expected = {
        "20 candidate mediators, in 120 samples": True,
        "adjusted for age.": True,
        "Effects are per unit of x.": True,
        "jaxmed's modification of": not is_published and method not in ("mediate", "single"),
        "implementation of its published form": is_published and method != "single",
        "effects came from jaxmed's orthogonal estimator": has_estimator,
        "(beta) from a linear model": design in ("gaussian", "survey"),
        "(beta) from a logistic model": design == "binomial" and not is_probit,
        "(beta) from a probit": is_probit,
        "(beta) from a Cox": design == "cox",
        "Firth": design == "binomial" and has_estimator,
        f"{samples['case'].sum()} cases": design == "binomial",
        f"{samples['event'].sum()} events": design == "cox",
        "sampling weights in weight": design == "survey",
        "60 clusters in home": design == "survey",
        "each of 4 groups": design == "survey",
        "3 random splits": method == "ps5",
        "the median of the splits' p-values": method == "ps5",
        "Benjamini-Yekutieli": method == "ps5" and is_published,
        "2 Markov chains, with 50 draws": method in SAMPLERS,
        "did not meet the stopping rule": any(
            "not converge" in warning for warning in result.warnings
        ),
        "A screen kept": method == "hima2" or (method == "hima" and is_published),
        "global test": result.p_value is not None and method not in ("ps5", "hdmm"),
        "No single mediator was tested": method in GLOBAL_ONLY,
        "No exposure-mediator interaction was modelled": "indirect_exposed"
        not in result.effects.index,
        "excluded": False,
        "imputed": False,
    }
    assert {words: words in text for words in expected} == expected
    assert any(citation.startswith(AUTHORS[method]) for citation in cited_in([text]))
    if method not in GLOBAL_ONLY:
        stated = findings_by_the_text(text, result.mediators)
        assert stated.tolist() == result.mediators["selected"].tolist()
