"""The form of PS5 that runs with a GPU, checked on whatever device there is."""

import sys
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmed
from jaxmed._models.selection.rules import guarded_bic_rule, plain_bic_rule
from jaxmed._runtime import devices, scope, uploads
from jaxmed._runtime.kernels import Kernel
from tests import reference_study as reference
from tests.support import assert_lowers_for_cuda

pytestmark = pytest.mark.slow
import_module("jaxmed._methods.ps5.method")
CALLERS = [
    module
    for name, module in sys.modules.items()
    if name.startswith(("jaxmed._models.", "jaxmed._methods.ps5.")) and ".chains" not in name
]
KERNELS = {
    name: member
    for module in CALLERS
    for name, member in vars(module).items()
    if isinstance(member, Kernel)
}
OPTIONS = {"n_splits": 4, "n_draws": 1000}
KINDS = ("survey", "binomial", "cox", "published gaussian", "published binomial")


def study_of(kind):
    sampling = {"weights": 1 + np.arange(300) % 3, "clusters": np.arange(300) // 4}
    if kind == "survey":
        return jaxmed.prepare(
            **reference.arguments(**sampling, exposure="x,age", covariates="sex"),
            groups=np.arange(400) // 10,
        )
    return reference.study(kind.removeprefix("published "))


def run(kind):
    """Both solvers converge far enough that their stopping rules select the same mediators."""

    def build_strict_rule(study, rules):
        rule = (plain_bic_rule if rules.plain_bic else guarded_bic_rule)(study)
        return rule._replace(tolerance=1e-5, relative_tolerance=0.0, max_size=15)

    with patch("jaxmed._methods.ps5.method._lambda_rule", build_strict_rule):
        return jaxmed.ps5(study_of(kind), **OPTIONS, as_published="published" in kind)


@contextmanager
def play_gpu():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(scope, "LEAST_CELLS_FOR_GPU", 0)
        yield monkeypatch


@cache
def in_lockstep(kind):
    """The result, and the arguments that each kernel was called with."""
    calls = {}

    def recording(name):
        def record(*args, **kwargs):
            shapes = jax.tree.map(
                lambda a: jax.ShapeDtypeStruct(np.shape(a), jax.typeof(a).dtype), args
            )
            calls[name] = shapes, kwargs
            return KERNELS[name](*args, **kwargs)

        record.compile = KERNELS[name].compile
        return record

    with play_gpu() as monkeypatch:
        for module in CALLERS:
            for name in set(KERNELS).intersection(vars(module)):
                monkeypatch.setattr(module, name, recording(name))
        return run(kind), calls


@pytest.mark.parametrize("kind", KINDS)
def test_lockstep_gives_the_same_answer(kind):
    batched, expected = in_lockstep(kind)[0], run(kind)
    columns = ["contribution", "log10_p_value"]
    np.testing.assert_allclose(batched.mediators[columns], expected.mediators[columns], atol=1e-4)
    np.testing.assert_allclose(batched.effects, expected.effects, atol=1e-5)
    assert batched.p_value == pytest.approx(expected.p_value, rel=0.01)


def test_every_kernel_lowers_for_cuda():
    calls = [call for kind in KINDS for call in in_lockstep(kind)[1].items()]
    assert {name for name, _ in calls} >= {"advance_search", "fit_orthogonal", "fit_likelihood"}
    for name, (args, kwargs) in calls:
        assert_lowers_for_cuda(KERNELS[name], *args, **kwargs)


def test_a_small_card_takes_the_splits_in_several_batches():
    with play_gpu() as monkeypatch:
        monkeypatch.setattr(devices, "free_device_memory", lambda: 8e9)
        assert devices.fit_batch_on_device(30e6) == 64
        monkeypatch.setattr(devices, "MAX_BATCH_SIZE", 2)
        actual = run("survey")
    expected = in_lockstep("survey")[0]
    pd.testing.assert_frame_equal(actual.diagnostics, expected.diagnostics, rtol=1e-3)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("defect", "expected_count"), [(None, 1), ("missing", 3), ("copy", 2)])
def test_the_matrix_is_uploaded_again_only_if_it_changes(defect, expected_count, order):
    mediators = np.array(reference.mediators(), order=order)
    if defect == "missing":
        mediators[:20, 0] = np.nan
    elif defect == "copy":
        mediators[:, 1] = 2 * mediators[:, 0]
    arguments = reference.arguments(mediators=mediators)
    expected = jaxmed.single(**arguments)
    with play_gpu(), patch.object(uploads, "_upload", wraps=uploads._upload) as upload:
        actual = jaxmed.single(**arguments)
    assert upload.call_count == expected_count
    assert actual.notes == expected.notes
    pd.testing.assert_frame_equal(actual.mediators, expected.mediators, rtol=1e-7)
