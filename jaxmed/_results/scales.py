"""In words, what a result's numbers measure: their scale, their contrast and their estimator."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxmed._results.result import Result

MAIN_EFFECTS = ("indirect", "direct", "total")
RATIOS = {"binomial": "log odds ratio", "cox": "log hazard ratio", "poisson": "log rate ratio"}
OWN_INDIRECT = {
    f"{prefix}_indirect": text
    for prefix, text in {
        "split": "median over splits",
        "fitted": "through the picked mediators",
        "debiased": "de-biased",
        "posterior": "posterior mean",
        "component": "through the components",
    }.items()
}


def in_words(names: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def level_of(result: Result) -> str:
    """Of its intervals."""
    return percent(result.settings.get("confidence", 0.95))


def design_of(result: Result) -> Mapping[str, Any]:
    """Empty for a result that was saved before designs were recorded."""
    return result.study.get("design", {})


def is_orthogonal(result: Result) -> bool:
    """Whether the indirect, direct and total effects are those of the orthogonal estimator."""
    has_own_rows = result.effects.index.get_level_values(-1).isin(OWN_INDIRECT).any()
    return bool(result.rules.get("orthogonal") or has_own_rows or result.method == "mediate")


def scale_of(result: Result, table: str = "effects") -> str:
    """The unit of the "effects", or of the contributions of "mediators" or of "groups"."""
    family = result.study.get("family") or "gaussian"
    if family not in RATIOS:
        return f"units of {result.study['outcome']}"
    from_posterior = {
        "effects": not is_orthogonal(result),
        "mediators": True,
        "groups": result.groups is not None and "p_value" not in result.groups,
    }
    return "probit scale" if result.method == "bslmm" and from_posterior[table] else RATIOS[family]


def contrast_of(result: Result, exposure: str | None = None) -> str:
    """The change in an exposure that its effects are for."""
    name, design = exposure or result.exposures[0], design_of(result)
    if name in design.get("contrast", {}):
        return "{} from {:g} to {:g}".format(name, *design["contrast"][name])
    for variable, reference in design.get("reference", {}).items():
        if name == variable:
            return f"{name}: {design['compared'][name]} vs {reference}"
        if name.startswith(f"{variable}["):
            return f"{variable}: {name[len(variable) + 1 : -1]} vs {reference}"
    return f"per unit of {name}" if "design" in result.study else f"{name}, as the notes code it"


def exposure_label(result: Result, exposure: str) -> str:
    """A heading: its name, with the reference level or the contrast if it has one."""
    if "design" not in result.study:
        return exposure
    return contrast_of(result, exposure).removeprefix("per unit of ")
