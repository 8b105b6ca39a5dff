"""BSLMM with default settings, and its effective draws a CPU second beside bama's.

jaxmed is charged for whole calls once compiled: checks, rotation, warm-up and summaries. Those
take about half of a default call, so a long run is measured too. bama is charged only for its
iterations after burn-in.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import jaxmed
from benchmarks.harness import (
    has_r_package,
    in_fresh_process,
    load,
    peak_gigabytes,
    run_r,
    time_method,
    use_checkout,
    workload,
)
from jaxmed._numerics.mcmc import convergence

EFFECTS = ["indirect", "direct", "tau"]
# bama 1.3.1 on two cores of an AMD EPYC (Zen 5).
STATED_RATES = {"indirect": 2.7, "direct": np.nan, "tau": 2.4, "worst": 0.013}
LONG_RUN_ESS = 4000
BAMA_CHAINS, BAMA_BURN_IN, BAMA_THINNING = 2, 1000, 51
BAMA = """
suppressMessages(library(bama))
fixed <- cbind(1, covariates)
seconds <- system.time(fit <- bama(
  c(scale(outcome)), c(scale(exposure)), scale(mediators), fixed, fixed, method = "BSLMM",
  burnin = {burn_in}, ndraws = {burn_in} + {kept}, seed = {seed}
))
products <- fit$alpha.a * fit$beta.m
draws <- c(
  list(indirect = rowSums(products), direct = fit$beta.a, tau = rowSums(products^2)),
  fit[grep("^(pi|sigma)", names(fit))], list(seconds = seconds[[1]] + seconds[[2]])
)
entries <- sprintf('"%s": [%s]', names(draws), sapply(draws, paste, collapse = ","))
cat("\\n{{", paste(entries, collapse = ","), "}}\\n")
"""


def rates(ess: pd.Series, cpu_seconds: float) -> dict[str, float]:
    return (pd.Series({**ess[EFFECTS], "worst": ess.min()}) / cpu_seconds).to_dict()


def bama_rates(folder: Path, kept: int) -> dict[str, float]:
    scripts = [BAMA.format(burn_in=BAMA_BURN_IN, kept=kept, seed=1 + c) for c in range(BAMA_CHAINS)]
    with ThreadPoolExecutor(BAMA_CHAINS) as pool:
        chains = list(pool.map(lambda script: run_r(script, folder), scripts))
    seconds = sum(chain.pop("seconds")[0] for chain in chains)
    draws = {name: np.array([chain[name] for chain in chains]) for name in chains[0]}
    after_burn_in = BAMA_THINNING * kept / (BAMA_BURN_IN + BAMA_THINNING * kept)
    return rates(convergence.diagnose(draws)["ess"], seconds * after_burn_in)


def default_calls(folder: Path, warm_calls: int) -> tuple[dict, dict[str, float]]:
    """A row of times, and the warm calls' effective draws a CPU second. Each has its own seed."""
    arguments, results, wall, cpu = load(folder), [], [], []
    for seed in range(1 + warm_calls):
        start, cpu_start = time.perf_counter(), time.process_time()
        results.append(jaxmed.bslmm(**arguments, seed=seed, progress=False))
        wall.append(time.perf_counter() - start)
        cpu.append(time.process_time() - cpu_start)
    row = {
        "cold (s)": wall[0],
        "warm (s)": np.median(wall[1:]),
        "peak (GB)": peak_gigabytes(),
        "converged": not any(result.warnings for result in results),
        "PIP range": np.ptp([result.mediators["pip"] for result in results], axis=0).max(),
    }
    return row, rates(sum(result.diagnostics["ess"] for result in results[1:]), sum(cpu[1:]))


def on_methylation(folder: Path) -> tuple[dict, dict[str, dict[str, float]]]:
    row, default = default_calls(folder, 3)
    with mock.patch.object(convergence, "STOPPING", convergence.Stopping(min_ess=LONG_RUN_ESS)):
        start = time.process_time()
        ess = jaxmed.bslmm(**load(folder), progress=False).diagnostics["ess"]
        long_run = rates(ess, time.process_time() - start)
    return row, {"default call": default, "long run": long_run}


def run(quick: bool, baseline: Path | None) -> list[dict]:
    with workload("methylation") as folder:
        row, ours = in_fresh_process(on_methylation, folder)
        if baseline:
            with use_checkout(baseline):
                ours["baseline"] = in_fresh_process(default_calls, folder, 3)[1]
        theirs, source = STATED_RATES, "stated, on another machine"
        if has_r_package("bama"):
            theirs, source = bama_rates(folder, 200), "measured"
    rows = [{"workload": "methylation", **row}]
    if not quick:
        with workload("lung") as folder:
            rows.append({"workload": "lung", **in_fresh_process(default_calls, folder, 1)[0]})
            if baseline:
                with use_checkout(baseline):
                    earlier = time_method("bslmm", folder, warm_calls=0)
                rows.append({"workload": "lung, baseline", **earlier})
    return rows + [
        {
            "workload": f"methylation, {length}, {name}",
            "ESS / CPU s": rate,
            "bama's": theirs[name],
            "ratio": rate / theirs[name],
            "bama's is": source,
        }
        for length, by_quantity in ours.items()
        for name, rate in by_quantity.items()
    ]
