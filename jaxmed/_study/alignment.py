"""Matching the samples of several inputs: by id where they have ids, else by position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.labels import Labels, natural_order
from jaxmed.errors import InputError

Pair = tuple[Labels, Labels]
MatchBy = Literal["id", "order"]
MAX_UNMATCHED = 0.2


class Matching(NamedTuple):
    """The user's choices. `max_unmatched` is a share of the table with fewer ids."""

    by: MatchBy = "id"
    max_unmatched: float = MAX_UNMATCHED


@dataclass(frozen=True, eq=False)
class Part:
    """One input: its name in messages, how many samples it has, and what may identify them."""

    source: str
    size: int
    labels: list[Labels]

    def of_kind(self, *kinds: str) -> list[Labels]:
        return [labels for labels in self.labels if labels.kind in kinds]

    def respelt(self) -> "Part":
        return replace(self, labels=[labels.respelt for labels in self.labels])


class Alignment(NamedTuple):
    """For each part, where the study's samples are in it and which labels matched them."""

    rows: dict[Part, np.ndarray]
    matched_by: dict[Part, Labels]
    ids: pd.Index | None
    notes: list[str]


def _overlap(pair: Pair) -> int:
    return len(pair[0].distinct & pair[1].distinct)


def _are_nested(pair: Pair) -> bool:
    return _overlap(pair) == min(len(pair[0].distinct), len(pair[1].distinct))


def _rows(pair: Pair) -> np.ndarray:
    """For each of the first labels, its place among the second, or -1."""
    if pair[0].values.equals(pair[1].values):
        return np.arange(len(pair[0].values))
    places = {label: place for place, label in enumerate(pair[1].values.tolist()) if label}
    return np.array([places.get(label, -1) for label in pair[0].values.tolist()], dtype=np.intp)


def _are_namesakes(pair: Pair) -> bool:
    return bool(pair[0].name) and pair[0].name == pair[1].name


def _is_credible(pair: Pair) -> bool:
    """Whether the labels that two parts share show them to be ids."""
    if _are_namesakes(pair) or (
        pair[0].kind == "id" and (pair[1].kind == "id" or pair[1].are_header)
    ):
        return _overlap(pair) > 0
    return 2 * _overlap(pair) > min(len(pair[0].values), len(pair[1].values))


def _match_names(anchor: Part, other: Part) -> Pair | None:
    """The pair of id columns that agree best, if both parts have ids."""
    tried = [(a, b) for a in anchor.of_kind("id", "guess") for b in other.of_kind("id", "guess")]
    pairs = sorted(filter(_is_credible, tried), key=_overlap, reverse=True)
    if not pairs:
        return None
    best, *rivals = pairs
    is_guesswork = best[0].kind == best[1].kind == "guess" and not best[1].are_header
    if is_guesswork and not (_are_namesakes(best) or _are_nested(best)):
        raise InputError(
            f"{best[0].where} and {best[1].where} share most of their values, but may not be "
            "sample ids. Give the ids one name in both tables, such as 'id'."
        )
    for rival in rivals:
        if 2 * _overlap(rival) <= _overlap(best):
            break
        if rival[1].are_header != best[1].are_header:
            raise InputError(
                f"Both the rows and the columns of {other.source} carry the sample ids. Say where "
                f"the mediators are: {option('mediators_in', 'columns')} or 'rows'."
            )
        best_rows, rival_rows = _rows(best), _rows(rival)
        in_both = (best_rows >= 0) & (rival_rows >= 0)
        is_unique = all(labels.values.is_unique for labels in rival)
        if is_unique and (best_rows != rival_rows)[in_both].any():
            raise InputError(
                f"Samples can be matched in two ways: {best[0].where} with {best[1].where}, or "
                f"{rival[0].where} with {rival[1].where}. Choose with id_column= (--id-column)."
            )
    return best


def _unclear_order(pair: Pair) -> InputError:
    return InputError(
        f"{pair[0].where} and {pair[1].where} number the samples in different orders, so it is "
        "unclear whether to match by number or by position. Give both a column or a named index "
        "of sample ids, or put them in the same order."
    )


