"""Compiled kernels that are kept between processes."""

import errno
import os
import subprocess
import sys
from functools import partialmethod
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from jaxlib import lapack

from jaxmed._runtime import code_cache, xla
from jaxmed._runtime.kernels import kernel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="places the cache as Linux does")

COUNTING_COMPILATIONS = """
import jax, jaxmed
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: compiled.append("backend_compile" in event)
)
before = dict(jax.config.values)
print(jaxmed.single(jaxmed.simulate.example()).mediators["beta"].sum(), sum(compiled))
assert jax.config.values == before
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return code_cache.cache_folder()


def doubled(values):
    return 2 * values


@pytest.mark.slow
def test_a_later_process_compiles_nothing_and_gives_the_same_answer(folder):
    command = [sys.executable, "-c", COUNTING_COMPILATIONS]
    first, later = (subprocess.check_output(command, env=os.environ).split() for _ in range(2))
    assert first[0] == later[0] and int(first[1]) > 0 and int(later[1]) == 0


def test_a_folder_that_others_can_enter_is_not_used(folder):
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert kernel(doubled)(np.ones(3)).sum() == 6 and not any(folder.iterdir())


def test_a_damaged_file_is_compiled_again(folder):
    kernel(doubled)(np.ones(3))
    (file,) = folder.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:200] + bytes(8) + whole[208:])
    assert kernel(doubled)(np.ones(3)).sum() == 6
    assert code_cache.read(file, jax.local_devices()[0]) is not None


def test_a_kernel_that_is_fed_its_own_output_is_loaded_once(folder, monkeypatch):
    kernel(doubled)(np.ones(3, np.float32))
    reads, read = [], code_cache.read
    monkeypatch.setattr(code_cache, "read", lambda *given: reads.append(1) or read(*given))
    later, values = kernel(doubled), np.ones(3, np.float32)
    for _ in range(4):
        values = later(values)
    assert values.sum() == 48 and len(reads) == 1


def test_the_least_used_files_make_room(folder, monkeypatch):
    kernel(doubled)(np.ones(3))
    (oldest,) = folder.iterdir()
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(code_cache, "MOST_BYTES", 2.5 * oldest.stat().st_size)
    for size in (4, 5):
        kernel(doubled)(np.ones(size))
    assert len(list(folder.iterdir())) == 2 and not oldest.exists()


def test_jax_s_own_switch_turns_it_off(folder):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        kernel(doubled)(np.ones(3))
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not any(folder.iterdir())


@pytest.mark.parametrize("operation", ["write", "rename"])
def test_a_failed_write_leaves_no_temporary_file(operation, folder, monkeypatch):
    failure = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))

    def open_failing_file(descriptor, mode):
        file = open(descriptor, mode)  # noqa: SIM115, PTH123
        file.write = failure
        return file

    if operation == "write":
        monkeypatch.setattr(os, "fdopen", open_failing_file)
    else:
        monkeypatch.setattr(os, "replace", failure)
    assert kernel(doubled)(np.ones(3)).sum() == 6
    assert failure.called and not any(folder.iterdir())


def test_lapack_is_initialised_when_the_default_platform_is_cuda(monkeypatch):
    lower_for_cuda = partialmethod(jax.stages.Traced.lower, lowering_platforms=("cuda",))
    prepare_lapack_call = Mock(wraps=lapack.prepare_lapack_call)
    monkeypatch.setattr(jax.stages.Traced, "lower", lower_for_cuda)
    monkeypatch.setattr(lapack, "prepare_lapack_call", prepare_lapack_call)
    # A new function object bypasses JAX's lowering cache.
    cholesky = jax.lax.linalg.cholesky
    monkeypatch.setattr(jax.lax.linalg, "cholesky", lambda matrix: cholesky(matrix))
    xla.register_linear_algebra.__wrapped__()
    assert prepare_lapack_call.called
