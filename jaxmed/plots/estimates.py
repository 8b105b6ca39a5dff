"""Effects with their intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmed._results.comparison import Comparison, by_agreement, scales_of
from jaxmed._results.result import Result, ranked
from jaxmed._results.scales import (
    MAIN_EFFECTS,
    contrast_of,
    design_of,
    exposure_label,
    level_of,
    scale_of,
)
from jaxmed._results.summary import with_interval
from jaxmed._runtime.wording import count
from jaxmed.errors import InputError
from jaxmed.plots import style
from jaxmed.plots.style import BLUE, DARK, GREY, LIGHT, analysed, label, legend, name_rows, new_plot

CENTRED: dict[str, Any] = {"ha": "center", "va": "center"}


def effects(result: Result) -> Figure:
    """The assumed causal diagram, with the indirect, direct and total effects."""
    analysed(result, "effects", "contribution")
    figure, (axis,) = new_plot(3.6)
    axis.set(xlim=(0, 1), ylim=(0, 1))
    axis.set_axis_off()
    nodes = {
        (0.14, 0.68): label(result.exposures[0], 14),
        (0.5, 0.94): count(result.study["n_mediators"], "mediator"),
        (0.86, 0.68): label(result.study["outcome"], 14),
    }
    arrows = [(0, 1, BLUE), (1, 2, BLUE), (0, 2, DARK)]
    if covariates := result.study["covariates"]:
        listed = ", ".join(covariates)
        text = label(listed, 40) if len(listed) <= 40 else count(len(covariates), "covariate")
        nodes[0.5, 0.43] = text
        arrows += [(3, end, LIGHT) for end in range(3)]
    frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": DARK}
    boxes = [axis.text(*place, text, bbox=frame, **CENTRED) for place, text in nodes.items()]
    for start, end, colour in reversed(arrows):
        ends = {"patchA": boxes[start].get_bbox_patch(), "patchB": boxes[end].get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": colour, "linewidth": 1 + (start < 3), **ends}
        axis.annotate("", boxes[end].get_position(), boxes[start].get_position(), arrowprops=arrow)
    for name, height in zip(MAIN_EFFECTS, (0.3, 0.225, 0.15), strict=True):
        text = f"{name.capitalize()}: {with_interval(*result.effects.loc[name])}"
        axis.text(0.5, height, text, color=BLUE if name == "indirect" else DARK, **CENTRED)
    scale = f"({scale_of(result)}; {contrast_of(result)}; {level_of(result)} intervals)"
    axis.text(0.5, 0.05, label(scale, 64, 2), color=DARK, fontsize=9, **CENTRED)
    return figure


def _intervals(
    axis: Axes, table: pd.DataFrame, column: str, marked: pd.Series, marks: tuple[str, str]
) -> None:
    places = name_rows(axis, table.index)
    axis.axvline(0, color=LIGHT, linewidth=1)
    for rows, colour, face, text in (
        (marked.to_numpy(), BLUE, BLUE, marks[0]),
        (~marked.to_numpy(), GREY, "white", marks[1]),
    ):
        if rows.any():
            if "lower" in table:
                axis.hlines(places[rows], table["lower"][rows], table["upper"][rows], color=colour)
            dots = (table[column][rows], places[rows], "o")
            axis.plot(*dots, color=colour, markerfacecolor=face, label=text)


def _strongest(result: Result, table: pd.DataFrame, kind: str, top: int) -> Figure:
    shown = ranked(table).head(top)
    figure, (axis,) = new_plot(1.5 + style.rows_height(shown.index))
    _intervals(axis, shown, "contribution", shown["selected"], (style.FINDING, style.NO_FINDING))
    axis.set_xlabel(style.with_scale("Contribution", result, kind))
    legend(figure, axis)
    return figure


def contributions(result: Result, top: int = 15) -> Figure:
    """The mediators with the strongest evidence, and their intervals."""
    return _strongest(result, analysed(result, "contributions", "contribution"), "mediators", top)


def groups(result: Result, top: int = 15) -> Figure:
    """The groups with the strongest evidence, and their intervals."""
    analysed(result, "groups")
    if result.groups is None:
        raise InputError("The plot 'groups' needs groups. Pass groups= to the method.")
    return _strongest(result, result.groups, "groups", top)


def exposures(result: Result) -> Figure:
    """The indirect, direct and total effects of each exposure or level, side by side."""
    names = [exposure_label(result, name) for name in result.exposures]
    each = [result.for_exposure(name).effects for name in result.exposures]
    rows = [name for name in MAIN_EFFECTS if any(pd.notna(t.at[name, "estimate"]) for t in each)]
    if not rows:
        raise InputError("The plot 'exposures' needs effects, which this result does not have.")
    height = 0.9 + len(rows) * (0.4 + style.rows_height(names))
    figure, axes = new_plot(height, len(rows), sharex=True)
    for axis, row in zip(axes, rows, strict=True):
        table = pd.DataFrame([one.loc[row] for one in each]).set_axis(names)
        is_clear = table["lower"] * table["upper"] > 0
        _intervals(axis, table, "estimate", is_clear, ("interval excludes 0", "interval holds 0"))
        axis.set_title(f"{row.capitalize()} effect", fontsize=10, loc="left")
    axes[-1].set_xlabel(label(f"Effect ({scale_of(result)})", 40))
    legend(figure, max(axes, key=lambda axis: len(axis.lines)))
    return figure


def _estimates_by_row(
    result: Result,
    table: pd.DataFrame,
    marked: pd.Series,
    marks: tuple[str, str],
    name: str,
    kind: str = "effects",
) -> Figure:
    figure, (axis,) = new_plot(1.5 + style.rows_height(table.index))
    _intervals(axis, table, "estimate", marked, marks)
    axis.set_xlabel(style.with_scale(name, result, kind))
    legend(figure, axis)
    return figure


def subgroups(result: Result) -> Figure:
    """The indirect effect within each level of the moderator, or at each of its values."""
    analysed(result, "subgroups")
    if "moderation" not in result.tables:
        raise InputError("The plot 'subgroups' needs a moderator. Pass moderator= to the method.")
    table = result.tables["moderation"].xs("indirect", level="effect")
    table = table.add_prefix(f"{design_of(result)['moderator']} ", axis="index")
    marks = ("interval excludes 0", "interval holds 0")
    return _estimates_by_row(
        result, table, table["lower"] * table["upper"] > 0, marks, "Indirect effect"
    )


def forest(result: Result, mediator: str | None = None) -> Figure:
    """The indirect effect, or a `mediator`'s contribution, in each cohort and in all together."""
    analysed(result, "forest")
    if "cohorts" not in result.tables:
        raise InputError("The plot 'forest' needs a result of jaxmed.meta.")
    names = {"fixed": "Fixed effect", "random": "Random effects"}
    if mediator is None:
        each, combined = (
            result.tables[key].xs("indirect", level="effect") for key in ("cohorts", "models")
        )
    else:
        each = result.tables["cohort_mediators"]
        each = each[each.index.get_level_values("mediator") == mediator].droplevel("mediator")
        combined = result.mediators.reindex([mediator]).set_axis([result.settings["model"]])
    if each.dropna(how="all").empty:
        raise InputError("The plot 'forest' needs an indirect effect, or a strong mediator's name.")
    table = pd.concat([each, combined.rename(index=names)]).rename(
        columns={"contribution": "estimate"}
    )
    is_combined = pd.Series(np.arange(len(table)) >= len(each))
    what = (
        ("Indirect effect", "effects")
        if mediator is None
        else (f"Contribution of {label(mediator)}", "mediators")
    )
    return _estimates_by_row(result, table, is_combined, ("combined", "one cohort"), *what)


