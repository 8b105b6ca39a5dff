"""A table from any source, with columns found by name and read as numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing, option, suggestion
from jaxmed._study.cells import Notation, folded
from jaxmed._study.missing_codes import MissingCodes
from jaxmed.errors import InputError

COLUMNS_PER_STEP = 512
COLUMNS_AT_AN_END = 50
ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "present", "positive", "pos", "detected"), 1.0),
    **dict.fromkeys(("no", "n", "false", "absent", "negative", "neg", "not detected"), 0.0),
}
_PANDAS_PLACEHOLDER = re.compile(r"Unnamed: \d+")


def at_the_ends[Item](columns: Sequence[Item]) -> list[Item]:
    """Columns that describe the samples stand before or after the measurements."""
    return [*columns[:COLUMNS_AT_AN_END], *columns[COLUMNS_AT_AN_END:][-COLUMNS_AT_AN_END:]]


def as_text(values: pd.Series | pd.Index) -> list[str]:
    """Cells as text without surrounding spaces: "" where missing, and 7.0 as "7"."""

    def text(cell: object) -> str:
        if isinstance(cell, float) and cell.is_integer():
            cell = int(cell)
        return (cell.decode() if isinstance(cell, bytes) else str(cell)).strip()

    cells = zip(values.tolist(), pd.isna(values).tolist(), strict=True)
    return ["" if missing else text(cell) for cell, missing in cells]


@dataclass(frozen=True, eq=False)
class Table:
    """A frame and where it came from.

    Attributes
    ----------
    source : the file's or the argument's name, for messages.
    is_bare : whether it was a plain array, whose rows and columns have only positions.
    annotations : its own table of samples, if it has one. Its rows are then certainly samples.
    value_labels : by position, what the numbers in a column stand for.
    matrix : of a table that jaxmed parsed, the array that holds the numeric columns. Pandas 2
        copies a slice of a frame that also has text.
    """

    frame: pd.DataFrame
    source: str
    notation: Notation = field(default_factory=Notation)
    is_bare: bool = False
    annotations: "Table | None" = None
    notes: tuple[str, ...] = ()
    matrix: np.ndarray | None = None
    value_labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)
    codes: MissingCodes = field(default_factory=MissingCodes)

    @cached_property
    def names(self) -> list[str]:
        """The column names as text: "" for a column without one."""
        names = map(str, self.frame.columns.tolist())
        return ["" if _PANDAS_PLACEHOLDER.fullmatch(name) else name for name in names]

    @cached_property
    def is_numeric(self) -> np.ndarray:
        return np.array([dtype.kind in "fiub" for dtype in self.frame.dtypes.tolist()], dtype=bool)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[folded(name)].append(position)
        return positions

    def has(self, name: str) -> bool:
        return folded(name) in self._positions

    def find(self, name: str) -> int:
        """The position of a column. Letter case and stray spaces count only to break a tie."""
        similar = self._positions.get(folded(name), [])
        matches = [position for position in similar if self.names[position] == name] or similar
        if not matches:
            raise InputError(
                f"{self.source} has no column {name!r}.{suggestion(name, self.names)} "
                f"Its columns are {listing(self.names, 12)}."
            )
        if len(matches) > 1:
            raise InputError(
                f"{self.source} has {len(matches)} columns named {name!r} (numbers "
                f"{', '.join(str(position + 1) for position in matches)}). Rename all but one."
            )
        return matches[0]

    def column(self, position: int) -> pd.Series:
        return self.frame.iloc[:, position]

    def locate(self, row: int, position: int) -> str:
        """A cell's place, for a message. Rows are counted from the first below the header."""
        label = ""
        if self.frame.index.dtype.kind == "O":
            label = f" ({str(self.frame.index[row])!r})"
        elif position > 0 and not self.is_numeric[0]:
            label = f" ({str(self.frame.iloc[row, 0])!r})"
        column = position + 1 if self.is_bare else repr(self.names[position])
        return f"{self.source}, row {row + 1}{label}, column {column}"

    def not_a_number(self, row: int, position: int, remedy: str = "") -> InputError:
        cell = str(self.frame.iloc[row, position]).strip()
        if re.fullmatch(r"[-+]?[\d.,'\s]*\d[.,]\d+", cell):
            remedy = (
                "Save numbers with one kind of decimal mark and no thousands separator; state "
                f"the mark with {option('decimal', ',' if ',' in cell else '.')}."
            )
        else:
            remedy = (
                f"Correct it, or make it missing with {option('missing_values', cell)}.{remedy}"
            )
        return InputError(f"{self.locate(row, position)}: {cell!r} is not a number. {remedy}")

    def _column_as_numbers(self, position: int) -> np.ndarray:
        cells = self.cells(position)
        numbers, is_text = self.notation.parse(cells)
        if is_text.any():
            answers = np.array([ANSWERS.get(cell.casefold(), np.nan) for cell in cells])
            # Beside measurements, a stray "n" or "no" is a slip.
            if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
                numbers = np.where(is_text, answers, numbers)
                is_text = is_text & np.isnan(answers)
        if is_text.any():
            raise self.not_a_number(int(is_text.argmax()), position)
        return numbers

    def cells(self, position: int) -> list[str]:
        """A column as text in the table's notation."""
        column = self.column(position)
        cells = as_text(column)
        if self.notation.decimal == ".":
            return cells
        pairs = zip(cells, column.tolist(), strict=True)
        return [cell.replace(".", ",") if isinstance(was, float) else cell for cell, was in pairs]

    def numbers(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """Columns as a float matrix with NaN for missing cells; a view where that is possible."""
        positions = np.asarray(positions)
        dtypes = set(self.frame.dtypes.to_numpy()[positions])
        is_float32 = dtypes == {np.dtype(np.float32)}
        dtype = np.dtype(np.float32 if is_float32 else np.float64)
        if dtypes == {dtype} and (np.diff(positions) == 1).all():
            run = np.s_[:, positions[0] : positions[-1] + 1]
            return self.frame.iloc[run].to_numpy() if self.matrix is None else self.matrix[run]

        shape = (len(self.frame), len(positions))
        require_memory(shape[0] * shape[1] * dtype.itemsize, f"Converting {self.source}")
        values = np.empty(shape, dtype, order="F")
        numeric = np.flatnonzero(self.is_numeric[positions])
        for start in range(0, len(numeric), COLUMNS_PER_STEP):
            step = numeric[start : start + COLUMNS_PER_STEP]
            values[:, step] = self.frame.iloc[:, positions[step]].to_numpy(dtype, na_value=np.nan)
        for place in np.flatnonzero(~self.is_numeric[positions]):
            values[:, place] = self._column_as_numbers(positions[place])
        return values
