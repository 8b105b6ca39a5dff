"""Analyse many studies of different shapes in one process, and print its mappings and memory.

    python scripts/long_session.py [--studies 300]

Each row gives the highest values among the 25 studies before it. It needs Linux.
"""

import argparse
import warnings

import numpy as np
import psutil

import jaxmed
from jaxmed._runtime.compiled_code import MAPPINGS

STUDIES_IN_A_ROW = 25


def analyse(index: int) -> None:
    rng = np.random.default_rng(index)
    n, p, n_covariates = 60 + index, rng.integers(20, 600), rng.integers(1, 9)
    exposure, mediators = rng.normal(size=n), rng.normal(size=(n, p))
    mediators[:, 0] += exposure
    method = (jaxmed.ps5, jaxmed.mediate, jaxmed.hima)[index % 3]
    method(
        exposure=exposure,
        mediators=mediators,
        outcome=mediators[:, 0] + rng.normal(size=n),
        covariates=rng.normal(size=(n, n_covariates)),
        progress=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=300)
    warnings.simplefilter("ignore", jaxmed.JaxmedWarning)
    print("studies mappings memory (GB)")
    peaks = np.zeros(2)
    for index in range(parser.parse_args().studies):
        analyse(index)
        now = MAPPINGS.read_bytes().count(b"\n"), psutil.Process().memory_info().rss / 1e9
        peaks = np.maximum(peaks, now)
        if (index + 1) % STUDIES_IN_A_ROW == 0:
            print(f"{index + 1:7} {peaks[0]:8.0f} {peaks[1]:11.2f}", flush=True)
            peaks = np.zeros(2)


if __name__ == "__main__":
    main()
