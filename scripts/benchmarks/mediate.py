"""`mediate` with default settings. It has no R peer."""

from collections.abc import Iterator

from benchmarks.harness import time_method, workload

WORKLOADS = ("paper", "lung", "wide", "tall")


def run(quick: bool) -> Iterator[dict]:
    for name in WORKLOADS[: 1 if quick else None]:
        with workload(name) as folder:
            yield {"workload": name, **time_method("mediate", folder, warm_calls=2)}