def _require_order_to_be_safe(anchor: Part, other: Part) -> None:
    """Rows are paired by position only if the labels agree with that, or one part has no ids."""
    pairs = list(product(anchor.respelt().labels, other.labels))
    agree = False
    for first, given in pairs:
        if len(first.filled) != len(given.filled):
            continue
        second = given.respelt
        if first.distinct == second.distinct and first.filled != second.filled:
            raise _unclear_order((first, second))
        agree |= first.look_like_ids and first.filled == second.filled
    ids = [[labels for labels in part.labels if labels.look_like_ids] for part in (anchor, other)]
    if all(ids) and not agree:
        headers = [labels for labels in other.labels if labels.are_header and labels not in ids[1]]
        shown = (ids[0][0], ids[1][0], *headers)
        raise InputError(
            "No sample id is in both tables, or too few: "
            f"{'; '.join(f'{side.where} has {listing(side.filled, 3)}' for side in shown)}. Spell "
            "the ids alike. If they are elsewhere, name them with id_column= (--id-column). If "
            f"the rows are certainly in the same order, pass {option('match_by', 'order')}."
        )


def _match_numbers(anchor: Part, other: Part) -> Pair | None:
    """Match by unnamed integers, which are ids, the trace of a filter, or just row numbers.

    Every reading that fits is tried. Where they disagree, the user has to say which is meant.
    """
    fitting: list[Pair] = []
    position_fits = False
    for pair in ((a, b) for a in anchor.labels for b in other.labels if not b.are_header):
        numbers = [labels for labels in pair if labels.kind == "number"]
        counting = [labels for labels in numbers if labels.are_counting]
        # Two plain countings say no more than position does, and no one counts ids from 0.
        if len(counting) == 2 or (len(numbers) == 1 and any("0" in c.distinct for c in counting)):
            continue
        if not numbers or not _overlap(pair):
            continue
        if _are_nested(pair) or (not counting and 2 * _overlap(pair) > len(pair[0].values)):
            fitting.append(pair)
            position_fits |= bool(counting) and anchor.size == other.size
    readings = {tuple(_rows(pair)) for pair in fitting}
    if position_fits:
        readings.add(tuple(range(anchor.size)))
    if len(readings) > 1:
        raise _unclear_order(fitting[0])
    same_order = anchor.size == other.size and readings == {tuple(range(anchor.size))}
    return fitting[0] if fitting and not same_order else None


def _match(anchor: Part, other: Part) -> Pair | None:
    """By the ids as they stand, unless more of them match once they are respelt."""
    for match in (_match_names, _match_numbers):
        exact = match(anchor, other)
        if exact and _are_nested(exact):
            return exact
        loose = match(anchor.respelt(), other.respelt())
        if loose and (not exact or _overlap(loose) > _overlap(exact)):
            for labels in loose:
                labels.require_one_to_one()
            return loose
        if exact:
            return exact
    return None


def _match_notes(pair: Pair, rows: np.ndarray, max_unmatched: float) -> list[str]:
    """Say what was matched loosely or left out. Refuse if both parts lose many samples."""
    first, second = (labels.as_given for labels in pair)
    only_second = np.setdiff1d(np.arange(int(second.has_corner), len(second.values)), rows)
    unmatched = first.values[rows < 0], second.values[only_second].drop("", errors="ignore")
    # A part that lies wholly within the other is a subsample, and loses nothing.
    lost = min(ids.nunique() for ids in unmatched)
    if (share := lost / (lost + _overlap(pair))) > max_unmatched:
        raise InputError(
            f"Only {count(_overlap(pair), 'sample id')} are in both tables. {first.where} also has "
            f"{listing(unmatched[0], 3)}, and {second.where} has {listing(unmatched[1], 3)}. Spell "
            "the ids alike. If these are other samples, pass "
            f"{option('max_unmatched', math.ceil(100 * share) / 100)}."
        )
    notes = [
        f"Left out {count(len(ids), 'id')} in {here.where} with no match in {there.where}: "
        f"{listing(sorted(ids))}."
        for here, there, ids in zip((first, second), (second, first), unmatched, strict=True)
        if len(ids)
    ]
    spellings = zip(first.values[rows >= 0], second.values[rows[rows >= 0]], strict=True)
    if differing := [both for both in spellings if both[0] != both[1]]:
        notes.append(
            f"Matched {count(len(differing), 'id')} that {first.where} and {second.where} spell "
            f"differently, such as {differing[0][0]!r} and {differing[0][1]!r}."
        )
    return notes


