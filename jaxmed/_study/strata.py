"""Strata of a Cox model, and matched sets of a case and its controls."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxmed._runtime.wording import count, listing
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError


def within_strata(
    values: np.ndarray, strata: np.ndarray | None, weights: np.ndarray | None = None
) -> np.ndarray:
    """(n, b) values less the weighted means of their strata."""
    if strata is None:
        return values
    weights = np.ones(len(strata)) if weights is None else weights
    shares = weights / np.bincount(strata, weights)[strata]
    return values - (sparse.csr_array((shares, (strata, np.arange(len(strata))))) @ values)[strata]


def informative_rows(strata: Variable, cases: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    """Those that can be compared with another in their stratum. Matched sets have `cases`."""
    values = pd.Categorical(strata.values)
    sizes = np.bincount(values.codes)
    is_useful, lacks = sizes > 1, "a second sample"
    if cases is not None:
        n_cases = np.bincount(values.codes, cases)
        is_useful, lacks = (n_cases > 0) & (n_cases < sizes), "a case or a control"
        if (several := values.categories[is_useful & (n_cases > 1)]).size:
            raise InputError(
                f"A matched set has one case, and {count(len(several), 'set')} of {strata.name!r}"
                f" ({listing(several)}) have more. If cases and controls were matched in groups,"
                " give those groups as a covariate."
            )
    if not is_useful.any():
        raise InputError(f"Every stratum of {strata.name!r} lacks {lacks}. Check that column.")
    rows = np.flatnonzero(is_useful[values.codes])
    note = (
        f"Dropped {count(len(values) - len(rows), 'sample')} whose stratum of {strata.name!r}"
        f" lacks {lacks}."
    )
    return rows, [note] * (not is_useful.all())