def agreement(comparison: Comparison, top: int = 20) -> Figure:
    """Each distinct estimate of the indirect effect, and which methods find which mediators."""

    def flat(table: pd.DataFrame) -> pd.DataFrame:
        return table.set_axis(table.index.map(": ".join)) if table.index.nlevels > 1 else table

    estimates, votes = flat(comparison.estimates), comparison.mediators
    votes = flat(by_agreement(votes[votes["n_methods"] > 0]).head(top)).drop(columns="n_methods")
    sizes = [0.2 + style.rows_height(one.index) for one in (estimates, votes) if len(one)] or [1]
    figure, axes = new_plot(2.2 + sum(sizes), len(sizes), height_ratios=sizes)
    if len(estimates):
        marks = ("through all mediators", "through only a part")
        _intervals(axes[0], estimates, "indirect", estimates["through_all"], marks)
        axes[0].set_xlabel(f"Indirect effect\n{label(f'({scales_of(comparison)})', 40)}")
        legend(figure, axes[0])
    if len(votes):
        places = name_rows(axes[-1], votes.index)
        for cells, colour, size in ((votes.to_numpy(), BLUE, 40), (~votes.to_numpy(), LIGHT, 4)):
            rows, columns = np.nonzero(cells)
            axes[-1].scatter(columns, places[rows], size, colour)
        slanted: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        axes[-1].set_xticks(range(votes.shape[1]), votes.columns, fontsize=9, **slanted)
        axes[-1].set(xlim=(-0.5, votes.shape[1] - 0.5), xlabel="A finding of")
    return figure
