"""The 25 topics of AGReMA's long form (Lee et al., 2021), in our words, with what a run knows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from jaxmed._report import answer, methods
from jaxmed._report.recorded import family_of, is_meta
from jaxmed._results.result import Result
from jaxmed._results.scales import MAIN_EFFECTS, design_of, exposure_label, in_words, scale_of
from jaxmed._results.sensitivity import WHOLE_LABEL
from jaxmed._results.summary import number
from jaxmed._runtime.wording import count

CREDIT = (
    "AGReMA (Lee et al., 2021) is a guideline for reporting mediation analyses. These are its 25"
    " topics in our own words; a journal will want the original form."
)


class Item(NamedTuple):
    topic: str
    asks: str
    known: Callable[[Result], str] | None = None
    left: str = ""  # for the authors, beside what is known


def _said(*sentences: methods.Sentence) -> Callable[[Result], str]:
    return lambda result: methods.written(result, sentences)


def _for_each(describe: Callable[[Result], Sequence[str]]) -> Callable[[Result], str]:
    def described(result: Result) -> str:
        each = {name: " ".join(describe(result.for_exposure(name))) for name in result.exposures}
        if len(each) == 1:
            return each[result.exposures[0]]
        return " ".join(f"{exposure_label(result, n)}. {text}" for n, text in each.items() if text)

    return described


def _effects(result: Result) -> str:
    if family_of(result) is None:
        return ""
    known = result.effects.dropna(subset="estimate").index.get_level_values(-1)
    names = [f"the {name} effect" for name in MAIN_EFFECTS if name in known]
    listed = in_words([*names, "each mediator's contribution"])
    return f"The run estimated {listed} ({scale_of(result)}). {methods.exposure_coding(result)}"


def _variables(result: Result) -> str:
    study = result.study
    if family_of(result) is None:
        return ""
    return (
        f"Exposure: {in_words(methods.variables_of(result))}. Outcome: {study['outcome']}."
        f" Covariates: {in_words(study['covariates'] or ['none'])}."
        f" There were {count(study['n_mediators'], 'mediator')}."
    )


def _levels(result: Result) -> str:
    design = design_of(result)
    if "clusters" in design:
        return (
            f"The samples lie in {count(design['n_clusters'], 'cluster')} ({design['clusters']})."
        )
    is_known = "design" in result.study and family_of(result) is not None
    is_known &= "strata" not in design and not is_meta(result)
    return "No clusters were given: the samples were taken as independent." * is_known


def _samples(result: Result) -> str:
    n = result.study["n_samples"]
    losses = _said(methods.outcome_coding, methods.dropped_samples, methods.imputation)
    return "" if n is None else f"The analysis had {count(n, 'sample')}. {losses(result)}"


def _erasing(result: Result) -> list[str]:
    if "fragility" not in result.tables:
        return []
    rho = result.sensitivity().at[WHOLE_LABEL, "rho_to_erase"]
    return [f"Errors correlated at {number(rho)} would erase the indirect effect."] * pd.notna(rho)


ITEMS = (
    Item("Title", "Make clear that the paper is about mediation."),
    Item(
        "Abstract", "Sum up the aims, methods, results and conclusions of the mediation analysis."
    ),
    Item("Rationale", "Argue why the exposure could move the mediators, and they the outcome."),
    Item(
        "Objectives",
        "Name the mechanism, and say if it is to be tested or estimated.",
        methods.question,
        "Say if testing or estimating was the aim.",
    ),
    Item("Registration", "Cite any protocol or registration, and name any departure from it."),
    Item(
        "Design and data",
        "Say what kind of study gave the data, and where it is described.",
        methods.sampling,
        "Describe and cite the study.",
    ),
    Item("Population", "Say who could take part, where and when."),
    Item("Sample size", "Say if the size was planned for mediation, and how."),
    Item("Effects", "Say which effects were sought.", _effects),
    Item(
        "Causal model",
        "Draw exposure, mediators, outcome and confounders.",
        lambda result: "jaxmed's plot 'effects' draws it." * (family_of(result) is not None),
        "Add any confounder that was not measured.",
    ),
    Item(
        "Assumptions",
        "List what must hold for a causal reading.",
        lambda _: "They are listed under Causal assumptions.",
        "Argue for each.",
    ),
    Item(
        "Measurement",
        "Define each variable, and tell how, when and how well it was measured.",
        _variables,
        "Tell how and when each was measured, and of any blinding.",
    ),
    Item(
        "Levels",
        "Say if variables belong to individuals or to groups of them.",
        _levels,
        "Say at which level each variable was measured.",
    ),
    Item(
        "Statistical methods",
        "Cover the models, confounders, interactions, missing data and software.",
        lambda _: "The text under Methods covers these.",
        "Justify the covariates, and the choice about interactions.",
    ),
    Item(
        "Sensitivity methods",
        "Tell how the assumptions and missing data were probed.",
        methods.sensitivity,
        "Add any other check, as of missing data.",
    ),
    Item("Ethics", "Name who approved the study, and tell how consent was handled."),
    Item(
        "Participants",
        "Describe those analysed, and count those lost.",
        _samples,
        "Add their baseline characteristics, and losses before the data reached jaxmed.",
    ),
    Item(
        "Estimates",
        "Give both paths and the effects, each with its uncertainty.",
        _for_each(answer.size),
        "Quote each finding's alpha and beta, with any uncertainty that mediators.csv gives.",
    ),
    Item(
        "Sensitivity results",
        "Give what those checks showed.",
        _for_each(_erasing),
        "Judge if so strong a hidden cause is plausible.",
    ),
    Item("Limitations", "Say what could bias the result."),
    Item("Interpretation", "Weigh size, uncertainty and assumptions against other studies."),
    Item("Implications", "Say what follows for practice, policy and research."),
    Item("Funding", "Name the funders, and their part in the work."),
    Item("Conflicts of interest", "Declare them for every author."),
    Item(
        "Data and code",
        "Say how others can get them.",
        methods.software,
        "Say where the data and the script are.",
    ),
)


def checklist(result: Result) -> pd.DataFrame:
    rows = {}
    for place, item in enumerate(ITEMS, 1):
        known = item.known(result).strip() if item.known else ""
        left = item.left if known else "All of it."
        rows[f"{place}. {item.topic}"] = (item.asks, known, left)
    columns = ["What to report", "From this run", "Left to the authors"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("item")
