"""Interactions, moderators, further outcomes, compositions, scans and meta-analyses.

Each is added to `modules_null`, and to 1,000 correlated mediators of which five are active.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import jaxmed
from jaxmed import simulate
from jaxmed.simulate.model import ar1

N_SCANNED, N_COHORTS = 20, 3
# Each design, with the size and correlation of its modules.
BASES = {"null": (simulate.modules_null, 60, 0.5), "mediated": (simulate.in_modules, 6, 0.5)}


def added(rng, base: str, feature) -> simulate.Simulated:
    design, size, rho = BASES[base]
    if feature is simulate.with_matched_sets:
        feature = partial(feature, module_size=size, rho=rho)
    return feature(design(rng), rng)


def three_among_the_exposed(rng) -> simulate.Simulated:
    effects = 0.6 * (np.arange(600) < 3)
    study = simulate.linear_model(rng, ar1(rng, (600, 600), 0), effects, effects)
    return simulate.with_interaction(study, rng, exposed=0.25)


def modules_apart(rng, add_outcome) -> simulate.Simulated:
    """`modules_null` with its betas in other modules, so that a test of one mediator has a null."""
    study = simulate.modules_null(rng)
    return add_outcome(replace(study, beta=np.roll(study.beta, 240)), rng)


def without_entry(outcome, strata, **arguments):
    return jaxmed.mediate(outcome=outcome[1:], **arguments)


def of_interaction(result, truth) -> dict:
    return {
        "interaction": result.tables["tests"].at["interaction", "p_value"] <= 0.05,
        "modelled": "four_way" in result.tables,
    }


def of_both_arms(result, truth) -> dict:
    """An arm that is not reported is taken to have the common indirect effect."""
    measures = of_interaction(result, truth)
    for arm in ("indirect_exposed", "indirect_unexposed"):
        _, lower, upper = result.effects.loc[arm if measures["modelled"] else "indirect"]
        measures[f"coverage_{arm}"] = lower <= truth.effects[arm] <= upper
    return measures


def of_subgroups(result, truth) -> dict:
    truths = {level: truth.effects[f"indirect[{level}]"] for level in "01"}
    if "moderation" not in result.tables:
        _, lower, upper = result.effects.loc["indirect"]
        return {f"coverage_level_{k}": lower <= value <= upper for k, value in truths.items()}
    table, found = result.tables["moderation"], result.tables["moderated_mediators"]["selected"]
    rows = {f"level_{k}": ((k, "indirect"), value) for k, value in truths.items()}
    rows["difference"] = (("1", "indirect_difference"), truths["1"] - truths["0"])
    active = dict(zip(result.mediators.index, truth.active, strict=True))
    return {
        "rejection": result.tables["tests"].at["moderation", "p_value"] <= 0.05,
        "fdr": sum(not active[name] for name in found.index[found]) / max(found.sum(), 1),
        **{
            f"coverage_{name}": table.at[row, "lower"] <= value <= table.at[row, "upper"]
            for name, (row, value) in rows.items()
        },
    }


def power_without_the_test(result, truth) -> dict:
    """Only a data set in which the default models an interaction can have another answer."""
    measures = of_interaction(result, truth)
    plain = jaxmed.mediate(**truth.arguments, interaction=False) if measures["modelled"] else result
    return measures | {"rejection_without": plain.p_value <= 0.05}


def with_other_exposures(study: simulate.Simulated, rng) -> simulate.Simulated:
    """Each of them moves five mediators that have no beta, and has no other effect."""
    others, mediators = (
        rng.normal(size=(N_SCANNED - 1, len(study.exposure))),
        study.mediators.copy(),
    )
    for own in others:
        mediators[:, rng.choice(np.flatnonzero(study.beta == 0), 5, False)] += 0.5 * own[:, None]
    exposures = np.column_stack([study.exposure, *others])
    return replace(study, mediators=mediators, other_arguments={"exposure": exposures})


def scanned(**arguments):
    return jaxmed.scan(**arguments)


def of_scan(scan, truth) -> dict:
    """Only the first exposure can be mediated. The last two measures are without adjustment."""
    table, active = scan.table.droplevel("outcome"), np.flatnonzero(truth.active) + 1
    is_true = (table.index == "exposure1") & truth.active.any()
    real = {("exposure1", f"m{number}") for number in active}

    def false_share(pairs) -> float:
        return np.mean([(exposure, name) not in real for exposure, _, name in pairs] or [0])

    each = [
        (*key, name)
        for key, one in scan.results.items()
        for name in one.mediators.query("selected").index
    ]
    return {
        "rejection": scan.p_value <= 0.05,
        "fdr": false_share(scan.mediators.query("selected").index),
        "fdr_exposures": np.sum(table["selected"] & ~is_true) / max(table["selected"].sum(), 1),
        "rejection_unadjusted": (table["p_value"][~is_true] <= 0.05).any(),
        "fdr_unadjusted": false_share(each),
    }


def with_cohorts(study: simulate.Simulated, rng) -> simulate.Simulated:
    """The samples are dealt to cohorts that differ in their exposure and their measurements."""
    cohort = np.arange(len(study.exposure)) % N_COHORTS
    shifted = replace(
        study,
        exposure=study.exposure + cohort,
        mediators=study.mediators + np.outer(cohort / 2, np.sign(study.beta)),
        outcome=study.outcome + cohort,
    )
    # Each mediator without an effect is unmeasured in one cohort, or more often in none.
    lacking = np.where(
        (study.alpha == 0) & (study.beta == 0), rng.integers(20, size=len(study.beta)), -1
    )
    return replace(shifted, other_arguments={"cohorts": (cohort, lacking)})


def by_meta_analysis(cohorts, exposure, mediators, outcome, covariates, **options):
    (cohort, lacking), names = cohorts, [f"m{j + 1}" for j in range(mediators.shape[1])]
    each = [
        jaxmed.mediate(
            exposure=exposure[rows],
            mediators=pd.DataFrame(mediators[rows], columns=names).loc[:, lacking != number],
            outcome=outcome[rows],
            covariates=covariates[rows],
        )
        for number, rows in enumerate(cohort == np.arange(N_COHORTS)[:, None])
    ]
    pooled = jaxmed.meta(each)
    return replace(pooled, mediators=pooled.mediators.loc[names])


def in_one_table(cohorts, **arguments):
    return jaxmed.mediate(**arguments)


def of_replication(result, truth) -> dict:
    if "replicated" not in result.mediators:
        return {}
    found = result.mediators["replicated"].to_numpy()
    return {"fdr_replicated": np.sum(found & ~truth.active) / max(found.sum(), 1)}


# What adds the feature, the options that handle it, those that ignore it, and further measures.
FEATURES = {
    "interaction": (
        simulate.with_interaction,
        {"interaction": True},
        {"interaction": False},
        of_both_arms,
    ),
    "moderator": (simulate.with_moderator, {}, {"moderator": None}, of_subgroups),
    "counts": (simulate.with_count_outcome, {}, {"person_time": None}, of_interaction),
    "entry and strata": (
        simulate.with_entry_and_strata,
        {},
        {"method": without_entry},
        of_interaction,
    ),
    "matched sets": (simulate.with_matched_sets, {}, {"strata": None}, of_interaction),
    "composition": (simulate.as_composition, {}, {"transform": "none"}, of_interaction),
    "cohorts": (
        with_cohorts,
        {"method": by_meta_analysis},
        {"method": in_one_table},
        of_replication,
    ),
    "scan": (with_other_exposures, {"method": scanned}, None, of_scan),
}
