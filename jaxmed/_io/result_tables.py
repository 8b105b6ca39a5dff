"""A result's tables as CSV text, with the description that restores them exactly."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

# A spreadsheet runs these as formulas. Escaping the apostrophe too makes it reversible.
_NEEDS_APOSTROPHE = re.compile(r"['\t\r]|\s*[=+\-@]")


def _escape(text: str) -> str:
    return "'" + text if _NEEDS_APOSTROPHE.match(text) else text


def _encode_column(column: pd.Series | pd.Index) -> tuple[list[str], dict[str, Any]]:
    description: dict[str, Any] = {"name": column.name, "dtype": str(column.dtype)}
    values, missing = column.tolist(), np.asarray(column.isna())
    if isinstance(column.dtype, pd.CategoricalDtype):
        description["categories"] = column.dtype.categories.tolist()
        description["ordered"] = bool(column.dtype.ordered)
    write: Callable[[Any], str]
    if column.dtype.kind in "fiub":
        description["cells"] = {"f": "float", "b": "bool"}.get(column.dtype.kind, "int")
        write = repr
    elif all(isinstance(value, str) for value in column.dropna()):
        # An empty cell is the empty text, unless its row is listed here.
        description |= {"cells": "text", "missing_rows": np.flatnonzero(missing).tolist()}
        write = _escape
    else:
        description["cells"] = "json"
        write = json.dumps
    cells = ["" if absent else write(value) for value, absent in zip(values, missing, strict=True)]
    return cells, description


def _decode_column(cells: Sequence[str], description: dict[str, Any]) -> pd.Series:
    values: list[Any]
    if description["cells"] == "text":
        values = [cell.removeprefix("'") for cell in cells]
        for row in description["missing_rows"]:
            values[row] = np.nan
    else:
        readers: dict[str, Any] = {"float": float, "int": int, "bool": "True".__eq__}
        read = readers.get(description["cells"], json.loads)
        values = [read(cell) if cell else np.nan for cell in cells]
    dtype = description["dtype"]
    if dtype == "category":
        dtype = pd.CategoricalDtype(description["categories"], description["ordered"])
    return pd.Series(values, dtype=dtype)


def encode_table(table: pd.DataFrame) -> tuple[bytes, dict[str, Any]]:
    """The file's bytes, with the index in the first columns, and its description."""
    levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    encoded = [_encode_column(column) for column in (*levels, *(c for _, c in table.items()))]
    fields = [description for _, description in encoded]
    text = io.StringIO(newline="")
    writer = csv.writer(text)
    writer.writerow(
        "" if field["name"] is None else _escape(str(field["name"])) for field in fields
    )
    writer.writerows(zip(*(cells for cells, _ in encoded), strict=True))
    content = text.getvalue()
    description = {
        "index": fields[: len(levels)],
        "columns": fields[len(levels) :],
        "columns_name": table.columns.name,
    }
    # Excel shows accents correctly only after a byte-order mark.
    return content.encode("utf-8" if content.isascii() else "utf-8-sig"), description


def decode_table(content: bytes, description: dict[str, Any]) -> pd.DataFrame:
    """The inverse of `encode_table`."""
    _, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    fields = [*description["index"], *description["columns"]]
    columns = [
        _decode_column([row[position] for row in rows], field).rename(field["name"])
        for position, field in enumerate(fields)
    ]
    levels = [pd.Index(level, dtype=level.dtype) for level in columns[: len(description["index"])]]
    body = columns[len(levels) :]
    table = pd.concat(body, axis="columns") if body else pd.DataFrame(index=range(len(rows)))
    table.index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return table.rename_axis(columns=description["columns_name"])
