"""The findings of one exposure in plain sentences, with what might puzzle a reader."""

import numpy as np
import pandas as pd

from jaxmed._report.finding_rule import mediator_rule
from jaxmed._report.recorded import family_of, has_interaction
from jaxmed._report.sections import arms, further_tests
from jaxmed._results.comparison import first_names, shows_mediation
from jaxmed._results.ratios import ratio_name
from jaxmed._results.result import Result, ranked
from jaxmed._results.scales import RATIOS, contrast_of, is_orthogonal, scale_of
from jaxmed._results.summary import number, p_value_text, with_interval
from jaxmed._runtime.wording import count


def assumptions(result: Result) -> list[str]:
    additive = ", and the exposure does not change the mediators' effects"
    return [
        "The covariates hold every common cause of the exposure and the outcome, of the exposure"
        " and the mediators, and of the mediators and the outcome.",
        "No common cause of the mediators and the outcome is itself affected by the exposure.",
        "The exposure comes before the mediators, and they come before the outcome.",
        f"The effects are linear{additive * (not has_interaction(result))}.",
        "For single contributions, the mediators do not cause each other.",
    ]


def analysed(result: Result) -> pd.DataFrame:
    return result.mediators[result.mediators["excluded"] == ""]


def _verdict(result: Result) -> str:
    if (is_found := shows_mediation(result)) is None:
        return ""
    subject = f"the effect of {result.exposures[0]} on {result.study['outcome']} is mediated"
    reason = f"the interval of the indirect effect {'excludes' if is_found else 'holds'} zero"
    if result.p_value is not None:
        reason = f"global test, {p_value_text(result)}"
    if is_found:
        return f"There is evidence that {subject} ({reason})."
    return f"There is no clear evidence that {subject} ({reason}). That does not rule it out."


def size(result: Result) -> list[str]:
    indirect, total, share = (
        result.effects.loc[name] for name in ("indirect", "total", "proportion_mediated")
    )
    scale = f"{scale_of(result)}; {contrast_of(result)}"
    if np.isnan(indirect["estimate"]):
        is_known = not np.isnan(total["estimate"])
        return [f"The total effect ({scale}) is {with_interval(*total)}."] * is_known
    sentences = [
        f"The indirect effect, the part through the mediators ({scale}), is"
        f" {with_interval(*indirect)}."
    ]
    if (ratios := result.ratios) is not None:
        ratio = with_interval(*ratios.loc["indirect"])
        sentences[0] += f" Its {ratio_name(result)} is {ratio}."
    if not np.isnan(share["estimate"]):
        percent = with_interval(share["estimate"], share["lower"], share["upper"], "{:.0%}".format)
        sentences.append(f"It is {percent} of the total effect, {with_interval(*total)}.")
    elif not np.isnan(total["estimate"]):
        sentences.append(
            f"The total effect, {with_interval(*total)}, cannot be told from zero, so the share"
            " that is mediated is undetermined."
        )
    return sentences


def _findings(table: pd.DataFrame, noun: str) -> str:
    names, tested = ranked(table[table["selected"]]).index, count(len(table), noun)
    if names.empty:
        return f"Of {tested}, none is a finding."
    verb = "is a finding" if len(names) == 1 else "are findings"
    return f"Of {tested}, {len(names):,} {verb}: {first_names(names)}."


def answer(result: Result) -> list[str]:
    """Whether, how much, and through which."""
    sentences = [_verdict(result), *arms(result), *size(result)]
    if mediator_rule(result):
        sentences.append(_findings(analysed(result), "mediator"))
    if result.groups is not None:
        sentences.append(_findings(result.groups, "group"))
    return [*filter(None, sentences), *further_tests(result)]


def odd_share(result: Result) -> str:
    share, _, upper = result.effects.loc["proportion_mediated"]
    direct, low, high = result.effects.loc["direct"]
    if share > 1:
        doubt = " Its interval holds zero, so the excess may be noise." * bool(low * high < 0)
        return (
            "A share above 100% means that the indirect effect is larger than the total: the direct"
            f" effect, {number(direct)}, works against it.{doubt}"
        )
    if share < 0:
        return "A negative share means that the mediators work against the total effect."
    if upper > 1:
        return (
            "The share's interval passes 100% because the direct effect may work against the"
            " indirect one."
        )
    return ""


def _test_against_interval(result: Result) -> str:
    _, lower, upper = result.effects.loc["indirect"]
    if result.p_value is None or np.isnan(lower):
        return ""
    if shows_mediation(result) and lower * upper < 0:
        return (
            "The global test finds mediation although the indirect effect's interval holds zero."
            " Contributions of opposite signs can cancel, and a sum over many mediators is noisy."
        )
    if not shows_mediation(result) and lower * upper > 0:
        return (
            "The indirect effect's interval excludes zero although the global test finds nothing."
            " They weigh the evidence differently, so take the effect as unconfirmed."
        )
    return ""


def cautions(result: Result) -> list[str]:
    """Explanations of headline figures that look wrong."""
    return list(filter(None, (odd_share(result), _test_against_interval(result))))


def why_groups_do_not_add_up(result: Result) -> str:
    assert result.groups is not None
    summed, indirect = (
        result.groups["contribution"].sum(),
        result.effects.at["indirect", "estimate"],
    )
    if np.isnan(indirect) or number(summed) == number(indirect):
        return ""
    names = analysed(result).index
    memberships = result.tables["members"].index.value_counts().reindex(names, fill_value=0)
    counts = {"in no group": (memberships == 0).sum(), "in several": (memberships > 1).sum()}
    reasons = [
        f"{count(n, 'mediator')} {'is' if n == 1 else 'are'} {where}"
        for where, n in counts.items()
        if n
    ]
    if family_of(result) in RATIOS and is_orthogonal(result):
        reasons.append("contributions are ratios given the mediators, which is another scale")
    reasons.append("the whole and each group are estimated apart, each with its own noise")
    return (
        f"The groups' contributions add up to {number(summed)}, and the indirect effect is"
        f" {number(indirect)}. They need not match: {'; '.join(reasons)}."
    )
