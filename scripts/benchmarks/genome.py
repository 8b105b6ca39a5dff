"""`mediate` and PS5 with 850,000 mediators, from a file and from an array in memory."""

from collections.abc import Iterator

from benchmarks import scale
from benchmarks.harness import in_fresh_process


def run(quick: bool) -> Iterator[dict]:
    with scale.study(*(scale.ARRAY if quick else scale.GENOME)) as directory:
        for method in ("ps5", "mediate"):
            row = scale.through_command_line(directory, f"--method {method}")
            yield {"method": method, "input": "file", **row}
        row = in_fresh_process(scale.in_python, directory, 1, {})
        yield {"method": "ps5", "input": "array", **row}