def _own_ids(part: Part) -> Labels | None:
    """The ids of a part that was not matched by id."""
    candidates = [labels for labels in part.of_kind("id") if labels.distinct]
    unique = (labels for labels in candidates if labels.values.is_unique)
    return next(unique, candidates[0] if candidates else None)


def align(
    parts: Sequence[Part], matching: Matching, *, first_leads: bool, may_repeat: bool
) -> Alignment:
    """Find the samples that all parts have, sorted by id so that no row order matters.

    With `first_leads`, parts without labels follow the rows of the first part. If ids `may_repeat`,
    several samples can share a row of another part, or two parts can list the same ids in order.
    """
    ranked = [part for part in parts if part.of_kind("id")] or [p for p in parts if p.labels]
    anchor = parts[0] if first_leads or not ranked else ranked[0]
    rows = {part: np.arange(anchor.size) for part in parts}
    matched_by: dict[Part, Labels] = {}
    by_position: list[Part] = []
    notes: list[str] = []
    for part in parts:
        if part is anchor:
            continue
        if matching.by == "id" and (pair := _match(anchor, part)):
            is_same_order = pair[0].values.equals(pair[1].values)
            pair[0].as_given.require_valid(may_repeat=may_repeat)
            pair[1].as_given.require_valid(may_repeat=may_repeat and is_same_order)
            if is_same_order and not pair[0].values.is_unique:
                notes.append(f"Matched rows with one id to {part.source} by their order.")
            rows[part], matched_by[part] = _rows(pair), pair[1].as_given
            matched_by.setdefault(anchor, pair[0].as_given)
            notes += _match_notes(pair, rows[part], matching.max_unmatched)
            continue
        if matching.by == "id":
            _require_order_to_be_safe(anchor, part)
        if part.size == anchor.size:
            by_position.append(part)
        else:
            raise InputError(
                f"{anchor.source} has {count(anchor.size, 'row')} and {part.source} has "
                f"{part.size:,}. Give them the same length, with a row for each sample, or sample "
                "ids to be matched by. For a matrix with a row for each mediator, pass "
                f"{option('mediators_in', 'rows')}."
            )

    moved = [part for part in parts if (rows[part] != rows[anchor]).any()]
    if by_position and moved and not first_leads:
        raise InputError(
            f"{anchor.source} and {moved[0].source} list the samples differently, and "
            f"{by_position[0].source} has no ids to say which it follows. Give it the same ids."
        )
    for part in (anchor, *by_position):
        if part not in matched_by and (own := _own_ids(part)):
            own.require_valid(may_repeat=may_repeat)
            matched_by[part] = own
    if by_position and (matched_by or first_leads):
        sources = ", ".join(part.source for part in by_position)
        reason = ": they share no ids" if matching.by == "id" else ", as asked"
        notes.append(f"Matched {sources} to {anchor.source} by row order{reason}.")

    notes += [
        f"Values repeat in {labels.where}, but the samples are analysed as independent."
        for labels in anchor.of_kind("id")
        if labels.distinct and not labels.values.is_unique and not may_repeat
    ]

    kept = np.flatnonzero(np.all([places >= 0 for places in rows.values()], axis=0))
    ids = None
    if anchor in matched_by:
        if matched_by[anchor].kind != "number":
            kept = kept[natural_order(matched_by[anchor].values[kept])]
        ids = matched_by[anchor].values[kept]
    return Alignment({part: places[kept] for part, places in rows.items()}, matched_by, ids, notes)
