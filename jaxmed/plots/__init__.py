"""Result in, Matplotlib figure out. No plot depends on telling red from green."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from jaxmed._results.result import Result
from jaxmed._runtime.wording import listing, suggestion
from jaxmed.errors import InputError
from jaxmed.plots.checks import ranks, sensitivity, stability, traces
from jaxmed.plots.estimates import (
    agreement,
    contributions,
    effects,
    exposures,
    forest,
    groups,
    subgroups,
)
from jaxmed.plots.mediators import four_groups, manhattan, paths, qq
from jaxmed.plots.space import histograms, slices

__all__ = [
    "agreement",
    "contributions",
    "effects",
    "exposures",
    "forest",
    "four_groups",
    "groups",
    "histograms",
    "manhattan",
    "paths",
    "plot",
    "qq",
    "ranks",
    "sensitivity",
    "slices",
    "stability",
    "subgroups",
    "traces",
]
KINDS: dict[str, Callable[..., Figure]] = {
    name: globals()[name] for name in __all__ if name not in ("agreement", "plot")
}


def plot(result: Result, kind: str, **options: Any) -> Figure:
    """The plot with this name. One that does not apply to the result raises an InputError."""
    if kind not in KINDS:
        raise InputError(
            f"There is no plot {kind!r}.{suggestion(str(kind), KINDS)} The plots are"
            f" {listing(KINDS, len(KINDS))}."
        )
    return KINDS[kind](result, **options)
