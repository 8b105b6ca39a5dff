"""What the other methods take from the orthogonal estimator, and the notes that say so."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.orthogonal.groups import group_table
from jaxmed._models.residualised import Residualised
from jaxmed._models.sizes import require_spare_rows
from jaxmed._numerics.intervals import Interval, symmetric
from jaxmed._results.findings import Findings
from jaxmed._study.study import Study

USUAL_FDR = 0.05
OWN_ROWS = (
    "The indirect, direct and total effects are orthogonal estimates through all mediators, as in"
    " mediate. The rows named {}_ are this method's own, which can be biased."
)
SCALE_NOTES = {
    "binomial": [
        "Effects and contributions are log odds ratios, given the mediators. The rows named risk_"
        " are natural effects, as differences in risk."
    ],
    "cox": [
        "Effects and contributions are log hazard ratios, given the mediators. They approximate"
        " natural effects only if the event is rare."
    ],
}
COHORT_NOTE = (
    "The samples are taken to represent their population. If cases were sampled by design, give"
    " the population's prevalence: without it the alphas and risks are biased."
)


def cohort_notes(study: Study) -> list[str]:
    is_by_design = study.is_matched or study.sampling.prevalence is not None
    return [COHORT_NOTE] * (study.family == "binomial" and not is_by_design)


def scale_notes(study: Study) -> list[str]:
    """What a published method's effects on a binary or survival outcome mean."""
    return [*SCALE_NOTES.get(study.family, ()), *cohort_notes(study)]


def shared_estimates(residualised: Residualised, method: str) -> Mediation:
    """Of a study with one exposure."""
    require_spare_rows(residualised.study, method)
    return estimate_mediation(residualised)[0]


def with_shared_effects(
    found: Findings, shared: Mediation, prefix: str, confidence: float, fdr: float | None = None
) -> Findings:
    """The method's own indirect and direct effects move to rows with this `prefix`.

    Groups get the shared test. Any PIPs that the method gave them are kept beside it.
    """
    effects, study = shared.effects(confidence), shared.layer.residualised.study
    own: Mapping[str, Interval] = {
        f"{prefix}_{name}" if name in ("indirect", "direct") else name: row
        for name, row in found.effects.items()
        if name not in ("total", "proportion_mediated")
    }
    tables = dict(found.tables)
    if (groups := study.groups) is not None:
        tested = group_table(shared, groups, confidence, fdr or USUAL_FDR)
        tables["groups"] = tested.join(tables["groups"]["pip"]) if "groups" in tables else tested
    return replace(
        found,
        effects={**effects, **own},
        tables=tables,
        notes=[*found.notes, OWN_ROWS.format(prefix), *shared.notes, *cohort_notes(study)],
        warnings=[*found.warnings, *shared.warnings],
    )


def with_posterior_checked(
    found: Findings, shared: Mediation | None, confidence: float, fdr: float | None
) -> Findings:
    """The effects become any `shared` ones, and a selected mediator must pass their test."""
    if shared is None:
        return found
    passed = shared.columns(confidence, fdr or USUAL_FDR)["selected"]
    selected = passed & np.asarray(found.mediators["selected"])
    found = replace(found, mediators={**found.mediators, "confirmed": passed, "selected": selected})
    return with_shared_effects(found, shared, "posterior", confidence, fdr)


def chosen_findings(
    shared: Mediation, chosen: np.ndarray, confidence: float, fdr: float, diagnostics: pd.DataFrame
) -> Findings:
    """For a method that chooses mediators. Only those can be selected, though all are estimated.

    Its own indirect effect is the sum of their contributions.
    """
    is_chosen = np.isin(np.arange(len(shared.has_own_beta)), chosen)
    columns = shared.columns(confidence, fdr, np.flatnonzero(is_chosen)) | {"fitted": is_chosen}
    own = {
        "indirect": symmetric(columns["contribution"][is_chosen].sum() * shared.attenuation, np.nan)
    }
    return with_shared_effects(
        Findings(own, columns, diagnostics), shared, "fitted", confidence, fdr
    )
