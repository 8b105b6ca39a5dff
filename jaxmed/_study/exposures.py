"""From exposure columns to the contrasts that are analysed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing, option
from jaxmed._study.variables import Variable, find_level
from jaxmed.errors import InputError

FEWEST_IN_A_LEVEL = 5


class Exposure(NamedTuple):
    """A numeric exposure, or one level of a categorical one against the reference."""

    name: str
    variable: str  # the column that it came from
    values: np.ndarray  # (n,) float64
    span: tuple[float, float] | None  # the two values compared; None for a slope


class Comparison(NamedTuple):
    """What the user asked of one exposure column."""

    reference: str | None = None
    contrast: tuple[float, float] | None = None


def _numeric(
    name: str, values: np.ndarray, contrast: tuple[float, float] | None
) -> tuple[list[Exposure], list[str]]:
    low, high = float(values.min()), float(values.max())
    if contrast is None:
        span = (low, high) if np.isin(values, (low, high)).all() else None
        return [Exposure(name, name, values, span)], []
    start, end = contrast
    note = f"Effects are for a change in {name!r} from {start:g} to {end:g}."
    if min(contrast) < low or max(contrast) > high:
        note += f" That reaches beyond its values, which run from {low:g} to {high:g}."
    return [Exposure(name, name, (values - start) / (end - start), (0.0, 1.0))], [note]


def reference_level(exposure: Variable, comparison: Comparison) -> str:
    if comparison.reference is None:
        return pd.Categorical(exposure.values).categories[0]
    return find_level("reference", comparison.reference, exposure, "exposure")


def code_exposure(exposure: Variable, comparison: Comparison) -> tuple[list[Exposure], list[str]]:
    """One exposure, or one for each level but the reference, and notes on the coding."""
    name, values = exposure.name, exposure.values
    if not isinstance(values, pd.Categorical):
        return _numeric(name, values, comparison.contrast)
    levels = values.categories.tolist()
    if comparison.contrast is not None:
        raise InputError(
            f"contrast is for a numeric exposure, and {name!r} has levels ({listing(levels)}). "
            f"Choose the level that the others are compared with by {option('reference')}."
        )
    reference = reference_level(exposure, comparison)
    others = [level for level in levels if level != reference] or [reference]
    rare = [level for level, size in values.value_counts().items() if size < FEWEST_IN_A_LEVEL]
    if len(others) > 1 and rare:
        raise InputError(
            f"The exposure {name!r} has {len(levels)} levels, and {listing(rare)} "
            f"{'has' if len(rare) == 1 else 'have'} fewer than {FEWEST_IN_A_LEVEL} samples. Merge "
            "or leave out rare levels, or give a numeric column and no reference level."
        )
    note = (
        f"The exposure {name!r} is coded 1 for {others[0]!r} and 0 for the reference level "
        f"{reference!r}."
        if len(others) == 1
        else f"Each other level of {name!r} is compared with the reference level {reference!r}."
    )
    names = [name] if len(others) == 1 else [f"{name}[{level}]" for level in others]
    return [
        Exposure(label, name, np.asarray(values == level, dtype=np.float64), (0.0, 1.0))
        for label, level in zip(names, others, strict=True)
    ], [note]
