"""The results of many exposures or outcomes, each analysed alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._numerics.multiplicity import bonferroni, false_discovery
from jaxmed._numerics.tails import as_p_value
from jaxmed._results.result import Result
from jaxmed._results.summary import as_text, number, paragraph
from jaxmed._runtime.wording import count, printable

Pair = tuple[str, str]
LEVELS = ["exposure", "outcome"]
OF_MEDIATORS = ["contribution", "lower", "upper", "p_value", "p_fwer", "q_value"]


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """What `jaxmed.scan` returns. Its error rates are those of the whole scan.

    Attributes
    ----------
    table : a row for each exposure and outcome, with its global test and its effects.
    mediators : a row for each mediator that its own analysis selects, with the scan's verdict.
    results : the ordinary result of each exposure and outcome that was analysed in full.
    settings : the options of the scan.
    """

    table: pd.DataFrame
    mediators: pd.DataFrame
    results: Mapping[Pair, Result]
    settings: Mapping[str, Any]

    @property
    def p_value(self) -> float:
        """Of the test that no effect in the scan is mediated."""
        return float(np.nanmin(self.table["q_value"].to_numpy(), initial=1))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"For {exposure} and {outcome}: {text}"
            for (exposure, outcome), result in self.results.items()
            for text in result.warnings
        )

    def ranked(self) -> pd.DataFrame:
        """The table, strongest evidence first."""
        return self.table.sort_values(["p_value", "screen_p_value"], kind="stable")

    def summary(self, top: int = 10) -> str:
        """The findings as text, with the `top` rows of each table."""
        table, found = self.ranked(), self.mediators.query("selected").sort_values("p_value")
        sizes = [count(table.index.unique(level).size, level) for level in LEVELS]
        parts = [paragraph(text, "WARNING: ") for text in self.warnings]
        parts += [
            f"Scan by {self.settings['method']}: {' and '.join(sizes)}, one pair at a time."
            f" Analysed in full: {len(self.results):,}.",
            f"Test of any mediation in the scan: p = {number(self.p_value)}",
            f"Pairs selected: {table['selected'].sum():,}. The strongest:\n"
            + as_text(
                table.head(top)[["indirect", "lower", "upper", "p_value", "q_value", "selected"]]
            ),
            f"Mediators selected: {len(found):,}."
            + f" The strongest:\n{as_text(found.head(top)[OF_MEDIATORS])}" * bool(len(found)),
        ]
        refused = table.loc[table["refused"] != "", "refused"]
        parts += [
            paragraph(f"{' and '.join(pair)}: {why}", "- ")
            for pair, why in refused.head(top).items()
        ]
        if len(refused) > top:
            parts.append(f"{len(refused) - top:,} more could not be analysed; the table says why.")
        return printable("\n\n".join(parts))

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the two tables, and each result in a numbered folder, for `jaxmed.load_scan`."""
        from jaxmed._io.store import save

        save(self, folder, overwrite=overwrite)

    def report(self, path: str | PathLike[str] = "report.html", *, overwrite: bool = False) -> Path:
        """Write the scan as one self-contained HTML file."""
        from jaxmed._report import write_report

        return write_report(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return self.summary()


def _row(result: Result) -> dict[str, float]:
    effects = result.effects
    return {
        "p_value": result.p_value or 1.0,
        **effects.loc["indirect"].rename({"estimate": "indirect"}),
        **effects.loc[["direct", "total"], "estimate"],
        "n_samples": result.study["n_samples"],
    }


def _mediators(results: Mapping[Pair, Result], table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Benjamini and Bogomolov's (2014) rule: the level falls with the share of pairs selected."""
    own = {pair: one.mediators.query("selected")[OF_MEDIATORS] for pair, one in results.items()}
    found, n_tests = pd.concat(own, names=LEVELS), table["screen_p_value"].count()
    of_pairs = table["q_value"].reindex(found.index.droplevel("mediator")).to_numpy()
    q_value = np.maximum(found["q_value"] * n_tests / max(table["selected"].sum(), 1), of_pairs)
    return found.assign(
        p_fwer=(found["p_fwer"] * n_tests).clip(upper=1),
        q_value=q_value.clip(upper=1),
        selected=q_value <= fdr,
    )


def adjusted_scan(
    screened: pd.Series,
    results: Mapping[Pair, Result],
    refusals: Mapping[Pair, str],
    settings: Mapping[str, Any],
) -> Scan:
    """`screened` has each pair's p-value. One that was not analysed in full counts as p = 1."""
    rows = pd.DataFrame([_row(one) for one in results.values()], pd.MultiIndex.from_tuples(results))
    log_p, n_tests = np.log(rows.pop("p_value").to_numpy()), screened.count()
    tests = {
        "p_value": log_p,
        "p_fwer": bonferroni(log_p, n_tests),
        "q_value": false_discovery(log_p, n_tests, any_dependence=False),
    }
    rows = rows.assign(**{name: as_p_value(own) for name, own in tests.items()})
    table = rows.reindex(screened.index).rename_axis(LEVELS)
    table = table.assign(
        selected=table["q_value"] <= settings["fdr"],
        screen_p_value=screened,
        refused=[refusals.get(pair, "") for pair in table.index],
    )
    return Scan(table, _mediators(results, table, settings["fdr"]), dict(results), dict(settings))
