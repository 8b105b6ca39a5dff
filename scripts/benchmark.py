"""Time jaxmed beside its peers, and print a table for each part.

python scripts/benchmark.py [mediate] [ps5] [solver] [designs] [bslmm] [methods] [defaults]
    [untuned] [genome] [scale] [reading] [extensions] [--quick] [--data FOLDER] [--baseline FOLDER]

R peers are timed if Rscript is on the path and they are installed. Keep the machine idle.
The --data folder holds qmdiab/, with phenotypes.csv.gz and mediators.csv.gz. The parts ps5 and
bslmm also time the checkout of an earlier release in the --baseline folder.
"""

import argparse
import importlib
import platform
import sys
from pathlib import Path

import jax
import pandas as pd
from benchmarks.harness import in_fresh_process

PARTS = (
    "mediate",
    "ps5",
    "solver",
    "designs",
    "bslmm",
    "methods",
    "defaults",
    "untuned",
    "genome",
    "scale",
    "reading",
    "extensions",
)


def describe_machine() -> str:
    from jaxmed._runtime.batching import cpu_count

    return (
        f"{jax.devices()[0].device_kind}; {cpu_count()} cores, {platform.machine()};"
        f" Python {platform.python_version()}, JAX {jax.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="the smallest workloads only")
    parser.add_argument("--data", type=Path, help="adds a real study to the designs")
    parser.add_argument("--baseline", type=Path, help="a checkout to time beside this one")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    # This process must not hold the GPU's memory while others are timed on it.
    print(in_fresh_process(describe_machine), flush=True)
    for part in arguments.parts or PARTS:
        module = importlib.import_module(f"benchmarks.{part}")
        options = {"baseline": arguments.baseline} if part in ("ps5", "bslmm") else {}
        rows = []
        for row in module.run(arguments.quick, **options):
            # A part can take half an hour, so each row is also shown when it is known.
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
        if part == "designs" and arguments.data:
            rows.append(module.on_qmdiab(arguments.data))
        table = pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep="")
        print(f"\n{part}\n{table}", flush=True)


if __name__ == "__main__":
    main()
