"""What other outcomes and several exposures cost PS5, warm, beside a plain analysis."""

import tempfile
import time
from pathlib import Path

import numpy as np

import jaxmed
from benchmarks.harness import WORKLOADS, has_r_package, in_fresh_process, run_r, write_study
from benchmarks.ps5 import PS5MED
from jaxmed._runtime.batching import cpu_count

N_EXPOSURES, PEER_SPLITS = 10, 8


def warm_seconds(arguments: dict, **options) -> float:
    """Of the second of two equal calls."""
    for _ in range(2):
        start = time.perf_counter()
        jaxmed.ps5(**arguments, **options, progress=False)
    return time.perf_counter() - start


def on_workload(name: str) -> list[dict]:
    study, rng = WORKLOADS[name](0), np.random.default_rng(1)
    n, signal = len(study.outcome), study.mediators @ study.beta + study.direct * study.exposure
    signal /= signal.std()
    times, ends = rng.exponential(size=n) / np.exp(signal), rng.uniform(0, 4, n)
    exposures = np.column_stack([study.exposure, rng.normal(size=(n, N_EXPOSURES - 1))])
    variants = {
        "binary": {"family": "binomial", "outcome": rng.logistic(size=n) < 1.7 * signal},
        "survival": {"family": "cox", "outcome": (np.minimum(times, ends), times < ends)},
        f"{N_EXPOSURES} exposures": {"exposure": exposures},
        "one of them, given the others": {
            "covariates": np.column_stack([study.covariates, exposures[:, 1:]])
        },
    }
    plain = warm_seconds(study.arguments)
    rows = [{"workload": name, "study": "continuous", "warm (s)": plain}]
    for label, changes in variants.items():
        seconds = warm_seconds(study.arguments | changes)
        rows.append(
            {"workload": name, "study": label, "warm (s)": seconds, "plain calls": seconds / plain}
        )
    return rows


def _time_qmdiab(data: Path, folder: Path) -> float:
    files = {"data": data / "phenotypes.csv.gz", "mediators": data / "mediators.csv.gz"}
    roles = {"exposure": "bmi", "outcome": "t2d", "covariates": "age,sex", "family": "binomial"}
    write_study(jaxmed.prepare(**files, **roles), folder)
    return warm_seconds(files | roles)


def on_qmdiab(data: Path) -> dict:
    row = {"workload": "qmdiab", "study": "binary"}
    with tempfile.TemporaryDirectory() as folder:
        row["warm (s)"] = in_fresh_process(_time_qmdiab, data / "qmdiab", Path(folder))
        if has_r_package("PS5Med"):
            cores = min(cpu_count(), PEER_SPLITS)
            code = PS5MED.format(splits=PEER_SPLITS, cores=cores, more=', Y.family = "binomial"')
            row["PS5Med (s)"] = run_r(code, Path(folder)) * 50 / PEER_SPLITS
            row["warm ratio"] = row["PS5Med (s)"] / row["warm (s)"]
    return row


def run(quick: bool) -> list[dict]:
    names = ["paper"] if quick else ["paper", "lung"]
    return [row for name in names for row in in_fresh_process(on_workload, name)]
