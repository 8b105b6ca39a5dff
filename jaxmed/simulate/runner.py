"""Run a method on many data sets from one design."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmed._calls.options import number_between, one_of, whole_number
from jaxmed._compare import METHODS
from jaxmed._results.result import Result
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.checkpoint import Checkpoint, begin_analysis
from jaxmed._runtime.hosts import host_count, over_hosts
from jaxmed._runtime.progress import progress_bar
from jaxmed.simulate.measures import measure, summarise
from jaxmed.simulate.model import Design, Simulated

ExtraMeasures = Callable[[Result, Simulated], Mapping[str, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Performance:
    """`replicates` has a row for each data set and a column for each measure."""

    replicates: pd.DataFrame

    @property
    def measures(self) -> pd.DataFrame:
        """A row for each measure: its `estimate`, Monte Carlo `se`, and number of `replicates`."""
        return summarise(self.replicates)

    def __repr__(self) -> str:
        return self.measures.to_string(float_format="{:.4f}".format)


def _replicate(design: Design, seed: int, index: int) -> tuple[Simulated, int]:
    """A data set, and a seed for the method."""
    rng = np.random.default_rng([seed, index])
    method_seed = int(rng.integers(2**31))
    return design(rng), method_seed


def _fingerprint(first: Simulated, *settings: Any) -> str:
    """A design is known by its first data set, as a function has no identity that lasts."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=repr).encode())
    for values in map(np.asarray, jax.tree.leaves(list(vars(first).values()))):
        # Narrowing hides the last bits, which vary with the number of threads.
        narrow = values.astype(str if values.dtype.kind in "OU" else np.float32)
        digest.update(narrow.tobytes())
    return digest.hexdigest()


def run(
    design: Design,
    method: str | Callable[..., Result] = "ps5",
    *,
    n_replicates: int = 400,
    level: float = 0.05,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    extra_measures: ExtraMeasures | None = None,
    progress: bool = True,
    **options: Any,
) -> Performance:
    """Measure a method's error rates, power, bias and coverage.

    Parameters
    ----------
    design
        From a NumPy random generator to a data set: `weak`, or `partial(ps5_null, null="dense")`.
    method
        The method's name, or a function with a method's keywords, `seed` and `progress` included.
    n_replicates
        The number of data sets. Each depends on the seed and its own index alone.
    level
        Of the global test, and of the family-wise error rate.
    seed
        Fixes the data sets and the method's own randomness.
    checkpoint
        A file that keeps each finished replicate, for a later call to resume or extend. One file
        holds any number of runs; another design, option or version of jaxmed starts afresh.
    extra_measures
        From a result and its truth to further measures, by name.
    progress
        Show a progress bar.
    **options
        Passed to the method. They replace a design's study arguments, such as `clusters=None`.
    """
    analyse = method if callable(method) else METHODS[one_of("method", method, METHODS)]
    method = getattr(method, "__qualname__", str(method))
    n_replicates = whole_number("n_replicates", n_replicates, least=1)
    level, seed = number_between("level", level, 0, 1), whole_number("seed", seed, least=0)
    extra_name = getattr(extra_measures, "__qualname__", extra_measures)
    first, _ = _replicate(design, seed, 0)
    key = _fingerprint(first, method, options, level, seed, extra_name, version("jaxmed"))

    def measured(index: int) -> dict[str, float]:
        truth, method_seed = _replicate(design, seed, index)
        result = analyse(**truth.arguments | options, seed=method_seed, progress=False)
        extra = extra_measures(result, truth) if extra_measures else {}
        usual = measure(result, truth, level) if isinstance(result, Result) else {}
        return usual | {name: float(v) for name, v in extra.items()}

    begin_analysis(None, lambda: {"design or options": key, "n_replicates": n_replicates})
    kept = Checkpoint(None if checkpoint is None else Path(checkpoint).expanduser()).part(key)
    rows = kept.read()
    pending = [index for index in range(n_replicates) if index not in rows]
    with progress_bar(f"{method} replicates", n_replicates, enabled=progress) as report:
        for wave in (pending[part] for part in steps(len(pending), host_count())):
            found = over_hosts(lambda own: list(map(measured, own)), wave)
            kept.write(new := dict(zip(wave, found, strict=True)))
            rows |= new
            report(wave[-1] + 1)
    table = pd.DataFrame([rows[index] for index in range(n_replicates)])
    return Performance(table.rename_axis("replicate"))
