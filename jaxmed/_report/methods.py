"""The methods text, for a paper. Each function gives one sentence or a few, or the empty text."""

from collections.abc import Callable, Iterable, Sequence

from jaxmed._report import finding_rule
from jaxmed._report.procedures import procedure
from jaxmed._report.recorded import (
    family_of,
    has_interaction,
    is_matched,
    is_meta,
    is_noted,
    is_pooled,
    is_sampled,
    is_split,
)
from jaxmed._results.exposures import TESTS
from jaxmed._results.result import Result
from jaxmed._results.scales import RATIOS, design_of, in_words, is_orthogonal, level_of, percent
from jaxmed._runtime.wording import count

Sentence = Callable[[Result], str]
OUTCOME_MODELS = {
    "gaussian": "linear",
    "binomial": "logistic",
    "poisson": "negative binomial",
    "cox": "Cox proportional hazards",
}
TRANSFORMS = {
    "log": "logarithms",
    "logit": "logits",
    "rank_normal": "the normal scores of their ranks",
    "log_ratio": "log ratios",
}
RESTRAINTS = {
    "binomial": "The logistic model with mediators had Firth's penalty (Firth, 1993).",
    "poisson": "Both outcome models took the dispersion of the one without mediators, and a weak"
    " normal prior kept the betas finite.",
    "cox": "Ties followed Efron's rule, and a weak normal prior kept the betas finite.",
}


def variables_of(result: Result) -> list[str]:
    """The exposures' columns."""
    if TESTS in result.tables:
        return list(dict.fromkeys(result.tables[TESTS]["variable"]))
    return list(result.exposures)


def question(result: Result) -> str:
    study = result.study
    if study["n_samples"] is None:
        return f"We tested {count(study['n_mediators'], 'candidate mediator')} from their p-values."
    return (
        f"We assessed whether the effect of {in_words(variables_of(result))} on"
        f" {study['outcome']} is mediated by {count(study['n_mediators'], 'candidate mediator')},"
        f" in {study['n_samples']:,} samples."
    )


def exposure_coding(result: Result) -> str:
    design, sentences = design_of(result), []
    if "design" not in result.study or family_of(result) is None:
        return ""
    for name in variables_of(result):
        references = [
            level
            for variable, level in design.get("reference", {}).items()
            if name == variable or name.startswith(f"{variable}[")
        ]
        if references:
            sentences.append(f"Effects of {name} are against the reference level {references[0]}.")
        elif name in design.get("contrast", {}):
            start, end = design["contrast"][name]
            sentences.append(f"Effects are for a change in {name} from {start:g} to {end:g}.")
        else:
            sentences.append(f"Effects are per unit of {name}.")
    # One exposure's result, taken from several, has only the note to show for the others.
    if is_noted(result, "Each exposure is adjusted"):
        sentences.append("Each exposure was adjusted for the other exposures.")
    return " ".join(sentences)


def outcome_coding(result: Result) -> str:
    design, family = design_of(result), family_of(result)
    if family == "poisson":
        offset = f", with the offset {design['offset']}" if "offset" in design else ""
        return f"The outcome was a count{offset}."
    if family not in ("binomial", "cox"):
        return ""
    kind, noun = ("binary", "case") if family == "binomial" else ("a right-censored time", "event")
    events = f", with {count(design['n_events'], noun)}" if "n_events" in design else ""
    level = f" (coded {design['event']})" if events and "event" in design else ""
    entry = f" Samples came under risk at {design['entry']}." if "entry" in design else ""
    return f"The outcome was {kind}{events}{level}.{entry}"


def covariates(result: Result) -> str:
    names, design = result.study["covariates"], design_of(result)
    if family_of(result) is None:
        return ""
    if "mediator_covariates" in design:
        of_outcome, of_mediators = (
            in_words(one or ["nothing"]) for one in (names, design["mediator_covariates"])
        )
        return (
            f"The outcome model was adjusted for {of_outcome}, and the mediator models for"
            f" {of_mediators}."
            + " The orthogonal estimates were adjusted for both lists."
            * is_orthogonal(result)
        )
    return f"The analysis was adjusted for {in_words(names) if names else 'no covariates'}."


