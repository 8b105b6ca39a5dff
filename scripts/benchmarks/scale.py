"""Genome and biobank sizes through the command line, and how cost grows with size."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import jaxmed
from benchmarks.harness import in_fresh_process, peak_gigabytes
from jaxmed._runtime.blocks import steps

GENOME, IMAGES, BIOBANK, ARRAY = (1000, 850_000), (8897, 74_368), (200_000, 3000), (1000, 100_000)
USUAL = (1000, 5000)
N_FACTORS, N_ACTIVE = 5, 10


def _write(folder: Path, n: int, p: int) -> None:
    """Pairs correlated at 0.5, and five factors; 10 active, 10 outcome-only, 50 exposure-only."""
    rng = np.random.default_rng(0)
    exposure, covariates = rng.normal(size=n), rng.normal(size=(n, 3))
    alpha, beta = np.zeros((2, p), np.float32)
    order, size = rng.permutation(p), min(0.4, 12 / np.sqrt(n))
    beta[order[: 2 * N_ACTIVE]], alpha[order[N_ACTIVE : 7 * N_ACTIVE]] = size, size
    shared = np.vstack([rng.normal(size=(N_FACTORS, n)), exposure]).astype(np.float32)
    stored = np.lib.format.open_memmap(folder / "mediators.npy", "w+", np.float32, (n, p), True).T
    outcome = 0.3 * exposure + 0.1 * covariates.sum(axis=1) + rng.normal(size=n)
    for part in steps(p, 2 * max(2_000_000 // n, 1)):
        block = rng.standard_normal((part.stop - part.start, n), np.float32)
        block[1::2] = 0.5 * block[::2] + np.sqrt(0.75) * block[1::2]
        loadings = np.column_stack([rng.normal(0, 0.2, (len(block), N_FACTORS)), alpha[part]])
        stored[part] = block = block + loadings.astype(np.float32) @ shared
        outcome += beta[part] @ block
    samples = pd.DataFrame(covariates).add_prefix("c").assign(x=exposure, y=outcome)
    samples.to_csv(folder / "samples.csv", index=False)
    np.save(folder / "active.npy", alpha * beta != 0)


@contextmanager
def study(n: int, p: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(_write, Path(folder), n, p)
        yield Path(folder)


def through_command_line(folder: Path, options: str = "") -> dict:
    """From the start of the process to the saved result and report, without compiled code."""
    roles = "samples.csv --mediators mediators.npy --exposure x --outcome y --covariates c0,c1,c2"
    command = [
        sys.executable,
        "-m",
        "jaxmed",
        "run",
        *f"{roles} --out r --overwrite {options}".split(),
    ]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    with (folder / "printed.txt").open("w") as printed:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed)
        _, status, usage = os.wait4(process.pid, 0)
    row = {"seconds": time.perf_counter() - start, "peak (GB)": usage.ru_maxrss * 1024 / 1e9}
    if status:
        raise RuntimeError(f"jaxmed run {options} failed")
    selected = pd.read_csv(folder / "r" / "mediators.csv", usecols=["selected"])["selected"]
    active = np.load(folder / "active.npy")
    return row | {
        "found": int((selected & active).sum()),
        "false": int((selected & ~active).sum()),
        "warned": "WARNING" in (folder / "printed.txt").read_text(),
        "report (MB)": (folder / "r" / "report.html").stat().st_size / 1e6,
    }


def in_python(folder: Path, calls: int, options: dict) -> dict:
    """With the mediators in memory. The last call is timed."""
    mediators, samples = np.load(folder / "mediators.npy"), pd.read_csv(folder / "samples.csv")
    roles = {"exposure": "x", "outcome": "y", "covariates": "c0,c1,c2"}
    for _ in range(calls):
        start = time.perf_counter()
        jaxmed.ps5(data=samples, mediators=mediators, **roles, **options, progress=False)
    return {"seconds": time.perf_counter() - start, "peak (GB)": peak_gigabytes()}


def growth() -> Iterator[dict]:
    n, p = USUAL
    for shape, n_splits in (((n, p), 50), ((10 * n, p), 50), ((n, 10 * p), 50), ((n, p), 500)):
        with study(*shape) as folder:
            row = in_fresh_process(in_python, folder, 2, {"n_splits": n_splits})
        yield {"n": shape[0], "p": shape[1], "run": f"Python, warm, {n_splits} splits", **row}


def largest(shape: tuple[int, int]) -> Iterator[dict]:
    runs = ["--method bslmm"] if shape == ARRAY else ["--method mediate", "--method ps5"]
    if shape == GENOME:
        # The part `genome` has the default runs of this size.
        runs = [f"--method ps5 --memory {2 * shape[0] * shape[1]}"]
        runs += [f"--method {name}" for name in ("hdmt", "dact", "single")]
    with study(*shape) as folder:
        sizes = {"n": shape[0], "p": shape[1]}
        yield from (sizes | {"run": run, **through_command_line(folder, run)} for run in runs)
        if shape not in (ARRAY, GENOME):
            yield sizes | {"run": "Python, in memory", **in_fresh_process(in_python, folder, 1, {})}


def run(quick: bool) -> Iterator[dict]:
    yield from growth()
    for shape in () if quick else (GENOME, IMAGES, BIOBANK, ARRAY):
        yield from largest(shape)
