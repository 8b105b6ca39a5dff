"""What the benchmarks share: workloads on disk, fresh processes, and R."""

import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import jax
import matplotlib
import numpy as np
import pandas as pd

import jaxmed
from jaxmed import simulate

_UNTUNED = partial(
    simulate.random_design, 17, structure="trees", null=False, n=700, p=1500, shape="normal"
)
WORKLOADS = {
    "paper": simulate.ps5_power,
    "lung": simulate.lung,
    "methylation": simulate.methylation,
    "weak": simulate.weak,
    "factor_null": simulate.factor_null,
    "wide": partial(simulate.methylation, n=400, p=10_000),
    "tall": partial(simulate.lung, n=20_000, patches=80),
    "dense signal": _UNTUNED(rho=0.3, n_active=100, n_alphas=200, n_betas=100),
    "strong correlation": _UNTUNED(rho=0.95),
    "no signal": _UNTUNED(rho=0.3, n_active=0, n_alphas=0, n_betas=0),
    "binary": _UNTUNED(rho=0.5),
    "survival": _UNTUNED(rho=0.5),
}
ARGUMENTS = ("exposure", "mediators", "outcome", "covariates")
READ_IN_R = """
folder <- commandArgs(TRUE)[1]
read <- function(name) {
  path <- file.path(folder, paste0(name, ".bin"))
  readBin(path, "double", file.size(path) / 8)
}
exposure <- read("exposure"); outcome <- read("outcome")
mediators <- matrix(read("mediators"), length(exposure))
covariates <- matrix(read("covariates"), length(exposure))
colnames(mediators) <- paste0("m", seq_len(ncol(mediators)))
colnames(covariates) <- paste0("c", seq_len(ncol(covariates)))
"""


@contextmanager
def empty_cache() -> Iterator[None]:
    """Processes that start here find no compiled code but each other's."""
    with tempfile.TemporaryDirectory() as folder:
        # Only jaxmed's cache is to be empty, not the list of fonts.
        variables = {"XDG_CACHE_HOME": folder, "MPLCONFIGDIR": matplotlib.get_cachedir()}
        with patch.dict(os.environ, variables):
            yield


def in_new_process(function: Callable, *args, **kwargs):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **kwargs).result()


def in_fresh_process(function: Callable, *args, **kwargs):
    """So that nothing is compiled yet, and the peak memory is the call's own."""
    with empty_cache():
        return in_new_process(function, *args, **kwargs)


def use_checkout(directory: Path) -> AbstractContextManager:
    """Return a scope whose new processes import jaxmed from the checkout in `directory`."""
    return patch.object(sys, "path", [str(directory), *sys.path])


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _write(name: str, folder: Path) -> None:
    write_study(WORKLOADS[name](0), folder)


def write_study(study, folder: Path) -> None:
    for role in ARGUMENTS:
        np.save(folder / role, getattr(study, role))
        np.ascontiguousarray(getattr(study, role).T).tofile(folder / f"{role}.bin")


@contextmanager
def workload(name: str) -> Iterator[Path]:
    """A folder with the workload's arrays, for `load` and for R."""
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(_write, name, Path(folder))
        yield Path(folder)


def load(folder: Path) -> dict[str, np.ndarray]:
    return {role: np.load(folder / f"{role}.npy") for role in ARGUMENTS}


def with_family(arguments: dict, family: str) -> dict:
    """A continuous outcome as cases, or as times of which a third are censored."""
    outcome = arguments["outcome"]
    if family == "binomial":
        outcome = outcome > np.median(outcome)
    elif family == "cox":
        risk = outcome + 2 * outcome.std(ddof=1) * np.sin(1 + np.arange(len(outcome)))
        outcome = (1.0 + np.argsort(np.argsort(-risk)), np.resize([1, 1, 0], len(outcome)))
    return arguments | {"outcome": outcome}


def _time_calls(
    method: str, folder: Path, warm_calls: int, device: str | None, options: dict
) -> dict:
    jax.config.update("jax_default_device", device)
    arguments, seconds = with_family(load(folder), options.get("family", "gaussian")), []
    warnings.simplefilter("ignore", jaxmed.JaxmedWarning)
    for seed in range(1 + warm_calls):
        start = time.perf_counter()
        getattr(jaxmed, method)(**arguments, seed=seed, progress=False, **options)
        seconds.append(time.perf_counter() - start)
    warm = float(np.median(seconds[1:])) if warm_calls else np.nan
    return {"cold (s)": seconds[0], "warm (s)": warm, "peak (GB)": peak_gigabytes()}


def time_method(
    method: str, folder: Path, *, warm_calls: int = 1, device: str | None = None, **options
) -> dict:
    """The first call compiles. Later ones use other seeds, and their median is reported."""
    return in_fresh_process(_time_calls, method, folder, warm_calls, device, options)


def _write_samples(folder: Path, family: str) -> None:
    study = with_family(load(folder), family)
    outcomes = study["outcome"] if family == "cox" else [study["outcome"]]
    samples = pd.DataFrame(study["covariates"]).add_prefix("c").assign(x=study["exposure"])
    samples.join(pd.DataFrame(dict(enumerate(outcomes))).add_prefix("y")).to_csv(
        folder / "s.csv", index=False
    )


def time_command_line(folder: Path, options: str, family: str = "gaussian") -> dict:
    """From the start of the process to the saved report, without and with compiled code."""
    in_fresh_process(_write_samples, folder, family)
    options += f" --family {family} --outcome {'y0,y1' if family == 'cox' else 'y0'}"
    options += " --mediators mediators.npy --exposure x --covariates c0,c1,c2 --out r --overwrite"
    command, seconds = [sys.executable, "-m", "jaxmed", "run", "s.csv", *options.split()], {}
    with empty_cache():
        for name in ("command line, first (s)", "later (s)"):
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            seconds[name] = time.perf_counter() - start
    return seconds


def has_r_package(name: str) -> bool:
    if not shutil.which("Rscript"):
        return False
    check = ["Rscript", "-e", f"library({name})"]
    return subprocess.run(check, capture_output=True, check=False).returncode == 0


def run_r(code: str, folder: Path, *, threads: int = 1, timeout: float | None = None):
    """Run `code` with the workload's four arrays defined. Its last line of output is JSON."""
    script = folder / f"peer{threading.get_ident()}.R"
    script.write_text(READ_IN_R + code)
    # Where a peer runs a process on each core, idle BLAS threads would only slow it down.
    environment = os.environ | dict.fromkeys(
        ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads)
    )
    output = subprocess.run(
        ["Rscript", script, folder],
        capture_output=True,
        text=True,
        check=True,
        env=environment,
        timeout=timeout,
    ).stdout
    return json.loads(output.splitlines()[-1])
