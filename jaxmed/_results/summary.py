"""A result as text."""

import math
import textwrap
from collections.abc import Callable

import pandas as pd

from jaxmed._results.ratios import ratio_name, ratios
from jaxmed._results.result import Result, ranked, without_placeholders
from jaxmed._runtime.wording import listing, printable

WIDTH = 100
UNDETERMINED_NOTE = (
    "The proportion mediated is undetermined: the total effect cannot be told from zero."
)
EVIDENCE_COLUMNS = ("contribution", "lower", "upper", "pip", "p_value", "q_value")
MEDIATOR_COLUMNS = (
    *("contribution_exposed", "contribution_unexposed"),
    *EVIDENCE_COLUMNS,
    *("selection_frequency", "selected", "replicated"),
)
TEST_NAMES = {
    "interaction": "Test of exposure-mediator interaction",
    "moderation": "Test of a difference between subgroups' indirect effects",
    "replication": "Test of replication",
}


def number(value: float) -> str:
    return f"{value:.3g}"


def with_interval(
    estimate: float, lower: float, upper: float, form: Callable[[float], str] = number
) -> str:
    if math.isnan(estimate):
        return "undetermined"
    return form(estimate) + ("" if math.isnan(lower) else f" ({form(lower)} to {form(upper)})")


def paragraph(text: str, lead: str = "") -> str:
    return textwrap.fill(text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))


def as_text(table: pd.DataFrame) -> str:
    shown = table.map(lambda cell: cell if isinstance(cell, bool | str) else number(cell))
    return shown.replace("nan", "").rename_axis([None] * table.index.nlevels).to_string()


def _effects(effects: pd.DataFrame, ratios: pd.DataFrame | None = None, name: str = "") -> str:
    known = effects.notna().any() | (effects.columns == "estimate")
    shown = effects.loc[:, known].map(number).replace("nan", "")
    shown.loc[effects["estimate"].isna(), "estimate"] = "undetermined"
    if ratios is not None:
        texts = {row: with_interval(*ends) for row, ends in ratios.dropna(how="all").iterrows()}
        shown[name] = [texts.get(row, "") for row in shown.index]
    return shown.rename_axis(None).to_string()


def _strongest(rows: pd.DataFrame, noun: str, top: int) -> str:
    table = without_placeholders(ranked(rows).head(top))
    columns = [name for name in MEDIATOR_COLUMNS if name in table]
    if "contribution_exposed" in table:
        columns = [name for name in columns if name not in ("contribution", "lower", "upper")]
    shown = table[columns].map(lambda cell: cell if isinstance(cell, bool) else number(cell))
    if "p_value_is_bound" in table:
        for name in {"p_value", "q_value"}.intersection(columns):
            bounded = table["p_value_is_bound"] & (table[name] < 1)
            shown.loc[bounded, name] = "< " + shown.loc[bounded, name]
    text = shown.replace("nan", "").rename_axis(None).to_string()
    return f"{noun} selected: {rows['selected'].sum():,}. The strongest:\n{text}"


def p_value_text(result: Result) -> str:
    return f"p {'<' if result.p_value_is_bound else '='} {number(result.p_value or 1)}"


def _further_tables(result: Result) -> list[str]:
    tables, parts = result.tables, []
    if "four_way" in tables:
        parts.append(f"The four parts of the total effect\n{_effects(tables['four_way'])}")
    if "moderation" in tables:
        name, table = result.study["design"]["moderator"], tables["moderation"]
        parts.append(f"Effects by {name}\n{as_text(table.dropna(subset='estimate'))}")
    if "moderated_mediators" in tables:
        differing = tables["moderated_mediators"].query("selected").sort_values("p_value").index
        parts.append(
            paragraph(f"Contributions that differ by {name}: {listing(differing, 10) or 'none'}.")
        )
    if "models" in tables:
        each = pd.concat(
            [tables[key].xs("indirect", level="effect") for key in ("cohorts", "models")]
        )
        shown = each[["estimate", "lower", "upper", "tau2", "i2", "p_heterogeneity"]]
        if shown["estimate"].notna().any():
            parts.append(f"The indirect effect in each cohort, and combined\n{as_text(shown)}")
    return parts


def _findings(result: Result, top: int) -> list[str]:
    test = [] if result.p_value is None else [f"Global test of mediation: {p_value_text(result)}"]
    groups = [] if result.groups is None else [_strongest(result.groups, "Groups", top)]
    tests = result.tables["tests"]["p_value"].dropna() if "tests" in result.tables else {}
    test += [f"{TEST_NAMES[name]}: p = {number(p_value)}" for name, p_value in tests.items()]
    return [
        *["\n".join(test)] * bool(test),
        _effects(result.effects, ratios(result), ratio_name(result) or ""),
        *_further_tables(result),
        _strongest(result.mediators, "Mediators", top),
        *groups,
    ]


def summarise(result: Result, top: int) -> str:
    """Warnings first, then the test, the effects, the top mediators and the notes."""
    study = result.study
    heading = (
        f"{result.method}: {', '.join(result.exposures)} -> {study['n_mediators']:,} mediators"
        f" -> {study['outcome']}"
    )
    if study["n_samples"] is not None:
        heading += f", {study['n_samples']:,} samples"
    if study["covariates"]:
        heading += ", given " + ", ".join(study["covariates"])
    parts = [paragraph(message, "WARNING: ") for message in result.warnings]
    parts.append(paragraph(heading))
    if "hypothesis" in study:
        parts.append(paragraph(study["hypothesis"]))
    if len(result.exposures) == 1:
        parts += _findings(result, top)
    else:
        if result.p_value is not None:
            parts.append(f"Joint test of mediation: {p_value_text(result)}")
        for name in result.exposures:
            parts += [f"{name}\n{'-' * len(name)}", *_findings(result.for_exposure(name), top)]
    if result.notes:
        parts.append("Notes\n" + "\n".join(paragraph(note, "- ") for note in result.notes))
    return printable("\n\n".join(parts))
