"""Whether a result can be trusted: splits, chains and hidden confounding."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxmed._results.result import Result
from jaxmed._runtime.wording import listing
from jaxmed.errors import InputError
from jaxmed.plots import style

MONITORED = ("indirect", "direct", "tau")
CHAIN_COLOURS = (style.BLUE, style.ORANGE, style.DARK, style.PURPLE)
MOST_TRACED = 500
RANK_BINS = 20


def stability(result: Result, top: int = 12) -> Figure:
    """Each split's indirect effect, and how often the commonest mediators were picked."""
    table = style.analysed(result, "stability", "selection_frequency")
    if len(result.diagnostics) < 2:
        raise InputError("The plot 'stability' needs more than one split.")
    often = table.nlargest(top, "selection_frequency")
    height = style.rows_height(often.index)
    figure, (splits, shares) = style.new_plot(3.1 + height, 2, height_ratios=[1.3, height])
    splits.hist(result.diagnostics["indirect"], bins=20, color=style.ORANGE)
    reported = result.effects.at["indirect", "estimate"]
    splits.axvline(reported, color=style.DARK, linewidth=2, label="reported effect")
    splits.set(xlabel=style.with_scale("Indirect effect in each split", result), ylabel="Splits")
    places, is_finding = style.name_rows(shares, often.index), often["selected"].to_numpy()
    for rows, colour, text in (
        (is_finding, style.BLUE, style.FINDING),
        (~is_finding, style.LIGHT, style.NO_FINDING),
    ):
        if rows.any():
            widths = often["selection_frequency"][rows]
            shares.barh(places[rows], widths, style.LINE, color=colour, label=text)
    shares.set(xlim=(0, 1), xlabel="Share of splits that picked it")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _draws(result: Result, plot: str, quantities: Sequence[str]) -> pd.DataFrame:
    style.analysed(result, plot)
    if "draws" not in result.tables:
        raise InputError(
            f"The plot {plot!r} needs a sampler's draws, which {result.method} has not."
        )
    draws = result.tables["draws"]
    if unknown := [name for name in quantities if name not in draws]:
        raise InputError(
            f"There are no draws of {listing(unknown)}, only of {listing(draws.columns[2:], 30)}."
        )
    return draws


def traces(result: Result, quantities: Sequence[str] = MONITORED) -> Figure:
    """Each chain's draws, in order."""
    draws = _draws(result, "traces", quantities)
    figure, axes = style.new_plot(0.9 + 1.1 * len(quantities), len(quantities), sharex=True)
    for chain, own in draws.groupby("chain"):
        shown = own[:: -(-len(own) // MOST_TRACED)]
        colour = CHAIN_COLOURS[chain % len(CHAIN_COLOURS)]
        for axis, name in zip(axes, quantities, strict=True):
            axis.plot(
                shown["draw"], shown[name], color=colour, linewidth=0.5, label=f"chain {chain + 1}"
            )
            axis.set_ylabel(name)
    axes[-1].set_xlabel("Draw")
    style.legend(figure, axes[0], 4)
    return figure


def ranks(result: Result, quantities: Sequence[str] = MONITORED) -> Figure:
    """Each chain's ranks among all draws. Chains that agree have flat histograms."""
    draws = _draws(result, "ranks", quantities)
    n_chains, edges = draws["chain"].nunique(), np.linspace(0, 1, RANK_BINS + 1)
    figure, axes = style.new_plot(1 + 0.45 * n_chains, 1, len(quantities), sharey=True)
    for axis, name in zip(axes, quantities, strict=True):
        counts = [
            np.histogram(own, edges)[0]
            for _, own in draws[name].rank(pct=True).groupby(draws["chain"])
        ]
        unit = 0.9 / np.max(counts)
        for chain, own in enumerate(counts):
            axis.stairs(chain + own * unit, edges, baseline=chain, fill=True, color=style.BLUE)
            axis.axhline(chain + own.mean() * unit, color=style.ORANGE, linewidth=1)
        axis.set(title=name, xticks=[], xlabel="Rank")
    axes[0].set_yticks(np.arange(n_chains) + 0.4, [f"chain {k + 1}" for k in range(n_chains)])
    return figure


def sensitivity(result: Result, mediator: str | None = None) -> Figure:
    """The indirect effect, or a `mediator`'s contribution, under hidden confounding."""
    curve = result.sensitivity_curve(mediator, np.linspace(-0.8, 0.8, 81))
    if curve["estimate"].isna().all():
        raise InputError("The plot 'sensitivity' needs an indirect effect, or a mediator's name.")
    figure, (axis,) = style.new_plot(3.2)
    axis.axhline(0, color=style.GREY, linewidth=1)
    axis.axvline(0, color=style.LIGHT, linewidth=1)
    axis.fill_between(
        curve.index, curve["lower"], curve["upper"], color=style.BLUE, alpha=0.2, linewidth=0
    )
    axis.plot(curve["estimate"], color=style.BLUE)
    quantity = "Indirect effect" if mediator is None else style.label(mediator, most_lines=2)
    axis.set_xlabel("rho: correlation of the errors, from a hidden cause")
    axis.set_ylabel(style.with_scale(quantity, result, width=30))
    return figure
