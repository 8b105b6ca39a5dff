"""Continuous, binary, count and survival outcomes as numbers."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.design import is_constant
from jaxmed._study.variables import Variable, find_level
from jaxmed.errors import InputError

Family = Literal["gaussian", "binomial", "poisson", "cox"]

# Only these levels say for themselves which is the event: 1 and 2 are used both ways round.
EVENT_WORDS = {"1", "true", "yes", "y", "case", "dead", "died", "deceased", "event"}
OTHER_WORDS = {"0", "false", "no", "n", "control", "alive", "living", "censored"}


class Outcome(NamedTuple):
    name: str
    values: np.ndarray  # (n,) measurements, 1 for a case, or times
    event: np.ndarray | None  # (n,) 1 where a time ends in the event
    notes: list[str]
    level: str | None = None  # that marks a case or an event
    entry: np.ndarray | None = None  # (n,) the time from which a sample is at risk
    offset: np.ndarray | None = None  # (n,) added to the log of a count's mean


def require_variation(role: str, name: str, values: np.ndarray) -> None:
    if is_constant(values):
        raise InputError(
            f"The {role} {name!r} is constant in the {len(values):,} samples analysed, so no "
            "effect can be estimated. Check that it is the right column."
        )


def _events(variable: Variable, event_level: str | None, role: str) -> tuple[np.ndarray, str]:
    """1 for an event and 0 otherwise, and the level that was taken for the event."""
    levels = pd.Categorical(variable.values).categories.tolist()
    if event_level is not None:
        level = find_level("event_level", event_level, variable, role)
    else:
        events = [level for level in levels if level.casefold() not in OTHER_WORDS]
        if not events:
            raise InputError(f"The {role} {variable.name!r} has no event: all are {levels[0]!r}.")
        if len(events) > 1 or events[0].casefold() not in EVENT_WORDS:
            raise InputError(
                f"The {role} {variable.name!r} has the values {listing(levels)}, and it is not "
                f"clear which is the event. Name it with {option('event_level')}."
            )
        level = events[0]
    return np.asarray(variable.values == level, dtype=np.float64), level


def _binary(outcome: Variable, event_level: str | None) -> Outcome:
    levels = pd.Categorical(outcome.values).categories
    if len(levels) > 2:
        raise InputError(
            f"family='binomial' needs an outcome with two values, and {outcome.name!r} has "
            f"{len(levels):,} ({listing(levels)}). Recode it, or use family='gaussian'."
        )
    cases, level = _events(outcome, event_level, "outcome")
    note = (
        f"The outcome has {count(int(cases.sum()), 'case')}, where {outcome.name!r} is {level!r}."
    )
    return Outcome(outcome.name, cases, None, [note], level)


def _survival(time: Variable, event: Variable, event_level: str | None) -> Outcome:
    times = np.asarray(time.values)
    if times.min() < 0:
        raise InputError(f"The time {time.name!r} has negative values, down to {times.min():g}.")
    if np.isin(times, (0, 1)).all():
        raise InputError(
            f"The time {time.name!r} is always 0 or 1. Give the time first, and then the event."
        )
    events, level = _events(event, event_level, "event")
    note = (
        f"The outcome has {count(int(events.sum()), 'event')}, where {event.name!r} is {level!r}; "
        "the other times are censored."
    )
    return Outcome(time.name, times, events, [note], level)


def _with_entry(outcome: Outcome, entry: Variable) -> Outcome:
    times = np.asarray(entry.values)
    if n_late := int(np.sum(times >= outcome.values)):
        raise InputError(
            f"The entry {entry.name!r} is not before the time {outcome.name!r} in"
            f" {count(n_late, 'sample')}. Give entry, time and event in that order, with both times"
            " on one scale, and remove samples that were never at risk."
        )
    note = f"Each sample is at risk only after its entry, {entry.name!r}."
    return outcome._replace(entry=times, notes=[*outcome.notes, note])


def _offset(counts: np.ndarray, single: Mapping[str, Variable]) -> tuple[np.ndarray, list[str]]:
    if (given := single.get("person_time", single.get("offset"))) is None:
        return np.zeros(len(counts)), []
    values = np.asarray(given.values)
    if "person_time" in single:
        if values.min() <= 0:
            raise InputError(
                f"The person_time {given.name!r} must be above 0, and falls to {values.min():g}."
                f" If it holds logarithms, pass it as {option('offset')}."
            )
        return np.log(values), [f"The counts are analysed as rates per unit of {given.name!r}."]

    def misfit(offset: np.ndarray) -> float:
        return -counts @ special.log_softmax(offset)

    # Taken as a logarithm, the time itself overstates the differences between samples by far.
    if values.min() > 0 and misfit(values) > max(misfit(np.log(values)), misfit(0 * values)) + 10:
        raise InputError(
            f"The offset {given.name!r} is added to the log of the mean count, and does not fit the"
            f" counts as a logarithm. If it is the time at risk, pass {option('person_time')}."
        )
    return values, [f"The offset {given.name!r} is added to the log of the mean count."]


def _counts(outcome: Variable, single: Mapping[str, Variable]) -> Outcome:
    counts = np.asarray(outcome.values)
    if (wrong := counts[(counts < 0) | (counts % 1 != 0)]).size:
        raise InputError(
            f"family='poisson' needs whole numbers from 0, and {outcome.name!r} has {wrong[0]:g}."
            f" For a rate, give its count as the outcome, and pass {option('person_time')}."
        )
    offset, notes = _offset(counts, single)
    return Outcome(outcome.name, counts, None, notes, offset=offset)


def code_outcome(
    single: Mapping[str, Variable], family: Family, event_level: str | None
) -> Outcome:
    """From the variables by their roles."""
    outcome = single["outcome"]
    if family == "cox":
        coded = _survival(outcome, single["event"], event_level)
        coded = _with_entry(coded, single["entry"]) if "entry" in single else coded
    elif family == "poisson":
        coded = _counts(outcome, single)
    elif family == "binomial":
        coded = _binary(outcome, event_level)
    else:
        note = (
            f"The outcome {outcome.name!r} has two values, and is taken as continuous. For log "
            f"odds, pass {option('family', 'binomial')}."
        )
        values = np.asarray(outcome.values)
        coded = Outcome(outcome.name, values, None, [note] * (len(np.unique(values)) == 2))
    require_variation("outcome", coded.name, coded.values)
    return coded
