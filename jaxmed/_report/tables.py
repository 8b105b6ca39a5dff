"""A table as the page needs it: labelled cells, a key, and its download."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._io.result_tables import encode_table
from jaxmed._report.glossary import Term, Terms
from jaxmed._results.summary import number

LONGEST_NAME = 200
# The script shows these within a row, not as columns.
WITHIN_ROWS = ("excluded", "members", "p_value_is_bound")


class KeyEntry(NamedTuple):
    label: str
    name: str  # in a downloaded file
    meaning: str


@dataclass(frozen=True)
class Table:
    """The `rows` of a searchable table are empty: the page's script reads them from the `csv`."""

    file: str
    corner: str
    columns: list[dict[str, str]]
    rows: list[tuple[str, list[str]]]
    key: list[KeyEntry]
    csv: str
    remark: str = ""


def cell_text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else number(value)
    return str(value)


def _label(name: Any, terms: Terms) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return ": ".join(terms.get(part, Term(str(part))).label for part in parts)


def _key(names: Iterable[Any], terms: Terms, facts: Mapping[str, str]) -> list[KeyEntry]:
    last = dict.fromkeys(name[-1] if isinstance(name, tuple) else name for name in names)
    return [
        KeyEntry(terms[name].label, name, terms[name].meaning.format_map(facts))
        for name in last
        if name in terms and terms[name].meaning
    ]


def _csv(table: pd.DataFrame) -> str:
    """As a saved table is written, so that no name runs as a spreadsheet's formula."""
    if table.columns.nlevels > 1:
        table = table.set_axis(table.columns.map(": ".join), axis="columns")
    return encode_table(table)[0].decode()


def small_table(
    table: pd.DataFrame,
    file: str,
    corner: str,
    columns: Terms,
    facts: Mapping[str, str],
    rows: Terms | None = None,
    download: pd.DataFrame | None = None,
) -> Table:
    """`columns` and `rows` explain them. The `download` is by default the table itself."""
    table, rows = table.dropna(axis="columns", how="all"), rows or {}
    cells = table.astype(object).map(cell_text).to_numpy().tolist()
    return Table(
        file,
        corner,
        [{"label": _label(name, columns)} for name in table.columns],
        [(_label(name, rows), own) for name, own in zip(table.index, cells, strict=True)],
        _key(table.index, rows, facts) + _key(table.columns, columns, facts),
        _csv(table if download is None else download),
    )


def searchable_table(
    table: pd.DataFrame,
    file: str,
    corner: str,
    columns: Terms,
    facts: Mapping[str, str],
    remark: str = "",
) -> Table:
    """Six digits keep the page small."""
    table = table.dropna(axis="columns", how="all")
    table = table.set_axis(table.index.astype(str).str[:LONGEST_NAME].rename(corner.lower()))
    for name in table.select_dtypes(float):
        table[name] = table[name].map("{:.6g}".format).astype(float)
    shown = [name for name in table.columns if name not in WITHIN_ROWS]
    described = [{"name": name, "label": _label(name, columns) * (name in shown)} for name in table]
    return Table(file, corner, described, [], _key(shown, columns, facts), _csv(table), remark)
