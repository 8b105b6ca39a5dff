"""What the text in a cell means: a number, a missing value, or neither."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxmed._runtime.forking import polars
from jaxmed._study.dates import DATE

MISSING_CELLS = (
    *("", ".", "NA", "na", "NaN", "nan", "NAN"),
    *("N/A", "n/a", "#N/A", "<NA>", "NULL", "null"),
)
# A measurement with something attached: "<0.5", "12 kg", "1,234.5", "45%", "(3.1)".
_NUMBER_LIKE = re.compile(r"[<>~=$€£(\s]*[-+]?[\d.,'\s]*\d(\s*%|\)|-|\s+[^\d\s]{1,6})?")
# Digits that lose something when read as a number: leading zeros, or more than a float holds.
CODE = re.compile(r"0\d+|\d{16,}")
# Padding, terminal colours, and marks without a width.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def is_number_like(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None and not DATE.fullmatch(cell)


def as_seen(text: str) -> str:
    """One spelling for all text that looks the same, whatever its spaces and code points."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
        text = text.replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")
    return " ".join(text.split())


def folded(name: str) -> str:
    return as_seen(name).casefold()


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers. `extra_missing` are words, which no number could be."""

    decimal: Literal[".", ","] = "."
    extra_missing: tuple[str, ...] = ()

    @property
    def missing(self) -> list[str]:
        return [*MISSING_CELLS, *self.extra_missing]

    def parse(self, cells: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The cells as float64, NaN where there is no number; and which of them hold other text."""
        pl = polars()
        text = pl.Series(cells, dtype=pl.String).str.strip_chars()
        is_missing = text.is_in(self.missing).to_numpy()
        if self.decimal == ",":
            # Swapped, not replaced: beside decimal commas, 1.234 may well be a thousand.
            text = text.str.replace_many([",", "."], [".", ","])
        text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
        numbers = text.cast(pl.Float64, strict=False)
        is_text = numbers.is_null().to_numpy() & ~is_missing
        return np.where(is_missing, np.nan, numbers.to_numpy()), is_text
