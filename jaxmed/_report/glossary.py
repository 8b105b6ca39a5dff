"""The label and the meaning of each column and row. One that is not here keeps its own name.

Braces in a meaning take the facts of a result, which `facts` lists.
"""

from typing import NamedTuple

from jaxmed._report.finding_rule import group_rule, mediator_rule
from jaxmed._report.recorded import is_sampled, is_split
from jaxmed._results.result import Result
from jaxmed._results.scales import MAIN_EFFECTS, OWN_INDIRECT, contrast_of, level_of, scale_of


class Term(NamedTuple):
    label: str
    meaning: str = ""


Terms = dict[str, Term]


def facts(result: Result, table: str = "effects") -> dict[str, str]:
    """For the meanings in one exposure's "effects", "mediators" or "groups"."""
    is_bayesian = is_sampled(result) and (
        table != "groups" or "p_value" not in result.tables[table]
    )
    return {
        "level": level_of(result),
        "scale": scale_of(result, table),
        "contrast": contrast_of(result) if len(result.exposures) == 1 else "for each comparison",
        "rule": group_rule(result) if table == "groups" else mediator_rule(result) or "",
        "evidence": ", by the posterior," * is_bayesian,
        "search": " It does not allow for how the splits picked it." * is_split(result),
    }


INTERVAL = {
    "lower": Term("Lower", "The lower end of its {level} interval."),
    "upper": Term("Upper", "The upper end of that interval."),
}
ESTIMATES: Terms = {
    "estimate": Term("Estimate", "Unless the row says otherwise: {scale}; {contrast}."),
    **INTERVAL,
    "ratio": Term(
        "As a ratio", "The exponential of the estimate and its interval: 1 is no effect."
    ),
    "monte_carlo_error": Term(
        "Monte Carlo error", "By about how much another seed would change the estimate."
    ),
}


ARMS: Terms = {
    "indirect_exposed": Term(
        "Indirect, if exposed", "The effect through the mediators among the exposed."
    ),
    "indirect_unexposed": Term("Indirect, if unexposed", "The same among the unexposed."),
    "direct_exposed": Term(
        "Direct, exposed mediators",
        "The exposure's effect with the mediators at their exposed values.",
    ),
    "direct_unexposed": Term(
        "Direct, unexposed mediators", "The same with them at their unexposed values."
    ),
}


def _on_scale(prefix: str, unit: str, meaning: str) -> Terms:
    return {
        **{
            f"{prefix}_{name}": Term(
                f"{name.capitalize()}, {unit}", f"The {name} effect {meaning}."
            )
            for name in MAIN_EFFECTS
        },
        **{
            f"{prefix}_{name}": Term(f"{term.label}, {unit}", "As above, on that scale.")
            for name, term in ARMS.items()
        },
        f"{prefix}_proportion_mediated": Term(
            f"Proportion mediated, {unit}", "The indirect over the total effect, on that scale."
        ),
    }


