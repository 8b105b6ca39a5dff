"""Writing any table of mediators as a file that is read in place."""

import secrets
import shutil
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxmed._io.converted import SUFFIX, append_labels
from jaxmed._io.formats import as_table
from jaxmed._io.reading_options import MissingValues, reading_options
from jaxmed._io.reshaping import widened, without_detection_p_values
from jaxmed._runtime.blocks import tiles
from jaxmed._runtime.mapped import Pages
from jaxmed._study.labels import Labels, row_labels
from jaxmed._study.mediators import Mediators, measurement_columns, sample_columns, without_codes
from jaxmed._study.table import Table
from jaxmed.errors import InputError

# Of a mediator's range. A value such as 1000000.01 loses more than this in float32.
MOST_ROUNDING = 1e-4


def _survives_float32(values: np.ndarray, along: int) -> bool:
    """Whether every line of `values` along that axis keeps its variation."""
    lowest = np.full(values.shape[1 - along], np.inf)
    highest = np.full(values.shape[1 - along], -np.inf)
    for tile in tiles(values):
        lines = tile[1 - along]
        # Typed steps: mypy takes minutes over these calls when they are nested.
        least: np.ndarray = np.fmin.reduce(values[tile], along)
        most: np.ndarray = np.fmax.reduce(values[tile], along)
        minima, maxima = lowest[lines], highest[lines]
        minima, maxima = np.fmin(minima, least), np.fmax(maxima, most)
        lowest[lines], highest[lines] = minima, maxima
    varies, limits = highest > lowest, np.finfo(np.float32)
    sizes, ranges = np.maximum(highest, -lowest)[varies], (highest - lowest)[varies]
    rounding = np.maximum(sizes * limits.eps, limits.tiny)
    return bool(np.all((rounding < MOST_ROUNDING * ranges) & (sizes < 1e18)))


def _labels(table: Table, id_column: str | None) -> tuple[Labels | None, list[Labels]]:
    """What names the rows, and every label that is no measurement."""
    found = row_labels(table, id_column)
    if id_column is not None and not found:
        table.find(id_column)
    found.sort(key=lambda labels: ("id", "guess", "number").index(labels.kind))
    certain = [labels for labels in found if labels.kind != "guess"]
    named = [one for one in found if one in certain or not table.is_numeric[one.position or 0]]
    return named[0] if named else None, certain


def _measured(
    table: Table, skipped: set[int | None], in_columns: bool
) -> tuple[list[int], list[str]]:
    if in_columns:
        positions, notes = measurement_columns(table, skipped)
    else:
        positions, notes = sample_columns(table, skipped), []
    if not positions:
        raise InputError(f"{table.source} has no column of numbers.")
    return positions, notes


def convert(
    table: Any,
    path: str | PathLike[str],
    *,
    mediators_in: Literal["columns", "rows"] | None = None,
    id_column: str | None = None,
    long: str | Sequence[str] | None = None,
    missing_values: MissingValues = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write the numbers and labels of a table as a `.jaxmed` file, and return notes on them.

    Rows stay rows. `mediators_in` says which lie together on disk, which decides only the speed;
    by default, those along the longer side. The other options are those of `jaxmed.prepare`.

    Returns
    -------
    list of str
        What was left out, and what was written.

    Examples
    --------
    >>> jaxmed.convert(jaxmed.simulate.example().mediators, "m.jaxmed")
    ['Wrote 120 rows and 20 columns as float32 to m.jaxmed.']
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != SUFFIX:
        raise InputError(f"The new file's name must end in {SUFFIX}, unlike {path.name!r}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Replace it with overwrite=True (--overwrite).")
    read = as_table(table, "table", reading_options(id_column, missing_values, decimal, encoding))
    read = widened(without_detection_p_values(read), long, id_column)
    labels, not_measured = _labels(read, id_column)
    skipped = {found.position for found in (*not_measured, *filter(None, [labels]))}
    in_columns = mediators_in == "columns" if mediators_in else len(read.names) >= len(read.frame)
    positions, notes = _measured(read, skipped, in_columns)
    values = read.numbers(positions)
    names = (
        [read.names[at] for at in positions] if in_columns else labels and labels.values.tolist()
    )
    mediators = Mediators(
        values if in_columns else values.T, np.arange(0), names or [], [], read.matrix is not None
    )
    values = without_codes(mediators, read.codes).values
    values = values if in_columns else values.T
    is_narrow = values.dtype == np.float32 or all(
        _survives_float32(values, along) for along in (0, 1)
    )
    dtype = np.dtype(np.float32 if is_narrow else np.float64)
    staging = path.with_name(f".jaxmed-{secrets.token_hex(6)}")
    try:
        if shutil.disk_usage(path.parent).free < values.size * dtype.itemsize:
            raise InputError(
                f"{path.parent} has no room for {values.size * dtype.itemsize / 1e9:,.1f} GB."
            )
        stored = np.lib.format.open_memmap(
            staging, "w+", dtype, values.shape, fortran_order=in_columns
        )
        pages = Pages(stored)
        for tile in tiles(values):
            stored[tile] = values[tile]
            pages.used(stored[tile].size)
        stored.flush()
        del stored, pages
        rows = [] if labels is None else labels.values.tolist()
        title = "id" if labels and labels.kind == "id" else ""
        append_labels(
            staging, title, rows, [] if read.is_bare else [read.names[at] for at in positions]
        )
        staging.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        staging.unlink(missing_ok=True)
    shape = f"{len(values):,} rows and {values.shape[1]:,} columns"
    return [*read.notes, *notes, f"Wrote {shape} as {dtype} to {path}."]
