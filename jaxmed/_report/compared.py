"""The tables of a comparison, for one exposure."""

import pandas as pd

from jaxmed._report.answer import analysed
from jaxmed._report.contents import with_excluded
from jaxmed._report.finding_rule import mediator_rule
from jaxmed._report.glossary import COMPARED_COLUMNS, Term
from jaxmed._report.tables import Table, searchable_table, small_table
from jaxmed._results.comparison import Comparison, by_agreement, scales_of
from jaxmed._results.result import ranked
from jaxmed._results.scales import level_of
from jaxmed._results.summary import number


def tests(comparison: Comparison) -> Table:
    effects, results = comparison.effects, comparison.results
    bounds = effects["p_value_is_bound"].map({True: "< ", False: ""})
    table = pd.DataFrame(
        {
            "p_value": (bounds + effects["p_value"].map(number)).replace("nan", "no test"),
            "n_selected": effects["n_selected"].astype(float),
            "rule": [mediator_rule(one) or "(it tests no single one)" for one in results.values()],
        }
    )
    download = table.assign(**effects[["p_value", "p_value_is_bound"]])
    return small_table(table, "tests", "Method", COMPARED_COLUMNS, {}, {}, download)


def estimates(comparison: Comparison) -> Table:
    levels = " or ".join(dict.fromkeys(map(level_of, comparison.results.values())))
    facts = {"scale": scales_of(comparison), "level": levels}
    return small_table(comparison.estimates, "estimates", "Estimate", COMPARED_COLUMNS, facts)


def _votes(comparison: Comparison, most: int) -> tuple[pd.DataFrame, dict[str, Term]]:
    votes = comparison.mediators[comparison.excluded == ""]
    methods = votes.columns.drop("n_methods")
    if len(methods):
        votes = votes.loc[ranked(analysed(comparison.results[methods[0]])).index]
    votes = by_agreement(votes).head(most)
    terms = {name: Term(name, f"Yes if it is a finding of {name}.") for name in methods}
    return votes[["n_methods", *methods]], COMPARED_COLUMNS | terms


def strongest(comparison: Comparison, top: int) -> Table:
    """The `top` mediators that some method finds, as a table that needs no script."""
    votes, terms = _votes(comparison, top)
    return small_table(votes[votes["n_methods"] > 0], "mediators", "Mediator", terms, {})


def mediators(comparison: Comparison, most: int) -> Table:
    (votes, terms), reasons = _votes(comparison, most), comparison.excluded
    votes, remark = with_excluded(votes, int(reasons.eq("").sum()), reasons, most)
    return searchable_table(votes, "mediators", "Mediator", terms, {}, remark)
