"""Finding a variable again among the mediators after it was rounded, ranked or transformed."""

import numpy as np
from scipy import special

from jaxmed._runtime.blocks import TILE_CELLS, steps

# A variable with fewer values can be separated by a strong mediator that is no copy of it.
FEWEST_VALUES = 6
# The chance that any unrelated mediator is taken for a copy.
CHANCE = 1e-9


def _log_orders(values: np.ndarray) -> float:
    """The log of the number of different orders that `values` can stand in."""
    ties = np.unique(values, return_counts=True)[1]
    return float(special.gammaln(len(values) + 1) - special.gammaln(ties + 1).sum())


def monotone_copies(values: np.ndarray, columns: np.ndarray, variable: np.ndarray) -> list[int]:
    """The `columns` that order their observed samples as `variable` does, or in reverse."""
    order = np.argsort(variable)
    starts = np.flatnonzero(np.diff(variable[order], prepend=-np.inf))
    if len(starts) < FEWEST_VALUES:
        return []
    copies = []
    for step in steps(len(columns), 8 * TILE_CELLS // len(values)):
        block_columns = columns[step]
        block = values[:, block_columns][order]
        # Within a tie of the variable, any order will do.
        low, high = np.fmin.reduceat(block, starts), np.fmax.reduceat(block, starts)
        never_falls = ~(low[1:] < np.fmax.accumulate(high)[:-1]).any(axis=0)
        never_rises = ~(high[1:] > np.fmin.accumulate(low)[:-1]).any(axis=0)
        for column in columns[step][never_falls | never_rises].tolist():
            observed = ~np.isnan(values[:, column])
            orders = min(_log_orders(values[observed, column]), _log_orders(variable[observed]))
            if orders > np.log(2 * values.shape[1] / CHANCE):
                copies.append(column)
    return copies
