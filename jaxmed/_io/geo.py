"""The series matrix of the Gene Expression Omnibus: lines about the samples, then a table."""

import csv
from collections import defaultdict

import pandas as pd

from jaxmed._study.table import Table

FIRST_LINE = "!Series_"
TABLE_BEGINS, TABLE_ENDS = "!series_matrix_table_begin", "!series_matrix_table_end"


def _samples(lines: list[str]) -> pd.DataFrame:
    """Each characteristic is a column. A line may hold different ones for different samples."""
    fields: dict[str, dict[int, str]] = defaultdict(dict)
    about_samples = (line for line in lines if line.startswith("!Sample_"))
    for key, *cells in csv.reader(about_samples, delimiter="\t"):
        for sample, cell in enumerate(cells):
            name, value = key.removeprefix("!Sample_"), cell
            if name.startswith("characteristics"):
                name, _, value = cell.partition(":")
            elif name not in ("title", "geo_accession", "source_name_ch1"):
                continue
            if value:
                fields[name.strip()][sample] = value.strip()
    return pd.DataFrame(fields, dtype=object).set_index("geo_accession")


def series_table(lines: list[str], table: Table) -> Table:
    """From the `lines` above the `table`, which has a row for each probe."""
    values = table.numbers(range(1, len(table.names))).T
    ids = pd.Index(table.names[1:], name="geo_accession")
    frame = pd.DataFrame(values, ids, table.column(0).tolist(), copy=False)
    samples = Table(_samples(lines).loc[ids], f"{table.source} (samples)")
    return Table(frame, table.source, annotations=samples, notes=table.notes, matrix=values)
