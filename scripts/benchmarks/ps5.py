"""PS5 with default settings and 10,000 draws, beside PS5Med on the same cores."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import (
    has_r_package,
    run_r,
    time_command_line,
    time_method,
    use_checkout,
    workload,
)
from jaxmed._runtime.batching import cpu_count


class Case(NamedTuple):
    workload: str
    n_splits: int
    peer_splits: int  # PS5Med's time is scaled up from this many
    stated_seconds_per_split: float = np.nan  # of PS5Med on two cores of an AMD EPYC (Zen 5)


CASES = (
    Case("paper", 50, 16, 26 / 50),
    Case("lung", 500, 6, 9.5),
    Case("wide", 50, 8),
    Case("tall", 50, 2),
)
PS5MED = """
suppressMessages(library(PS5Med))
seconds <- system.time(PS5.multisplit(
  mediators, exposure, outcome, covariates, multi.num = {splits}, cores = {cores}{more}
))[["elapsed"]]
cat("\\n", seconds, "\\n")
"""


def measure(case: Case, has_peer: bool, baseline: Path | None) -> dict:
    peer_seconds, source = case.stated_seconds_per_split, "stated, on another machine"
    with workload(case.workload) as folder:
        warm_calls = 5 if case.workload == "paper" else 1
        ours = time_method("ps5", folder, warm_calls=warm_calls, n_splits=case.n_splits)
        if baseline:
            with use_checkout(baseline):
                earlier = time_method("ps5", folder, warm_calls=warm_calls, n_splits=case.n_splits)
            ours |= {f"baseline, {name}": value for name, value in earlier.items()}
        command_line = time_command_line(folder, f"--n-splits {case.n_splits}")
        if has_peer:
            cores = min(cpu_count(), case.peer_splits)
            code = PS5MED.format(splits=case.peer_splits, cores=cores, more="")
            peer_seconds = run_r(code, folder) / case.peer_splits
            source = f"measured, {case.peer_splits} splits"
    peer_seconds *= case.n_splits
    return {
        "workload": case.workload,
        "splits": case.n_splits,
        **ours,
        **command_line,
        "PS5Med (s)": peer_seconds,
        "PS5Med's time is": "not known" if np.isnan(peer_seconds) else source,
        "cold ratio": peer_seconds / ours["cold (s)"],
        "warm ratio": peer_seconds / ours["warm (s)"],
    }


def run(quick: bool, baseline: Path | None) -> Iterator[dict]:
    has_peer = has_r_package("PS5Med")
    return (measure(case, has_peer, baseline) for case in CASES[: 1 if quick else None])
