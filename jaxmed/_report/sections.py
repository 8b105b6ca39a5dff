"""The parts of a report that only some analyses have: interactions, subgroups and cohorts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from jaxmed._report import figures, glossary
from jaxmed._report.glossary import INTERVAL, Term, Terms, facts
from jaxmed._report.tables import Table, small_table
from jaxmed._results.comparison import TEST_LEVEL, first_names
from jaxmed._results.result import Result
from jaxmed._results.scales import design_of
from jaxmed._results.summary import number, with_interval

MOST_ROWS = 10
FOUR_PARTS: Terms = {
    **glossary.EFFECT_ROWS,
    "reference_interaction": Term("Interaction alone", "The reference interaction."),
    "mediated_interaction": Term("Mediation and interaction", "The mediated interaction."),
    "pure_indirect": Term("Mediation alone", "The indirect effect among the unexposed."),
    "proportion_interaction": Term("Share from interaction", "Both interactions over the total."),
    "proportion_eliminated": Term(
        "Share eliminated", "The share that holding the mediators fixed would remove."
    ),
}
OF_DIFFERENCES: Terms = {
    "p_value": Term("p", "Tests that its effect is the same throughout, unadjusted."),
    "q_value": glossary.MEDIATOR_COLUMNS["q_value"],
    "selected": Term("Differs", "Yes if that q-value is within the false discovery rate."),
}
INTERACTIONS: Terms = {
    "interaction": Term("Interaction", "The change in its beta for one unit of the exposure."),
    "interaction_se": Term("Standard error", "Of that change."),
    **{name: FOUR_PARTS[name] for name in ("reference_interaction", "mediated_interaction")},
    **OF_DIFFERENCES,
}
BY_SUBGROUP: Terms = {
    **glossary.EFFECT_ROWS,
    "indirect_difference": Term(
        "Difference in indirect effect", "This subgroup's less the first subgroup's."
    ),
}
BY_MODEL: Terms = {
    "fixed": Term("Fixed effect", "The mean over these cohorts, weighted by their precision."),
    "random": Term("Random effects", "The mean among cohorts like these, which may differ."),
}
HETEROGENEITY: Terms = {
    "estimate": glossary.ESTIMATES["estimate"],
    **INTERVAL,
    "tau2": Term("Tau²", "The variance of the true effects between cohorts."),
    "i2": Term("I²", "The share of the estimates' variation that is beyond chance."),
    "p_heterogeneity": Term("p, heterogeneity", "Tests that all cohorts have the same effect."),
}


class Section(NamedTuple):
    title: str
    lead: str
    tables: list[Table]
    pictures: list[figures.Picture]


def p_value_of(result: Result, test: str) -> float | None:
    tests = result.tables.get("tests", pd.DataFrame({"p_value": []}))["p_value"].dropna()
    return tests.get(test)


def _strongest(result: Result, name: str, terms: Terms, remark: str) -> list[Table]:
    if name not in result.tables:
        return []
    whole = result.tables[name].sort_values("p_value")
    shown = whole.filter(terms).head(MOST_ROWS)
    table = small_table(shown, name, "Mediator", terms, facts(result, "mediators"), None, whole)
    return [replace(table, remark=remark)]


def _interaction(result: Result) -> Section | None:
    if "four_way" not in result.tables:
        return None
    terms = (glossary.ESTIMATES, facts(result), FOUR_PARTS)
    parts = small_table(
        result.tables["four_way"].dropna(subset="estimate"), "four_way", "Part", *terms
    )
    each = _strongest(result, "interactions", INTERACTIONS, "The strongest interactions.")
    lead = (
        "The exposure may change what the mediators do. The total effect then has four parts, which"
        " are due to neither mediation nor interaction, to one of them, or to both."
    )
    return Section("Interaction", lead, [parts, *each], [])


def _subgroups(result: Result) -> Section | None:
    if "moderation" not in result.tables:
        return None
    name, table = design_of(result)["moderator"], result.tables["moderation"]
    columns = glossary.ESTIMATES | {"p_value": Term("p", "Tests that this row is zero.")}
    shown = table.dropna(subset="estimate").rename(lambda level: f"{name} {level}", level=0)
    effects = small_table(shown, "moderation", "Subgroup", columns, facts(result), BY_SUBGROUP)
    levels = {f"contribution[{level}]": Term(f"At {level}") for level in table.index.unique(0)}
    remark = "Each subgroup's contribution, for the mediators that differ most clearly."
    each = _strongest(result, "moderated_mediators", levels | OF_DIFFERENCES, remark)
    pictures = figures.pictures(result, {"subgroups": "The indirect effect in each subgroup."})
    lead = "An effect that is clear in only one subgroup does not show that the subgroups differ."
    return Section(f"Subgroups by {name}", lead, [effects, *each], pictures)


def _cohorts(result: Result) -> Section | None:
    if "models" not in result.tables:
        return None
    tables = []
    for effect in ("indirect", "total"):
        parts = [result.tables[key].xs(effect, level="effect") for key in ("cohorts", "models")]
        table = pd.concat(parts).filter(HETEROGENEITY).dropna(subset="estimate")
        corner = f"{effect.capitalize()} effect"
        tables.append(
            small_table(
                table, f"{effect}_by_cohort", corner, HETEROGENEITY, facts(result), BY_MODEL
            )
        )
    pictures = figures.pictures(
        result, {"forest": "The indirect effect in each cohort, and in all."}
    )
    return Section("Cohorts", "", tables, pictures)


SECTIONS: tuple[Callable[[Result], Section | None], ...] = (_interaction, _subgroups, _cohorts)


def sections(result: Result) -> list[Section]:
    return list(filter(None, (section(result) for section in SECTIONS)))


def arms(result: Result) -> list[str]:
    """They open the answer, since their average can hide them."""
    if "indirect_exposed" not in result.effects.index:
        return []
    exposed, unexposed = (
        with_interval(*result.effects.loc[f"indirect_{arm}"]) for arm in ("exposed", "unexposed")
    )
    return [
        f"The indirect effect is {exposed} among the exposed, and {unexposed} among the unexposed."
        " The next figures are averages of the two."
    ]


def further_tests(result: Result) -> list[str]:
    sentences = []
    for test, claim in (
        ("interaction", "the exposure changes the mediators' effects"),
        ("moderation", f"the indirect effect differs by {design_of(result).get('moderator')}"),
        (
            "replication",
            f"there is mediation in at least {result.settings.get('replicated_in')} cohorts",
        ),
    ):
        if (p_value := p_value_of(result, test)) is not None:
            evidence = "evidence" if p_value <= TEST_LEVEL else "no clear evidence"
            sentences.append(f"There is {evidence} that {claim} (p = {number(p_value)}).")
    if "replicated" in result.mediators:
        names = result.ranked().query("replicated").index
        sentences.append(f"Replicated mediators: {first_names(names) or 'none'}.")
    return sentences
