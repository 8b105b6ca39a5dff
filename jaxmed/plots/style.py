"""What all plots share."""

import io
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch

from jaxmed._results.exposures import require_one_exposure
from jaxmed._results.result import Result
from jaxmed._results.scales import contrast_of, scale_of
from jaxmed.errors import InputError

# Okabe and Ito's colours, without their green and red.
BLUE, ORANGE, PURPLE = "#0072B2", "#E69F00", "#CC79A7"
DARK, GREY, LIGHT = "#222222", "#808080", "#BBBBBB"
WIDTH = 5.4
MOST_POINTS = 5000
GRID = 300
# In a vector file, more points than this are one picture, which keeps the file small.
MOST_VECTOR_POINTS = 500
MOST_NAMED = 8
# In inches, of a line of a name and of the gap between two names.
LINE, GAP = 0.15, 0.07
FINDING, NO_FINDING = "finding", "not a finding"


class Plot(Figure):
    """Shows itself in a notebook. Pyplot does not know it, so it needs no closing."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=110)
        return picture.getvalue()


def new_plot(
    height: float = 3.6, rows: int = 1, columns: int = 1, **layout: Any
) -> tuple[Plot, list[Axes]]:
    figure = Plot((WIDTH, height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **layout).ravel())
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.locator_params(nbins=5)
    return figure, axes


def label(text: object, width: int = 28, most_lines: int = 4) -> str:
    """A user's text, wrapped and never read as mathematics. Too long a one loses its middle."""
    plain = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    lines = textwrap.wrap(plain, width)
    if len(lines) > most_lines:
        tail = width // 3 if most_lines == 1 else width
        lines = [*lines[: most_lines - 1], f"…{plain[1 - tail :]}"]
        if most_lines == 1:
            lines = [plain[: width - tail] + lines[0]]
    return "\n".join(lines).replace("$", r"\$")


def labels(names: Iterable[object], width: int = 28) -> list[str]:
    """Those that shortening would make alike are numbered."""
    texts = pd.Series([label(name, width) for name in names], dtype=object)
    numbers = texts.groupby(texts).cumcount() + 1
    return [
        f"{text}\n({number})" if is_repeated else text
        for text, number, is_repeated in zip(texts, numbers, texts.duplicated(False), strict=True)
    ]


def _heights(texts: Iterable[str]) -> np.ndarray:
    return np.array([GAP + LINE * (text.count("\n") + 1) for text in texts])


def rows_height(names: Iterable[object]) -> float:
    """In inches, of the rows that `name_rows` makes."""
    return float(_heights(labels(names)).sum())


def name_rows(axis: Axes, names: Iterable[object]) -> np.ndarray:
    """Label a row for each name, the first on top, and give their places."""
    texts = labels(names)
    heights = _heights(texts)
    places = heights.cumsum() - heights / 2
    axis.set_yticks(places, texts, fontsize=9)
    axis.set_ylim(heights.sum() + GAP, -GAP)
    return places


def name_points(axis: Axes, names: pd.Index, x: Any, y: Any) -> None:
    """Name the first points, as many as fit, in a column beside the axes. Call it last."""
    room = axis.figure.bbox.height / axis.figure.dpi - 1.2
    texts = labels(names[:MOST_NAMED], 20)
    heights = _heights(texts) / room
    n = int(np.sum(heights.cumsum() <= 1))
    axis.autoscale_view()
    spots = np.column_stack([x, y])[:n]
    wanted = (axis.transScale + axis.transLimits).transform(spots)[:, 1] if n else np.empty(0)
    top, left = 1.0, heights[:n].sum()
    for index in np.argsort(-wanted, kind="stable"):
        # As near its point as the names above and below it allow.
        top = max(min(top, wanted[index] + heights[index] / 2), left)
        place = (1.04, top - heights[index] / 2)
        axis.text(*place, texts[index], transform=axis.transAxes, va="center", fontsize=9)
        line = ConnectionPatch(
            tuple(spots[index]), place, "data", "axes fraction", axesA=axis, color=BLUE, alpha=0.4
        )
        line.set(linewidth=0.6, in_layout=False, clip_on=False)
        axis.add_artist(line)
        top, left = top - heights[index], left - heights[index]


def with_scale(quantity: str, result: Result, table: str = "effects", width: int = 40) -> str:
    """An axis's label, with the unit and the change in the exposure."""
    return f"{quantity}\n{label(f'({scale_of(result, table)}; {contrast_of(result)})', width)}"


def legend(figure: Figure, axis: Axes, columns: int = 2) -> None:
    """Above the axes, where it can cover no point."""
    handles, texts = axis.get_legend_handles_labels()
    if handles:
        figure.legend(
            handles, texts, loc="outside upper center", ncols=columns, frameon=False, fontsize=9
        )


def points(axis: Axes, x: Any, y: Any, **style: Any) -> None:
    """Of many points, only one in each cell of a fine grid, which looks the same."""
    both = np.array([x, y], float)
    both = both[:, np.isfinite(both).all(axis=0)]
    if both.shape[1] > MOST_POINTS:
        cells = (both - both.min(axis=1, keepdims=True)) / (
            np.ptp(both, axis=1, keepdims=True) + 1e-300
        )
        both = both[:, np.unique([GRID + 1, 1] @ (cells * GRID).astype(int), return_index=True)[1]]
    if both.size:
        style = {"linestyle": "", "marker": "o", "markersize": 3, "markeredgewidth": 0, **style}
        axis.plot(*both, rasterized=both.shape[1] > MOST_VECTOR_POINTS, **style)


def analysed(result: Result, plot: str, *columns: str) -> pd.DataFrame:
    """The mediators that were not excluded, if the result has the `columns` that a `plot` needs."""
    require_one_exposure(result)
    table = result.mediators
    if lacking := [name for name in columns if name not in table or table[name].isna().all()]:
        raise InputError(f"The plot {plot!r} needs {lacking[0]}, which this result does not have.")
    return table[table["excluded"] == ""]
