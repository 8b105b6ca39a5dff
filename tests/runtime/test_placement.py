"""What goes to a GPU. Without one, the CPU plays its part."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmed
from jaxmed._runtime import scope
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.placement import on_accelerator, sequential
from jaxmed._runtime.scope import analysis_scope
from jaxmed._runtime.xla import NO_GPU_SEARCH
from tests import reference_study as reference
from tests.support import mark_extended

LARGE = scope.LEAST_CELLS_FOR_GPU


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(None):
        yield


@pytest.mark.parametrize(("n_cells", "expected"), [(LARGE - 1, False), (LARGE, True)])
def test_only_a_large_study_goes_to_the_gpu_and_workers_follow(gpu, n_cells, expected):
    with analysis_scope(n_cells):
        assert on_accelerator() == expected
        assert run_overlapped(lambda _: on_accelerator(), [0, 1]) == [expected] * 2
    assert on_accelerator()


@pytest.mark.parametrize(("device", "n_cells"), [("gpu", 0), ("cpu", LARGE)])
def test_the_users_device_comes_first(gpu, device, n_cells):
    with jax.default_device(device), analysis_scope(n_cells):
        assert on_accelerator() == (device == "gpu")


def test_a_sequential_kernel_runs_on_the_host(gpu):
    def look(values):
        return on_accelerator(), (values + jnp.ones(2)).device.platform == "cpu"

    assert sequential(look)(jnp.zeros(2)) == (False, True)


def test_a_hidden_cpu_is_explained(gpu, monkeypatch):
    devices = jax.local_devices()

    def refuse(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices

    monkeypatch.setattr(jax, "local_devices", refuse)
    with pytest.raises(jaxmed.JaxmedError, match="Add cpu to JAX_PLATFORMS"), analysis_scope(0):
        pass


def test_xla_knows_the_gpu_options():
    assert jax.jit(jnp.sum, compiler_options=NO_GPU_SEARCH)(np.ones(3)) == 3


@pytest.mark.parametrize(
    "name", mark_extended(["hima2", "hdmm", "spike_slab"], except_for=["hima2"])
)
@pytest.mark.slow
def test_the_answer_does_not_depend_on_the_placement(gpu, monkeypatch, name):
    method, study = getattr(jaxmed, name), reference.first_forty(with_covariates=True)
    expected = method(study).effects.loc["indirect"]
    monkeypatch.setattr(scope, "LEAST_CELLS_FOR_GPU", 0)
    np.testing.assert_allclose(method(study).effects.loc["indirect"], expected, atol=1e-4)
