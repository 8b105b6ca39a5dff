"""A cold call of each method that has no benchmark of its own, with default settings."""

from collections.abc import Iterator

from benchmarks.harness import time_method, workload
from jaxmed._compare import METHODS


def run(quick: bool) -> Iterator[dict]:
    # `multivariate` refuses more mediators than samples.
    skipped = {"mediate", "ps5", "bslmm", *["multivariate"] * quick}
    name = "paper" if quick else "lung"
    with workload(name) as directory:
        for method in METHODS:
            if method not in skipped:
                row = time_method(method, directory, warm_calls=0)
                yield {"study": name, "method": method, **row}
