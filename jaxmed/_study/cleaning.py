"""From the mediators as given to the matrix that is analysed."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.blocks import copy_of, take_rows_in_place, tiles
from jaxmed._runtime.wording import count, listing, option
from jaxmed._study import screening
from jaxmed._study.borrowing import borrow_from_neighbours
from jaxmed._study.censoring import abrupt_ends, confirmed, fill_beyond_limits
from jaxmed._study.imputation import FillingModel, impute
from jaxmed._study.labels import SUMMARY_NAME
from jaxmed._study.mediators import Mediators
from jaxmed._study.monotone import monotone_copies
from jaxmed._study.sentinels import refuse_sentinels
from jaxmed.errors import InputError

# A squared correlation that even a coarse or skewed recoding of a variable keeps with it.
RELATED = 0.1
TOTAL = "a total or mean of the others"
NOT_ESTIMABLE = "observed in too few samples to estimate the exposure's effect"


class Bases(NamedTuple):
    mediator_model: FillingModel
    both_models: np.ndarray  # orthonormal, with the intercept first
    outcomes: list[np.ndarray]  # unit residuals from `both_models`; of a time, also its event's
    outcome: np.ndarray  # as it was given
    exposures: list[np.ndarray]

    def moments(self, values: np.ndarray) -> screening.Moments:
        return screening.column_moments(values, self.both_models, self.outcomes)


class CleanMediators(NamedTuple):
    values: np.ndarray
    alpha_se_inflation: np.ndarray
    exclusions: pd.Series
    notes: list[str]
    n_imputed: int = 0


def missing_cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many cells are missing in each row, and in each column."""
    by_row, by_column = (np.zeros(size, dtype=np.intp) for size in values.shape)
    for rows, columns in tiles(values):
        missing = np.isnan(values[rows, columns])
        by_row[rows] += missing.sum(axis=1)
        by_column[columns] += missing.sum(axis=0)
    return by_row, by_column


def _refuse_infinities(values: np.ndarray, names: list[str], ids: pd.Index) -> None:
    for rows, columns in tiles(values):
        # Anything larger overflows when squared and summed.
        too_large = np.abs(values[rows, columns]) > np.float64(1e140)
        if too_large.any():
            row, column = np.argwhere(too_large)[0] + (rows.start, columns.start)
            raise InputError(
                f"The mediator {names[column]!r} is infinite or too large ({values[row, column]}) "
                f"for sample {ids[row]}. Correct the value or make it missing; the logarithm of "
                "zero is a common cause."
            )


def _exclude_recoded_variables(
    values: np.ndarray, moments: screening.Moments, bases: Bases, reasons: np.ndarray
) -> None:
    """Only a column that follows a variable closely, or that has missing cells, is examined."""
    far_from_outcome = moments.along_outcome**2 < RELATED * moments.unexplained
    far_from_design = moments.unexplained > (1 - RELATED) * moments.variation
    for variable, is_far, reason in (
        (bases.outcome, far_from_outcome, screening.COPY_OF_OUTCOME),
        *(
            (exposure, far_from_design, screening.EXPLAINED_BY_DESIGN)
            for exposure in bases.exposures
        ),
    ):
        examined = np.flatnonzero(~is_far & (reasons == ""))
        reasons[monotone_copies(values, examined, variable)] = reason


def _is_total(values: np.ndarray, names: list[str]) -> bool:
    """Whether the last mediator is called a total or a mean of the others, and is one."""
    if len(names) < 3 or not SUMMARY_NAME.fullmatch(names[-1]):
        return False
    sums = np.zeros(len(values))
    for rows, columns in tiles(values[:, :-1]):
        tile = values[rows, columns]
        sums[rows] += np.nansum(tile, axis=1)
    return bool(pd.Series(sums).corr(pd.Series(values[:, -1])) > 0.99)


def _exclusion_notes(names: list[str], reasons: np.ndarray) -> list[str]:
    by_reason = defaultdict(list)
    for column in np.flatnonzero(reasons != ""):
        by_reason[reasons[column].partition(":")[0]].append(names[column])
    return [
        f"Excluded {count(len(excluded), 'mediator')} ({reason}): {listing(sorted(excluded))}."
        for reason, excluded in sorted(by_reason.items())
    ]


