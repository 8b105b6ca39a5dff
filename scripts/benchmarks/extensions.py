"""What an interaction adds to a call, and what a scan saves."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxmed
from benchmarks.harness import in_fresh_process, time_command_line, time_method, workload
from jaxmed.simulate.model import modules

N_EXPOSURES, N_MEDIATED, N_TIMED_CALLS = 200, 5, 8


def _scan_and_calls() -> dict:
    """Every genotype moves one of 5,000 mediators, and five of those affect the outcome."""
    rng = np.random.default_rng(0)
    samples = pd.DataFrame(rng.binomial(2, 0.3, (300, N_EXPOSURES))).add_prefix("rs")
    mediators = modules(rng, 300, 5000, 10, 0.4)
    mediators[:, ::25] += 0.8 * samples.to_numpy()
    samples["y"] = 0.5 * mediators[:, : 25 * N_MEDIATED : 25].sum(axis=1) + rng.normal(size=300)
    study, seconds = (
        {"data": samples, "mediators": mediators, "outcome": "y", "progress": False},
        {},
    )
    for state in ("cold", "warm"):
        start = time.perf_counter()
        scan = jaxmed.scan(**study, exposure="rs*")
        seconds[f"{state} (s)"] = time.perf_counter() - start
    start = time.perf_counter()
    for number in range(N_TIMED_CALLS):
        jaxmed.mediate(**study, exposure=f"rs{number}")
    apart = (time.perf_counter() - start) / N_TIMED_CALLS * N_EXPOSURES
    counts = {"analysed in full": len(scan.results), "found": scan.table["selected"].sum()}
    return {"work": "scan", **seconds, "200 warm calls (s)": apart, **counts}


def run(quick: bool) -> Iterator[dict]:
    yield in_fresh_process(_scan_and_calls)
    for name, method in (("paper", "mediate"), ("paper", "ps5"), ("lung", "mediate"))[
        : 1 if quick else None
    ]:
        with workload(name) as folder:
            for interaction in (False, True):
                row = time_method(
                    method, folder, warm_calls=3 - 2 * (name == "lung"), interaction=interaction
                )
                if (name, method, interaction) == ("paper", "mediate", True):
                    row |= time_command_line(folder, "--method mediate --interaction")
                yield {"work": f"{method} on {name}, interaction={interaction}", **row}
