"""Which cells of a table are the mediators, and what they are called."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from jaxmed._runtime.blocks import copy_of, tiles
from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.cells import folded, is_number_like
from jaxmed._study.column_names import BOOKKEEPING_NAME
from jaxmed._study.dates import are_dates
from jaxmed._study.labels import Labels
from jaxmed._study.missing_codes import MissingCodes
from jaxmed._study.sentinels import among
from jaxmed._study.table import ANSWERS, Table, as_text, at_the_ends
from jaxmed.errors import InputError

Term = str | re.Pattern[str]
FEWEST_SERIAL_NUMBERS = 10


@dataclass(frozen=True, eq=False)
class Mediators:
    """`values[rows]` are the study's samples. They are not copied out until that is needed.

    `is_ours` says that `values` were read from a file, and so may be overwritten.
    """

    values: np.ndarray
    rows: np.ndarray
    names: list[str]
    notes: list[str]
    is_ours: bool
    real_values: tuple[float, ...] = ()


def _expand(table: Table, term: Term) -> list[int]:
    """The columns in a range `first:last`, or that match a pattern such as `cg*`."""
    if isinstance(term, str):
        for colon in re.finditer(":", term):
            ends = term[: colon.start()], term[colon.end() :]
            if all(map(table.has, ends)):
                first, last = sorted(map(table.find, ends))
                return list(range(first, last + 1))
        if not re.search(r"[*?\[]", term):
            # Raises, and offers the near match of a name or of a range's end.
            return [
                table.find(name) for name in (term.split(":") if term.count(":") == 1 else [term])
            ]
    pattern = re.compile("^" + fnmatch.translate(term), re.I) if isinstance(term, str) else term
    positions = [position for position, name in enumerate(table.names) if pattern.search(name)]
    if not positions:
        raise InputError(
            f"No column of {table.source} matches the pattern "
            f"{getattr(term, 'pattern', term)!r}. Its columns are {listing(table.names, 12)}."
        )
    return positions


def _as_whole_numbers(table: Table, position: int) -> np.ndarray | None:
    if table.is_numeric[position]:
        numbers = table.column(position).to_numpy(float, na_value=np.nan)
    else:
        numbers = table.notation.parse(table.cells(position))[0]
    numbers = numbers[np.isfinite(numbers)]
    return numbers if len(numbers) and not (numbers % 1).any() else None


def _are_serial(numbers: np.ndarray) -> bool:
    n = len(numbers)
    return n >= FEWEST_SERIAL_NUMBERS and len(np.unique(numbers)) == n and np.ptp(numbers) < 1.5 * n


def _bookkeeping(table: Table, positions: list[int]) -> set[int]:
    """Whole numbers that count or label samples: by their name, or as a run among measurements."""
    if table.is_bare:
        return set()
    ends = at_the_ends(positions)
    whole = {at: found for at in ends if (found := _as_whole_numbers(table, at)) is not None}
    serial = {at for at, numbers in whole.items() if _are_serial(numbers)}
    named = {at for at in whole if BOOKKEEPING_NAME.fullmatch(table.names[at].strip())}
    # Where many columns are runs, they are ranks.
    return named | (serial if 2 * len(serial - named) < len(ends) else set())


def _describes_samples(table: Table, position: int, described: Collection[str]) -> bool:
    """Whether a column is words that are no mediator. Refuses words that may be one."""
    cells, name = table.cells(position), table.names[position]
    numbers, is_text = table.notation.parse(cells)
    words = {cell.casefold() for cell, flag in zip(cells, is_text, strict=True) if flag}
    if not words or not np.isnan(numbers).all() or any(map(is_number_like, cells)):
        return False
    if folded(name) in described or BOOKKEEPING_NAME.fullmatch(name.strip()):
        return True
    if len(words & ANSWERS.keys()) > 1:
        return False
    if 1 < len(words) <= is_text.sum() / 2 and not are_dates(list(words)):
        raise InputError(
            f"Column {name!r} of {table.source} holds categories ({listing(sorted(words))}). If it "
            f"is a mediator, code it as numbers. If not, pass {option('exclude', name)}."
        )
    return True


def _left_out(table: Table, positions: Iterable[int], reason: str) -> list[str]:
    names = listing((table.names[position] for position in sorted(positions)), 10)
    return [f"Not taken as mediators, since {reason}: {names}."] if names else []


def _matching(table: Table, term: Term) -> list[int]:
    return [table.find(term)] if isinstance(term, str) and table.has(term) else _expand(table, term)


def select_columns(
    table: Table, terms: Iterable[Term], taken: Collection[int]
) -> tuple[list[int], list[str]]:
    """The columns that names, ranges and patterns choose.

    Only its name can choose a `taken` column, or one of bookkeeping.
    """
    chosen: list[int] = []
    skipped: set[int] = set()
    for term in terms:
        positions = _matching(table, term)
        if not (isinstance(term, str) and table.has(term)):
            others = _bookkeeping(table, positions).union(taken).intersection(positions)
            positions, skipped = [at for at in positions if at not in others], skipped | others
        chosen += positions
    notes = _left_out(table, skipped.difference(chosen), "they have another role")
    return list(dict.fromkeys(chosen)), notes


def excluded_columns(table: Table, terms: Iterable[Term]) -> set[int]:
    """The columns that the user's `exclude` names."""
    return {position for term in terms for position in _matching(table, term)}


