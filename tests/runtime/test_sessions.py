"""Long sessions, forked workers, and the limits of a job."""

import os
import subprocess
import sys

import jax
import pytest

import jaxmed
from jaxmed._runtime import compiled_code, limits
from jaxmed._runtime.batching import cpu_count
from jaxmed._runtime.memory import available_memory
from tests.studies import arrays, tables

IN_A_FORK = """
import multiprocessing, sys, warnings, jaxmed, pytest
warnings.simplefilter("ignore")
def work():
    study = jaxmed.prepare(data=sys.argv[1], mediators="m*", exposure="x", outcome="y")
    return study if sys.argv[2] == "polars" else jaxmed.single(study).p_value
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work).get(60)
in_a_fork()
work()
with pytest.raises(jaxmed.JaxmedError, match="spawn"):
    in_a_fork()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
@pytest.mark.parametrize("library", ["polars", "JAX"])
@pytest.mark.slow
def test_a_forked_worker_works_or_names_the_remedy(library, tmp_path):
    samples, mediators = tables()
    samples.join(mediators).to_csv(tmp_path / "s.csv")
    subprocess.run([sys.executable, "-c", IN_A_FORK, tmp_path / "s.csv", library], check=True)


@pytest.mark.slow
@pytest.mark.skipif(not compiled_code.MAPPINGS.exists(), reason="only Linux lists its mappings")
def test_compiled_code_is_freed_before_the_mappings_run_out(tmp_path):
    code = """
import pathlib, sys, jaxmed
from jaxmed._runtime import compiled_code
from tests.studies import arrays
def count(): return compiled_code.MAPPINGS.read_bytes().count(b"\\n")
counts = []
for n in (20, 40, 80, 160):
    jaxmed.single(**arrays(n=n))
    counts.append(count())
    compiled_code.MAPPING_LIMIT = pathlib.Path(sys.argv[1])
    compiled_code.MAPPING_LIMIT.write_text(str(counts[0]))
assert counts[-1] < counts[0] + 50, counts
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "limit"], check=True)


def test_compiled_code_is_kept_while_there_is_room_for_it(monkeypatch):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(compiled_code, "SPARE_MAPPINGS", 0)
    monkeypatch.setattr(compiled_code, "_n_kept_by_others", 0)
    for most, expected in ((10**6, []), (0, [True])):
        monkeypatch.setattr(compiled_code, "MOST_PROGRAMS", most)
        jaxmed.single(**arrays())
        assert cleared == expected


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/slurm/job_7/step_0/task_0\n",
            {
                "slurm/job_7/memory.max": "20000000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/slurm/job_7\n3:cpu,cpuacct:/docker/1\n1:name=systemd:/\n",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": "20000000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_job_s_memory_and_a_container_s_cores_are_seen(memberships, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    assert available_memory() < 2e7 and cpu_count() == 1
