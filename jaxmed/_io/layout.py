"""From rows of text cells, as a CSV file or a worksheet has them, to a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd

from jaxmed._runtime.mapped import allocate
from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.cells import CODE, Notation
from jaxmed._study.labels import ID_NAME
from jaxmed._study.missing_codes import MissingCodes
from jaxmed._study.table import Table
from jaxmed.errors import InputError

Row = list[str]
PREVIEW_ROWS = 200
PREVIEW_COLUMNS = 300

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the files. None leaves a choice to the reader."""

    id_column: str | None = None
    codes: MissingCodes = field(default_factory=MissingCodes)
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal or ".", self.codes.words)


def is_blank(row: Row) -> bool:
    return not any(map(str.strip, row))


def _header_row(rows: list[Row], source: str) -> int:
    """Of the full rows above the first row of data, the one with the most different names."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InputError(f"{source} is empty. Check that it was saved completely.")
    usual = np.median([cells for cells in filled if cells > 1] or [1])
    first, *later = (number for number, cells in enumerate(filled) if 2 * cells >= usual)
    candidates = [first]
    for number in later:
        if not any(_NUMBER.fullmatch(cell) or cell in ("NA", ".") for cell in rows[number]):
            candidates.append(number)
        elif filled[number] >= usual:
            break
    # The blank above a column of row names counts as a name.
    return max(candidates, key=lambda number: len({rows[number][0], *filter(None, rows[number])}))


def _decimal_mark(rows: list[Row], delimiter: str | None, source: str) -> Literal[".", ","]:
    """The mark that most numbers use, not counting those such as 1,234 that read both ways."""
    numbers = [cell for cell in chain.from_iterable(rows) if _NUMBER.fullmatch(cell)]
    unclear = [cell for cell in numbers if _THOUSANDS.fullmatch(cell)]
    commas, points = (
        sum(mark in cell for cell in numbers) - sum(mark in cell for cell in unclear)
        for mark in ",."
    )
    if delimiter == ";" and unclear and not commas and not points:
        raise InputError(
            f"In {source}, {unclear[0]!r} could have a decimal mark or a thousands separator. "
            f"State the decimal mark with {option('decimal', '.')} or ','."
        )
    return "," if commas > points else "."


class TableBuilder:
    """Collects rows into one float matrix. Only ids and words are kept as text.

    `preview` are the file's first rows, which settle the layout. The data start at row
    `first_data_row`, and are passed to `add_rows` or `add_parsed`, the preview's included.
    """

    def __init__(
        self, preview: list[Row], source: str, options: ReadOptions, delimiter: str | None = None
    ) -> None:
        self.source = source
        corner = [[cell.strip() for cell in row[:PREVIEW_COLUMNS]] for row in preview]
        header = _header_row(corner, source)
        self.first_data_row = header + 1
        self.notes = []
        if titles := sum(not is_blank(row) for row in preview[:header]):
            self.notes.append(f"Skipped {count(titles, 'row')} above the header of {source}.")
        body = [row for row in preview[header + 1 :] if not is_blank(row)]
        decimal = options.decimal or _decimal_mark(corner[header + 1 :], delimiter, source)
        self.notation = Notation(decimal, options.codes.words)
        self.names = self._column_names(preview[header], body)
        self.text_columns = self._text_columns(body, options.id_column)
        self.n_rows = 0
        self._numbers = np.empty((0, len(self.names)))
        self._text: dict[int, list[str]] = {position: [] for position in self.text_columns}
        self._stray_text: dict[int, dict[int, str]] = defaultdict(dict)

    def _column_names(self, header: Row, body: list[Row]) -> list[str]:
        names = [name.strip() for name in header]
        filled = [name for name in names[:PREVIEW_COLUMNS] if name]
        numbers = [name for name in filled if _NUMBER.fullmatch(name)]
        are_measurements = len(numbers) == len(filled) and not all(map(str.isdigit, numbers))
        if (are_measurements and names[0]) or sum(name[0] == "-" for name in numbers) > 1:
            raise InputError(
                f"{self.source} has no header: its first row holds numbers "
                f"({listing(filled, 3)}). Add a row of column names."
            )
        one_longer = bool(body) and all(len(row) == len(names) + 1 for row in body)
        if one_longer and any(row[-1].strip() for row in body):
            return ["", *names]
        return names

    def _text_columns(self, body: list[Row], id_column: str | None) -> list[int]:
        wanted = (id_column or "").strip().casefold()
        positions = {0} | {
            position
            for position, name in enumerate(self.names)
            if ID_NAME.fullmatch(name) or (wanted and name.casefold() == wanted)
        }
        for row in body[:PREVIEW_ROWS]:
            cells = [cell.strip() for cell in row[: min(PREVIEW_COLUMNS, len(self.names))]]
            positions.update(place for place, cell in enumerate(cells) if CODE.fullmatch(cell))
        if self.notation.extra_missing:
            # Among categories, a word that is missing in a column of numbers may be a level.
            columns = zip(*(row[:PREVIEW_COLUMNS] for row in body[:PREVIEW_ROWS]), strict=False)
            parsed = (self.notation.parse(cells)[1] for cells in columns)
            positions.update(place for place, is_text in enumerate(parsed) if is_text.any())
            positions.intersection_update(range(len(self.names)))
        full = [row for row in body[:3] if len(row) >= len(self.names)]
        if full:
            _, is_text = self.notation.parse([c for row in full for c in row[: len(self.names)]])
            positions.update(np.flatnonzero(is_text.reshape(len(full), -1).all(axis=0)).tolist())
        return sorted(positions)

    def reserve(self, n_rows: int) -> None:
        """Make room for `n_rows` in all."""
        width = len(self.names)
        if n_rows > len(self._numbers):
            larger = allocate((n_rows, width), np.float64)
            larger[: self.n_rows] = self._numbers[: self.n_rows]
            self._numbers = larger

    def _fit(self, row: Row, line: int) -> Row:
        """Pad or trim a row whose surplus or lacking cells are in no named column."""
        width = len(self.names)
        if not is_blank(row[width:]) or not is_blank(self.names[len(row) :]):
            raise InputError(
                f"Line {line} of {self.source} has {count(len(row), 'cell')} and the header has "
                f"{width:,}; it starts {listing(row[:3])}. Look for a footnote, a file that was "
                "cut short, or a separator or decimal comma inside a cell without quotes."
            )
        return row[:width] + [""] * (width - len(row))

    def add_rows(self, rows: Sequence[Row], first_line: int) -> None:
        width = len(self.names)
        filled = ((line, row) for line, row in enumerate(rows, first_line) if not is_blank(row))
        self.add_parsed([row if len(row) == width else self._fit(row, at) for at, row in filled])

    def add_parsed(self, leading: Sequence[Row], rest: np.ndarray | None = None) -> None:
        """Add rows as `leading` cells, which cover the text columns, and the `rest` as numbers."""
        if not leading:
            return
        start, stop, width = self.n_rows, self.n_rows + len(leading), len(leading[0])
        if stop > len(self._numbers):
            self.reserve(stop + stop // 4)
        numbers, is_text = self.notation.parse(list(chain.from_iterable(leading)))
        self._numbers[start:stop, :width] = numbers.reshape(-1, width)
        if rest is not None:
            self._numbers[start:stop, width : width + rest.shape[1]] = rest
        for position, cells in self._text.items():
            cells.extend(row[position].strip() for row in leading)
        is_text = is_text.reshape(-1, width).copy()
        is_text[:, self.text_columns] = False
        for row, position in np.argwhere(is_text).tolist():
            self._stray_text[position][start + row] = leading[row][position].strip()
        self.n_rows = stop

    def finish(self) -> Table:
        numbers = self._numbers[: self.n_rows]
        text = {position: np.array(cells, dtype=object) for position, cells in self._text.items()}
        for position, cells in self._stray_text.items():
            text[position] = numbers[:, position].astype(object)
            text[position][list(cells)] = list(cells.values())

        def is_empty(position: int) -> bool:
            if position in text:
                return not any(text[position])
            return bool(np.isnan(numbers[:, position]).all())

        empty = {place for place, name in enumerate(self.names) if not name and is_empty(place)}
        # Runs of numeric columns become views of the matrix, so the frame copies nothing.
        pieces, start = [], 0
        for position in [*sorted(empty | text.keys()), len(self.names)]:
            if start < position:
                pieces.append(pd.DataFrame(numbers[:, start:position], copy=False))
            if position in text and position not in empty:
                pieces.append(pd.DataFrame(text[position], dtype=object))
            start = position + 1
        frame = _side_by_side(pieces)
        kept = [position for position in range(len(self.names)) if position not in empty]
        frame.columns = pd.Index([self.names[position] for position in kept])
        matrix = numbers[:, kept[0] : kept[-1] + 1]
        return Table(
            frame,
            self.source,
            self.notation,
            notes=tuple(self.notes),
            matrix=matrix if matrix.shape == frame.shape else None,
        )


def _side_by_side(pieces: list[pd.DataFrame]) -> pd.DataFrame:
    # Pandas 2 copies unless told not to; pandas 3 never does, and deprecates the keyword.
    no_copy = {"copy": False} if pd.__version__.startswith("2.") else {}
    return pd.concat(pieces, axis="columns", ignore_index=True, **no_copy)