def hidden_factors(result: Result) -> str:
    if not (n := design_of(result).get("n_factors")):
        return ""
    return (
        f"Of these, {count(n, 'hidden factor')} came from the principal components of the"
        " mediators' residuals."
    )


def group_components(result: Result) -> str:
    if not (n := design_of(result).get("group_components")):
        return ""
    return f"Each group's members were first replaced by at most {count(n, 'principal component')}."


def transform(result: Result) -> str:
    name = design_of(result).get("transform")
    return f"The mediators were analysed as {TRANSFORMS.get(name, name)}." if name else ""


def sampling(result: Result) -> str:
    design, sentences = design_of(result), []
    if is_meta(result):
        return ""
    if "prevalence" in design:
        sentences.append(
            "Cases and controls were weighted to a population prevalence of"
            f" {percent(design['prevalence'])} in the mediator models and the risks."
        )
    elif family_of(result) == "binomial" and "design" in result.study and not is_matched(result):
        sentences.append("No prevalence was given, so the samples stand for their population.")
    if "strata" in design:
        kind = "matched sets" if is_matched(result) else "strata"
        sentences.append(
            f"Both models compared samples within {design['n_strata']:,} {kind} of"
            f" {design['strata']}."
        )
    if "weights" in design:
        sentences.append(f"Both models used the sampling weights in {design['weights']}.")
    if "clusters" in design:
        sentences.append(
            f"Standard errors allowed for {count(design['n_clusters'], 'cluster')} in"
            f" {design['clusters']} (Bell and McCaffrey, 2002)."
        )
    return " ".join(sentences)


def dropped_samples(result: Result) -> str:
    n = design_of(result).get("n_dropped")
    return f"We dropped {count(n, 'further sample')} before the analysis." if n else ""


def exclusions(result: Result) -> str:
    reasons = result.for_exposure(result.exposures[0]).mediators["excluded"]
    reasons = reasons[reasons != ""].str.split(":").str[0].value_counts()
    if reasons.empty:
        return ""
    why = "; ".join(f"{reason}: {n:,}" for reason, n in reasons.items())
    why = reasons.index[0] if len(reasons) == 1 else why
    return f"We excluded {count(reasons.sum(), 'further mediator')} ({why})."


def imputation(result: Result) -> str:
    if not (n := design_of(result).get("n_imputed")):
        return ""
    return (
        f"We imputed {count(n, 'missing value')} of the mediators, once, by regression on the"
        " exposure, the covariates and correlated mediators."
    )


def models(result: Result) -> str:
    if (model := OUTCOME_MODELS.get(family_of(result) or "")) is None:
        return ""
    if (result.method, model) == ("bslmm", "logistic"):
        model = "probit (logistic for the overall effects)" if is_orthogonal(result) else "probit"
    if is_matched(result):
        model = "conditional logistic"
    return (
        "The exposure's effect on each mediator (alpha) came from a linear model, and each"
        f" mediator's effect on the outcome (beta) from a {model} model. A mediator's contribution"
        " is alpha times beta."
    )


def _controlled_at(result: Result) -> str:
    given = result.settings.get("controlled_at")
    if isinstance(given, dict):
        named = in_words(f"{name} = {value:g}" for name, value in given.items())
        return f"{named}, and any others at their means"
    return "their means" if given is None else f"{given:g}"


def moderation(result: Result) -> str:
    if "moderation" not in result.tables:
        return ""
    levels = result.tables["moderation"].index.unique("moderator")
    is_numeric = design_of(result)["moderator"] in result.study["covariates"]
    adjusted = " of the two ends" if is_numeric else " of each pair, with Bonferroni's adjustment"
    adjusted *= len(levels) > 2
    return (
        f"In a second model, {design_of(result)['moderator']} changed every alpha, every beta and"
        f" the direct effect. Its indirect effects at {in_words(levels)} were compared by"
        f" Wald's test{adjusted}."
    )


