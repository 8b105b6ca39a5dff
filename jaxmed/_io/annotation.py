"""Reading the mediators' groups and places, and matching them by name."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._io.formats import as_table
from jaxmed._io.layout import ReadOptions
from jaxmed._runtime.wording import count, listing
from jaxmed._study.covariates import split_names
from jaxmed._study.missing_codes import cannot_be_a_value
from jaxmed._study.study import Annotation
from jaxmed._study.table import Table, as_text
from jaxmed._study.variables import read_variable
from jaxmed.errors import InputError

_PLACES = {
    "positions": {1: ["position"], 2: ["chromosome", "position"]},
    "coordinates": {3: ["x", "y", "z"]},
}


class Wanted(NamedTuple):
    """The arguments of `jaxmed.prepare`."""

    annotation: Any
    groups: Any
    group_pattern: str | None
    positions: Any
    coordinates: Any


def _row_names(table: Table, names: pd.Index, used: set[int]) -> pd.Index:
    """The column, or the index, that holds most of the mediators' names."""
    columns = [table.column(at) for at in range(table.frame.shape[1]) if at not in used]
    if not isinstance(table.frame.index, pd.RangeIndex):
        columns.insert(0, table.frame.index)
    best, most = names[:0], 0
    for found in (pd.Index(as_text(column)) for column in columns):
        if (n_matched := names.isin(found).sum()) > most:
            best, most = found, n_matched
        if most == len(names):
            break
    if not most:
        raise InputError(
            f"No column of {table.source} holds the mediators' names, such as {listing(names, 3)}."
            " Add one."
        )
    return best


def _labels(table: Table, position: int) -> np.ndarray:
    found = read_variable(table, position, table.names[position], role="group", as_categories=True)
    return np.asarray(found.values, object)


def _places(table: Table, position: int) -> np.ndarray:
    values = table.numbers([position])[:, 0]
    return np.where(table.codes.in_numbers(table.names[position], values), np.nan, values)


def _place_columns(table: Table, wanted: Wanted) -> dict[str, int]:
    found: dict[str, int] = {}
    for argument, roles in _PLACES.items():
        if (value := getattr(wanted, argument)) is not None:
            columns = split_names(value, table) if isinstance(value, str) else list(value)
            if len(columns) not in roles:
                forms = " or ".join(repr(",".join(form)) for form in roles.values())
                raise InputError(f"{argument} names the columns for {forms}, not {value!r}.")
            found |= zip(roles[len(columns)], map(table.find, columns), strict=True)
    return found


def _from_table(table: Table, wanted: Wanted, names: pd.Index) -> Annotation:
    columns = _place_columns(table, wanted)
    group_column = table.find(wanted.groups) if isinstance(wanted.groups, str) else None
    rows = _row_names(table, names, {*columns.values(), group_column} - {None})  # type: ignore[arg-type]
    rows, groups, places = rows.rename("mediator"), None, None
    if group_column is not None:
        groups = pd.Series(_labels(table, group_column), rows)
    if columns:
        read = {
            r: _labels(table, at) if r == "chromosome" else _places(table, at)
            for r, at in columns.items()
        }
        places = pd.DataFrame(read, rows)[rows.isin(names)]
        places = places[~places.reset_index().duplicated().to_numpy()]
        if places.index.has_duplicates:
            twice = places.index[places.index.duplicated()]
            raise InputError(
                f"{table.source} gives {listing(twice)} several places. Keep one each."
            )
    return Annotation(groups, places)


def _from_pattern(pattern: str, names: pd.Index) -> pd.Series:
    try:
        compiled = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(
            f"group_pattern {pattern!r} is not a regular expression: {error}."
        ) from error
    found = (compiled.search(name) for name in names)
    return pd.Series([match and match[min(compiled.groups, 1)] for match in found], names, object)


def _from_values(groups: Any, names: pd.Index) -> pd.Series:
    if isinstance(groups, Mapping | pd.Series):
        given = pd.Series(groups, dtype=object).explode()
        if not isinstance(pd.Series(groups).index, pd.RangeIndex):
            return pd.Series(as_text(given), as_text(given.index))
    if np.shape(groups) != (len(names),):
        raise InputError(
            f"groups must name a column of annotation=, map mediators to groups, or have a label"
            f" for each of the {len(names):,} mediators."
        )
    return pd.Series(as_text(pd.Series(groups)), names)


def read_annotation(
    wanted: Wanted, mediator_names: list[str], options: ReadOptions
) -> tuple[Annotation, list[str]]:
    """Of the mediators that the study has, and notes."""
    if all(value is None for value in wanted):
        return Annotation(), []
    names, found, notes = pd.Index(mediator_names), Annotation(), []
    names_columns = isinstance(wanted.groups, str) or any(value is not None for value in wanted[3:])
    if names_columns != (wanted.annotation is not None):
        raise InputError(
            "annotation= is a table whose columns groups, positions or coordinates name. Give both."
        )
    if wanted.groups is not None and wanted.group_pattern is not None:
        raise InputError("Give groups or group_pattern, not both.")
    if names_columns:
        # A position of 0, or a group called 9, is no missing measurement.
        general = tuple(filter(cannot_be_a_value, options.codes.general))
        options = replace(options, id_column=None, codes=replace(options.codes, general=general))
        table = as_table(wanted.annotation, "annotation", options)
        found, notes = _from_table(table, wanted, names), list(table.notes)
    if wanted.group_pattern is not None:
        found = found._replace(groups=_from_pattern(wanted.group_pattern, names))
    elif wanted.groups is not None and not isinstance(wanted.groups, str):
        found = found._replace(groups=_from_values(wanted.groups, names))
    if found.groups is None:
        return found, notes
    has_group = found.groups.notna() & (found.groups != "")
    groups = found.groups[has_group & found.groups.index.isin(names)]
    groups = groups[~groups.reset_index().duplicated().to_numpy()].rename_axis("mediator")
    if groups.empty:
        raise InputError(f"No mediator is given a group. Their names are {listing(names, 3)}.")
    labels = pd.Index(groups.unique())
    if len(alike := labels[labels.str.casefold().str.rstrip(".").duplicated(keep=False)]):
        notes.append(f"These are separate groups, though spelled almost alike: {listing(alike)}.")
    if len(alone := names[~names.isin(groups.index)]):
        notes.append(f"No group was given for {count(len(alone), 'mediator')}: {listing(alone)}.")
    return found._replace(groups=groups), notes