EFFECT_ROWS: Terms = {
    **ARMS,
    "controlled_direct": Term(
        "Controlled direct effect", "The exposure's effect with every mediator held at one value."
    ),
    "indirect": Term(
        "Indirect effect", "The part of the effect that passes through the mediators."
    ),
    "direct": Term("Direct effect", "The part that does not pass through them."),
    "total": Term("Total effect", "The whole effect of the exposure on the outcome."),
    "proportion_mediated": Term(
        "Proportion mediated", "The indirect over the total effect: 1 means all of it."
    ),
    **_on_scale("risk", "as risk", "as a difference in risk: 0.01 is one percentage point"),
    **_on_scale("rate", "as rate", "as a difference in the mean count per unit of time"),
    **_on_scale("rmst", "as time", "as a difference in the mean time without an event"),
    "conditional_indirect": Term(
        "Indirect, given the mediators",
        "The indirect effect on the scale of the contributions, which tends to be larger.",
    ),
    **{
        row.replace("indirect", name): Term(
            f"{name.capitalize()}, {text}",
            "This method's own estimate. It can be biased, so report the first rows.",
        )
        for row, text in OWN_INDIRECT.items()
        for name in ("indirect", "direct")
    },
    "neutralization_ratio": Term(
        "Cancellation", "0 if all contributions have one sign, and 1 if they cancel fully."
    ),
    "tau": Term("Tau", "The sum of the squared contributions, in which nothing cancels."),
    "variance_explained": Term(
        "Variance explained", "The share of the outcome's variance from the indirect effect."
    ),
    "share_active": Term("Share with both effects", "Of the mediators, in the posterior."),
    "share_alpha_only": Term("Share with only alpha", "Those that only respond to the exposure."),
    "share_beta_only": Term("Share with only beta", "Those that only affect the outcome."),
    "share_neither": Term("Share with neither", "Those with neither effect."),
}
# These are shown, in this order, if a result has them.
MEDIATOR_COLUMNS: Terms = {
    "contribution": Term(
        "Contribution", "The effect through this mediator, alpha times beta ({scale}; {contrast})."
    ),
    "lower": Term(
        "Lower", "The lower end of its {level} interval, not adjusted for the number of rows."
    ),
    "upper": INTERVAL["upper"],
    "contribution_exposed": Term("If exposed", "Its contribution among the exposed."),
    "contribution_unexposed": Term("If unexposed", "The same among the unexposed."),
    "pip": Term("PIP", "The posterior probability that it has both effects."),
    "p_value": Term(
        "p", "The p-value of its test, not adjusted for the number of mediators.{search}"
    ),
    "p_fwer": Term("Adjusted p", "The p-value after Bonferroni's adjustment."),
    "q_value": Term(
        "q", "The share of false findings to expect{evidence} if all rows up to this q counted."
    ),
    "confirmed": Term("Joint test", "Yes if its alpha and its orthogonal beta pass their test."),
    "selected": Term("Finding", "Yes if {rule}."),
    "selection_frequency": Term(
        "Picked in",
        "The share of the splits that picked it as a predictor of the outcome. That alone makes no"
        " finding: it must also respond to the exposure.",
    ),
    "fitted": Term("Picked", "Yes if the method picked it for testing. That alone is no finding."),
    "n_cohorts": Term("Cohorts", "How many cohorts measured it."),
    "replicated": Term(
        "Replicated", "Yes if several cohorts each show a contribution of one sign."
    ),
    "alpha": Term("Alpha", "The exposure's effect on the mediator, in the mediator's units."),
    "beta": Term("Beta", "The effect on the outcome of one unit of the mediator ({scale})."),
}
GROUP_COLUMNS: Terms = {
    **{name: MEDIATOR_COLUMNS[name] for name in ("contribution", "lower", "upper")},
    "contribution": Term("Contribution", "The effect through its members ({scale}; {contrast})."),
    **{
        f"contribution_{arm}": MEDIATOR_COLUMNS[f"contribution_{arm}"]
        for arm in ("exposed", "unexposed")
    },
    "pip": Term("PIP", "The posterior probability that some member has both effects."),
    "p_value": Term("p", "Tests that its contribution is zero, unadjusted for the other groups."),
    "q_value": MEDIATOR_COLUMNS["q_value"],
    "selected": MEDIATOR_COLUMNS["selected"],
    "n_mediators": Term("Members", "How many were analysed. They are listed strongest first."),
}
SENSITIVITY_COLUMNS: Terms = {
    "estimate": Term("Estimate", "The effect if there is no hidden cause."),
    "rho_to_erase": Term(
        "Rho to erase",
        "A hidden cause of mediator and outcome correlates the two models' errors. At this"
        " correlation the estimate would be zero. Near 0 is fragile, and near 1 or -1 is robust.",
    ),
    "rho_to_lose_significance": Term(
        "Rho to lose significance",
        "At this one its interval would reach zero; 0 if it already does.",
    ),
    "r2_product_to_erase": Term(
        "R² product",
        "To erase it, the shares of residual variance that the cause explains in mediator and"
        " outcome must multiply to this.",
    ),
    "e_value": Term(
        "E-value", "The least risk ratio that the cause needs on both of its paths to erase it."
    ),
    "e_value_of_interval": Term("E-value, interval", "The same to bring its interval to zero."),
}
BENCHMARK_COLUMNS: Terms = {
    "r2_mediators": Term("R², mediators", "The share of the mediators' variance that it explains."),
    "r2_outcome": Term("R², outcome", "The share of the outcome's, given the mediators."),
    "rho": Term("Rho", "The strength of a hidden cause that explained as much."),
    "times_to_erase": Term(
        "Times to erase", "How many times as strong a cause must be to erase the indirect effect."
    ),
    "times_to_lose_significance": Term(
        "Times to lose significance", "The same to bring its interval to zero."
    ),
}
DIAGNOSTICS: Terms = {
    "n_samples": Term("Samples"),
    "n_mediators": Term("Mediators"),
    "p_value": Term("Global p", "The cohort's own test of mediation."),
    "p_indirect_exposed": Term("p, if exposed", "The part that tests their sum among the exposed."),
    "p_indirect_unexposed": Term("p, if unexposed", "The same among the unexposed."),
    "value": Term("Value"),
    "min": Term("Least"),
    "median": Term("Median"),
    "max": Term("Greatest"),
    "mean": Term("Mean", "Over all draws."),
    "sd": Term("SD", "The posterior standard deviation."),
    "r_hat": Term("R-hat", "1 if the chains agree. Above 1.01, they have not converged."),
    "ess": Term("ESS", "How many independent draws the chains are worth."),
    "ess_tail": Term("Tail ESS", "The same for the ends of the interval."),
    "split_n_selected": Term("Mediators picked", "How many the first half of a split picked."),
    "split_p_value": Term("Global p-value", "The test of mediation in one split."),
    "split_indirect": Term("Indirect effect", "Through the mediators that one split picked."),
    "split_direct": Term("Direct effect", "The rest of the total effect in that split."),
    "n_factors": Term("Factors", "Leading patterns among the mediators that were adjusted for."),
    "n_predictors": Term("Predictors", "Mediators in the model of the outcome."),
    "n_alphas_counted": Term("Mediators counted", "Those that enter the indirect effect."),
    "df": Term("Degrees of freedom", "Of the tests of the betas."),
    "df_alpha": Term("Degrees of freedom, alpha", "Of the tests of the alphas."),
    "df_beta": Term("Degrees of freedom, beta", "Of the tests of the betas."),
    "p_strongest": Term("p, strongest mediator", "The part of the global test that sees a few."),
    "p_many_weak": Term("p, many weak mediators", "The part that sees many, of either sign."),
    "p_indirect": Term("p, indirect effect", "The part that tests their sum."),
    "n_screened": Term("Mediators screened in", "Those that passed the first screen."),
    "n_fitted": Term("Mediators picked", "Those that the method picked for testing."),
    "n_components": Term("Components", "Weighted sums of the mediators that were analysed."),
    "lambda": Term("Lambda", "The strength of the penalty that was chosen."),
    "sigma": Term("Sigma", "The standard deviation of the outcome's error."),
    "kappa": Term("Kappa", "How well two halves agree on what to pick: 1 is perfectly."),
    "threshold": Term("Threshold", "P-values above it give the shares of the three nulls."),
}
COMPARED_COLUMNS: Terms = {
    "p_value": Term("Global p", "The method's test that any of the effect is mediated."),
    "n_selected": Term("Findings", "How many mediators meet the method's rule."),
    "rule": Term("A mediator is a finding if"),
    "indirect": Term("Indirect effect", "The part of the effect through the mediators ({scale})."),
    **INTERVAL,
    "through_all": Term(
        "Through all", "No if it counts only some mediators or components, and so may be biased."
    ),
    "n_methods": Term("Methods", "How many of the methods find it."),
}
