"""Working out which table each study argument refers to, and lining the tables up."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._io.formats import as_table, names_a_file
from jaxmed._io.layout import ReadOptions
from jaxmed._io.reshaping import widened, without_detection_p_values
from jaxmed._runtime.wording import count, listing, suggestion
from jaxmed._study.alignment import Alignment, Matching, Part, align
from jaxmed._study.build import Variables
from jaxmed._study.cells import folded
from jaxmed._study.covariates import Covariates, covariates_by_name, split_names
from jaxmed._study.labels import Labels, header_labels, row_labels
from jaxmed._study.mediators import (
    Mediators,
    excluded_columns,
    measurement_columns,
    mediators_in_columns,
    mediators_in_rows,
    sample_columns,
    select_columns,
    without_codes,
)
from jaxmed._study.missing_codes import MEDIATORS
from jaxmed._study.table import Table, at_the_ends
from jaxmed._study.variables import Variable, read_variable
from jaxmed.errors import InputError

Orientation = Literal["columns", "rows"]


def _are_names(value: Any) -> bool:
    if isinstance(value, str | re.Pattern):
        return True
    is_sequence = isinstance(value, list | tuple | pd.Index)
    return is_sequence and len(value) > 0 and all(isinstance(v, str | re.Pattern) for v in value)


def _listed_if_columns(value: Any, table: Table | None) -> Any:
    """An array or a Series of strings is names only if the table has those columns."""
    is_vector = isinstance(value, np.ndarray | pd.Series) and value.ndim == 1
    if table and is_vector and all(isinstance(item, str) and table.has(item) for item in value):
        return value.tolist()
    return value


def _terms(value: Any, table: Table) -> list[Any]:
    if isinstance(value, str):
        return split_names(value, table)
    return [value] if isinstance(value, re.Pattern) else list(value)


class Column(NamedTuple):
    table: Table
    position: int
    name: str

    def read(self, role: str, **how: bool) -> Variable:
        return read_variable(self.table, self.position, self.name, role=role, **how)


class Layout(NamedTuple):
    """What the user said about the table of mediators."""

    mediators_in: Orientation | None
    long: str | Sequence[str] | None
    exclude: Any
    clusters: Any


class Sources:
    """The tables behind one call. Variables are read first, then `line_up` matches their rows."""

    def __init__(self, data: Any, mediators: Any, options: ReadOptions, layout: Layout) -> None:
        self._options, self._layout = options, layout
        self._data = None if data is None else as_table(data, "data", options)
        is_separate = mediators is not None and (
            names_a_file(mediators) or not _are_names(mediators)
        )
        if self._data is not None and layout.long is not None and not is_separate:
            self._data = widened(self._data, layout.long, options.id_column)
        self._selection = None
        mediators = _listed_if_columns(mediators, self._data)
        if mediators is None or (_are_names(mediators) and not names_a_file(mediators)):
            if self._data is None or (mediators is None and self._data.annotations is None):
                raise InputError(
                    "mediators must be a matrix, a table, a file, or columns of data= given by "
                    "names, a pattern such as 'cg*' or a range such as 'm1:m400'."
                )
            self._mediators, self._selection = self._data, mediators
        else:
            self._mediators = without_detection_p_values(as_table(mediators, "mediators", options))
            # Repeated measurements of one mediator look like a long table.
            if layout.long is not None or layout.clusters is None:
                self._mediators = widened(self._mediators, layout.long, options.id_column)
        if not self._mediators.names:
            raise InputError(f"{self._mediators.source} has no column of numbers.")
        if self._data is not None and self._data.annotations is not None:
            self._data = self._data.annotations
        self._own_samples = self._mediators.annotations if data is None else None
        self._table_of: dict[str, Table] = {}
        self._used: dict[Table, set[int]] = {}
        self._cluster_columns: dict[Table, set[int]] = {}
        self._roles: dict[int, str] = {}

    def _samples(self, argument: str, value: Any) -> Table:
        self._data = self._data or self._own_samples
        if self._data is None or self._data.is_bare:
            raise InputError(
                f"{argument}={value!r} names a column, but no table with named columns was given. "
                "Pass the table as data=, or pass the values themselves."
            )
        return self._data

    def _register(self, argument: str, table: Table, positions: Sequence[int]) -> None:
        self._table_of[argument] = table
        if argument in ("clusters", "strata"):
            # They may also be the ids, or a covariate.
            self._cluster_columns.setdefault(table, set()).update(positions)
            return
        self._used.setdefault(table, set()).update(positions)
        if table is not self._data:
            return
        for position in positions:
            if position in self._roles:
                raise InputError(
                    f"The column {table.names[position]!r} is the {self._roles[position]}, and is "
                    f"also given in {argument}. Use it in one role only."
                )
            if argument in ("exposure", "outcome", "event"):
                self._roles[position] = argument

    def _own_columns(self, table: Table) -> list[int]:
        """The columns of a table that was passed as an argument, without its sample ids."""
        positions = list(range(table.frame.shape[1]))
        if len(positions) < 2:
            return positions
        labels = row_labels(table, self._options.id_column)
        ids = {found.position for found in labels if found.kind != "guess"}
        return [position for position in positions if position not in ids]

    def columns(self, role: str, value: Any, *, patterns: bool = False) -> list[Column]:
        """The columns that an argument names, or holds."""
        if patterns and _are_names(value) and not names_a_file(value):
            table = self._samples(role, value)
            positions = select_columns(table, _terms(value, table), self._used.get(table, ()))[0]
        elif isinstance(value, str) and not patterns:
            table = self._samples(role, value)
            positions = [table.find(name) for name in split_names(value, table) or [value]]
        elif (
            _are_names(value)
            and not patterns
            and (samples := self._data or self._own_samples)
            and (len(value) != len(samples.frame) or all(map(samples.has, value)))
        ):
            table = self._samples(role, value)
            positions = [table.find(name) for name in value]
        else:
            table = as_table(value, role, self._options)
            positions = self._own_columns(table)
        self._register(role, table, positions)
        if not table.is_bare:
            return [Column(table, position, table.names[position]) for position in positions]
        numbered = len(positions) > 1
        return [Column(table, at, f"{role}{at + 1}" if numbered else role) for at in positions]

    def column(self, role: str, value: Any) -> Column:
        found = self.columns(role, value)
        if len(found) != 1:
            raise InputError(
                f"The {role} must be one column, with a value for each sample; got "
                f"{len(found)} columns."
                + " Only family='cox' takes two, the time and the event."
                * (role == "outcome")
            )
        return found[0]

    def survival_columns(self, value: Any) -> dict[str, Column]:
        """By their roles: two or three names or vectors, or a table of so many columns."""
        roles = ("entry", "outcome", "event")
        if isinstance(value, list | tuple) and len(value) in (2, 3):
            return {r: self.column(r, v) for r, v in zip(roles[-len(value) :], value, strict=True)}
        found = self.columns("outcome", value)
        if len(found) not in (2, 3):
            raise InputError(
                "family='cox' needs a time and an event: outcome=('time', 'event') "
                f"(--outcome time,event), with any entry first. Got {count(len(found), 'column')}."
            )
        self._table_of |= dict.fromkeys(roles[-len(found) :], self._table_of["outcome"])
        return dict(zip(roles[-len(found) :], found, strict=True))

    def covariates(self, argument: str, value: Any) -> Covariates:
        """Column names and formulas, or the values themselves."""
        value = _listed_if_columns(value, self._data)
        if value is None or (isinstance(value, list | tuple | str) and not value):
            return Covariates()
        # Without a table to look them up in, a string for each sample is a column of categories.
        has_table = self._data or self._own_samples
        if _are_names(value) and (
            has_table or isinstance(value, str) or len(value) != len(self._mediators.frame)
        ):
            table = self._samples(argument, value)
            covariates = covariates_by_name(table, _terms(value, table))
            self._register(argument, table, sorted(covariates.positions))
            return covariates
        table = as_table(value, argument, self._options)
        if not (positions := self._own_columns(table)):
            return Covariates()
        self._register(argument, table, positions)
        names = [f"c{place + 1}" if table.is_bare else table.names[place] for place in positions]
        columns = (Column(table, *pair) for pair in zip(positions, names, strict=True))
        return Covariates([column.read("covariate") for column in columns])

    def _part(self, table: Table, tables: Sequence[Table]) -> Part:
        """A namesake of a column of the samples' table may be an id, whatever it is called."""
        others = {
            name.strip().casefold()
            for other in tables
            if other is not table and self._data in (table, other)
            for name in at_the_ends(other.names)
        }
        namesakes = [
            position
            for position in at_the_ends(range(len(table.names)))
            if table.names[position].strip().casefold() in others
        ]
        used = self._used.get(table, ())
        labels = row_labels(table, self._options.id_column, used, namesakes)
        return Part(table.source, len(table.frame), labels)

    def _mediator_part(self, rows: Part, orientation: Orientation | None) -> Part:
        """What may identify the samples of a separate table of mediators."""
        table = self._mediators
        header = header_labels(table, rows.labels)
        if orientation == "rows":
            ids = [replace(labels, kind="id") for labels in header]
            size = table.frame.shape[1] - sum(labels.position is not None for labels in rows.labels)
            return Part(table.source, size, ids)
        return (
            rows if orientation or table.annotations else replace(rows, labels=rows.labels + header)
        )

    def _require_id_column(self, tables: Sequence[Table]) -> None:
        name = self._options.id_column
        if name is not None and not any(t.has(name) or t.frame.index.name == name for t in tables):
            tables[0].find(name)

    def _require_coded_columns(self, tables: Sequence[Table], mediators: Mediators) -> None:
        if names := set(self._options.codes.by_name) - {MEDIATORS}:
            known = [*mediators.names, *(name for table in tables for name in table.names)]
            for name in names - {*map(folded, known), *self._table_of}:
                raise InputError(
                    f"missing_values names {name!r}, which is no column."
                    f"{suggestion(name, [MEDIATORS, *known])}"
                )

    def line_up(
        self, variables: Variables, matching: Matching
    ) -> tuple[Variables, Mediators, list[str]]:
        """The variables and mediators of the samples that every table has, and notes."""
        table = self._mediators
        orientation = None if table.annotations else self._layout.mediators_in
        leading = [self._data] if self._data else []
        tables = list(dict.fromkeys([*leading, *self._table_of.values(), table]))
        self._require_id_column(tables)
        parts = {each: self._part(each, tables) for each in tables}
        own_labels = parts[table].labels
        if self._selection is None:
            parts[table] = self._mediator_part(parts[table], orientation)
        elif orientation == "rows":
            raise InputError("mediators_in='rows' needs the mediators in a table of their own.")
        alignment = align(
            list(parts.values()),
            matching,
            first_leads=bool(leading),
            may_repeat="clusters" in variables.single,
        )

        def rows(argument: str) -> np.ndarray:
            return alignment.rows[parts[self._table_of.get(argument.partition(" ")[0], table)]]

        ids = pd.Index(rows("exposure") + 1) if alignment.ids is None else alignment.ids
        aligned = variables.gather(ids, rows)
        mediators, notes = self._take_mediators(parts[table], own_labels, alignment, orientation)
        self._require_coded_columns(tables, mediators)
        mediators = without_codes(mediators, self._options.codes)
        read = [note for each in tables for note in each.notes]
        return aligned, mediators, [*read, *alignment.notes, *notes]

    def _take_mediators(
        self, part: Part, labels: list[Labels], alignment: Alignment, where: Orientation | None
    ) -> tuple[Mediators, list[str]]:
        table, rows, matched = self._mediators, alignment.rows[part], alignment.matched_by.get(part)
        exclude = self._layout.exclude
        excluded = set() if exclude is None else excluded_columns(table, _terms(exclude, table))
        if where == "rows" or (matched and matched.are_header):
            if excluded:
                raise InputError(
                    f"exclude names columns, and {table.source} has mediators in rows."
                )
            if matched is None or not matched.are_header:
                rows = np.array(sample_columns(table, {one.position for one in labels}))[rows]
            note = f"Read {table.source} with a row for each mediator and a column for each sample."
            return mediators_in_rows(table, labels, rows), [note]
        ids = [found for found in labels if found.kind != "guess" or found is matched]
        if self._selection is None:
            described = set(map(folded, self._data.names)) if self._data else set()
            skipped = {found.position for found in ids} | excluded
            positions, notes = measurement_columns(table, skipped, described)
            if spare := [table.names[f.position or 0] for f in ids if f.name and f is not matched]:
                notes.append(f"Took {listing(spare)} in {table.source} as ids, not as mediators.")
        else:
            taken = self._used.get(table, set()).union(
                self._cluster_columns.get(table, ()),
                (found.position for found in ids if found.position is not None),
            )
            positions, notes = select_columns(table, _terms(self._selection, table), taken)
            positions = [position for position in positions if position not in excluded]
        return mediators_in_columns(table, positions, rows), notes