def interaction(result: Result) -> str:
    if family_of(result) is None:
        return ""
    modelled = (
        "The outcome model had interactions of the exposure with the mediators, so each effect is"
        " the average of those with and without the exposure. The total effect was split into four"
        f" parts (VanderWeele, 2014), with the mediators held at {_controlled_at(result)}."
    )
    choice = (
        modelled if has_interaction(result) else "No exposure-mediator interaction was modelled."
    )
    if result.settings.get("interaction") != "auto" or "estimator" not in result.rules:
        return choice
    level = percent(result.rules["estimator"]["interaction_level"])
    return f"{choice} A test of interaction at the {level} level decided that."


def _fits_all(result: Result) -> bool | None:
    """Whether the orthogonal estimator was one regression on all mediators, if the result shows."""
    if result.method == "mediate" and not has_interaction(result):
        return "n_neighbours" not in result.mediators
    if result.method == "multivariate" or (result.method == "ps5" and not is_split(result)):
        return True
    limits, study = result.rules["estimator"], result.study
    by_rows = study["n_samples"] // limits["rows_per_unselected_mediator"]
    return (
        False if study["n_mediators"] > min(by_rows, limits["most_unselected_mediators"]) else None
    )


def estimator(result: Result) -> str:
    if not is_orthogonal(result):
        return ""
    family, whose = family_of(result) or "", "jaxmed's orthogonal estimator"
    opening = f"The indirect, direct and total effects came from {whose}, on all samples"
    if "estimator" not in result.rules:
        return f"{opening}."
    adjusts = (
        "adjusted each beta for the mediators' leading factors, for its correlated neighbours and"
        " for the outcome's predictors (compare Belloni et al., 2014)"
    )
    together = "fitted all mediators together"
    did = {True: together, False: adjusts, None: f"{together} if they were few, or else {adjusts}"}
    sentences = [f"{opening}. It {did[_fits_all(result)]}, with robust standard errors."]
    if is_noted(result, "The indirect effect leaves out"):
        sentences.append(
            "The mediators with the least evidence of responding to the exposure were left out of"
            " the indirect effect."
        )
    if family in RESTRAINTS and not is_matched(result):
        sentences.append(RESTRAINTS[family])
    if is_matched(result):
        sentences.append("The alphas were adjusted for being a case, which assumes a rare outcome.")
    if family in RATIOS:
        sentences += [
            f"The three effects are {RATIOS[family]}s on the scale of the model without mediators,"
            " whereas contributions are conditional on the mediators."
        ]
    if horizon := result.settings.get("horizon"):
        sentences.append(f"Restricted mean survival times run up to time {horizon:.4g}.")
    sentences.append(
        f"Their intervals are {level_of(result)} confidence intervals, and that of the proportion"
        " mediated is Fieller's (Fieller, 1954)."
    )
    return " ".join(sentences)


def own_effects(result: Result) -> str:
    if is_orthogonal(result) or family_of(result) is None:
        return ""
    kind = "credible" if is_sampled(result) else "confidence"
    family = family_of(result) or ""
    is_ratio = family in RATIOS and result.method in ("ps5", "hima")
    scale = f"Effects are {RATIOS[family]}s, given the mediators. " if is_ratio else ""
    return f"{scale}Any intervals are {level_of(result)} {kind} intervals."


def findings(result: Result) -> str:
    if (rule := finding_rule.mediator_rule(result)) is None:
        return "No single mediator was tested."
    adjustment = finding_rule.adjustment(result) if result.rules else ""
    return f"{adjustment} A mediator counts as a finding if {rule}.".lstrip()


