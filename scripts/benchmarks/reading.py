"""Loading a large CSV, beside the library readers, each in a process of its own.

    python scripts/benchmarks/reading.py [--quick]

A library only reads the file into a matrix. jaxmed also matches the samples and checks every
mediator. Imports are not timed, and the memory is what the process gains after them.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil

N_SAMPLES = 1000
LIBRARIES = ("polars", "pyarrow", "numpy", "pandas")
# The slower libraries take minutes on the full file.
LIBRARIES_AT_FULL_SIZE = 2


def write_study(folder: Path, p: int, orientation: str) -> Path:
    rng = np.random.default_rng(0)
    ids, names = [f"s{i}" for i in range(N_SAMPLES)], [f"cg{j:08d}" for j in range(p)]
    samples = pd.DataFrame(rng.normal(size=(N_SAMPLES, 3)), ids, ["x", "age", "y"])
    samples.to_csv(folder / "samples.csv", index_label="id")
    # In another order than the samples, so that matching them has to copy the matrix.
    ids = rng.permutation(ids).tolist()
    header, labels = (names, ids) if orientation == "columns" else (ids, names)
    cells = np.array([f"{value:.4f}" for value in rng.normal(size=2**16)], dtype=object)
    path = folder / "mediators.csv"
    with path.open("w") as file:
        print("id", ",".join(header), sep=",", file=file)
        for label in labels:
            row = cells[rng.integers(len(cells), size=len(header))].tolist()
            print(label, ",".join(row), sep=",", file=file)
    return path


def reader(name: str, path: Path):
    """Import what the reader needs, and return the call to time."""
    with path.open() as file:
        columns = file.readline().strip().split(",")[1:]
    if name == "jaxmed":
        import jaxmed

        roles = {"exposure": "x", "outcome": "y", "covariates": "age"}
        return lambda: jaxmed.prepare(data=path.with_name("samples.csv"), mediators=path, **roles)
    if name == "pyarrow":
        from pyarrow import csv

        options = csv.ReadOptions(block_size=2**26)
        return lambda: csv.read_csv(path, options).drop_columns("id").to_pandas().to_numpy()
    schema = {"id": pl.String} | dict.fromkeys(columns, pl.Float64)
    numeric = range(1, len(columns) + 1)
    return {
        "polars": lambda: pl.read_csv(path, schema=schema).drop("id").to_numpy(),
        "numpy": lambda: np.loadtxt(path, delimiter=",", skiprows=1, usecols=numeric),
        "pandas": lambda: pd.read_csv(path, index_col=0).to_numpy(),
    }[name]


def measure_here(name: str, path: Path) -> dict:
    read = reader(name, path)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    read()
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"seconds": seconds, "bytes": peak - before}


def measure(name: str, path: Path) -> dict:
    return json.loads(subprocess.check_output([sys.executable, __file__, name, str(path)]))


def compare(orientation: str, sizes: list[int]) -> list[dict]:
    rows, libraries = [], list(LIBRARIES)
    for p in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = write_study(Path(folder), p, orientation)
            seconds = {name: measure(name, path)["seconds"] for name in libraries}
            ours = measure("jaxmed", path)
        libraries = sorted(seconds, key=seconds.get)[:LIBRARIES_AT_FULL_SIZE]
        rows.append(
            {
                "workload": f"CSV, {N_SAMPLES:,} x {p:,}, mediators in {orientation}",
                "jaxmed (s)": round(ours["seconds"], 2),
                "fastest library": libraries[0],
                "library (s)": round(seconds[libraries[0]], 2),
                "time ratio": round(ours["seconds"] / seconds[libraries[0]], 2),
                "memory / matrix": round(ours["bytes"] / (8 * N_SAMPLES * p), 2),
            }
        )
    return rows


def run(quick: bool) -> list[dict]:
    sizes = [10_000] if quick else [10_000, 100_000]
    return [row for orientation in ("columns", "rows") for row in compare(orientation, sizes)]


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure_here(sys.argv[1], Path(sys.argv[2]))))
    else:
        print(pd.DataFrame(run("--quick" in sys.argv)).to_string(index=False))
