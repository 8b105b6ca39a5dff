"""The arguments that say how to read a table, and which of its values to compare."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxmed._io.layout import ReadOptions
from jaxmed._runtime.wording import listing, suggestion
from jaxmed._study.cells import folded
from jaxmed._study.exposures import Comparison
from jaxmed._study.missing_codes import MissingCodes
from jaxmed._study.table import as_text
from jaxmed.errors import InputError

Cells = str | float | Sequence[str | float]
MissingValues = Cells | Mapping[str, Cells] | None
READING = ("id_column", "missing_values", "decimal", "encoding")


def _missing_codes(missing_values: MissingValues, real_values: Cells | None) -> MissingCodes:
    if isinstance(missing_values, Mapping):
        entries = [(name, as_cells(codes)) for name, codes in missing_values.items()]
    else:
        entries = [_with_name(cell) for cell in as_cells(missing_values)]
    by_name: dict[str, tuple[str, ...]] = {}
    for name, codes in entries:
        by_name[folded(str(name))] = by_name.get(folded(str(name)), ()) + codes
    try:
        real = tuple(np.array(as_cells(real_values), float).tolist())
    except ValueError as error:
        raise InputError(f"real_values must be numbers, not {real_values!r}.") from error
    return MissingCodes(by_name.pop("", ()), by_name, real)


def _with_name(cell: str) -> tuple[str, tuple[str, ...]]:
    """'age=-9' is a code of one column, but '<=0.1' is a code."""
    name, _, code = cell.partition("=")
    has_name = code and any(map(str.isalnum, name)) and name[-1] not in "<>"
    return (name, (code.strip(),)) if has_name else ("", (cell,))


def reading_options(
    id_column: str | None = None,
    missing_values: MissingValues = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    real_values: Cells | None = None,
) -> ReadOptions:
    return ReadOptions(id_column, _missing_codes(missing_values, real_values), decimal, encoding)


def as_cells(values: Any) -> tuple[str, ...]:
    """One value or several, as a table's cells would be spelt."""
    return () if values is None else tuple(as_text(pd.Series(values, dtype=object)))


def as_level(value: Any) -> str | None:
    return next(iter(as_cells(value)), None)


def _by_name(argument: str, value: Any, names: list[str]) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        if len(names) == 1:
            return {names[0]: value}
        pairs = [item.split("=", 1) for item in value.split(",")] if isinstance(value, str) else []
        if not pairs or min(map(len, pairs)) < 2:
            raise InputError(
                f"With several exposures, {argument} must say which it is for: "
                f"{argument}={{{names[0]!r}: ...}} (--{argument} {names[0]}=...)."
            )
        value = dict(pairs)
    folded = {name.strip().casefold(): name for name in names}
    found = {}
    for key, item in value.items():
        name = key if key in names else folded.get(str(key).strip().casefold())
        if name is None:
            raise InputError(
                f"{argument} names {key!r}, which is not an exposure.{suggestion(str(key), names)} "
                f"The exposures are {listing(names)}."
            )
        found[name] = item
    return found


def _contrast(value: Any) -> tuple[float, float]:
    try:
        start, end = map(float, re.split("[:,]", value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        start = end = np.nan
    if not np.isfinite(end - start) or start == end:
        raise InputError(
            "contrast must be two different numbers, such as (20, 30) (--contrast 20:30), not "
            f"{value!r}. For an exposure with levels, use reference."
        )
    return start, end


def comparisons(names: list[str], reference: Any, contrast: Any) -> dict[str, Comparison]:
    """What is compared, for each of the exposure columns `names`."""
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"Several exposures are named {listing(repeated)}. Rename all but one.")
    if not names:
        raise InputError("The exposure has no column of values.")
    references = _by_name("reference", reference, names)
    contrasts = {name: _contrast(v) for name, v in _by_name("contrast", contrast, names).items()}
    return {name: Comparison(as_level(references.get(name)), contrasts.get(name)) for name in names}
