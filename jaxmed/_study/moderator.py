"""The variable whose levels or values divide a study into subgroups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing
from jaxmed._study.outcomes import require_variation
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError

FEWEST_IN_A_LEVEL, MOST_LEVELS = 10, 8


class Moderator(NamedTuple):
    """It has `L` columns: itself, or one for each level but the first."""

    name: str
    columns: dict[str, np.ndarray]  # each (n,)
    points: dict[str, np.ndarray]  # each (L,): where effects are estimated, by label


def _of_levels(name: str, values: pd.Categorical) -> Moderator:
    levels = values.categories.tolist()
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"The moderator {name!r} has {len(levels)} levels, and can have at most {MOST_LEVELS}."
            " Merge some, or give it as numbers."
        )
    if rare := [level for level, n in values.value_counts().items() if n < FEWEST_IN_A_LEVEL]:
        raise InputError(
            f"The moderator {name!r} has fewer than {FEWEST_IN_A_LEVEL} samples in"
            f" {listing(rare)}. Merge or leave out rare levels."
        )
    columns = {f"{name}[{level}]": np.asarray(values == level, float) for level in levels[1:]}
    return Moderator(name, columns, dict(zip(levels, np.eye(len(levels))[:, 1:], strict=True)))


def code_moderator(variable: Variable, at: Sequence[float] | None) -> Moderator:
    """By default a numeric one is taken at its mean, and a standard deviation to either side."""
    name, values = variable.name, variable.values
    if isinstance(values, pd.Categorical):
        require_variation("moderator", name, values.codes.astype(float))
        if at is not None:
            raise InputError(f"moderator_values is for a numeric moderator; {name!r} has levels.")
        return _of_levels(name, values)
    require_variation("moderator", name, values)
    low, high = values.min(), values.max()
    if at is None and np.isin(values, (low, high)).all():
        at = [low, high]
    elif at is None:
        around = values.mean() + values.std(ddof=1) * np.array([-1, 0, 1])
        at = [float(f"{value:.4g}") for value in np.clip(around, low, high)]
        at = at if len(set(at)) == len(at) else np.clip(around, low, high).tolist()
    elif min(at) < low or max(at) > high:
        raise InputError(
            f"moderator_values must lie within the values of {name!r}, from {low:g} to {high:g}."
        )
    return Moderator(name, {name: values}, {f"{value:.10g}": np.array([value]) for value in at})
