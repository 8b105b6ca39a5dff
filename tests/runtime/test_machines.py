"""Streaming, several devices, several hosts and resumed runs all give the plain answer."""

import os
import pickle
import random
import socket
import sqlite3
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxmed
from jaxmed import simulate
from jaxmed._models import residualised
from jaxmed._models.chains import driver
from jaxmed._numerics.linalg import matrix
from jaxmed._runtime.packing import unpack
from tests import reference_study as reference
from tests.support import mark_extended

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
# The two middle draws are equally far from their median, so rounding decides their ranks.
OF_RANKS = ["r_hat"]
OPTIONS = {
    "ps5": {"n_splits": 6, "n_draws": 1000},
    "spike_slab": {"as_published": True},
    "bslmm": {},
}
# With several devices or hosts the kernel cache is not used, so each process compiles the method.
DISTRIBUTED_METHODS = mark_extended(OPTIONS, except_for=["ps5"])
SIMULATION = 'jaxmed.simulate.run(jaxmed.simulate.weak, "single", n_replicates=3).replicates'


def format_call(name):
    """Return a program that runs the method `name`, and saves its result under `sys.argv[1]`."""
    study = "study()" if name == "ps5" else "first_forty(True)"
    return f"""
import sys, jaxmed
from tests import reference_study as reference
jaxmed.{name}(reference.{study}, **{OPTIONS[name]}).save(sys.argv[1] + "/{name}")
"""


@cache
def plain(name):
    study = reference.study() if name == "ps5" else reference.first_forty(True)
    return getattr(jaxmed, name)(study, **OPTIONS[name])


def assert_same(result, expected, tolerance=1e-5):
    both = (result, expected)
    for name in ("effects", "mediators", "diagnostics"):
        tables = (getattr(one, name).drop(columns=OF_RANKS, errors="ignore") for one in both)
        pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=tolerance)


def python(code, *arguments, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DEFAULT_DEVICE": "cpu"} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT, env=environment
    )