def groups(result: Result) -> str:
    if result.groups is None:
        return ""
    n = count(result.groups.index.get_level_values(-1).nunique(), "group")
    how = f"The contributions were summed within each of {n}."
    if result.rules and "p_value" in result.groups:
        how = (
            f"In each of {n}, the members' contributions from jaxmed's orthogonal estimator were"
            f" summed, and Wald's test of the sum was adjusted by {finding_rule.FDR_METHODS['bh']}."
        ) + " It was made in both arms, with Bonferroni's adjustment." * has_interaction(result)
    return f"{how} A group counts as a finding if {finding_rule.group_rule(result)}."


def several_exposures(result: Result) -> str:
    if len(result.exposures) == 1:
        return ""
    joint = " Their global tests were joined by Bonferroni's rule." * (result.p_value is not None)
    return f"Error rates apply to each of the {len(result.exposures)} comparisons apart.{joint}"


def pooling(result: Result) -> str:
    if not is_pooled(result):
        return ""
    return (
        f"The analysis was repeated on {result.settings['n_imputations']} imputed data sets."
        " Estimates were pooled by Rubin's rules (Rubin, 1987), and p-values by the D2 rule (Li et"
        " al., 1991), but never below their median."
    )


def sensitivity(result: Result) -> str:
    if "fragility" not in result.tables:
        return ""
    return (
        "Sensitivity to an unmeasured cause of the mediators and the outcome was measured by the"
        " correlation of the two models' errors that would erase an effect (Imai et al., 2010)."
        + " E-values were also computed (VanderWeele and Ding, 2017)."
        * ("design" in result.study)
    )


def seed(result: Result) -> str:
    if (given := result.settings.get("seed")) is None or result.method == "mediate":
        return ""
    return f"Any random step had the seed {in_words(given) if is_pooled(result) else given}."


def software(result: Result) -> str:
    return f"We ran jaxmed {result.versions.get('jaxmed')} on JAX {result.versions.get('jax')}."


def _steps(result: Result) -> str:
    return " ".join(procedure(result))


OF_THE_DATA: tuple[Sentence, ...] = (
    *(question, exposure_coding, outcome_coding, covariates, hidden_factors, sampling),
    *(dropped_samples, exclusions, imputation, transform, group_components),
)
OF_THE_EFFECTS: tuple[Sentence, ...] = (models, interaction, estimator, own_effects, moderation)
OF_THE_METHOD: tuple[Sentence, ...] = (_steps, findings, groups, several_exposures, pooling, seed)
LAST: tuple[Sentence, ...] = (sensitivity, software)


def written(result: Result, sentences: Iterable[Sentence]) -> str:
    return " ".join(filter(None, (sentence(result) for sentence in sentences)))


def methods_text(result: Result) -> list[str]:
    """Paragraphs on the data, the effects and the method."""
    parts = (OF_THE_DATA, OF_THE_EFFECTS, (*OF_THE_METHOD, *LAST))
    return list(filter(None, (written(result, part) for part in parts)))


def compared_methods_text(results: Sequence[Result], sharing: Sequence[str]) -> list[str]:
    """The data and any shared estimator are described once, and then each method."""
    shared = [result for result in results if result.method in sharing]
    paragraphs = [written(results[0], OF_THE_DATA)]
    if shared:
        # Of the methods that share it, mediate records the most, and bslmm has a second model.
        speaker = min(shared, key=lambda one: (one.method != "mediate", one.method == "bslmm"))
        paragraphs.append(
            f"One estimate of the effects serves {in_words(sharing)}."
            f" {written(speaker, OF_THE_EFFECTS)}"
        )
    for result in results:
        is_described = result.method in sharing and models(result) == models(speaker)
        own = (models,) if result.method in sharing else OF_THE_EFFECTS
        paragraphs.append(written(result, (*OF_THE_METHOD, *own * (not is_described))))
    return [*paragraphs, software(results[0])]