def _fill_missing(
    values: np.ndarray, names: list[str], incomplete: np.ndarray, bases: Bases, reasons: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Fill `values` and add to `reasons`, in place. Returns each alpha's inflation, and notes."""
    limits = abrupt_ends(values, incomplete)
    imputed = impute(values, incomplete, bases.mediator_model, bases.outcomes[0])
    reasons[incomplete[imputed.copies_outcome]] = screening.COPY_OF_OUTCOME
    reasons[incomplete[~imputed.is_estimable]] = NOT_ESTIMABLE
    # Screened first, so that no cell borrows from a copy of the outcome.
    screening.screen(values, names, bases.moments(values), reasons)
    if (reasons[incomplete] != "").all():
        return np.ones((bases.mediator_model.exposures.shape[1], len(names))), []
    model = bases.mediator_model
    inflation, neighbours_of = borrow_from_neighbours(values, reasons == "", imputed, model)
    limits = confirmed(values, limits, reasons == "")
    if not len(limits.columns):
        return inflation, []
    neighbours = [neighbours_of(column) for column in limits.columns]
    inflation[:, limits.columns] = fill_beyond_limits(values, limits, neighbours, model)
    shown = listing(sorted(names[column] for column in limits.columns))
    note = (
        f"In {count(len(neighbours), 'mediator')} the missing cells appear to lie beyond a "
        f"detection limit, and were filled there: {shown}."
    )
    return inflation, [note]


def clean_mediators(
    mediators: Mediators,
    bases: Bases,
    ids: pd.Index,
    max_missing: float,
    reasons: np.ndarray | None = None,
) -> CleanMediators:
    """Fill or exclude incomplete mediators, and exclude degenerate ones. Copies at most once.

    Some may have `reasons` to be excluded already.
    """
    values, names = mediators.values, mediators.names
    is_ours = mediators.is_ours
    if not np.array_equal(mediators.rows, np.arange(len(values))):
        take = take_rows_in_place if is_ours and len(mediators.rows) <= len(values) else copy_of
        values, is_ours = take(values, mediators.rows), True
    n, p = values.shape
    reasons = np.full(p, "", dtype=object) if reasons is None else reasons
    inflation = np.ones((bases.mediator_model.exposures.shape[1], p))
    n_missing = np.zeros(p, dtype=np.intp)
    censored: list[str] = []

    moments = bases.moments(values)
    refuse_sentinels(
        values,
        moments.extremes,
        mediators.real_values,
        lambda row, column: f"For sample {ids[row]}, the mediator {names[column]!r}",
    )
    with np.errstate(all="ignore"):
        reasons[-1] = reasons[-1] or TOTAL * _is_total(values, names)
        _exclude_recoded_variables(values, moments, bases, reasons)
    if not np.isfinite(moments.variation).all():
        _refuse_infinities(values, names, ids)
        _, n_missing = missing_cells(values)
        limit = f"more than {100 * max_missing:g}% of" if max_missing else "some"
        reasons[n_missing / n > max_missing] = f"missing in {limit} samples"
        incomplete = np.flatnonzero((n_missing > 0) & (reasons == ""))
        if len(incomplete):
            values, is_ours = values if is_ours else copy_of(values), True
            inflation, censored = _fill_missing(values, names, incomplete, bases, reasons)
            moments = bases.moments(values)
    screening.screen(values, names, moments, reasons)

    notes = _exclusion_notes(names, reasons)
    kept = np.flatnonzero(reasons == "")
    if not len(kept):
        remedy = f" To allow more missing cells, raise {option('max_missing')}." * bool(
            n_missing.any()
        )
        raise InputError(f"No mediator is left to analyse. {' '.join(notes)}{remedy}")
    if filled := int(n_missing[kept].sum()):
        notes.append(
            f"Imputed {count(filled, 'missing cell')} ({filled / (n * len(kept)):.2%} of those "
            f"analysed) in {count(int((n_missing[kept] > 0).sum()), 'mediator')}, from each "
            "mediator's regression on the exposure, the covariates and correlated mediators."
        )
        notes += censored
    if len(kept) < p:
        values = take_rows_in_place(values.T, kept).T if is_ours else copy_of(values, None, kept)
    exclusions = pd.Series(reasons, index=pd.Index(names), dtype=str)
    return CleanMediators(values, inflation[:, kept], exclusions, notes, filled)
