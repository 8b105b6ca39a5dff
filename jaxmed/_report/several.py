"""The words and tables of reports that join several analyses: a meta-analysis, or a scan."""

from typing import Any

import pandas as pd

from jaxmed._report import glossary, methods
from jaxmed._report.contents import MOST_ROWS
from jaxmed._report.glossary import Term, Terms, facts
from jaxmed._report.tables import searchable_table
from jaxmed._results.comparison import TEST_LEVEL, first_names
from jaxmed._results.result import Result
from jaxmed._results.scales import in_words, level_of, percent
from jaxmed._results.scan import LEVELS, Scan
from jaxmed._results.summary import number
from jaxmed._runtime.wording import count

MODELS = {
    "fixed": "fixed effects, with inverse-variance weights",
    "random": "random effects (DerSimonian and Laird, 1986), with t intervals (Hartung and Knapp,"
    " 2001) whose standard error was never below the usual one",
}
PAIR_COLUMNS: Terms = {
    "indirect": glossary.EFFECT_ROWS["indirect"],
    **glossary.INTERVAL,
    "total": glossary.EFFECT_ROWS["total"],
    "p_value": Term("p", "The pair's own global test. Empty if it was not analysed in full."),
    "q_value": Term("q", "The share of false findings to expect among the pairs up to this q."),
    "selected": Term("Finding", "Yes if {rule}."),
    "screen_p_value": Term("Screen p", "A rough test, which only chose the pairs to analyse."),
}


def meta_text(result: Result) -> list[str]:
    settings, fdr = result.settings, result.settings["fdr"]
    n_cohorts = len(result.diagnostics.index.unique("cohort"))
    return [
        f"{methods.question(result)} They came from {n_cohorts} cohorts, each analysed apart by"
        f" {' or '.join(settings['methods'])}; each cohort's own report describes that analysis."
        f" {methods.exposure_coding(result)}",
        f"The cohorts' effects were combined by {MODELS[settings['model']]}. Intervals are"
        f" {level_of(result)} confidence intervals, and heterogeneity was tested by Cochran's Q."
        " Each mediator's alpha and beta were combined separately, over the cohorts that measured"
        " it. Its p-value was the larger of their two, adjusted by adaptive filtering (Wang et al.,"
        f" 2022), and it counts as a finding if its q-value is at most {fdr:g}. It counts as"
        " replicated if a partial conjunction test, adjusted likewise, finds a contribution of one"
        f" sign in at least {settings['replicated_in']} cohorts. The global test combined those of"
        " the strongest mediator and of any indirect effect (Simes, 1986)."
        f" {methods.software(result)}",
    ]


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """Each row as a path, with any mediator between its exposure and its outcome."""
    return table.set_axis([" → ".join([first, *rest, last]) for first, last, *rest in table.index])


def _scan_text(scan: Scan, best: Result, sizes: list[str]) -> list[str]:
    screen = (
        f" A shared screen chose {count(len(scan.results), 'pair')} for a full analysis, and the"
        " others counted as p = 1."
    ) * scan.settings["screen"]
    return [
        f"We scanned {in_words(sizes)}, one pair at a time, without adjusting for the other"
        f" exposures.{screen} The pairs' global tests were adjusted by the Benjamini-Hochberg rule"
        f" (Benjamini and Hochberg, 1995) at a false discovery rate of"
        f" {percent(scan.settings['fdr'])}. Within the pairs that were found, the level for the"
        " mediators was multiplied by the share of pairs found (Benjamini and Bogomolov, 2014)."
        " Each pair was analysed on its own complete samples, like this strongest one:",
        *methods.methods_text(best),
    ]


def scan_parts(scan: Scan) -> tuple[dict[str, Any], Result]:
    """Also the strongest pair's result, which stands for the others."""
    table, fdr = scan.ranked(), scan.settings["fdr"]
    best, pairs = scan.results[table.index[0]], _named(table.head(MOST_ROWS))
    mediators = _named(scan.mediators.sort_values("p_value").head(MOST_ROWS))
    sizes = [count(table.index.unique(level).size, level) for level in LEVELS]
    known = facts(best, "mediators") | {
        "rule": f"its q-value over the whole scan is at most {fdr:g}",
        "contrast": "per unit of the exposure, or against its reference level",
    }
    if table.index.unique("outcome").size > 1 and best.study["family"] == "gaussian":
        known["scale"] = "units of the outcome"
    evidence = "evidence" if scan.p_value <= TEST_LEVEL else "no clear evidence"
    found = [first_names(one.query("selected").index) or "none" for one in (pairs, mediators)]
    shown = pairs.filter(PAIR_COLUMNS).assign(
        excluded=pairs["refused"].where(pairs["refused"] != "")
    )
    cut = f"This page holds only the strongest {MOST_ROWS:,} rows." * (len(table) > MOST_ROWS)
    terms = glossary.MEDIATOR_COLUMNS
    return {
        "title": f"A scan of {in_words(sizes)}",
        "answer": f"There is {evidence} of mediation in the scan (p = {number(scan.p_value)})."
        f" Pairs that are findings: {found[0]}. Their mediators that are findings: {found[1]}.",
        "pairs": searchable_table(shown, "pairs", "Pair", PAIR_COLUMNS, known, cut),
        "mediators": searchable_table(mediators.filter(terms), "mediators", "Path", terms, known),
        "warnings": scan.warnings,
        "study": best.study,
        "notes": best.notes,
        "methods": _scan_text(scan, best, sizes),
    }, best
