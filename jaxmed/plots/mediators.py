"""Plots with a point for every mediator."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from jaxmed._results.result import Result, ranked
from jaxmed._results.scales import contrast_of, scale_of
from jaxmed._study.labels import natural_order
from jaxmed.plots.style import (
    BLUE,
    DARK,
    FINDING,
    GREY,
    LIGHT,
    NO_FINDING,
    ORANGE,
    PURPLE,
    analysed,
    label,
    legend,
    name_points,
    new_plot,
    points,
)

SELECTED = {"color": BLUE, "marker": "D", "markersize": 5, "label": FINDING}
MINUS_LOG_P = "\N{MINUS SIGN}log₁₀ p"
# Of the axis, between two labels of chromosomes.
LEAST_LABEL_GAP = 0.026


def paths(result: Result) -> Figure:
    """Each mediator's alpha against its beta, in the user's units."""
    table = analysed(result, "paths", "alpha", "beta")
    figure, (axis,) = new_plot()
    axis.axhline(0, color=LIGHT, linewidth=1)
    axis.axvline(0, color=LIGHT, linewidth=1)
    others, selected = table[~table["selected"]], ranked(table[table["selected"]])
    points(axis, others["alpha"], others["beta"], color=GREY, label=NO_FINDING)
    points(axis, selected["alpha"], selected["beta"], **SELECTED)
    # Mediators in different units can differ by orders of magnitude.
    for name, set_scale, locate in (
        ("alpha", axis.set_xscale, "x"),
        ("beta", axis.set_yscale, "y"),
    ):
        sizes = table[name].abs()[table[name] != 0]
        if len(sizes) > 20 and sizes.quantile(0.95) > 200 * sizes.quantile(0.25):
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(sizes.quantile(0.25))))
            axis.locator_params(locate, numticks=7)  # type: ignore[arg-type]
    of_alpha = label(f"(mediator's units; {contrast_of(result)})", 44)
    of_beta = label(f"({scale_of(result, 'mediators')}; per mediator unit)", 38)
    axis.set_xlabel(f"alpha: exposure to mediator\n{of_alpha}")
    axis.set_ylabel(f"beta: mediator to outcome\n{of_beta}")
    name_points(axis, selected.index, selected["alpha"], selected["beta"])
    legend(figure, axis)
    return figure


def _along_chromosomes(axis: Axes, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Lay the chromosomes end to end. Mediators without a place come last."""
    known = places.notna().all(axis="columns").to_numpy()
    codes, names = pd.factorize(places["chromosome"].where(known, "?"))
    order = natural_order(pd.Index(names).str.replace("?", "~"))
    ranks, positions = np.argsort(order)[codes], places["position"].to_numpy(float, copy=True)
    extent = np.ptp(positions[known]) if known.any() else 1
    positions[~known] = np.linspace(0, extent / 4, np.sum(~known))
    lowest, highest = pd.Series(positions).groupby(ranks).agg(["min", "max"]).to_numpy().T
    spans = highest - lowest + max(0.01 * (highest - lowest).sum(), 1e-9)
    starts = spans.cumsum() - spans
    ticks, last_end = {}, -np.inf
    for centre, name in zip(starts + (highest - lowest) / 2, names[order], strict=True):
        half_width = LEAST_LABEL_GAP * spans.sum() * (len(text := label(name, 6, 1)) + 0.5) / 2
        if centre - half_width > last_end:
            ticks[centre], last_end = text, centre + half_width
    axis.set_xticks(list(ticks), list(ticks.values()), fontsize=8)
    axis.set_xlabel("Chromosome")
    return positions - lowest[ranks] + starts[ranks], ranks % 2 == 1


