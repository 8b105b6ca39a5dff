"""`mediate` and PS5, from Python and the command line, on five studies that tuned nothing."""

from collections.abc import Iterator

from benchmarks.harness import time_command_line, time_method, workload

STUDIES = {
    "dense signal": "gaussian",
    "strong correlation": "gaussian",
    "no signal": "gaussian",
    "binary": "binomial",
    "survival": "cox",
}


def run(quick: bool) -> Iterator[dict]:
    for name, family in list(STUDIES.items())[: 1 if quick else None]:
        with workload(name) as directory:
            for method in ("mediate", "ps5"):
                in_python = time_method(method, directory, family=family)
                command_line = time_command_line(directory, f"--method {method}", family)
                yield {"study": name, "method": method, **in_python, **command_line}