def measurement_columns(
    table: Table, skipped: Collection[int | None], described: Collection[str] = ()
) -> tuple[list[int], list[str]]:
    """Every column of a table of mediators but the `skipped`, and those that describe the samples.

    `described` are the folded names of the columns of the samples' table.
    """
    positions = [at for at in range(table.frame.shape[1]) if at not in skipped]
    others = _bookkeeping(table, positions) | {
        position
        for position in np.flatnonzero(~table.is_numeric).tolist()
        if position not in skipped
        and not table.is_bare
        and _describes_samples(table, position, described)
    }
    notes = _left_out(table, others, "they label or number the samples")
    return [position for position in positions if position not in others], notes


def sample_columns(table: Table, skipped: Collection[int | None]) -> list[int]:
    """Of a table with a row for each mediator, the columns that hold any number."""
    return [
        position
        for position in range(table.frame.shape[1])
        if position not in skipped
        and (table.is_numeric[position] or not table.notation.parse(table.cells(position))[1].all())
    ]


def without_codes(mediators: Mediators, codes: MissingCodes) -> Mediators:
    """With NaN for the numbers that were declared missing."""
    values, is_ours = mediators.values, mediators.is_ours
    if (numbers := codes.of_mediators) or codes.by_name:
        values, is_ours = values if is_ours else copy_of(values), True
        # In a mediator of zeros and ones, neither is a code.
        is_binary = np.ones(values.shape[1], bool)
        for rows, columns in tiles(values) if {0, 1} & set(numbers) else ():
            tile = values[rows, columns]
            is_binary[columns] &= (among(tile, [0, 1, *numbers]) | np.isnan(tile)).all(axis=0)
        for rows, columns in tiles(values):
            tile = values[rows, columns]
            is_answer = is_binary[columns] & ((tile == 0) | (tile == 1))
            tile[among(tile, numbers) & ~is_answer] = np.nan
        for column, name in enumerate(mediators.names if codes.by_name else ()):
            if own := codes.own_numbers(name):
                values[among(values[:, column], own), column] = np.nan
    return replace(mediators, values=values, is_ours=is_ours, real_values=codes.real)


def checked_names(names: list[str]) -> tuple[list[str], list[str]]:
    """Number every use of a repeated name, so that none passes for the only one."""
    names = [name or "unnamed" for name in names]
    taken = set(names)
    if len(taken) == len(names):
        return names, []
    next_number = {name: 1 for name, uses in Counter(names).items() if uses > 1}
    distinct = []
    for name in names:
        new = name
        while name in next_number and new in taken:
            new = f"{name} ({next_number[name]})"
            next_number[name] += 1
        taken.add(new)
        distinct.append(new)
    note = (
        f"Numbered the uses of {count(len(next_number), 'repeated mediator name')} in input "
        f"order, as 'name (1)', 'name (2)': {listing(next_number)}."
    )
    return distinct, [note]


def numbered_names(p: int) -> list[str]:
    return [f"m{number}" for number in range(1, p + 1)]


def mediators_in_columns(table: Table, positions: list[int], rows: np.ndarray) -> Mediators:
    if not positions:
        raise InputError(f"{table.source} has no column of numbers to take as mediators.")
    names = numbered_names(len(positions)) if table.is_bare else [table.names[j] for j in positions]
    return Mediators(
        table.numbers(positions), rows, *checked_names(names), table.matrix is not None
    )


def row_names(table: Table, labels: Iterable[Labels], samples: set[int]) -> list[str]:
    """The likeliest names: ids before guesses before numbers, and columns before the index."""
    usable = [found for found in labels if found.position not in samples]
    usable.sort(key=lambda f: (("id", "guess", "number").index(f.kind), f.position is None))
    for found in usable:
        if found.position is not None:
            return found.values.tolist()
        if found.kind == "id" or not found.are_counting:
            pairs = zip(table.frame.index.tolist(), found.values, strict=True)
            return [name if isinstance(name, str) else text for name, text in pairs]
    return numbered_names(len(table.frame)) if 0 in samples else as_text(table.column(0))


def mediators_in_rows(table: Table, labels: Iterable[Labels], samples: np.ndarray) -> Mediators:
    """`samples` are the columns to take, and `labels` what may name the rows."""
    positions, rows = np.unique(samples, return_inverse=True)
    names = row_names(table, labels, set(positions.tolist()))
    return Mediators(
        table.numbers(positions).T, rows, *checked_names(names), table.matrix is not None
    )
