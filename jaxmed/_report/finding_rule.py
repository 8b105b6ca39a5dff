"""What makes a mediator or a group a finding, which is the column `selected`."""

import pandas as pd

from jaxmed._models.safeguards import USUAL_FDR
from jaxmed._report.recorded import family_of, is_sampled, is_split
from jaxmed._results.comparison import GLOBAL_ONLY
from jaxmed._results.result import Result
from jaxmed._results.scales import level_of, percent

FDR_METHODS = {
    "bh": "the Benjamini-Hochberg rule (Benjamini and Hochberg, 1995)",
    "by": "the Benjamini-Yekutieli rule (Benjamini and Yekutieli, 2001)",
}
FILTERING = "adaptive filtering over all mediators (Wang et al., 2022)"


def _fdr(result: Result) -> float:
    return result.settings.get("fdr") or USUAL_FDR


def _by_q_value(result: Result) -> str:
    fdr = _fdr(result)
    return f"its q-value is at most {fdr:g} (a false discovery rate of {percent(fdr)})"


def _by_posterior(result: Result) -> str:
    if result.method == "horseshoe":
        return f"the {level_of(result)} credible interval of its contribution excludes zero"
    if result.settings.get("fdr"):
        return f"it is within a Bayesian false discovery rate of {percent(_fdr(result))}"
    return f"its posterior inclusion probability (PIP) exceeds {result.rules['selection_pip']:g}"


def _from_the_table(result: Result, table: pd.DataFrame) -> str:
    """Without recorded rules, only one that the table bears out."""
    if "pip" in table and table["selected"].equals(table["pip"] > 0.5):
        if not result.settings.get("fdr"):
            return "its posterior inclusion probability (PIP) exceeds 0.5"
    elif (
        "q_value" in table
        and result.settings.get("fdr")
        and not uses_bonferroni(result)
        and table["selected"].equals(table["q_value"] <= _fdr(result))
    ):
        return _by_q_value(result)
    return "the method declared it one, by a rule that this saved result does not record"


def uses_bonferroni(result: Result) -> bool:
    is_published = bool(result.settings.get("as_published"))
    return result.method == "hima" and is_published and family_of(result) != "cox"


def mediator_rule(result: Result) -> str | None:
    """It completes "A mediator is a finding if". None if the method tests no single mediator."""
    method, rules = result.method, result.rules
    if method in GLOBAL_ONLY:
        return None
    if not rules:
        return _from_the_table(result, result.mediators)
    if is_sampled(result):
        confirmed = (
            f", and it passes the joint test at a false discovery rate of {percent(_fdr(result))}"
        )
        return _by_posterior(result) + confirmed * ("confirmed" in result.mediators)
    if uses_bonferroni(result):
        return f"its Bonferroni-adjusted p-value is below {_fdr(result):g}"
    if "fitted" in result.mediators:
        return f"the method picked it, and {_by_q_value(result)}"
    if method == "guo":
        return "the penalised fit picked it, which controls no error rate"
    if method == "pathway_lasso":
        return (
            f"its standardised, penalised contribution exceeds {rules['least_product']:g} in size,"
            " which controls no error rate"
        )
    return _by_q_value(result)


def group_rule(result: Result) -> str:
    """It completes "A group is a finding if"."""
    assert result.groups is not None
    if not result.rules:
        return _from_the_table(result, result.groups)
    return _by_q_value(result) if "p_value" in result.groups else _by_posterior(result)


def adjustment(result: Result) -> str:
    """The sentence on how the mediators' tests allow for their number, if they do."""
    method, rules, table = result.method, result.rules, result.mediators
    if "confirmed" in table:
        return (
            "The joint test takes the larger of the p-values of a mediator's alpha and its"
            f" orthogonal beta, adjusted by {FILTERING}."
        )
    if "p_value" not in table:
        return ""
    rule = FDR_METHODS[rules.get("fdr_method", "bh")]
    if method == "mediate" or "fitted" in table:
        how = FILTERING
    elif uses_bonferroni(result):
        how = "Bonferroni's rule, for the picked mediators alone"
    elif method in ("hima", "hima2"):
        how = f"a mixture of the three nulls (Dai et al., 2022) and {rule}, among those screened"
    elif is_split(result) and is_adaptive(result):
        how = f"{rule} within each split, and then by the adaptive quantile over the splits"
    elif is_split(result) and rules["adjusts_within_splits"]:
        how = f"{rule} within each split, and then by the median over the splits"
    else:
        how = f"{rule}, over all mediators"
    return f"The mediators' p-values were adjusted by {how}."


def is_adaptive(result: Result) -> bool:
    """Whether PS5's splits were combined by the adaptive quantile."""
    return result.settings["aggregation"] == "adaptive" and result.settings["n_splits"] > 1
