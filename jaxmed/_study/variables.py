"""Exposure, outcome and covariates: each column as numbers or as categories."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing, suggestion
from jaxmed._study.cells import CODE, MISSING_CELLS, as_seen, folded, is_number_like
from jaxmed._study.column_names import GROUP_NAME
from jaxmed._study.dates import are_dates, as_days
from jaxmed._study.sentinels import refuse_sentinels
from jaxmed._study.table import Table, as_text
from jaxmed.errors import InputError

# More distinct numbers than this among text are measurements, not levels such as 1, 2, "3+".
MOST_NUMERIC_LEVELS = 5
FEWEST_BARCODE_DIGITS = 6


@dataclass(frozen=True, eq=False)
class Variable:
    """A named column: float64 with NaN where missing, or categorical.

    `aliases` lead from a labelled column's codes to its levels, or from its labels.
    """

    name: str
    values: np.ndarray | pd.Categorical
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_missing(self) -> np.ndarray:
        return np.asarray(pd.isna(self.values))

    def take(self, rows: np.ndarray) -> "Variable":
        values = self.values[rows]
        if isinstance(values, pd.Categorical):
            values = values.remove_unused_categories()
        return replace(self, values=values)


def _levels(values: pd.Series | pd.Index) -> list[str]:
    return [as_seen(cell) for cell in as_text(values)]


def _categories(table: Table, position: int, name: str) -> pd.Categorical:
    column = table.column(position)
    cells = _levels(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = _levels(column.cat.categories)
    elif table.is_numeric[position]:
        levels = _levels(column.sort_values())
    else:
        levels = sorted(set(cells))
    present = set(cells).difference(MISSING_CELLS)
    levels = [level for level in dict.fromkeys(levels) if level in present]
    present -= table.codes.among_levels(name, levels)
    return pd.Categorical(
        [cell if cell in present else None for cell in cells],
        [level for level in levels if level in present],
    )


def _with_value_labels(name: str, codes: pd.Categorical, labels: Mapping[float, str]) -> Variable:
    levels = {code: as_seen(labels.get(float(code), code)) for code in codes.categories}
    uses = Counter(levels.values())
    levels = {c: f"{level} ({c})" if uses[level] > 1 else level for c, level in levels.items()}
    return Variable(name, codes.rename_categories(levels), levels)


def _numbers_are_labels(values: np.ndarray, labels: Mapping[float, str], is_group: bool) -> bool:
    """Whether the numbers are labelled, are named as groups, or are barcodes that samples share."""
    distinct = np.unique(values[~np.isnan(values)])
    if 2 * np.isin(distinct, list(labels)).sum() > len(distinct):
        return True
    if not 2 < len(distinct) <= len(values) / 2 or (distinct % 1).any():
        return False
    extremes = distinct[[0, -1]]
    magnitudes = np.log10(extremes.clip(min=1))
    digits = np.floor(magnitudes) + 1
    # Round amounts, such as brackets of income, are no barcodes.
    are_barcodes = digits[0] >= FEWEST_BARCODE_DIGITS and (distinct % 100).any()
    return is_group or bool(are_barcodes and digits[1] - digits[0] <= (digits[0] > 8) * 2)


def _measurements(table: Table, position: int, name: str, role: str) -> np.ndarray:
    values = table.numbers([position])[:, 0].astype(np.float64)
    values[table.codes.in_numbers(name, values)] = np.nan
    if np.isinf(values).any():
        raise InputError(
            f"{table.locate(int(np.isinf(values).argmax()), position)}: the {role} is infinite. "
            "Correct the value or make it missing."
        )
    return values


def _dates(table: Table, position: int, name: str) -> Variable | None:
    """Dates that many samples share mark batches, and the others count days."""
    if table.frame.dtypes.iloc[position].kind in "biuf":
        return None
    missing = set(table.notation.missing)
    cells = ["" if cell in missing else cell for cell in as_text(table.column(position))]
    if not are_dates([cell for cell in cells if cell]):
        return None
    if 2 * len(set(cells) - {""}) <= len(cells):
        return Variable(name, pd.Categorical([cell or None for cell in cells]))
    return Variable(name, as_days(cells, f"column {name!r} of {table.source}"))


def _holds_categories(table: Table, position: int, remedy: str) -> bool:
    """Tell categories from numbers stored as text, and refuse a column that is a mixture."""
    cells = table.cells(position)
    numbers, is_text = table.notation.parse(cells)
    if not is_text.any():
        # A word that was declared missing may be a level of a column that has no number.
        if np.isnan(numbers).all():
            return True
        return any(CODE.fullmatch(cell) for cell in cells)
    text = [cell for cell, flag in zip(cells, is_text, strict=True) if flag]
    numbers = numbers[~np.isnan(numbers)]
    if (
        len(numbers) >= len(text)
        or len(set(numbers)) > MOST_NUMERIC_LEVELS
        or sum(map(is_number_like, set(text))) > MOST_NUMERIC_LEVELS
    ):
        raise table.not_a_number(int(is_text.argmax()), position, remedy)
    levels = set(map(as_seen, text))
    spellings = Counter(map(folded, levels))
    if alike := sorted(level for level in levels if spellings[folded(level)] > 1):
        raise InputError(
            f"Column {table.names[position]!r} of {table.source} has levels that differ only in "
            f"letter case: {listing(alike)}. Spell each level one way.{remedy}"
        )
    return True


def read_variable(
    table: Table,
    position: int,
    name: str,
    *,
    role: str,
    as_categories: bool = False,
    is_computed_with: bool = False,
) -> Variable:
    """One column of `table`, in its `role`. Exposures, covariates and moderators may be text.

    Numbers that a formula or a contrast `is_computed_with` stay numbers, whatever they look like.
    """
    dtype, labels = table.frame.dtypes.iloc[position], table.value_labels.get(position, {})
    may_have_levels = role in ("exposure", "covariate", "moderator") and not as_categories
    if role == "covariate" and may_have_levels and (dates := _dates(table, position, name)):
        return dates
    if dtype.kind in "mMc" and not as_categories:
        raise InputError(f"The {role} {name!r} has type {dtype}. Convert it to real numbers.")
    if may_have_levels:
        remedy = f" If these are categories, write C({name})." if role == "covariate" else ""
        as_categories = isinstance(dtype, pd.CategoricalDtype) or (
            not table.is_numeric[position] and _holds_categories(table, position, remedy)
        )
    if not as_categories:
        values = _measurements(table, position, name, role)
        is_group = role == "covariate" and GROUP_NAME.fullmatch(name) is not None
        if is_computed_with or not (
            may_have_levels and _numbers_are_labels(values, labels, is_group)
        ):
            extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])[:, None]
            refuse_sentinels(
                values[:, None], extremes, table.codes.real, lambda i, _: table.locate(i, position)
            )
            return Variable(name, values)
    levels = _categories(table, position, name)
    # 1 is the event whatever it is called.
    says_event = role in ("outcome", "event") and set(levels.categories) <= {"0", "1"}
    if labels and not says_event:
        return _with_value_labels(name, levels, labels)
    return Variable(name, levels, {label: f"{code:g}" for code, label in labels.items()})


def find_level(argument: str, wanted: str, variable: Variable, role: str) -> str:
    """The level that the user named, or its code. Letter case counts only to break a tie."""
    levels, wanted = pd.Categorical(variable.values).categories.tolist(), as_seen(wanted)
    if wanted not in levels:
        wanted = variable.aliases.get(wanted, wanted)
    matches = [level for level in levels if folded(level) == folded(wanted)]
    if not matches:
        raise InputError(
            f"The {argument} {wanted!r} is not a level of the {role} {variable.name!r}, "
            f"which has {listing(levels)}.{suggestion(wanted, levels)}"
        )
    return wanted if wanted in levels else matches[0]