def _positions(axis: Axes, result: Result, names: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Each mediator's place on the axis, and whether it lies in a shaded stretch."""
    places = result.tables.get("places", pd.DataFrame()).filter(["chromosome", "position"])
    if "chromosome" in places:
        return _along_chromosomes(axis, places.reindex(names))
    axis.set_xlabel("Position" if "position" in places else "Mediator, in input order")
    along = (
        places["position"].reindex(names).to_numpy()
        if "position" in places
        else np.arange(len(names)) + 1
    )
    return along, np.zeros(len(names), bool)


def manhattan(result: Result) -> Figure:
    """PIPs, with any of the permuted outcome, or p-values; along the genome if it was given."""
    has_pips = "pip" in result.mediators
    table = analysed(result, "manhattan", "pip" if has_pips else "log10_p_value")
    figure, (axis,) = new_plot(3.2)
    along, shaded = _positions(axis, result, table.index)
    heights = (table["pip"] if has_pips else -table["log10_p_value"]).to_numpy()
    selected = table["selected"].to_numpy()
    for rows, colour in ((shaded, LIGHT), (~shaded, GREY)):
        points(axis, along[rows & ~selected], heights[rows & ~selected], color=colour)
    if "pip_permuted" in table:
        style = {"marker": "x", "markeredgewidth": 0.8, "color": ORANGE}
        points(axis, along, table["pip_permuted"], label="outcome permuted", **style)
    points(axis, along[selected], heights[selected], **SELECTED)
    axis.set_ylabel("Posterior inclusion probability" if has_pips else MINUS_LOG_P)
    if has_pips:
        axis.set_ylim(-0.03, 1.03)
    named = ranked(table.assign(along=along, height=heights)[selected])
    name_points(axis, named.index, named["along"], named["height"])
    legend(figure, axis)
    return figure


def qq(result: Result, column: str = "p_value") -> Figure:
    """A `column` of p-values against the uniform, with a pointwise 95% band."""
    observed = np.sort(analysed(result, "qq", column)[column].to_numpy())
    figure, (axis,) = new_plot()
    m = len(observed)
    ranks = np.unique(np.geomspace(1, m, 100).round())
    band = -np.log10(special.betaincinv(ranks, m + 1 - ranks, [[0.025], [0.975]]))
    expected = -np.log10((ranks - 0.5) / m)
    axis.fill_between(expected, *band, color=LIGHT, alpha=0.5, linewidth=0, label="95% band")
    axis.plot(expected, expected, color=DARK, linewidth=1)
    points(axis, -np.log10((np.arange(m) + 0.5) / m), -np.log10(observed), color=BLUE, markersize=4)
    axis.set(xlabel=f"Expected {MINUS_LOG_P}", ylabel=f"Observed {MINUS_LOG_P}")
    legend(figure, axis)
    return figure


def four_groups(result: Result) -> Figure:
    """Each mediator's probability of an alpha and of a beta, marked by its likeliest group."""
    styles = {
        "prob_neither": ("neither", GREY, "o", 3),
        "prob_alpha_only": ("alpha only", ORANGE, "s", 5),
        "prob_beta_only": ("beta only", PURPLE, "^", 6),
        "prob_active": ("both", BLUE, "D", 5),
    }
    table = analysed(result, "four_groups", *styles)
    table = table.assign(
        has_alpha=table["prob_active"] + table["prob_alpha_only"],
        has_beta=table["prob_active"] + table["prob_beta_only"],
    )
    figure, (axis,) = new_plot(4)
    likeliest = table[list(styles)].to_numpy().argmax(axis=1)
    for index, (name, colour, marker, size) in enumerate(styles.values()):
        rows = table[likeliest == index]
        points(
            axis,
            rows["has_alpha"],
            rows["has_beta"],
            color=colour,
            marker=marker,
            markersize=size,
            label=f"{name}: {len(rows):,}",
        )
    limits = (-0.04, 1.04)
    axis.set(
        xlim=limits, ylim=limits, xlabel="Probability of an alpha", ylabel="Probability of a beta"
    )
    named = ranked(table[table["selected"]])
    name_points(axis, named.index, named["has_alpha"], named["has_beta"])
    legend(figure, axis)
    return figure
