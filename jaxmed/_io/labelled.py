"""Stata, SPSS and SAS files, and the labels that such programs give to numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxmed._io.optional import optional_module
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing
from jaxmed._study.missing_codes import SAYS_MISSING
from jaxmed._study.table import Table

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
# The reader makes a Python object of each cell.
BYTES_OF_A_CELL = 48


def labelled_table(
    frame: pd.DataFrame, source: str, labels: Mapping[int, Mapping[Any, str]]
) -> Table:
    """`labels` are by position. A code whose label says that it is missing becomes NaN."""
    kept, notes = {}, []
    for position, own in labels.items():
        column = frame.iloc[:, position]
        # "<5" is a bracket, and no missing value.
        codes = [
            c for c, text in own.items() if text[:1].isalpha() and SAYS_MISSING.fullmatch(text)
        ]
        if (is_code := column.isin(codes)).any():
            frame.isetitem(position, column.mask(is_code))
            notes.append(
                f"In {frame.columns[position]!r} of {source}, took as missing the values labelled "
                f"{listing(own[code] for code in column[is_code].unique())}."
            )
        if column.dtype.kind in "fiu":
            kept[position] = {
                float(code): text
                for code, text in own.items()
                if text and code not in codes and not isinstance(code, str)
            }
    return Table(frame, source, notes=tuple(notes), value_labels=kept)


def read_labelled(path: Path, encoding: str | None) -> Table:
    """The values that the file declares missing are missing."""
    read = getattr(optional_module("pyreadstat", "pyreadstat"), READERS[path.suffix.lower()])
    options = {"encoding": encoding} if encoding and path.suffix.lower() != ".por" else {}
    _, contents = read(path, metadataonly=True, **options)
    n_cells = (contents.number_rows or 0) * contents.number_columns or path.stat().st_size / 8
    require_memory(BYTES_OF_A_CELL * n_cells, f"Reading {path.name}")
    frame, contents = read(path, **options)
    labels = contents.variable_value_labels
    # A column of integers with a missing value comes as objects.
    frame = frame.infer_objects()
    by_position = {at: labels[name] for at, name in enumerate(frame.columns) if name in labels}
    return labelled_table(frame, path.name, by_position)
