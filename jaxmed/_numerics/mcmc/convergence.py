"""Whether MCMC has run long enough."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

_MAX_BATCHES = 16


class Stopping(NamedTuple):
    """The limits of Vehtari et al. (2021), and one at which two runs differ by 0.05 in a PIP only
    as an event of 3.5 standard errors."""

    max_r_hat: float = 1.01
    min_ess: int = 400
    max_pip_error: float = 0.01


STOPPING = Stopping()


def diagnose(draws: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row for each (chain, draw) array, with the statistics of Vehtari et al. (2021).

    `r_hat` is the rank-normalised split R-hat. `ess` is the bulk effective sample size, and
    `ess_tail` the lesser one at the two ends of the 95% interval.
    """
    # Importing takes most of a second, which other methods should not pay.
    from arviz_stats.base import array_stats

    values = np.stack(list(draws.values()))
    axes = {"chain_axis": 1, "draw_axis": 2}
    lower, upper = np.quantile(values, [0.025, 0.975], axis=(1, 2))
    columns = {
        "mean": values.mean(axis=(1, 2)),
        "sd": values.std(axis=(1, 2), ddof=1),
        "lower": lower,
        "upper": upper,
        "r_hat": array_stats.rhat(values, **axes),
        "ess": array_stats.ess(values, method="bulk", **axes),
        "ess_tail": array_stats.ess(values, method="tail", prob=(0.025, 0.975), **axes),
    }
    return pd.DataFrame(columns, index=pd.Index(list(draws), name="quantity"))


def shortfalls(diagnostics: pd.DataFrame, pip_error: np.ndarray) -> list[str]:
    """Each way in which the draws miss the stopping rule. A missing statistic is a miss."""
    r_hat = diagnostics["r_hat"].fillna(np.inf)
    ess = diagnostics[["ess", "ess_tail"]].fillna(0).min(axis="columns")
    found = []
    if r_hat.max() > STOPPING.max_r_hat:
        found.append(
            f"R-hat is {r_hat.max():.3f} for {r_hat.idxmax()} (limit {STOPPING.max_r_hat})"
        )
    if ess.min() < STOPPING.min_ess:
        found.append(
            f"ESS is {int(ess.min())} for {ess.idxmin()} (at least {STOPPING.min_ess} needed)"
        )
    if not pip_error.max() <= STOPPING.max_pip_error:
        found.append(
            f"a PIP has a Monte Carlo error of {pip_error.max():.3f}"
            f" (limit {STOPPING.max_pip_error})"
        )
    return found


class BatchMeans:
    """The Monte Carlo error of running means, in constant memory.

    Each chain keeps up to 16 batches. When they are full, neighbours merge, so batches outgrow any
    autocorrelation. Their spread is taken about the mean of all chains, so chains that disagree
    raise the error.
    """

    def __init__(self, n_chains: int, size: int) -> None:
        self._sums = np.zeros((_MAX_BATCHES, n_chains, size))
        self._batch_length = 1
        self._count = 0

    def add(self, values: np.ndarray) -> None:
        """The next value (n_chains, size) of every chain."""
        if self._count == _MAX_BATCHES * self._batch_length:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums = np.concatenate([merged, np.zeros_like(merged)])
            self._batch_length *= 2
        self._sums[self._count // self._batch_length] += values
        self._count += 1

    def standard_error(self) -> np.ndarray:
        """(size,) of the mean over all chains and values."""
        means = self._sums[: self._count // self._batch_length] / self._batch_length
        n_batches = means.shape[1] * self._count / self._batch_length
        return means.std(axis=(0, 1), ddof=1) / np.sqrt(n_batches)
