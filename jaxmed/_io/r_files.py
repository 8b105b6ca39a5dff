"""Data frames and matrices in R's RDS and RData files.

The library's parser is used, but not its converter, which reads a class that it does not know as
if it were a plain vector, and keeps one of two columns with the same name.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._io.compressed import open_unpacked, unpacked_size
from jaxmed._io.labelled import labelled_table
from jaxmed._io.optional import optional_module
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing, option
from jaxmed._study.table import Table
from jaxmed.errors import InputError

# The measured peak memory of reading a table of numbers, for each byte of the unpacked file.
MEMORY_PER_BYTE = 5
# What these classes store is what R shows.
PLAIN_CLASSES = {
    *("numeric", "integer", "double", "logical", "character", "matrix", "array", "AsIs", "table"),
    *("labelled", "haven_labelled", "haven_labelled_spss", "vctrs_vctr", "ts", "difftime", "hms"),
    *("units", "Surv", "poly", "glue"),
}
ATOMIC = ("LGL", "INT", "REAL", "STR")


class Node(NamedTuple):
    """A parsed R object, and the encoding of its text where R marked none."""

    parsed: Any
    encoding: str

    def child(self, parsed: Any) -> "Node":
        return Node(parsed.referenced_object or parsed, self.encoding)

    @property
    def type(self) -> str:
        return self.parsed.info.type.name

    @property
    def pairs(self) -> dict[str, "Node"]:
        """The entries of a pairlist."""
        found, node = {}, self
        while node.type == "LIST":
            name = node.child(node.parsed.tag).parsed.value
            found[node.child(name).text or ""] = node.child(node.parsed.value[0])
            node = node.child(node.parsed.value[1])
        return found

    @property
    def attributes(self) -> dict[str, "Node"]:
        return self.child(self.parsed.attributes).pairs if self.parsed.attributes else {}

    @property
    def items(self) -> list["Node"]:
        return [self.child(item) for item in self.parsed.value]

    @property
    def text(self) -> str | None:
        if self.parsed.value is None:
            return None
        flags = self.parsed.info.gp
        return self.parsed.value.decode(
            "utf-8" if flags & 8 else "cp1252" if flags & 4 else self.encoding
        )

    @property
    def values(self) -> np.ndarray:
        """As stored, with NaN or None for NA."""
        if self.type == "STR":
            return np.array([item.text for item in self.items], dtype=object)
        stored = self.parsed.value
        if np.ma.is_masked(stored):
            return np.ma.filled(stored.astype(np.float64), np.nan)
        return np.asarray(stored)

    def strings(self, attribute: str) -> list[Any]:
        found = self.attributes.get(attribute)
        return found.values.tolist() if found and found.type in ATOMIC else []

    @property
    def is_table(self) -> bool:
        is_matrix = self.type in ATOMIC and len(self.strings("dim")) == 2
        return is_matrix or "data.frame" in self.strings("class")


def _vector(node: Node, where: str) -> Any:
    """The values that R shows."""
    classes, values, attributes = set(node.strings("class")), node.values, node.attributes
    if "factor" in classes:
        levels = pd.Index(node.strings("levels"), dtype=object)
        cells = levels.take(np.nan_to_num(values).astype(int) - 1, fill_value=np.nan)
        return pd.Categorical(cells, levels.dropna().unique())
    if "integer64" in classes:
        whole = values.astype(np.float64).view(np.int64)
        return pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min)
    if classes & {"Date", "POSIXct"}:
        return pd.to_datetime(values, unit="D" if "Date" in classes else "s")
    if unknown := classes - PLAIN_CLASSES:
        raise InputError(
            f"{where} has the R class {listing(sorted(unknown))}, which jaxmed cannot read. "
            "Convert it with as.numeric() or as.character(), or leave it out."
        )
    if "na_values" in attributes or "na_range" in attributes:
        column = pd.Series(values)
        is_missing = column.isin(node.strings("na_values"))
        if bounds := node.strings("na_range"):
            is_missing |= column.between(*bounds)
        return column.mask(is_missing).to_numpy()
    return values


def _value_labels(node: Node) -> dict[Any, str]:
    found = node.attributes.get("labels") or node.attributes.get("value.labels")
    if found is None or found.type not in ATOMIC:
        return {}
    codes = found.values if node.type == "STR" else found.values.astype(float)
    return dict(zip(codes.tolist(), found.strings("names"), strict=False))


def _matrix(node: Node, where: str) -> pd.DataFrame:
    dimnames = node.attributes.get("dimnames")
    names = (
        [one.values if one.type == "STR" else None for one in dimnames.items] if dimnames else []
    )
    values = np.asarray(_vector(node, where)).reshape(node.strings("dim"), order="F")
    return pd.DataFrame(values, *names, copy=False)


def _columns(frame: Node, source: str, prefix: str = "") -> Iterator[tuple[str, Any, Node]]:
    """Names and values. Matrices and data frames inside are spread out, and lists have none."""
    for own_name, column in zip(frame.strings("names"), frame.items, strict=True):
        name = prefix + (own_name or "")
        where = f"Column {name!r} of {source}"
        if column.type == "VEC" and column.is_table:
            yield from _columns(column, source, f"{name}.")
        elif column.is_table:
            matrix = _matrix(column, where)
            for label, values in matrix.items():
                suffix = f".{label + 1 if isinstance(label, int) else label}"
                yield name + suffix * (matrix.shape[1] > 1), values.to_numpy(), column
        else:
            yield name, _vector(column, where) if column.type in ATOMIC else None, column


def _data_frame(node: Node, source: str) -> Table:
    found = list(_columns(node, source))
    columns = [column for column in found if column[1] is not None]
    frame = pd.DataFrame(dict(enumerate(values for _, values, _ in columns)))
    frame.columns = pd.Index([name for name, _, _ in columns])
    rows = node.attributes["row.names"].values
    # R stores the row names 1, 2, ... as NA and their number.
    frame.index = pd.RangeIndex(1, len(frame) + 1) if pd.isna(rows[:1]).all() else pd.Index(rows)
    labels = {at: own for at, (_, _, one) in enumerate(columns) if (own := _value_labels(one))}
    table = labelled_table(frame, source, labels)
    lists = listing(name for name, values, _ in found if values is None)
    note = f"Left out the columns of {source} that hold no plain values: {lists}."
    return replace(table, notes=table.notes + (note,) * bool(lists))


def _chosen(root: Node, source: str, wanted: str | None) -> Node:
    """The object itself, or a table in a workspace or a named list."""
    if root.is_table or root.type in ATOMIC:
        return root
    named = root.pairs
    if root.type == "VEC":
        named = dict(zip(root.strings("names"), root.items, strict=False))
    tables = {name: node for name, node in named.items() if node.is_table}
    if not tables:
        raise InputError(
            f"{source} holds no data frame or matrix. Save one with saveRDS(), after as.matrix(), "
            "assay() or exprs() if it is inside another object."
        )
    if wanted is None and len(tables) == 1:
        return tables.popitem()[1]
    if wanted not in tables:
        raise InputError(
            f"{source} has the tables {listing(tables)}. Name one as '{source}::name'."
        )
    return tables[wanted]


def read_r(path: Path, name: str | None, encoding: str | None) -> Table:
    parser = optional_module("rdata.parser", "rdata")
    require_memory(MEMORY_PER_BYTE * unpacked_size(path), f"Reading {path.name}")
    with open_unpacked(path) as (stream, _), warnings.catch_warnings():
        # The parser warns where it skips something. An RDS file has no signature.
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "Unknown file type")
        parsed = parser.parse_data(stream.read())
    # A session in the C locale still holds its users' text as UTF-8.
    native = {None: "utf-8", "ANSI_X3.4-1968": "utf-8"}.get(parsed.extra.encoding)
    root = Node(parsed.object, encoding or native or parsed.extra.encoding)
    try:
        node = _chosen(root, path.name, name)
        if node.type == "VEC":
            return _data_frame(node, path.name)
        if node.is_table:
            return Table(
                _matrix(node, path.name), path.name, is_bare="dimnames" not in node.attributes
            )
        names = node.strings("names") or None
        frame = pd.DataFrame({path.stem: _vector(node, path.name)}, names)
        return Table(frame, path.name, is_bare=names is None)
    except UnicodeError as error:
        raise InputError(
            f"{path.name} has text that is not {root.encoding}. Name its encoding, such as "
            f"{option('encoding', 'cp1252')}."
        ) from error