@pytest.mark.parametrize(
    "kind", mark_extended(["rows", "file", "weighted cases"], except_for=["file"])
)
def test_a_streamed_matrix_gives_the_stored_answer(kind, monkeypatch, tmp_path):
    arguments = reference.arguments(group_pattern=r"m\d", **OPTIONS["ps5"])
    if kind == "file":
        jaxmed.convert(reference.mediators(), tmp_path / "m.jaxmed")
        arguments["mediators"] = tmp_path / "m.jaxmed"
    elif kind == "rows":
        arguments["mediators"] = np.ascontiguousarray(reference.mediators() + 1000)
    else:
        arguments |= {"family": "binomial", "outcome": "case", "weights": 1 + np.arange(300) % 3}
    expected, reads = jaxmed.ps5(**arguments), []
    monkeypatch.setattr(residualised, "_should_stream", lambda *_: not reads.append(1))
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 50_000)
    result = jaxmed.ps5(**arguments)
    assert reads
    assert_same(result, expected, 1e-4)
    pd.testing.assert_frame_equal(result.groups, expected.groups, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", DISTRIBUTED_METHODS)
def test_two_devices(name, tmp_path):
    code = f"import jax; assert jax.local_device_count() == 2\n{format_call(name)}"
    assert python(code, tmp_path, JAX_NUM_CPU_DEVICES="2").wait(600) == 0
    assert_same(jaxmed.load(tmp_path / name), plain(name))


@pytest.mark.parametrize("name", DISTRIBUTED_METHODS)
def test_two_processes_on_loopback(name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = f"""
import sys, jaxmed, pytest
jaxmed.join_hosts("127.0.0.1:{port}", 2, int(sys.argv[2]))
{format_call(name)}
{SIMULATION}.to_csv(sys.argv[1] + "/simulated.csv")
with pytest.raises(jaxmed.InputError, match="hosts differ in seed"):
    jaxmed.ps5(reference.study(), seed=int(sys.argv[2]))
"""
    environment = {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    hosts = [python(code, tmp_path / str(index), index, **environment) for index in (0, 1)]
    try:
        assert [host.wait(600) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    expected = simulate.run(simulate.weak, "single", n_replicates=3).replicates
    for folder in tmp_path.iterdir():
        assert_same(jaxmed.load(folder / name), plain(name))
        pd.testing.assert_frame_equal(
            pd.read_csv(folder / "simulated.csv", index_col=0), expected, check_index_type=False
        )


def count_kept(path):
    with sqlite3.connect(f"file:{path}?mode=rw", uri=True, timeout=60) as database:
        return database.execute("SELECT count(*) FROM jaxmed_work").fetchone()[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("ps5", {"n_splits": 300, "n_draws": 1000, "batch_size": 3}), ("bslmm", {})],
)
def test_a_run_killed_at_a_random_moment_resumes(name, options, tmp_path):
    path = tmp_path / "run.checkpoint"
    code = f"""
import sys, jaxmed
from tests import reference_study as reference
jaxmed._models.chains.driver.SECONDS_BETWEEN_CHECKPOINTS = 0
jaxmed.{name}(reference.study(), checkpoint=sys.argv[1], **{options})
"""
    process = python(code, path)
    while process.poll() is None and not (path.exists() and path.stat().st_size > 20_000):
        time.sleep(0.01)
    time.sleep(random.uniform(0, 0.2))
    process.kill()
    assert process.wait() != 0
    method = getattr(jaxmed, name)
    assert_same(
        method(reference.study(), checkpoint=path, **options),
        method(reference.study(), **options),
        1e-9,
    )


def test_a_resumed_run_does_only_what_is_left(tmp_path, monkeypatch):
    path, advance, calls = tmp_path / "run.checkpoint", driver._Chains.advance, []

    def stopping(chains):
        calls.append(chains.n_rounds)
        if len(calls) == 14:
            raise KeyboardInterrupt
        return advance(chains)

    arguments = reference.arguments(
        mediators=reference.mediators().iloc[:, :40], group_pattern=r"m\d"
    )
    expected = jaxmed.bslmm(**arguments)
    monkeypatch.setattr(driver, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(driver._Chains, "advance", stopping)
    with pytest.raises(KeyboardInterrupt):
        jaxmed.bslmm(**arguments, checkpoint=path)
    result = jaxmed.bslmm(**arguments, checkpoint=path)
    assert calls[14:16] == [0, 13]
    assert_same(result, expected, 1e-12)
    pd.testing.assert_frame_equal(result.groups, expected.groups)


def test_a_checkpoint_of_something_else_is_refused_and_kept(tmp_path):
    path, options = tmp_path / "run.checkpoint", OPTIONS["ps5"]
    jaxmed.ps5(reference.study(), checkpoint=path, **options)
    assert count_kept(path) == 7
    assert path.stat().st_mode & 0o077 == 0
    changed, before = reference.mediators().copy(), path.read_bytes()
    changed.iloc[100, 300] += 0.001
    with pytest.raises(jaxmed.InputError, match="differs in data"):
        jaxmed.ps5(**reference.arguments(mediators=changed), checkpoint=path, **options)
    with pytest.raises(jaxmed.InputError, match="differs in seed"):
        jaxmed.ps5(reference.study(), checkpoint=path, seed=1, **options)
    with pytest.raises(jaxmed.InputError, match="differs in method"):
        jaxmed.gmm(reference.study(), checkpoint=path)
    assert path.read_bytes() == before
    path.write_text("id,x\n" * 100)
    with pytest.raises(jaxmed.InputError, match="cannot be used as a checkpoint"):
        jaxmed.ps5(reference.study(), checkpoint=path)
    assert path.read_text() == "id,x\n" * 100


def test_only_data_is_unpacked():
    with pytest.raises(pickle.UnpicklingError, match="is not data"):
        unpack(pickle.dumps(Path("a")))
