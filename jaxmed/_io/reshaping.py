"""Tables of mediators that need another shape: long ones, and array exports with extra columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import count, listing
from jaxmed._study.covariates import split_names
from jaxmed._study.labels import ID_NAME
from jaxmed._study.table import Table, as_text
from jaxmed.errors import InputError

_DETECTION = re.compile(r"detection([ ._-]?p([ ._-]?val(ue)?)?)?([ ._-]*\d+)?$", re.IGNORECASE)
# Illumina's names for a sample's measurement, the preferred one first.
_MEASURES = [re.compile(rf"[ ._]AVG[ ._]{name}$", re.IGNORECASE) for name in ("Beta", "Signal")]
MOST_COLUMNS_OF_A_LONG_TABLE = 30


def without_detection_p_values(table: Table) -> Table:
    """Where they follow each sample, the other columns keep the samples' plain names."""
    if sum("detection" in name.casefold() for name in table.names[:20]) < 2:
        return table
    kept = [at for at, name in enumerate(table.names) if not _DETECTION.search(name)]
    if len(kept) == len(table.names):
        return table
    names = [table.names[position] for position in kept]
    if suffix := next((one for one in _MEASURES if any(map(one.search, names))), None):
        names = [suffix.sub("", name) for name in names]
    frame = table.frame.iloc[:, kept].set_axis(names, axis=1)
    dropped = count(len(table.names) - len(kept), "column")
    note = f"Left out {dropped} of detection p-values in {table.source}. They mask no value."
    return replace(table, frame=frame, matrix=None, value_labels={}, notes=(*table.notes, note))


def _label_codes(table: Table, position: int) -> tuple[np.ndarray, pd.Index]:
    codes, cells = pd.factorize(table.column(position), use_na_sentinel=False)
    merged, labels = pd.factorize(pd.Index(as_text(cells), dtype=object))
    return merged[codes], labels


def _named_columns(table: Table) -> list[int]:
    return [position for position, name in enumerate(table.names) if name.strip()]


def _evident_columns(table: Table) -> tuple[int, int, int] | None:
    """The sample, mediator and value: two columns that form a grid, and the one measurement."""
    if table.is_bare or not 3 <= len(table.names) <= MOST_COLUMNS_OF_A_LONG_TABLE:
        return None
    columns, n = _named_columns(table), len(table.frame)
    sizes = {position: table.column(position).nunique() for position in columns}
    is_id = {
        position: bool(ID_NAME.fullmatch(table.names[position].strip())) for position in columns
    }
    is_text = {
        at: np.isnan(table.notation.parse(as_text(table.column(at).head(50)))[0]).all()
        for at in columns
    }
    labels = sorted((at for at in columns if 1 < sizes[at] < n / 1.5), key=lambda at: not is_id[at])
    for sample, name in permutations(labels, 2):
        values = [
            at for at in columns if at not in (sample, name) and not is_text[at] and sizes[at] > 1
        ]
        # Two columns of numbers may be mediators with few values.
        is_grid = is_text[name] and n / 1.5 <= sizes[sample] * sizes[name] <= 2 * n
        if is_grid and len(values) == 1:
            return sample, name, values[0]
    return None


def _given_columns(
    table: Table, long: str | Sequence[str], id_column: str | None
) -> tuple[int, int, int]:
    names = split_names(long, table) if isinstance(long, str) else list(long)
    if len(names) != 2:
        raise InputError(
            f"long names two columns, of mediators' names and of values, not {long!r}."
        )
    name, value = map(table.find, names)
    if id_column is not None and table.has(id_column):
        return table.find(id_column), name, value
    others = [position for position in _named_columns(table) if position not in (name, value)]
    ids = [position for position in others if ID_NAME.fullmatch(table.names[position].strip())]
    if len(ids or others) != 1:
        raise InputError(
            f"Name the column of sample ids in {table.source} with id_column= (--id-column). Its "
            f"columns are {listing(table.names, 12)}."
        )
    return (ids or others)[0], name, value


def widened(table: Table, long: str | Sequence[str] | None, id_column: str | None) -> Table:
    """A row for each sample. Columns that are the same throughout a sample describe the samples."""
    columns = _evident_columns(table) if long is None else _given_columns(table, long, id_column)
    if columns is None:
        return table
    (rows, ids), (places, names) = (_label_codes(table, position) for position in columns[:2])
    if len(repeated := np.flatnonzero(pd.Index(rows * len(names) + places).duplicated())):
        row = int(repeated[0])
        raise InputError(
            f"Row {row + 1} of {table.source} is a second value of {names[places[row]]!r} for "
            f"{ids[rows[row]]!r}. Keep one value for each sample and mediator."
        )
    require_memory(8 * len(ids) * len(names), f"Reshaping {table.source}")
    values = np.full((len(ids), len(names)), np.nan)
    values[rows, places] = table.numbers([columns[2]])[:, 0]
    index, firsts = ids.rename(table.names[columns[0]]), np.unique(rows, return_index=True)[1]
    described = [
        position
        for position in _named_columns(table)
        if position not in columns
        and ((codes := _label_codes(table, position)[0]) == codes[firsts][rows]).all()
    ]
    samples = replace(
        table,
        frame=table.frame.iloc[firsts, described].set_axis(index),
        matrix=None,
        notes=(),
        value_labels={new: table.value_labels.get(old, {}) for new, old in enumerate(described)},
    )
    note = (
        f"Read {table.source} as a long table, with the mediators in {table.names[columns[1]]!r}."
    )
    return replace(
        table,
        frame=pd.DataFrame(values, index, names, copy=False),
        annotations=None if long is None else samples,
        matrix=values,
        value_labels={},
        notes=(*table.notes, note),
    )
