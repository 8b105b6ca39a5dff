"""What users see of the functions: signatures, docstrings, types, and the rules of a result."""

import doctest
import inspect
import json

import pytest

import jaxmed
from jaxmed._cli.options import parameter_help
from jaxmed._compare import METHODS
from tests.support import REPRESENTATIVE_METHODS, mark_extended

# `join_hosts` waits for other processes.
FUNCTIONS = [
    name
    for name in jaxmed.__all__
    if inspect.isfunction(getattr(jaxmed, name)) and name != "join_hosts"
]
REPRESENTATIVE_FUNCTIONS = {*FUNCTIONS} - {*METHODS} | {*REPRESENTATIVE_METHODS}


@pytest.mark.slow
@pytest.mark.parametrize("name", mark_extended(FUNCTIONS, except_for=REPRESENTATIVE_FUNCTIONS))
def test_the_examples_in_a_docstring(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (examples,) = doctest.DocTestFinder().find(getattr(jaxmed, name), globs={"jaxmed": jaxmed})
    n_failed, n_tried = doctest.DocTestRunner().run(examples)
    assert n_tried and not n_failed


@pytest.mark.parametrize("method", METHODS.values())
def test_a_method_is_a_plain_function_that_documents_every_argument(method):
    code = method.__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    assert names[:6] == ("study", "exposure", "mediators", "outcome", "covariates", "data")
    assert {"as_published", "seed", "progress", "confidence"} <= set(names)
    assert set(names) == set(parameter_help(method))
    assert "Returns\n" in method.__doc__ and "References\n" in method.__doc__


def test_a_result_keeps_the_rules_that_made_it(tmp_path):
    study = jaxmed.simulate.example()
    assert jaxmed.single(study, as_published=True).rules == {"robust": False, "test": "sobel"}
    assert jaxmed.single(study, test="sobel").rules == {"robust": True, "test": "sobel"}
    result = jaxmed.ps5(study, n_splits=3)
    assert result.rules["agreeing_share"] == 0.35 and result.rules["lambda"]["free_size"] == 2
    assert result.rules["estimator"]["neighbour_fdr"] == 0.25
    result.save(tmp_path)
    assert jaxmed.load(tmp_path).rules == result.rules
    assert json.loads((tmp_path / "result.json").read_text())["rules"] == result.rules


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxmed.JaxmedWarning")
@pytest.mark.parametrize(
    "method", mark_extended([jaxmed.bslmm, jaxmed.gmm], except_for=[jaxmed.bslmm])
)
def test_a_sampler_s_intervals_have_the_chosen_level(method):
    options = {"max_draws": 200, "n_chains": 2, "as_published": True}
    half, usual = (method(jaxmed.simulate.example(), confidence=c, **options) for c in (0.5, 0.95))
    quartiles = half.tables["draws"]["indirect"].quantile([0.25, 0.75]).tolist()
    assert half.effects.loc["indirect", ["lower", "upper"]].tolist() == pytest.approx(quartiles)
    widths = [one.mediators.eval("upper - lower")["m1"] for one in (half, usual)]
    assert widths[0] / widths[1] == pytest.approx(0.674 / 1.96, rel=0.25)
