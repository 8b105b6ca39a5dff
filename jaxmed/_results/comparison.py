"""The results of several methods, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._results.result import Result
from jaxmed._results.scales import OWN_INDIRECT, contrast_of, in_words, is_orthogonal, scale_of
from jaxmed._results.summary import number, paragraph
from jaxmed._runtime.wording import count, printable

# These give no verdict on any single mediator.
GLOBAL_ONLY = ("hilma", "huang_pan", "spcma", "hdmm")
TEST_LEVEL = 0.05
# Of an interval's width. The methods run the shared estimator in different precisions.
ROUNDING = 0.01
NAMED = 5


def shows_mediation(result: Result) -> bool | None:
    """By the global test, or else by the indirect effect's interval. None without either."""
    if result.p_value is not None:
        return result.p_value <= TEST_LEVEL
    _, lower, upper = result.effects.loc["indirect"]
    return None if np.isnan(lower) else bool(lower * upper > 0)


def first_names(names: pd.Index) -> str:
    listed = "; ".join(map(str, names[:NAMED]))
    return listed + f"; and {len(names) - NAMED:,} more" * (len(names) > NAMED)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`results` has each method's result, and `refusals` why any other could not be run."""

    results: Mapping[str, Result]
    refusals: Mapping[str, str]

    @property
    def effects(self) -> pd.DataFrame:
        """Each method's test and indirect effect, for each exposure if there are several."""
        rows = {
            (name, exposure): {
                "p_value": np.nan if one.p_value is None else one.p_value,
                "p_value_is_bound": one.p_value_is_bound,
                **one.effects.loc["indirect"].rename({"estimate": "indirect"}),
                "n_selected": np.nan if name in GLOBAL_ONLY else one.mediators["selected"].sum(),
                "same_hypothesis": "hypothesis" not in one.study,
            }
            for name, result in self.results.items()
            for exposure in result.exposures
            for one in [result.for_exposure(exposure)]
        }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["method", "exposure"])
        return table.droplevel("exposure") if len(table) == len(self.results) else table

    @property
    def mediators(self) -> pd.DataFrame:
        """Whether each method that tests mediators selects each one, and how many do."""
        index = next(iter(self.results.values())).mediators.index
        selections = {name: result.mediators["selected"] for name, result in self.results.items()}
        table = pd.DataFrame({n: s for n, s in selections.items() if n not in GLOBAL_ONLY}, index)
        return table.assign(n_methods=table.sum(axis="columns").astype(int))

    @property
    def agreement(self) -> pd.DataFrame:
        """How many mediators each two methods both select."""
        selected = self.mediators.drop(columns="n_methods").astype(int)
        return (selected.T @ selected).rename_axis("method")

    @property
    def exposures(self) -> tuple[str, ...]:
        """As in each result."""
        return next(iter(self.results.values())).exposures

    def for_exposure(self, name: str) -> "Comparison":
        """The comparison for one of `exposures`."""
        each = {method: result.for_exposure(name) for method, result in self.results.items()}
        return Comparison(each, self.refusals)

    @property
    def excluded(self) -> pd.Series:
        """For each mediator, why no method analysed it, or the empty text."""
        return next(iter(self.results.values())).mediators["excluded"]

    @property
    def sharing(self) -> tuple[str, ...]:
        """The methods whose indirect, direct and total effects are one and the same estimate."""
        rows = {
            name: np.array([one.for_exposure(x).effects.loc["indirect"] for x in one.exposures])
            for name, one in self.results.items()
            if is_orthogonal(one)
        }

        def alike(own: np.ndarray) -> tuple[str, ...]:
            interval_widths = own[:, 2:] - own[:, 1:2]
            slack = ROUNDING * np.nan_to_num(interval_widths)
            return tuple(n for n, row in rows.items() if np.allclose(row, own, 0, slack, True))

        most = max(map(alike, rows.values()), key=len, default=())
        return most if len(most) > 1 else ()

    @property
    def estimates(self) -> pd.DataFrame:
        """Each distinct estimate of the indirect effect: any shared one once, then each own."""
        if len(self.exposures) > 1:
            each = {name: self.for_exposure(name).estimates for name in self.exposures}
            return pd.concat(each, names=["exposure"])
        sharing, rows = self.sharing, {}
        if sharing:
            shared = self.results[sharing[0]].effects.loc["indirect"]
            rows[f"shared by {len(sharing)} methods"] = (*shared, True)
        for name, result in self.results.items():
            if name not in sharing:
                is_whole = is_orthogonal(result) or "hypothesis" not in result.study
                rows[name] = (*result.effects.loc["indirect"], is_whole)
            for row in result.effects.index.intersection(list(OWN_INDIRECT)):
                is_whole = row in ("debiased_indirect", "posterior_indirect")
                rows[f"{name}, {OWN_INDIRECT[row]}"] = (*result.effects.loc[row], is_whole)
        columns = ["indirect", "lower", "upper", "through_all"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return table.dropna(subset="indirect").rename_axis("estimate")

    def summary(self, top: int = 20) -> str:
        """Warnings, whether the methods agree, their estimates, and the `top` mediators."""
        parts = [
            paragraph(f"{name}: {text}", "WARNING: ")
            for name, result in self.results.items()
            for text in result.warnings
        ]
        for name in self.exposures:
            lead = f"{name}: " * (len(self.exposures) > 1)
            parts.append(paragraph(lead + " ".join(verdict(self.for_exposure(name)))))
        parts += map(paragraph, what_is_shared(self))
        parts += [paragraph(f"{name} was not run. {why}") for name, why in self.refusals.items()]
        effects, estimates, mediators = self.effects, self.estimates, self.mediators
        shown = effects[["p_value"]].map(number)
        shown["findings"] = effects["n_selected"].map("{:.0f}".format)
        shown.loc[effects["p_value_is_bound"], "p_value"] = "< " + shown["p_value"]
        parts.append(shown.replace("nan", "").to_string())
        if len(estimates):
            shown = estimates.drop(columns="through_all").map(number)
            parts.append(shown.replace("nan", "").to_string())
        found = by_agreement(mediators[mediators["n_methods"] > 0])
        if len(found):
            marks = found.head(top).map(lambda cell: "x" * cell if isinstance(cell, bool) else cell)
            parts.append(f"Findings of some method: {len(found):,}.\n{marks.to_string()}")
            parts.append(f"Findings of both\n{self.agreement.rename_axis(None).to_string()}")
        if n_excluded := self.for_exposure(self.exposures[0]).excluded.ne("").sum():
            parts.append(f"Excluded before any method ran: {count(n_excluded, 'mediator')}.")
        parts += [
            paragraph(f"{name}: {result.study['hypothesis']}", "- ")
            for name, result in self.results.items()
            if "hypothesis" in result.study
        ]
        return printable("\n\n".join(parts))

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save each result in a folder of the method's name, and the three tables beside them."""
        from jaxmed._io.store import save

        save(self, folder, overwrite=overwrite)

    def plot(self) -> Any:
        """A Matplotlib figure of the methods' effects, and of the mediators that each selects."""
        from jaxmed.plots import agreement

        return agreement(self)

    def report(self, path: str | PathLike[str] = "report.html", *, overwrite: bool = False) -> Path:
        """Write the comparison as one self-contained HTML file."""
        from jaxmed._report import write_report

        return write_report(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from jaxmed._report import notebook_view

        return notebook_view(self)


def by_agreement(votes: pd.DataFrame) -> pd.DataFrame:
    return votes.sort_values("n_methods", ascending=False, kind="stable")


def scales_of(comparison: Comparison) -> str:
    """The unit of its `estimates`, any method whose own has another, and the contrast."""
    results = comparison.results
    usual = results[min(results, key=lambda name: name == "bslmm")]
    own = {name: scale_of(result, "mediators") for name, result in results.items()}
    others = [f"{name}'s own: {text}" for name, text in own.items() if text != scale_of(usual)]
    return "; ".join(
        [scale_of(usual), *others, *[contrast_of(usual)] * (len(usual.exposures) == 1)]
    )


def _on_mediation(comparison: Comparison) -> str:
    """A shared interval counts once, and not at all beside a test of the same estimate."""
    results, sharing = comparison.results, comparison.sharing
    sides = {name: shows_mediation(result) for name, result in results.items()}
    untested = [name for name in sharing if results[name].p_value is None]
    sides = {
        name: side for name, side in sides.items() if side is not None and name not in untested
    }
    if untested and len(untested) == len(sharing):
        sides["the shared estimate"] = shows_mediation(results[untested[0]])
    yes, no = ([name for name in sides if sides[name] is side] for side in (True, False))
    if yes and no:
        return (
            f"The methods disagree on whether there is mediation: there is evidence from"
            f" {in_words(yes)}, but not from {in_words(no)}."
        )
    evidence = "evidence" if yes else "no clear evidence"
    if len(sides) > 1:
        return f"The methods agree that there is {evidence} of mediation ({in_words(sides)})."
    if sides:
        return f"The one overall verdict, from {in_words(sides)}, is {evidence} of mediation."
    return "None of these methods tests mediation as a whole."


def _on_mediators(comparison: Comparison) -> str:
    votes = by_agreement(comparison.mediators)
    counts, methods = votes["n_methods"], votes.columns.drop("n_methods")
    by_all, by_some = counts[counts == len(methods)], counts[counts.between(1, len(methods) - 1)]
    if methods.empty:
        return "None of them tests single mediators."
    if len(methods) == 1:
        named = first_names(by_all.index) or "none"
        return f"Only {methods[0]} tests single mediators, and it finds {named}."
    subject = f"The {len(methods)} methods that test single mediators"
    if by_some.empty:
        return f"{subject} agree: each finds {first_names(by_all.index) or 'none'}."
    common = f"all find {first_names(by_all.index)}" if len(by_all) else "none is found by all"
    return (
        f"{subject} differ: {common}, and only some find {count(len(by_some), 'mediator')}"
        f" ({first_names(by_some.index)})."
    )


def verdict(comparison: Comparison) -> list[str]:
    """For one exposure: whether the methods agree that there is mediation, and on the mediators."""
    return [_on_mediation(comparison), _on_mediators(comparison)]


def what_is_shared(comparison: Comparison) -> list[str]:
    """Where agreement is by construction, and so is no confirmation."""
    sentences, sharing = [], comparison.sharing
    if sharing:
        sentences.append(
            f"The indirect, direct and total effects of {in_words(sharing)} are one estimate, from"
            " jaxmed's orthogonal estimator. It is shown once: these methods do not confirm it"
            " independently."
        )
    results = {name: comparison.results[name] for name in sharing}
    same_test = [name for name in results if name in ("hilma", "guo", "multivariate")]
    if same_test:
        sentences.append(f"The global test of {in_words(same_test)} is a test of that estimate.")
    checked = [
        name
        for name, result in results.items()
        if name == "mediate" or {"fitted", "confirmed"} & set(result.mediators)
    ]
    if len(checked) > 1:
        sentences.append(
            f"A finding of {in_words(checked)} must pass the same joint test, so they agree largely"
            " by construction. The published forms (as_published) share neither."
        )
    return sentences
