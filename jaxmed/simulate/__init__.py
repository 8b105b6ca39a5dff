"""Simulated studies, and what the methods make of them."""

from jaxmed.simulate.correlated import (
    ewas,
    in_modules,
    many_weak,
    mild_null,
    modules_null,
    neighbours_null,
    rare_exposure_null,
    small_study,
)
from jaxmed.simulate.epidemiology import (
    binary,
    case_control,
    clustered,
    hidden_batch,
    survival,
    three_levels,
    two_exposures,
    weighted,
)
from jaxmed.simulate.extensions import (
    as_composition,
    with_count_outcome,
    with_entry_and_strata,
    with_interaction,
    with_matched_sets,
    with_moderator,
)
from jaxmed.simulate.generator import RandomDesign, random_design
from jaxmed.simulate.model import Simulated, linear_model
from jaxmed.simulate.outcomes import with_binary_outcome, with_survival_outcome
from jaxmed.simulate.papers import bslmm_design, ps5_null, ps5_power
from jaxmed.simulate.planning import PlannedStudy, power, sample_size
from jaxmed.simulate.runner import Performance, run
from jaxmed.simulate.workloads import (
    example,
    factor_null,
    lung,
    methylation,
    on_real_mediators,
    regions,
    weak,
)

__all__ = [
    "Performance",
    "PlannedStudy",
    "RandomDesign",
    "Simulated",
    "as_composition",
    "binary",
    "bslmm_design",
    "case_control",
    "clustered",
    "ewas",
    "example",
    "factor_null",
    "hidden_batch",
    "in_modules",
    "linear_model",
    "lung",
    "many_weak",
    "methylation",
    "mild_null",
    "modules_null",
    "neighbours_null",
    "on_real_mediators",
    "power",
    "ps5_null",
    "ps5_power",
    "random_design",
    "rare_exposure_null",
    "regions",
    "run",
    "sample_size",
    "small_study",
    "survival",
    "three_levels",
    "two_exposures",
    "weak",
    "weighted",
    "with_binary_outcome",
    "with_count_outcome",
    "with_entry_and_strata",
    "with_interaction",
    "with_matched_sets",
    "with_moderator",
    "with_survival_outcome",
]
