import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import jaxmed
from jaxmed._cli.options import parameter_help
from jaxmed._io.inputs import MAIN_ARGUMENTS, StudyArguments, resolve_study
from tests.studies import arrays


def method(study=None, /, *, n_splits=50, **arguments):
    return resolve_study("method", study, arguments, ["n_splits"])


def test_every_study_argument_is_documented():
    assert {*MAIN_ARGUMENTS, *StudyArguments.__annotations__} == set(parameter_help(jaxmed.prepare))


@pytest.mark.parametrize("convert", [np.ndarray.tolist, jnp.asarray, lambda a: a.astype(object)])
def test_array_likes(convert):
    arguments = arrays()
    study = jaxmed.prepare(**{name: convert(values) for name, values in arguments.items()})
    for name, values in arguments.items():
        assert type(getattr(study, name)) is np.ndarray
        np.testing.assert_allclose(getattr(study, name), values, rtol=1e-6)
    assert study.exposure.dtype == study.outcome.dtype == study.covariates.dtype == np.float64


def test_one_mediator_of_integers_and_no_covariates():
    arguments = arrays()
    study = jaxmed.prepare(
        exposure=arguments["exposure"][:, None] > 0,
        outcome=arguments["outcome"],
        mediators=np.arange(60),
    )
    assert study.mediators.shape == (60, 1) and study.mediators.dtype == np.float64
    assert study.covariates.shape == (60, 0)
    assert study.mediator_names.tolist() == ["m1"]


def test_masked_cells_are_missing():
    arguments = arrays()
    arguments["outcome"] = np.ma.masked_array(arguments["outcome"], np.arange(60) < 3)
    assert jaxmed.prepare(**arguments).n_samples == 57


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outcome": np.arange(59.0)}, "exposure has 60 rows and outcome has 59"),
        ({"mediators": np.where(np.eye(60, 8, -3), -np.inf, 1)}, "'m1' is infinite.*sample 4"),
        ({"covariates": np.full(60, np.inf)}, "covariate is infinite"),
        (arrays(n=4), "Too few samples: 4 rows"),
        (arrays(n=6), "Too few samples.*2 covariate columns"),
        (arrays(n=0), "no rows"),
        (arrays(p=0), "no column of numbers"),
        ({"outcome": np.ones((60, 2))}, "one column"),
        ({"mediators": np.ones((60, 2, 2))}, r"shape \(60, 2, 2\)"),
        ({"mediators": np.ones((60, 2)) * 1j}, "not a number"),
        ({"exposure": "x"}, "data="),
        ({"covariates": ["age", "sex"]}, "data="),
        ({"outcome": None}, "No outcome"),
        ({"family": "gamma"}, "family='gamma' is not supported"),
        ({"missing": "imput"}, "Did you mean 'impute'"),
        ({"max_missing": 20}, "share"),
        ({"max_missing": 0.1, "missing": "refuse"}, "does not apply"),
        ({"id_column": "id"}, "no column 'id'"),
        ({"nsplits": 3}, "not an option of method. Did you mean 'n_splits'"),
        ({"covariate": 3}, "Did you mean 'covariates'"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(jaxmed.InputError, match=message):
        method(**arrays() | change)


def test_a_prepared_study_is_used_as_it_is():
    study = jaxmed.prepare(**arrays())
    assert method(study) is study
    with pytest.raises(jaxmed.InputError, match="'covariates' cannot change"):
        method(study, covariates=None)
    with pytest.raises(jaxmed.InputError, match="by keyword"):
        method(np.ones(3))


def test_a_copy_that_cannot_fit_is_refused_with_its_size():
    huge = np.broadcast_to(np.int8(1), (2_000_000, 100_000))
    column = np.arange(2e6)
    with pytest.raises(jaxmed.InputError, match=r"needs about 1,600\.0 GB"):
        jaxmed.prepare(exposure=column, outcome=column**2, mediators=huge)


def test_readers_are_imported_on_first_use():
    code = (
        "import sys, jaxmed; print({'formulaic', 'polars', 'anndata', 'chardet'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
