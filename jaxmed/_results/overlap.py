"""Whether two exposures act through the same mediators (the PS5 paper's Table 3 and Figure 4A)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._results.result import Result, ranked
from jaxmed._results.summary import number, paragraph
from jaxmed._runtime.wording import printable
from jaxmed.errors import InputError

By = Literal["mediator", "group", "any_member"]
SHARED_BETA = (
    "Both tests treat the exposures' findings as independent. In one sample they share each"
    " mediator's link to the outcome, which favours agreement: use the combined p-value to rank,"
    " and read the overlap as shared mediators, not as shared effects of the exposures."
)


@dataclass(frozen=True, eq=False)
class Overlap:
    """`counts` is the 2 x 2 table. The odds ratio is the conditional estimate, as R gives it."""

    counts: pd.DataFrame
    odds_ratio: float
    lower: float
    upper: float
    p_value: float


def overlap(
    first: Collection, second: Collection, total: int, names: Sequence[str] = ("first", "second")
) -> Overlap:
    """Fisher's two-sided exact test of two sets among `total` candidates, with a 95% interval.

    Returns
    -------
    Overlap
        It has the counts, the odds ratio with its interval, and the p-value.

    Examples
    --------
    >>> round(jaxmed.overlap(["a", "b", "c"], ["b", "c", "d"], 100).p_value, 4)
    0.0018
    """
    from scipy import stats

    first, second = set(first), set(second)
    if total < len(first | second):
        raise InputError(f"The sets have {len(first | second):,} members, more than {total:,}.")
    counts = [
        [len(first & second), len(first - second)],
        [len(second - first), total - len(first | second)],
    ]
    ratio = stats.contingency.odds_ratio(counts)
    rows, columns = (pd.Index(["found", "not found"], name=name) for name in names)
    table = pd.DataFrame(counts, rows, columns)
    lower, upper = ratio.confidence_interval()
    p_value = stats.fisher_exact(counts).pvalue
    return Overlap(table, *map(float, (ratio.statistic, lower, upper, p_value)))


def fisher_combined(*p_values: np.ndarray | pd.Series) -> np.ndarray:
    """Fisher's combination of independent p-values, element by element.

    Returns
    -------
    ndarray
        The combined p-values.

    Examples
    --------
    >>> jaxmed.fisher_combined([0.01, 0.5], [0.02, 0.5]).round(3).tolist()
    [0.002, 0.597]
    """
    return special.chdtrc(2 * len(p_values), -2 * np.log(np.array(p_values, float)).sum(axis=0))


@dataclass(frozen=True, eq=False, repr=False)
class ExposureComparison:
    """`table` has both exposures' findings side by side, and `found` what each one detects."""

    table: pd.DataFrame
    found: pd.DataFrame
    overlap: Overlap

    def summary(self, top: int = 10) -> str:
        test = self.overlap
        verdict = (
            f"Odds ratio {number(test.odds_ratio)} (95% interval {number(test.lower)} to"
            f" {number(test.upper)}); Fisher's exact p = {number(test.p_value)}"
        )
        shown = self.table.head(top).to_string(float_format=number)
        parts = [shown, test.counts.to_string(), verdict, paragraph(SHARED_BETA)]
        return printable("\n\n".join(parts))

    def __repr__(self) -> str:
        return self.summary()


def each_exposure(results: Result | Sequence[Result] | Mapping[str, Result]) -> dict[str, Result]:
    if isinstance(results, Mapping):
        return dict(results)
    each = [
        one.for_exposure(name)
        for one in ([results] if isinstance(results, Result) else results)
        for name in one.exposures
    ]
    named = {one.exposures[0]: one for one in each}
    if len(named) < len(each):
        raise InputError("Two exposures have one name. Pass a mapping from names to results.")
    return named


def _table(result: Result, by: By) -> pd.DataFrame:
    if by != "mediator" and "groups" not in result.tables:
        raise InputError(f"by={by!r} needs results with groups. Pass groups= to the method.")
    table = result.tables["groups"] if by == "group" else result.mediators
    return table if by == "group" else table[table["excluded"] == ""]


def detected(result: Result, by: By, level: float | None) -> pd.Series:
    """Whether each mediator or group is selected or, given a `level`, has a q-value below it."""
    table = _table(result, by)
    if level is not None and "q_value" not in table:
        raise InputError(f"{result.method} gives no q-values. Leave level out.")
    found = table["selected"] if level is None else table["q_value"] < level
    if by != "any_member":
        return found
    members = result.tables["members"]["group"]
    return (
        found.reindex(members.index)
        .dropna()
        .astype(bool)
        .groupby(members[members.index.isin(found.index)].to_numpy(), sort=False)
        .any()
    )


def compare_exposures(
    results: Result | Sequence[Result] | Mapping[str, Result],
    *,
    by: By = "mediator",
    level: float | None = None,
) -> ExposureComparison:
    """Put two exposures' findings side by side, and test their overlap.

    Parameters
    ----------
    results
        One result with two exposures, or a result for each.
    by
        What is counted: mediators; groups that pass their own test; or, as in the PS5 paper,
        groups of which any member is found.
    level
        Count what has a q-value below this, in place of what is selected.

    Returns
    -------
    ExposureComparison
        It has a `table` of both findings, and their `overlap`.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> both = {"first": jaxmed.mediate(study), "second": jaxmed.single(study)}
    >>> bool(jaxmed.compare_exposures(both).overlap.p_value < 0.01)
    True
    """
    each = each_exposure(results)
    if len(each) != 2 or any(len(one.exposures) > 1 for one in each.values()):
        raise InputError(f"Give exactly two exposures, not {len(each)}; for_exposure picks one.")
    if by not in ("mediator", "group", "any_member"):
        raise InputError(f"by must be 'mediator', 'group' or 'any_member', not {by!r}.")
    found = pd.concat(
        {n: detected(one, by, level) for n, one in each.items()}, axis="columns", join="inner"
    )
    if found.empty:
        raise InputError("The two results have no mediator or group in common.")
    sides = {}
    for name, one in each.items():
        table, (total, lower, upper) = ranked(_table(one, by)), one.effects.loc["total"]
        share = table["contribution"] / (total if lower * upper > 0 else np.nan)
        shown = table.filter(["p_value", "q_value", "pip", "contribution"]).assign(
            share_of_total=share
        )
        sides[name] = shown
    table = pd.concat(sides, axis="columns", join="inner")
    if all("p_value" in side for side in sides.values()):
        table["combined", "p_value"] = fisher_combined(*(table[name, "p_value"] for name in each))
        table = table.sort_values(("combined", "p_value"), kind="stable")
    sets = (found.index[found[name]] for name in each)
    return ExposureComparison(table, found, overlap(next(sets), next(sets), len(found), list(each)))
