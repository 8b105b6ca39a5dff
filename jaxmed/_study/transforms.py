"""Putting the mediators on a scale on which their effects are linear."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._runtime.blocks import TILE_CELLS, copy_of, steps, tiles
from jaxmed._runtime.mapped import Pages
from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.design import project_out
from jaxmed._study.mediators import Mediators
from jaxmed._study.sentinels import refuse_sentinels
from jaxmed.errors import InputError

Transform = Literal["none", "log", "logit", "rank_normal", "log_ratio"]
USUAL_TOTALS = (1, 100, 1e4, 1e6)
# Of the sum of the columns' variances, which is what the rows' sums would have if they were free.
CLOSED_VARIANCE = 0.01
EXAMINED_ROWS, FEWEST_COMPLETE_ROWS = 64, 8
PSEUDO_COUNT = 0.5
LEAST_PRESENCE = 0.1
RARE = f"zero in more than {1 - LEAST_PRESENCE:.0%} of samples"
RESPONSIVE_Z = 2.0
# Blom's, for normal scores.
RANK_OFFSET = 3 / 8


class Transformed(NamedTuple):
    mediators: Mediators
    transform: Transform = "none"
    exclusions: np.ndarray | None = None  # (p,) reasons, or ""
    denominator: np.ndarray | None = None  # (p,) the weights of the logs that a log ratio subtracts


def _constant_total(mediators: Mediators) -> float | None:
    """Of the rows, if they are three or more shares of one whole. Some rows are enough to tell."""
    values, rows = mediators.values, mediators.rows[:: -(-len(mediators.rows) // EXAMINED_ROWS)]
    sums, variance, is_binary, pages = np.zeros(len(rows)), 0.0, True, Pages(values)
    for part in steps(values.shape[1] * (values.shape[1] > 2), TILE_CELLS // len(rows)):
        block = values[rows, part].astype(float)
        if (block < 0).any() or np.isinf(block).any():
            return None
        sums += block.sum(axis=1)
        variance += np.nansum(block.var(axis=0))
        is_binary = is_binary and bool(np.isin(block, (0, 1)).all())
        pages.used(block.shape[1] * len(values))
    sums = sums[~np.isnan(sums)]
    if is_binary or len(sums) < FEWEST_COMPLETE_ROWS:
        return None
    return sums.mean() if sums.var() < CLOSED_VARIANCE * variance else None


def _are_counts(values: np.ndarray) -> bool:
    return not any(np.any(values[tile] % 1 > 0) for tile in tiles(values))


def _choose(mediators: Mediators, wanted: Transform | None) -> tuple[Transform, list[str]]:
    total = None if wanted == "log_ratio" else _constant_total(mediators)
    if total is None:
        return wanted or "none", []
    fact = f"Each sample's mediators sum to about {total:.4g}, so one can rise only if others fall."
    is_usual = np.isclose(total, USUAL_TOTALS, rtol=0.02).any()
    if wanted is None and (is_usual or _are_counts(mediators.values)):
        undo = option("transform", "none")
        return "log_ratio", [f"{fact} They are taken as a composition, unless you pass {undo}."]
    remedy = option("transform", "log_ratio")
    return wanted or "none", [
        f"{fact} They are analysed as free variables, so an unaffected one can appear to mediate."
        f" If they are parts of a whole, pass {remedy}."
    ]


def _require_range(mediators: Mediators, extremes: np.ndarray, transform: str, top: float) -> None:
    if (outside := np.flatnonzero((extremes[0] < 0) | (extremes[1] > top))).size:
        wanted = "shares from 0 to 1" if top == 1 else "values of 0 or more"
        low, high = extremes[:, outside[0]]
        raise InputError(
            f"transform={transform!r} needs {wanted}, and the mediator"
            f" {mediators.names[outside[0]]!r} runs from {low:g} to {high:g}. Check whether the"
            f" mediators are transformed already{', or are percentages' * (top == 1)}."
        )


def _least_positive(block: np.ndarray) -> np.ndarray:
    return np.min(block, axis=0, initial=np.inf, where=block > 0)


def _without_zeros(block: np.ndarray) -> np.ndarray:
    """A zero is taken to lie halfway to the least value that its mediator shows."""
    return np.where(block == 0, np.nan_to_num(_least_positive(block), posinf=1) / 2, block)


def _of_columns(block: np.ndarray, transform: Transform, are_counts: bool) -> np.ndarray:
    if transform == "rank_normal":
        ranks = pd.DataFrame(block).rank()
        return special.ndtri((ranks - RANK_OFFSET) / (ranks.count() + 1 - 2 * RANK_OFFSET))
    if transform == "logit":
        return np.log(_without_zeros(block) / _without_zeros(1 - block))
    return np.log(block + PSEUDO_COUNT if are_counts else _without_zeros(block))


def _denominator(logs: np.ndarray, usable: np.ndarray, basis: np.ndarray, e: int) -> np.ndarray:
    """The parts that respond like the median one to the `e` exposures at the end of `basis`.

    A part that responds differently would lend its change to all the others.
    """
    means = logs @ (usable / usable.sum())
    slopes, errors = np.empty((e, len(usable))), np.empty(len(usable))
    for part in steps(len(usable), TILE_CELLS // len(logs)):
        centred = logs[:, part] - means[:, None]
        slopes[:, part] = basis[:, -e:].T @ centred
        errors[part] = np.linalg.norm(project_out(basis, centred), axis=0)
    errors = np.maximum(errors, 1e-12) / np.sqrt(len(basis) - basis.shape[1])
    usable_slopes = slopes[:, usable]
    deviations = slopes - np.median(usable_slopes, axis=1, keepdims=True)
    gaps = np.abs(deviations).max(axis=0) / errors
    closer_half = np.sort(gaps[usable])[usable.sum() // 2]
    chosen = usable & (gaps <= max(RESPONSIVE_Z, closer_half))
    return chosen / chosen.sum()


def _exclusions_of_parts(values: np.ndarray, names: list[str]) -> np.ndarray:
    present = np.zeros(values.shape[1])
    for rows, columns in tiles(values):
        present[columns] += np.sign(values[rows, columns]).sum(axis=0)
    if (lacking := np.flatnonzero(np.isnan(present))).size:
        raise InputError(
            f"Log ratios need every part, and {listing(names[j] for j in lacking)} has missing"
            " cells. Write 0 for a part that was not seen, or exclude it. If the mediators are no"
            f" composition, pass {option('transform', 'none')}."
        )
    reasons = np.where(present < LEAST_PRESENCE * len(values), RARE, "").astype(object)
    if np.sum(reasons == "") < 3:
        raise InputError("Log ratios need three or more parts that are not nearly always zero.")
    return reasons


def _describe(transform: Transform, are_counts: bool, n_zeros: int) -> str:
    if transform == "rank_normal":
        return "Each mediator was replaced by the normal scores of its ranks, with ties averaged."
    scale = {"log": "natural logarithms", "logit": "logits", "log_ratio": "log ratios"}[transform]
    text = f"The mediators are analysed as {scale}."
    if are_counts:
        return f"{text} They are counts, and {PSEUDO_COUNT} was added to each."
    bounds = "0 or 1" if transform == "logit" else "0"
    moved = f" The {count(n_zeros, 'cell')} at {bounds} moved halfway to the mediator's next value."
    return text + moved * bool(n_zeros)


def transformed(
    mediators: Mediators, wanted: Transform | None, basis: np.ndarray, e: int, ids: pd.Index
) -> tuple[Transformed, list[str]]:
    """`basis` is orthonormal, and ends with the `e` exposures."""
    transform, notes = _choose(mediators, wanted)
    if transform == "none":
        return Transformed(mediators), notes
    values, names = copy_of(mediators.values, mediators.rows), mediators.names
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    refuse_sentinels(
        values,
        extremes,
        mediators.real_values,
        lambda row, column: f"For sample {ids[row]}, the mediator {names[column]!r}",
    )
    if transform != "rank_normal":
        _require_range(mediators, extremes, transform, 1 if transform == "logit" else np.inf)
    exclusions = _exclusions_of_parts(values, names) if transform == "log_ratio" else None
    are_counts = transform in ("log", "log_ratio") and _are_counts(values)
    n_zeros, pages = 0, Pages(values)
    for part in steps(len(names), 8 * TILE_CELLS // len(values)):
        block = values[:, part].astype(float)
        n_zeros += int(np.isin(block, (0, 1) if transform == "logit" else 0).sum())
        values[:, part] = _of_columns(block, transform, are_counts)
        pages.used(block.size)
    notes.append(_describe(transform, are_counts, n_zeros))
    denominator = None
    if exclusions is not None:
        denominator = _denominator(values, exclusions == "", basis, e)
        values -= (values @ denominator)[:, None]
        notes.append(
            f"Each part is divided by the geometric mean of the {np.count_nonzero(denominator):,}"
            " parts that respond to the exposure as the median part does."
        )
    changed = replace(mediators, values=values, rows=np.arange(len(values)), is_ours=True)
    return Transformed(changed, transform, exclusions, denominator), notes
