"""CSV and TSV files, plain or compressed, streamed in blocks of lines."""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from jaxmed._io import geo
from jaxmed._io.compressed import open_unpacked
from jaxmed._io.layout import PREVIEW_ROWS, ReadOptions, Row, TableBuilder
from jaxmed._runtime.forking import polars
from jaxmed._runtime.wording import option
from jaxmed._study.table import Table
from jaxmed.errors import InputError

Parsed = tuple[list[Row], np.ndarray]

DELIMITERS = ("\t", ";", "|", ",")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
# Smaller blocks pay too much for each call to polars, larger ones for fresh memory.
BLOCK_CHARACTERS = 2**22
BLOCKS_AHEAD = 3
ESTIMATE_BYTES = 2**24
MOST_LINES_IN_A_CELL = 20
ENCODING_BYTES = 2**20
PREVIEW_CHARACTERS = 2**17
# Read after those characters, which one line of a wide file exhausts.
FURTHER_PREVIEW_LINES = 3
SNIFFED_CHARACTERS = 2**14
MOST_LEADING_COLUMNS = 200
# The largest methylation arrays have a million sites, and long tables tens of millions of rows.
MOST_COLUMNS = 4_000_000
MOST_LINES = 50_000_000
LONGEST_LINE = 100_000_000


