"""Sheets of Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jaxmed._io.layout import PREVIEW_ROWS, ReadOptions, Row, TableBuilder
from jaxmed._io.optional import optional_module
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing
from jaxmed._study.table import Table
from jaxmed.errors import InputError

# The reader keeps every cell of the rectangle around those that are filled, in this many bytes.
BYTES_OF_A_CELL = 32
MOST_EMPTY_CELLS = 20_000_000
ROWS_AT_A_TIME = 64
XML_BYTES = 2**22
_STATED_CORNER = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheet_member(archive: zipfile.ZipFile, sheet: str) -> str:
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{name}"))
        for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    entry = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == sheet)
    key = next(value for name, value in entry.items() if name.endswith("}id"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _require_compact(path: Path, sheet: str) -> None:
    """Refuse an xlsx sheet that cannot fit, or that a stray cell stretches over millions."""
    with zipfile.ZipFile(path) as archive, archive.open(_sheet_member(archive, sheet)) as xml:
        chunk = xml.read(XML_BYTES)
        stated = _STATED_CORNER.search(chunk)
        if stated and _column_number(stated[1]) * int(stated[2]) <= MOST_EMPTY_CELLS:
            return
        n_filled, lowest, rightmost, rest = 0, (b"A", b"1"), (b"A", b"1"), b""
        while chunk:
            whole, _, rest = (rest + chunk).rpartition(b"</")
            cells = _FILLED_CELL.findall(whole + b"</")
            n_filled += len(cells)
            lowest = max([lowest, *cells[-1:]], key=lambda cell: int(cell[1]))
            rightmost = max([rightmost, *cells], key=lambda cell: (len(cell[0]), cell[0]))
            chunk = xml.read(XML_BYTES)
    area = _column_number(rightmost[0]) * int(lowest[1])
    if area > MOST_EMPTY_CELLS + 2 * n_filled:
        raise InputError(
            f"The sheet {sheet!r} of {path.name} has {n_filled:,} filled cells, but they reach "
            f"down to {b''.join(lowest).decode()} and across to {b''.join(rightmost).decode()}. "
            "Delete the rows and columns outside the table; a cell there may hold only a space."
        )
    require_memory(BYTES_OF_A_CELL * area, f"Reading {path.name}")


def _rows(cells: Any, decimal: str) -> Iterator[Row]:
    """Numbers have no decimal mark; they are written in the notation that reads them back."""

    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return f"{cell:.0f}" if cell.is_integer() else repr(cell).replace(".", decimal)
        return str(cell)

    for row in cells.iter_rows():
        yield [] if row.count("") == len(row) else list(map(text, row))


def _chosen_sheet(path: Path, sheet: str | None) -> tuple[str, Any, int]:
    """The chosen or first visible sheet with a table, its cells, and how many sheets there are."""
    calamine = optional_module("python_calamine", "python-calamine")
    members = zipfile.ZipFile(path).infolist() if zipfile.is_zipfile(path) else []
    size = max((member.file_size for member in members), default=path.stat().st_size)
    # The measured peak, for each byte of a sheet of numbers.
    require_memory(6 * size, f"Reading {path.name}")
    with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        if sheet is not None and sheet not in names:
            raise InputError(f"{path.name} has no sheet {sheet!r}. It has {listing(names)}.")
        visible = [
            one.name
            for one in workbook.sheets_metadata
            if one.visible == calamine.SheetVisibleEnum.Visible
            and one.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        for name in (visible or names) if sheet is None else [sheet]:
            if any(member.filename == "xl/workbook.xml" for member in members):
                _require_compact(path, name)
            cells = workbook.get_sheet_by_name(name, load_merged_cells=False)
            # A cover sheet or a page of notes has a single row or column.
            if min(cells.height, cells.width) > 1:
                break
    return name, cells, len(names)


def read_workbook(path: Path, sheet: str | None, options: ReadOptions) -> Table:
    name, cells, n_sheets = _chosen_sheet(path, sheet)
    decimal = options.decimal or "."
    rows = _rows(cells, decimal) if cells.height else iter(())
    preview = list(islice(rows, PREVIEW_ROWS))
    builder = TableBuilder(preview, path.name, replace(options, decimal=decimal))
    line = builder.first_data_row + 1
    rows = chain(preview[builder.first_data_row :], rows)
    while block := list(islice(rows, ROWS_AT_A_TIME)):
        builder.add_rows(block, line)
        line += len(block)
    if sheet is None and n_sheets > 1:
        builder.notes.append(
            f"Read the sheet {name!r} of {path.name}; choose another as '{path.name}::sheet'."
        )
    return builder.finish()
