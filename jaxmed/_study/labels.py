"""What in a table could name its rows."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing
from jaxmed._study.cells import CODE, as_seen, is_number_like
from jaxmed._study.table import Table, as_text
from jaxmed.errors import InputError

Kind = Literal["id", "guess", "number"]

ID_NAME = re.compile(
    r"(sample|subject|participant|patient|person|individual|mouse|animal)[ _.-]?(id|name)?"
    r"|(record|study|subj|donor|specimen|respondent)[ _.-]?id"
    r"|id|iid|eid|seqn|usubjid|id_ref|barcode|geo_accession",
    re.IGNORECASE,
)
SUMMARY_NAME = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)
LEADING_TEXT_COLUMNS = 20
# R puts an X before a name that starts with a digit, and spreadsheets drop leading zeros.
_ADDED_OR_LOST = re.compile(r"^(?:x(?=[\d.]))?(?:0+(?=\d+$))?", re.MULTILINE)
_PUNCTUATION = re.compile(r"[^\w\n]|_")


@dataclass(frozen=True, eq=False)
class Labels:
    """One label for each row, or for each column.

    Attributes
    ----------
    kind : "id" if they are certainly names, "guess" if only a match with another table would
        show it, "number" for unnamed integers, which may be mere row numbers.
    position, name : of the column that holds them, if one does.
    has_corner : whether the first label of a header may just title the column of row names.
    may_be_counts : whether they are integers like those in the next column.
    original : of `respelt` labels, the labels as they were given.
    """

    values: pd.Index
    kind: Kind
    where: str
    position: int | None = None
    name: str = ""
    are_header: bool = False
    has_corner: bool = False
    may_be_counts: bool = False
    original: "Labels | None" = None

    @property
    def as_given(self) -> "Labels":
        return self.original or self

    @cached_property
    def respelt(self) -> "Labels":
        """In a spelling that survives R's rewriting of names and a spreadsheet's of numbers."""
        text = "\n".join(map(as_seen, self.values.tolist())).casefold()
        text = _ADDED_OR_LOST.sub("", _PUNCTUATION.sub(".", text))
        return replace(self, values=_labels(text.split("\n")), original=self)

    @property
    def look_like_ids(self) -> bool:
        """Row numbers do not, nor does a header, which may as well name the mediators."""
        if self.kind == "number":
            return not self.are_counting and self.values.is_unique
        if self.kind == "guess":
            return not self.are_header and not self.may_be_counts
        return bool(self.distinct)

    @property
    def filled(self) -> list[str]:
        return [label for label in self.values.tolist() if label]

    @cached_property
    def distinct(self) -> frozenset[str]:
        return frozenset(self.filled)

    @cached_property
    def are_counting(self) -> bool:
        """Whether they run 0, 1, 2, ... or 1, 2, 3, ..."""
        labels = self.values.tolist()
        start = int(labels[0] == "1")
        return all(label == str(number) for number, label in enumerate(labels, start))

    def require_one_to_one(self) -> None:
        """Refuse respelt ids of which two have become one."""
        given = pd.Series(self.as_given.values, self.values).drop_duplicates()
        if len(merged := given[given.index.duplicated(keep=False)].sort_index()):
            raise InputError(
                f"The tables spell their sample ids differently, and {listing(merged, 2)} in "
                f"{self.where} would match the same id. Spell the ids alike in both tables."
            )

    def require_valid(self, *, may_repeat: bool) -> None:
        """Refuse ids that do not name one sample each, or one subject if they `may_repeat`."""
        if SUMMARY_NAME.fullmatch(self.values[-1]):
            raise InputError(
                f"The last sample id in {self.where} is {self.values[-1]!r}, which looks like a "
                "summary and not a sample. Delete it from the table."
            )
        if not self.are_header and "" in self.values:
            row = self.values.tolist().index("") + 1
            raise InputError(
                f"Row {row} has no sample id in {self.where}. Fill it in or delete it."
            )
        repeated = [id_ for id_ in self.values[self.values.duplicated()].unique() if id_]
        if repeated and not may_repeat:
            raise InputError(
                f"Sample ids are repeated in {self.where}: {listing(repeated)}. Keep one row for "
                "each, or name the true ids with id_column= (--id-column). Repeated measurements "
                "need clusters= (--clusters), and two tables of them the same rows in one order. "
                "A table with a row for each sample and mediator needs long= (--long)."
            )


def _labels(cells: Iterable[str]) -> pd.Index:
    return pd.Index(list(cells), dtype=object)


def _are_integers(values: Iterable[str]) -> bool:
    return all(value.isdigit() and not CODE.fullmatch(value) for value in values)


def _index_labels(table: Table) -> list[Labels]:
    index = table.frame.index
    where = f"the index of {table.source}"
    if isinstance(index, pd.MultiIndex):
        return [Labels(_labels("/".join(map(str, key)) for key in index), "id", where)]
    values = _labels(as_text(index))
    is_numbering = index.name is None and _are_integers(values)
    return [Labels(values, "number" if is_numbering else "id", where)]


def _column_kind(table: Table, position: int, values: list[str], *, is_first: bool) -> Kind | None:
    name = table.names[position].strip()
    if ID_NAME.fullmatch(name):
        return "id"
    missing = set(table.notation.missing)
    filled = [value for value in values if value not in missing]
    if 2 * len(set(filled)) <= len(values):
        return None
    if _are_integers(values):
        # Counts of a gene are integers too, but they tie more often.
        if len(set(filled)) <= 0.9 * len(values):
            return None
        return "guess" if name else "number"
    measurements = sum(is_number_like(value) and not value.isdigit() for value in filled)
    if name and (table.is_numeric[position] or 2 * measurements > len(filled)):
        return None
    is_text = not name or 2 * sum(map(str.isdigit, filled)) <= len(filled)
    return "id" if is_first and (is_text or any(map(CODE.fullmatch, filled))) else "guess"


def _may_be_counts(table: Table, position: int, values: list[str]) -> bool:
    """Counts come several columns at a time, and are spread more widely than serial numbers."""
    if position + 1 == len(table.names) or not _are_integers(values):
        return False
    numbers = [int(value) for value in values]
    is_serial = len(set(numbers)) == len(numbers) and max(numbers) < min(numbers) + 3 * len(numbers)
    one_length = len(set(map(len, values))) == 1 and len(values[0]) > 3
    return not is_serial and not one_length and _are_integers(_column_text(table, position + 1))


def _column_labels(table: Table, position: int, values: list[str], kind: Kind) -> Labels:
    name = table.names[position].strip()
    where = f"column {name!r} of {table.source}" if name else f"the row names of {table.source}"
    counts = kind == "guess" and _may_be_counts(table, position, values)
    return Labels(_labels(values), kind, where, position, name.casefold(), may_be_counts=counts)


def _column_text(table: Table, position: int) -> list[str]:
    """Integer ids that were once stored as floats lose their ".0"."""
    values = as_text(table.column(position))
    were_floats = all(re.fullmatch(r"\d+\.0", value) for value in values)
    return [value.removesuffix(".0") for value in values] if were_floats else values


def row_labels(
    table: Table, id_column: str | None, used: Collection[int] = (), shared: Iterable[int] = ()
) -> list[Labels]:
    """Everything that may identify the rows, likeliest first.

    `used` columns are variables, and `shared` ones have a namesake in another table.
    """
    if table.is_bare:
        return []
    if id_column is not None and table.has(id_column):
        position = table.find(id_column)
        return [_column_labels(table, position, _column_text(table, position), "id")]
    found = _index_labels(table)
    if id_column is not None and table.frame.index.name == id_column:
        return found
    first = 0 if table.names[0].strip() else min(1, len(table.names) - 1)
    named = [place for place, name in enumerate(table.names) if ID_NAME.fullmatch(name.strip())]
    text = np.flatnonzero(~table.is_numeric)[:LEADING_TEXT_COLUMNS].tolist()
    for position in dict.fromkeys([*named, 0, first, *text, *shared]):
        if position not in used:
            values = _column_text(table, position)
            if kind := _column_kind(table, position, values, is_first=position <= first):
                found.append(_column_labels(table, position, values, kind))
    return found


def header_labels(table: Table, of_rows: Iterable[Labels]) -> list[Labels]:
    """The column names, as the sample ids of a table with mediators in rows."""
    if table.is_bare or isinstance(table.frame.columns, pd.RangeIndex):
        return []
    names = {labels.position for labels in of_rows if labels.kind != "guess"}
    values = _labels(
        "" if place in names else name.strip() for place, name in enumerate(table.names)
    )
    has_corner = isinstance(table.frame.index, pd.RangeIndex)
    where = f"the header of {table.source}"
    return [Labels(values, "guess", where, are_header=True, has_corner=has_corner)]


def natural_order(ids: pd.Index) -> np.ndarray:
    """The positions that sort ids as people do: s2 before s10."""
    keys = [(re.sub(r"\d+", lambda digits: digits[0].zfill(24), id_), id_) for id_ in ids]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)
