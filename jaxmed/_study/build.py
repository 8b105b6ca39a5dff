"""From aligned variables to a validated study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import count, listing, option
from jaxmed._study.cleaning import Bases, CleanMediators, clean_mediators, missing_cells
from jaxmed._study.covariates import Covariates, covariate_columns
from jaxmed._study.design import EXPLAINED, REDUNDANT, new_direction, orthonormal_basis
from jaxmed._study.exposures import Comparison, Exposure, code_exposure
from jaxmed._study.factors import FactorCount, hidden_factors
from jaxmed._study.group_components import group_components
from jaxmed._study.imputation import filling_model
from jaxmed._study.mediators import Mediators
from jaxmed._study.moderator import Moderator, code_moderator
from jaxmed._study.outcomes import Family, Outcome, code_outcome, require_variation
from jaxmed._study.product_covariates import refuse_products
from jaxmed._study.record import design_record
from jaxmed._study.sampling import describe_sampling
from jaxmed._study.sentinels import SENTINELS
from jaxmed._study.strata import informative_rows, within_strata
from jaxmed._study.study import Annotation, Study
from jaxmed._study.transforms import Transform, transformed
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError

Missing = Literal["impute", "drop_mediators", "drop_samples", "refuse"]
MAX_MISSING = 0.2
# The intercept, the exposure, one mediator, and two degrees of freedom for the error.
FEWEST_SAMPLES = 5


class Choices(NamedTuple):
    """The checked options of `jaxmed.prepare` that bear on the aligned variables."""

    family: Family
    event_level: str | None
    prevalence: float | None
    comparisons: Mapping[str, Comparison]
    n_factors: FactorCount
    missing: Missing
    max_missing: float
    group_components: int | None
    transform: Transform | None
    moderator_values: Sequence[float] | None


class Variables(NamedTuple):
    """Everything but the mediators, with a row for each of `ids`."""

    ids: pd.Index
    exposures: list[Variable]
    single: dict[str, Variable]  # the outcome, and whatever else is one column, by its role
    covariates: Covariates
    mediator_covariates: Covariates | None

    def gather(self, ids: pd.Index, rows_of: Callable[[str], np.ndarray]) -> "Variables":
        """Take from each argument its own rows."""
        separate = self.mediator_covariates
        return Variables(
            ids,
            [exposure.take(rows_of("exposure")) for exposure in self.exposures],
            {role: variable.take(rows_of(role)) for role, variable in self.single.items()},
            self.covariates.take(rows_of("covariates")),
            separate and separate.take(rows_of("mediator_covariates")),
        )

    def take(self, rows: np.ndarray) -> "Variables":
        return self.gather(self.ids[rows], lambda _: rows)


def _missing_by_cause(
    variables: Variables, mediators: Mediators, missing: Missing
) -> dict[str, np.ndarray]:
    """For each thing that a sample cannot do without, which samples lack it."""
    causes: dict[str, np.ndarray] = {}
    separate = variables.mediator_covariates or Covariates()
    covariates = (*variables.covariates.variables, *separate.variables)
    for variable in (*variables.exposures, *variables.single.values(), *covariates):
        name = repr(variable.name)
        causes[name] = causes.get(name, False) | variable.is_missing
    values, rows = mediators.values, mediators.rows
    if missing in ("drop_samples", "refuse"):
        causes["a mediator"] = missing_cells(values)[0][rows] > 0
    elif np.isnan(values[rows, 0]).any():
        causes["every mediator"] = missing_cells(values)[0][rows] == values.shape[1]
    return {cause: lacking for cause, lacking in causes.items() if lacking.any()}


def _usable_rows(
    variables: Variables, mediators: Mediators, missing: Missing
) -> tuple[np.ndarray, list[str]]:
    n = len(variables.ids)
    causes = _missing_by_cause(variables, mediators, missing)
    if not causes:
        return np.arange(n), []
    rows = np.flatnonzero(~np.any(list(causes.values()), axis=0))
    counts = "; ".join(f"{cause} is missing in {lacks.sum():,}" for cause, lacks in causes.items())
    if missing == "refuse":
        raise InputError(
            f"{n - len(rows):,} of {n:,} samples have missing values ({counts}). Fill them in, or "
            f"pass {option('missing', 'impute')}."
        )
    # No choice of covariates or mediators brings back a sample without these.
    needed = (variables.exposures[0], *variables.single.values())
    essential = (*(repr(variable.name) for variable in needed), "every mediator")
    lost = np.any([np.zeros(n, bool), *(causes[c] for c in essential if c in causes)], axis=0)
    if 2 * len(rows) < n - lost.sum() and missing != "drop_samples":
        raise InputError(
            f"Only {len(rows):,} of {n:,} samples are complete ({counts}). Leave out or impute the "
            "covariates that are missing most, or remove the incomplete samples yourself."
        )
    return rows, [f"Dropped {n - len(rows):,} of {n:,} samples for missing values ({counts})."]


def _weighted_rows(variables: Variables, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if "weights" not in variables.single:
        return rows, []
    has_weight = np.asarray(variables.single["weights"].values)[rows] != 0
    kept = rows[has_weight]
    note = f"Dropped {count(len(rows) - len(kept), 'sample')} with a weight of 0."
    return kept, [note] * (len(kept) < len(rows))


def _rows_in_strata(
    variables: Variables, rows: np.ndarray, choices: Choices
) -> tuple[np.ndarray, list[str]]:
    if "strata" not in variables.single or not len(rows):
        return rows, []
    single, cases = variables.take(rows).single, None
    if choices.family == "binomial":
        cases = code_outcome(single, choices.family, choices.event_level).values
    kept, notes = informative_rows(single["strata"], cases)
    return rows[kept], notes


def _require_samples(n: int, n_covariates: int, notes: list[str]) -> None:
    if n < FEWEST_SAMPLES + n_covariates:
        raise InputError(
            f"Too few samples: {count(n, 'row')}, and at least {FEWEST_SAMPLES + n_covariates} "
            f"are needed with {count(n_covariates, 'covariate column')}. {' '.join(notes)}".strip()
        )


class _Design(NamedTuple):
    names: list[str]
    covariates: np.ndarray
    basis: np.ndarray
    notes: list[str]


def _design(
    columns: list[tuple[str, np.ndarray]], exposures: list[Exposure], strata: np.ndarray | None
) -> _Design:
    """Covariates of full rank, and the basis that they and the exposures span within strata."""
    n = len(exposures[0].values)

    def compared(values: np.ndarray) -> np.ndarray:
        if strata is None:
            return values
        within = within_strata(values, strata)
        return within * (within.var() > REDUNDANT * values.var() > 0)

    basis, kept = orthonormal_basis([compared(values) for _, values in columns], n)
    _require_samples(n, len(kept) + len(exposures) - 1, [])
    names = [columns[position][0] for position in kept]
    for index, exposure in enumerate(exposures):
        direction = new_direction(basis, compared(exposure.values), EXPLAINED)
        if direction is None:
            others = "the covariates" if strata is None else "the strata and covariates"
            others += " and other exposures" * bool(index)
            raise InputError(
                f"The exposure {exposure.name!r} is explained by {others} "
                f"({listing([*names, *(other.name for other in exposures[:index])])}), so its "
                "effect cannot be told from theirs. Leave out those that encode it."
            )
        basis = np.column_stack([basis, direction])
    redundant = [name for position, (name, _) in enumerate(columns) if position not in kept]
    note = (
        f"Left out {count(len(redundant), 'redundant covariate')} (constant, or determined by the "
        f"others), which changes no estimate: {listing(redundant)}."
    )
    covariates = np.column_stack([np.empty((n, 0)), *(columns[position][1] for position in kept)])
    return _Design(names, covariates, basis, [note] * bool(redundant))


def _designs(
    variables: Variables,
    exposures: list[Exposure],
    moderator: Moderator | None,
    strata: np.ndarray | None,
) -> tuple[list[_Design], list[str]]:
    """Of the outcome model, the mediator model, and both together."""
    n = len(variables.ids)
    columns, notes = covariate_columns(variables.covariates, n)
    if moderator is not None:
        columns += [pair for pair in moderator.columns.items() if pair[0] not in dict(columns)]
    outcome_model = mediator_model = both_models = _design(columns, exposures, strata)
    if variables.mediator_covariates is not None:
        separate, more_categories = covariate_columns(variables.mediator_covariates, n)
        mediator_model = _design(separate, exposures, strata)
        both_models = _design(columns + separate, exposures, strata)
        adjusted = listing(mediator_model.names, 20) or "no covariate"
        notes += [*more_categories, f"The mediator model adjusts for {adjusted}."]
    notes += [*outcome_model.notes, *mediator_model.notes]
    return [outcome_model, mediator_model, both_models], notes


def _outcome_directions(outcome: Outcome, basis: np.ndarray) -> list[np.ndarray]:
    direction = new_direction(basis, outcome.values, REDUNDANT)
    if direction is None:
        raise InputError(
            f"The outcome {outcome.name!r} is explained exactly by the exposure and covariates, so "
            "nothing is left to mediate. Check that it is not among them."
        )
    of_event = None if outcome.event is None else new_direction(basis, outcome.event, REDUNDANT)
    return [direction] if of_event is None else [direction, of_event]


def _code_exposures(variables: Variables, choices: Choices) -> tuple[list[Exposure], list[str]]:
    exposures: list[Exposure] = []
    notes: list[str] = []
    for variable in variables.exposures:
        coded, coding = code_exposure(variable, choices.comparisons[variable.name])
        exposures, notes = exposures + coded, notes + coding
    for exposure in exposures:
        require_variation("exposure", exposure.name, exposure.values)
    if len(variables.exposures) > 1:
        notes.append("Each exposure is adjusted for the others, in both models.")
    return exposures, notes


def _with_factors(study: Study, basis: np.ndarray, n_factors: FactorCount) -> Study:
    factors, note = hidden_factors(study.mediators, basis, len(study.exposures), n_factors)
    covariates = separate = np.column_stack([study.covariates, factors])
    if study.mediator_covariates is not study.covariates:
        separate = np.column_stack([study.mediator_covariates, factors])
    names = (f"hidden factor {index + 1}" for index in range(factors.shape[1]))
    return replace(
        study,
        covariates=covariates,
        mediator_covariates=separate,
        covariate_names=(*study.covariate_names, *names),
        n_factors=factors.shape[1],
        notes=(*study.notes, note),
        design={**study.design, "n_factors": factors.shape[1]},
    )


def _as_components(
    clean: CleanMediators, annotation: Annotation, most: int, bases: Bases, ids: pd.Index
) -> tuple[CleanMediators, Annotation]:
    """The components are screened as any mediators are."""
    found = group_components(clean, annotation, most)
    measured = Mediators(found.values, np.arange(len(ids)), found.names, [], True, tuple(SENTINELS))
    again = clean_mediators(measured, bases, ids, 0)
    inflation = found.alpha_se_inflation[:, (again.exclusions == "").to_numpy()]
    notes = [*clean.notes, found.note, *again.notes]
    again = again._replace(alpha_se_inflation=inflation, notes=notes, n_imputed=clean.n_imputed)
    return again, found.annotation


def build_study(
    variables: Variables,
    mediators: Mediators,
    notes: list[str],
    choices: Choices,
    annotation: Annotation,
) -> Study:
    """Drop incomplete samples, code the variables, and check that the models can be fitted."""
    rows, dropped = _usable_rows(variables, mediators, choices.missing)
    rows, unweighted = _weighted_rows(variables, rows)
    rows, unmatched = _rows_in_strata(variables, rows, choices)
    n_dropped = len(variables.ids) - len(rows)
    variables, mediators = variables.take(rows), replace(mediators, rows=mediators.rows[rows])
    notes, single = [*notes, *mediators.notes, *dropped, *unweighted, *unmatched], variables.single
    _require_samples(len(rows), 0, notes)

    exposures, coding = _code_exposures(variables, choices)
    outcome = code_outcome(single, choices.family, choices.event_level)
    cases = outcome.values if choices.family == "binomial" else None
    sampling, sampling_notes = describe_sampling(single, choices.prevalence, cases, mediators.rows)
    moderator = None
    if "moderator" in single:
        moderator = code_moderator(single["moderator"], choices.moderator_values)
    designs, design_notes = _designs(variables, exposures, moderator, sampling.strata)
    outcome_model, mediator_model, both_models = designs
    refuse_products(mediators, exposures, both_models.covariates, both_models.names)
    (mediators, transform, excluded, denominator), scale_notes = transformed(
        mediators, choices.transform, mediator_model.basis, len(exposures), variables.ids
    )
    bases = Bases(
        filling_model(mediator_model.basis, exposures, sampling.population_weights),
        both_models.basis,
        _outcome_directions(outcome, both_models.basis),
        outcome.values,
        [exposure.values for exposure in exposures],
    )
    max_missing = choices.max_missing if choices.missing == "impute" else 0.0
    clean = clean_mediators(mediators, bases, variables.ids, max_missing, excluded)
    if denominator is not None:
        denominator = denominator[None, clean.exclusions == ""]
    if choices.group_components:
        denominator = None
        clean, annotation = _as_components(
            clean, annotation, choices.group_components, bases, variables.ids
        )
    notes += [*coding, *outcome.notes, *sampling_notes, *design_notes, *scale_notes, *clean.notes]
    record = design_record(
        variables.exposures,
        choices.comparisons,
        single,
        outcome,
        prevalence=choices.prevalence,
        mediator_covariates=variables.mediator_covariates and mediator_model.names,
        group_components=choices.group_components and int(choices.group_components),
        transform=transform != "none" and transform,
        n_dropped=n_dropped,
        n_imputed=clean.n_imputed,
    )
    study = Study(
        exposures=tuple(exposures),
        outcome=outcome.values,
        event=outcome.event,
        family=choices.family,
        sampling=sampling,
        mediators=clean.values,
        covariates=outcome_model.covariates,
        mediator_covariates=mediator_model.covariates,
        alpha_se_inflation=clean.alpha_se_inflation,
        exclusions=clean.exclusions,
        n_factors=0,
        outcome_name=outcome.name,
        covariate_names=tuple(outcome_model.names),
        notes=tuple(dict.fromkeys(notes)),
        sample_ids=variables.ids,
        annotation=annotation,
        entry=outcome.entry,
        offset=outcome.offset,
        moderator=moderator,
        denominators=denominator,
        design=record,
    )
    if choices.n_factors:
        return _with_factors(study, mediator_model.basis, choices.n_factors)
    return study
