"""A table with two p-values for each mediator."""

from typing import Any

import numpy as np
import pandas as pd

from jaxmed._io.formats import as_table
from jaxmed._io.layout import ReadOptions
from jaxmed._io.reading_options import reading_options
from jaxmed._runtime.wording import count
from jaxmed._study.labels import row_labels
from jaxmed._study.mediators import checked_names, numbered_names, row_names
from jaxmed._study.study import Pairs
from jaxmed._study.table import Table
from jaxmed.errors import InputError

NO_P_VALUE = "a p-value is missing"


def _p_value_table(
    p_alpha: Any, p_beta: Any, data: Any, options: ReadOptions
) -> tuple[Table, list[int]]:
    if isinstance(p_alpha, str) and isinstance(p_beta, str) and data is not None:
        table = as_table(data, "data", options)
        return table, [table.find(p_alpha), table.find(p_beta)]
    if data is not None or np.ndim(p_alpha) != 1 or np.shape(p_alpha) != np.shape(p_beta):
        raise InputError(
            "p_alpha and p_beta must be two vectors of one length, or both name columns of data=."
        )
    order = p_alpha.index if isinstance(p_alpha, pd.Series) else None
    try:
        # Two Series are matched by their labels.
        frame = pd.DataFrame({"p_alpha": p_alpha, "p_beta": p_beta}, order)
    except ValueError as error:
        raise InputError(f"p_alpha and p_beta cannot be matched by name: {error}.") from error
    return as_table(frame, "the p-values", options), [0, 1]


def read_pairs(p_alpha: Any = None, p_beta: Any = None, data: Any = None, **reading: Any) -> Pairs:
    """Each mediator's two p-values. One that lacks either is excluded, and keeps its row."""
    options = reading_options(**reading)
    table, positions = _p_value_table(p_alpha, p_beta, data, options)
    if positions[0] == positions[1]:
        raise InputError(f"p_alpha and p_beta both name {p_alpha!r}. Give two columns.")
    values = table.numbers(positions).astype(float)
    for column, position in zip(values.T, positions, strict=True):
        codes = options.codes.of_mediators + options.codes.own_numbers(table.names[position])
        column[np.isin(column, codes)] = np.nan
    for row, column in np.argwhere((values < 0) | (values > 1))[:1].tolist():
        raise InputError(
            f"{table.locate(row, positions[column])}: {values[row, column]:g} is not a p-value."
            " Give p-values from 0 to 1, not their logarithms or test statistics."
        )
    labels = row_labels(table, options.id_column, positions)
    names = row_names(table, labels, set(positions)) if labels else numbered_names(len(values))
    names, notes = checked_names(names)
    lacking = np.isnan(values).any(axis=1)
    if lacking.all():
        raise InputError(f"No row of {table.source} has both p-values.")
    if lacking.any():
        notes.append(f"Excluded {count(int(lacking.sum()), 'mediator')}: {NO_P_VALUE}.")
    exclusions = pd.Series(np.where(lacking, NO_P_VALUE, ""), pd.Index(names), dtype=object)
    return Pairs(values[~lacking].T, exclusions, (*table.notes, *notes))
