"""Where the findings of one or two exposures lie (the PS5 paper's Figures 4B and 4C)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxmed._results.overlap import By, detected, each_exposure
from jaxmed._results.result import Result
from jaxmed.errors import InputError
from jaxmed.plots.style import BLUE, DARK, LIGHT, ORANGE, labels, legend, new_plot, points

Results = Result | Sequence[Result] | Mapping[str, Result]
AXES = ["x", "y", "z"]
BINS = 20


def _located(
    results: Results, by: By | None, level: float | None
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Every place, and for each kind of finding its places and style."""
    each = each_exposure(results)
    first = next(iter(each.values()))
    places = first.tables.get("places", pd.DataFrame())
    if "x" not in places or len(each) > 2:
        raise InputError("This plot needs one or two exposures, analysed with coordinates=.")
    by, places = by or ("mediator" if first.groups is None else "group"), places[AXES]
    found = pd.concat(
        {
            text: detected(one, by, level)
            for text, one in zip(labels(each, 16), each.values(), strict=True)
        },
        axis="columns",
        join="inner",
    )
    if by != "mediator":
        members = first.tables["members"]["group"]
        places = places.reindex(members.index).groupby(members.to_numpy()).mean()
    places = places.reindex(found.index).dropna()
    found, styles = found.loc[places.index], [(BLUE, "o"), (ORANGE, "s"), (DARK, "D")]
    kinds = {"findings": found.iloc[:, 0]}
    if len(each) == 2:
        both = found.all(axis="columns")
        kinds = {f"only {name}": own & ~both for name, own in found.items()} | {"both": both}
    return places, [
        {
            "places": places[rows],
            "label": f"{name}: {rows.sum():,}",
            "color": colour,
            "marker": marker,
        }
        for (name, rows), (colour, marker) in zip(kinds.items(), styles, strict=False)
    ]


def histograms(results: Results, by: By | None = None, level: float | None = None) -> Figure:
    """How many findings lie along each coordinate. `by` and `level` are `compare_exposures`'."""
    places, kinds = _located(results, by, level)
    figure, axes = new_plot(4.6, 3)
    for axis, name in zip(axes, AXES, strict=True):
        style = {key: [kind[key] for kind in kinds] for key in ("label", "color")}
        edges = np.histogram_bin_edges(places[name], BINS).tolist()
        axis.hist([kind["places"][name].to_numpy() for kind in kinds], edges, stacked=True, **style)  # type: ignore[arg-type]
        axis.set(xlabel=name, ylabel="Findings", ylim=(0, max(axis.get_ylim()[1], 1)))
        axis.locator_params("y", integer=True)
    legend(figure, axes[0], 3)
    return figure


def slices(
    results: Results, by: By | None = None, level: float | None = None, n_slices: int = 6
) -> Figure:
    """The findings among all places, in `n_slices` layers along z."""
    places, kinds = _located(results, by, level)
    layers = np.array_split(np.unique(places["z"]), min(n_slices, places["z"].nunique()))
    columns = min(len(layers), 3)
    rows = math.ceil(len(layers) / columns)
    figure, axes = new_plot(1.2 + 1.7 * rows, rows, columns, sharex=True, sharey=True)
    for index, (axis, layer) in enumerate(zip(axes, layers, strict=False)):
        points(axis, *places[places["z"].isin(layer)][["x", "y"]].to_numpy().T, color=LIGHT)
        for kind in kinds:
            inside = kind["places"][kind["places"]["z"].isin(layer)]
            style = {
                "color": kind["color"],
                "marker": kind["marker"],
                "label": None if index else kind["label"],
            }
            axis.plot(inside["x"], inside["y"], linestyle="", markersize=5, **style)
        span = f"{layer[0]:.3g}" + f" to {layer[-1]:.3g}" * (len(layer) > 1)
        axis.set_title(f"z = {span}", fontsize=9)
        axis.locator_params(nbins=3)
    for axis in axes[len(layers) :]:
        axis.set_axis_off()
    figure.supxlabel("x", fontsize=10)
    figure.supylabel("y", fontsize=10)
    legend(figure, axes[0], 3)
    return figure