def _encoding(start: bytes) -> str:
    import chardet

    found = chardet.detect(start, max_bytes=len(start) + 1, include_encodings=ENCODINGS)["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found)


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _delimiter(lines: list[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""

    def agreement(delimiter: str) -> float:
        whole = [line for line in lines if len(line) <= SNIFFED_CHARACTERS]
        # Of a long line only the start is looked at, and its number of cells says nothing.
        cut = [line[:SNIFFED_CHARACTERS] for line in lines if len(line) > SNIFFED_CHARACTERS]
        widths = Counter(len(next(_rows([line], delimiter), [])) for line in whole)
        usual = max((width for width in widths if width > 1), key=widths.__getitem__, default=0)
        # R leaves the header one cell short.
        short_header = 0.5 * bool(widths[usual - 1]) if usual > 1 else 0
        split = sum(len(next(_rows([line], delimiter))) > 20 for line in cut)
        return widths[usual] * (usual > 1) + short_header + split

    best = max(DELIMITERS, key=agreement)
    # Spaces are common inside cells, so they separate only where nothing else does.
    if 2 * agreement(best) < len(lines) <= 2 * agreement(" ") - 1:
        return " "
    return best if agreement(best) else ","


def _parse_block(lines: list[str], delimiter: str, builder: TableBuilder) -> Parsed | None:
    """Leading text cells, then a matrix; or None unless the rest of every line is plain numbers.

    Table readers pay for each column, which is ruinous at 100,000 of them. So the numbers go to
    polars as one long column, with the delimiter as its line end.
    """
    pl = polars()
    n_leading = builder.text_columns[-1] + 1
    n_numbers = len(builder.names) - n_leading
    if n_leading > MOST_LEADING_COLUMNS or not n_numbers:
        return None
    heads, tails = [], []
    for line in lines:
        *head, tail = line.split(delimiter, n_leading)
        heads.append(delimiter.join(head))
        tails.append(tail)
    leading = list(_rows(heads, delimiter))
    if any(len(row) != n_leading or not row[0].strip() for row in leading):
        return None
    # An infinity closes each line: a row of the wrong length moves it out of the last column.
    numbers = f"{delimiter}inf{delimiter}".join([*tails, ""])
    if builder.notation.decimal == ",":
        if "." in numbers or delimiter == ",":
            return None
        numbers = numbers.replace(",", ".")
    try:
        column = pl.read_csv(
            numbers.encode(),
            has_header=False,
            eol_char=delimiter,
            # What follows a line's last number is then an empty second field, and is dropped.
            separator="\n",
            truncate_ragged_lines=True,
            quote_char=None,
            schema={"cell": pl.Float64},
            null_values=builder.notation.missing[1:],
        )
    except pl.exceptions.PolarsError:
        return None
    values = column.to_series().to_numpy()
    if len(leading) != len(lines) or len(values) != len(lines) * (n_numbers + 1):
        return None
    values = values.reshape(len(lines), -1)
    return (leading, values[:, :-1]) if np.isposinf(values[:, -1]).all() else None


def _line(stream: TextIO, start: str = "") -> str:
    """The next line, or the one of which the `start` has been read."""
    line = start + stream.readline(LONGEST_LINE)
    if len(line) > MOST_COLUMNS and (
        len(line) >= LONGEST_LINE or max(map(line.count, (*DELIMITERS, " "))) >= MOST_COLUMNS
    ):
        raise csv.Error(
            f"a line has more than {MOST_COLUMNS:,} cells or {LONGEST_LINE:,} characters"
        )
    return line


def _lines(stream: TextIO, n_characters: int, n_more: int = 0) -> list[str]:
    """Whole lines of so many characters, and `n_more` lines, if the file has them."""
    # One large read decodes several times faster than one for each line.
    *whole, start = stream.read(n_characters).split("\n")
    lines = [f"{line}\n" for line in whole] + [_line(stream, start)]
    lines += [_line(stream) for _ in range(n_more)]
    return [line for line in lines if line and not line.startswith(geo.TABLE_ENDS)]


def _finish_quoted_cell(lines: list[str], stream: TextIO) -> list[str]:
    """`lines`, and those that a quoted cell with line breaks runs on into."""
    quotes = sum(line.count('"') for line in lines if '"' in line)
    for _ in range(MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0 or not (line := _line(stream)):
            break
        lines.append(line)
        quotes += line.count('"')
    return lines


def _checked_rows(lines: list[str], delimiter: str) -> list[Row]:
    rows = list(_rows(lines, delimiter))
    has_line_breaks = len(rows) < len(lines)
    # A stray quotation mark swallows the rows below it.
    if has_line_breaks and any(
        "\n" in cell and cell.count(delimiter) >= len(row) for row in rows for cell in row
    ):
        raise csv.Error("a quotation mark is opened and not closed")
    return rows


def _parsed_blocks(
    stream: TextIO, delimiter: str, builder: TableBuilder
) -> Iterator[tuple[list[str], Parsed | None]]:
    """Each block's lines and numbers, in order. Threads parse a few blocks ahead."""
    with ThreadPoolExecutor(BLOCKS_AHEAD) as pool:
        pending: deque[tuple[list[str], Future[Parsed | None]]] = deque()
        while (lines := _finish_quoted_cell(_lines(stream, BLOCK_CHARACTERS), stream)) or pending:
            if lines:
                pending.append((lines, pool.submit(_parse_block, lines, delimiter, builder)))
            if not lines or len(pending) > BLOCKS_AHEAD:
                lines, future = pending.popleft()
                yield lines, future.result()


def _estimate_rows(start: bytes, share: float, source: str) -> int:
    """A little more than the file's lines, from the `start` that is this `share` of it."""
    n_lines = (max(start.count(b"\n"), start.count(b"\r")) + 1) / share
    if n_lines > MOST_LINES:
        raise InputError(
            f"{source} has about {n_lines:,.0f} lines, and the most is {MOST_LINES:,}."
        )
    return int(1.1 * n_lines) + 1


def _read(stream: TextIO, n_rows: int, source: str, options: ReadOptions, line: int = 1) -> Table:
    """The table that starts at this `line`."""
    lines = _finish_quoted_cell(_lines(stream, PREVIEW_CHARACTERS, FURTHER_PREVIEW_LINES), stream)
    delimiter = _delimiter([line for line in lines if line.strip()][:PREVIEW_ROWS])
    preview = _checked_rows(lines, delimiter)
    builder = TableBuilder(preview, source, options, delimiter)
    # Room that stays unused is never touched, so it takes no memory.
    builder.reserve(n_rows)
    builder.add_rows(preview[builder.first_data_row :], builder.first_data_row + line)
    line += len(lines)
    for lines, parsed in _parsed_blocks(stream, delimiter, builder):
        if parsed:
            builder.add_parsed(*parsed)
        else:
            builder.add_rows(_checked_rows(lines, delimiter), line)
        line += len(lines)
    return builder.finish()


def _read_series(stream: TextIO, n_rows: int, source: str, options: ReadOptions) -> Table:
    above = []
    while (line := _line(stream)) and not line.startswith(geo.TABLE_BEGINS):
        above.append(line)
    return geo.series_table(above, _read(stream, n_rows, source, options, len(above) + 2))


def read_delimited(path: Path, member: str | None, options: ReadOptions) -> Table:
    """Read a text table, finding its separator, header row and decimal mark."""
    with open_unpacked(path, member) as (binary, share_read):
        start = binary.read(ESTIMATE_BYTES)
        n_rows = _estimate_rows(start, share_read(), path.name)
    encoding = options.encoding or _encoding(start[:ENCODING_BYTES])
    is_series = start[:64].decode(encoding, "ignore").startswith(geo.FIRST_LINE)
    with open_unpacked(path, member) as (binary, _):
        try:
            with io.TextIOWrapper(binary, encoding) as stream:
                table = (_read_series if is_series else _read)(stream, n_rows, path.name, options)
        except UnicodeError as error:
            raise InputError(
                f"{path.name} is not text in the encoding {encoding}. Save it as UTF-8, or name "
                f"its encoding, such as {option('encoding', 'cp1252')}."
            ) from error
    if encoding == "Windows-1252" and not options.encoding:
        note = f"Read {path.name} as Windows-1252; if names look wrong, pass {option('encoding')}."
        return replace(table, notes=(*table.notes, note))
    return table
