"""The tables of a result. All but those that stand side by side are of one exposure."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxmed._report import glossary, monte_carlo
from jaxmed._report.answer import analysed
from jaxmed._report.finding_rule import mediator_rule, uses_bonferroni
from jaxmed._report.glossary import Term, facts
from jaxmed._report.recorded import is_split
from jaxmed._report.tables import Table, searchable_table, small_table
from jaxmed._results.result import Result, ranked, without_placeholders
from jaxmed._results.scales import exposure_label, level_of, scale_of
from jaxmed._results.summary import number, with_interval
from jaxmed._runtime.wording import count
from jaxmed.errors import InputError

MOST_ROWS = 20_000
FEWEST_MEMBERS = 10
MOST_SIDE_BY_SIDE = 15
SENSITIVITY_ROWS = 6


def _with_errors(result: Result) -> pd.DataFrame:
    errors = pd.Series(monte_carlo.effect_errors(result), dtype=float)
    rounded = errors.map("{:.2g}".format).astype(float)
    table = result.effects.assign(monte_carlo_error=rounded).dropna(subset="estimate")
    if (ratios := result.ratios) is None:
        return table
    texts = {name: with_interval(*row) for name, row in ratios.iterrows()}
    return table.assign(ratio=[texts.get(name, "") for name in table.index])


def effects(result: Result) -> Table:
    terms = (glossary.ESTIMATES, facts(result), glossary.EFFECT_ROWS)
    return small_table(_with_errors(result), "effects", "Effect", *terms)


def _shown(result: Result, table: pd.DataFrame, terms: glossary.Terms) -> pd.DataFrame:
    """Its columns that tell a reader something about this result."""
    is_of_groups = terms is glossary.GROUP_COLUMNS
    left_out = {
        "selected": not is_of_groups and not mediator_rule(result),
        "selection_frequency": not is_split(result),
        "p_fwer": not uses_bonferroni(result),
        "q_value": uses_bonferroni(result) and not is_of_groups,
    }
    bounds = ["p_value_is_bound"] * (
        "p_value_is_bound" in table and bool(table["p_value_is_bound"].any())
    )
    names = [name for name in terms if not left_out.get(name)]
    return without_placeholders(table).filter([*names, *bounds])


def strongest(result: Result, kind: str, top: int) -> Table:
    """The `top` "mediators" or "groups", as a table that needs no script."""
    table, terms = analysed(result), glossary.MEDIATOR_COLUMNS
    if kind == "groups":
        table, terms = result.tables[kind], glossary.GROUP_COLUMNS
    shown = _shown(result, ranked(table).head(top), terms)
    if "p_value_is_bound" in shown:
        bounds = shown.pop("p_value_is_bound").map({True: "< ", False: ""})
        shown["p_value"] = bounds + shown["p_value"].map(number)
    return small_table(shown, kind, kind[:-1].capitalize(), terms, facts(result, kind))


def with_excluded(
    table: pd.DataFrame, n_analysed: int, reasons: pd.Series, most: int
) -> tuple[pd.DataFrame, str]:
    """The excluded mediators follow, so that a search finds them. Also remarks on what is cut."""
    reasons, remarks = reasons[reasons != ""], []
    if n_analysed > len(table):
        remarks.append(f"the strongest {len(table):,} of {n_analysed:,} mediators")
    if len(reasons) > most:
        remarks.append(f"the first {most:,} of {len(reasons):,} that were excluded")
    remark = f"This page holds only {' and '.join(remarks)}. The saved mediators.csv has all."
    if len(reasons):
        # An excluded mediator has no verdict, which is an empty cell.
        table = table.astype(dict.fromkeys(table.select_dtypes(bool), "boolean"))
        table = pd.concat([table, reasons.head(most).to_frame("excluded")])
    return table, remark * bool(remarks)


def mediators(result: Result, order: pd.DataFrame, most: int) -> Table:
    """`order` has the analysed mediators, ranked."""
    terms = glossary.MEDIATOR_COLUMNS
    shown = _shown(result, order.head(most), terms)
    shown, remark = with_excluded(shown, len(order), result.mediators["excluded"], most)
    return searchable_table(
        shown, "mediators", "Mediator", terms, facts(result, "mediators"), remark
    )


def _listing(most: int) -> Callable[[pd.Series], str]:
    def listed(names: pd.Series) -> str:
        rest = f"; and {len(names) - most:,} more in the saved table_members.csv"
        return "; ".join(names.head(most)) + rest * (len(names) > most)

    return listed


def groups(result: Result, order: pd.DataFrame, most: int) -> Table:
    table, terms = result.tables["groups"], glossary.GROUP_COLUMNS
    shown = _shown(result, ranked(table).head(most), terms)
    members = result.tables["members"]["group"]
    members = pd.DataFrame(
        {
            "group": members.array,
            "name": members.index,
            "rank": order.index.get_indexer(members.index),
        }
    )
    members = members[(members["rank"] >= 0) & members["group"].isin(shown.index)]
    each = max(2 * most // len(shown), FEWEST_MEMBERS)
    shown["members"] = members.sort_values("rank").groupby("group")["name"].agg(_listing(each))
    remark = (
        f"This page holds only the strongest {len(shown):,} of {count(len(table), 'group')}. The"
        " saved table_groups.csv has all."
    ) * (len(shown) < len(table))
    return searchable_table(shown, "groups", "Group", terms, facts(result, "groups"), remark)


def sensitivity(result: Result) -> Table | None:
    try:
        table = result.sensitivity().dropna(subset="estimate").head(SENSITIVITY_ROWS)
    except InputError:
        return None
    return small_table(table, "sensitivity", "Effect", glossary.SENSITIVITY_COLUMNS, {})


def benchmarks(result: Result) -> Table | None:
    if "covariates" not in result.tables:
        return None
    table = result.sensitivity_benchmarks().head(SENSITIVITY_ROWS)
    return small_table(table, "benchmarks", "Covariate", glossary.BENCHMARK_COLUMNS, {})


def diagnostics(result: Result) -> Table | None:
    table, terms = result.diagnostics, glossary.DIAGNOSTICS
    if "n_selected" in table:
        if not is_split(result):
            return None
        spread = table[["n_selected", "p_value", "indirect", "direct"]]
        table = spread.agg(["min", "median", "max"]).T.add_prefix("split_", axis="index")
    table = table.drop(columns=["lower", "upper"], errors="ignore")
    corner = "Over the splits" if is_split(result) else "Quantity"
    return small_table(table, "diagnostics", corner, terms, {}, terms)


def _exposure_terms(result: Result) -> glossary.Terms:
    return {name: Term(exposure_label(result, name)) for name in result.exposures}


def effects_side_by_side(result: Result) -> Table:
    known = result.effects.dropna(subset="estimate")
    rows = known.index.get_level_values(-1).unique()
    each = {name: result.for_exposure(name).effects.reindex(rows) for name in result.exposures}
    cells = {name: [with_interval(*row) for row in one.to_numpy()] for name, one in each.items()}
    for name in result.exposures if result.ratios is not None else ():
        ratios = np.exp(each[name])
        cells[name] = [
            cell
            + f"; ratio {with_interval(*ratios.loc[row])}"
            * (row in result.ratios.index.get_level_values(-1))  # type: ignore[union-attr]
            for row, cell in zip(rows, cells[name], strict=True)
        ]
    terms = _exposure_terms(result)
    table = small_table(
        pd.DataFrame(cells, rows), "effects", "Effect", terms, {}, glossary.EFFECT_ROWS, known
    )
    return replace(
        table,
        remark=f"Each cell has the estimate ({scale_of(result)}, unless the row says otherwise) and"
        f" its {level_of(result)} interval.",
    )


def mediators_side_by_side(result: Result, orders: list[pd.DataFrame]) -> Table:
    """The findings of any exposure, and then each one's strongest. `orders` are their rankings."""
    places = pd.concat(
        pd.DataFrame({"is_other": ~top["selected"], "place": range(len(top))})
        for top in (order.head(MOST_SIDE_BY_SIDE) for order in orders)
    )
    names = places.sort_values(["is_other", "place"]).index.unique()[:MOST_SIDE_BY_SIDE]
    each = {
        name: without_placeholders(order.loc[names]).reindex(
            columns=["contribution", "lower", "upper", "selected"]
        )
        for name, order in zip(result.exposures, orders, strict=True)
    }
    cells = {
        name: [with_interval(*row) + " ★" * found for *row, found in one.to_numpy()]
        for name, one in each.items()
    }
    terms = _exposure_terms(result)
    download = pd.concat(each, names=["exposure"])
    table = small_table(
        pd.DataFrame(cells, names), "mediators", "Mediator", terms, {}, {}, download
    )
    return replace(
        table,
        remark=f"Each cell has the mediator's contribution ({scale_of(result, 'mediators')}) and"
        f" its {level_of(result)} interval. A star marks a finding. A finding in only one column"
        " does not show that the columns differ.",
    )
