"""The report's figures, as SVG."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from jaxmed import plots
from jaxmed._results.result import Result
from jaxmed.errors import InputError

# Of the clouds of points within a figure.
DPI = 200
# Text stays text, which an editor can change and a browser draws in any script.
SVG_SETTINGS: dict[Any, str] = {"svg.fonttype": "none", "svg.hashsalt": "jaxmed"}
DIAGRAM = {"effects": "The assumed causal model. Blue arrows are the indirect path."}
SIDE_BY_SIDE = {"exposures": "The effects of each comparison, with their intervals."}
FINDINGS = {
    "contributions": "The mediators with the strongest evidence. An interval can exclude zero"
    " without making a finding, since it does not allow for the number of mediators.",
    "groups": "The groups with the strongest evidence, and their intervals.",
    "manhattan": "The evidence for each mediator: higher is stronger. The strongest findings, if"
    " any, are named.",
    "paths": "The two effects whose product is a contribution. A mediator needs both, so it lies"
    " away from both lines.",
    "four_groups": "Each mediator's likeliest pattern of effects.",
    "histograms": "Where the findings lie along each coordinate.",
    "slices": "The findings among all places, in layers.",
}
CHECKS = {
    "stability": "How much the splits differ. A split counts only the mediators that it picked, so"
    " its effect can lie far from one through all. A mediator that is often picked predicts the"
    " outcome, which does not make it a finding.",
    "qq": "P-values against chance. They lie below the line when most mediators have neither"
    " effect, and points far above it stand out.",
    "traces": "The chains' draws. They should overlap, without trends.",
    "ranks": "Each chain's ranks among all draws. They should be flat.",
}
SENSITIVITY = {
    "sensitivity": "The indirect effect and its interval, if a hidden cause links the mediators and"
    " the outcome. The reported effect is at rho = 0."
}


class Picture(NamedTuple):
    file: str
    caption: str
    data: str


def picture(figure: Figure, file: str, caption: str) -> Picture:
    svg = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(SVG_SETTINGS):
        # Matplotlib only measures such a name.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # Laying out first, and only once, spares savefig a whole drawing.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(svg, format="svg", dpi=DPI, metadata={"Date": None})
    return Picture(file, caption, base64.b64encode(svg.getvalue()).decode())


def pictures(result: Result, captions: Mapping[str, str]) -> list[Picture]:
    """Those that apply to this result."""
    found = []
    for kind, caption in captions.items():
        try:
            figure = plots.plot(result, kind)
        except InputError:
            continue
        found.append(picture(figure, kind, caption))
    return found
