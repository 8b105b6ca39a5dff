"""PS5: partial sums and sample splitting. Sections and equations are those of the paper."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Count, Draws, Level, Positive, Seed, SplitsFromZero
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.ps5.aggregation import (
    confounding_tables,
    global_test,
    mediator_columns,
    overall_effects,
    with_splits,
)
from jaxmed._methods.ps5.partial_sums import Normals
from jaxmed._methods.ps5.products import with_split_tests
from jaxmed._methods.ps5.rules import (
    DEFAULT,
    PUBLISHED,
    Aggregation,
    FdrMethod,
    Rules,
    Settings,
    require_enough_rows,
)
from jaxmed._methods.ps5.second_half import Analysis
from jaxmed._methods.ps5.split_tests import SplitFits, fit_splits
from jaxmed._methods.ps5.twins import find_twins, with_twins
from jaxmed._models.marginal import exposure_effects
from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.groups import group_table
from jaxmed._models.orthogonal.neighbourhoods import leading_factors
from jaxmed._models.residualised import (
    Residualised,
    for_estimation,
    for_many_passes,
    residualise_study,
)
from jaxmed._models.safeguards import cohort_notes, scale_notes
from jaxmed._models.selection.lambda_choice import PathRule
from jaxmed._models.selection.rules import guarded_bic_rule, plain_bic_rule
from jaxmed._models.selection.search import Selections, Selector
from jaxmed._models.sizes import has_few_mediators
from jaxmed._models.subsets import Split, draw_split, spare_in_half
from jaxmed._models.varying.arms import ControlledAt
from jaxmed._models.varying.findings import with_modifiers
from jaxmed._models.varying.interaction import (
    Detection,
    Interaction,
    Options,
    detect,
    exposure_products,
    interaction_findings,
)
from jaxmed._models.varying.surface import fit_surface
from jaxmed._numerics.paths.penalized_path import Penalty
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.checkpoint import CheckpointPath
from jaxmed._runtime.schedule import Schedule, map_in_batches
from jaxmed._study.study import Study
from jaxmed.errors import InputError


def ps5(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    n_splits: SplitsFromZero | None = None,
    n_draws: Draws = 10_000,
    gamma: Positive = 2.0,
    penalty: Penalty = "mcp",
    aggregation: Aggregation = "quantile",
    interaction: Interaction = "auto",
    controlled_at: ControlledAt = None,
    fdr: Level = 0.05,
    fdr_method: FdrMethod | None = None,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    batch_size: Count | None = None,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Test for mediation, estimate it and rank the mediators, by PS5.

    Each split selects mediators on half of the samples, and estimates and tests them on the other
    half (section 3 of the paper). docs/ps5.md lists where the default departs from the paper.

    Parameters
    ----------
    study
        A study from `jaxmed.prepare`, in place of the study arguments.
    exposure, outcome
        Each is a column of `data`, or a value for each sample.
    mediators
        A file, table or matrix, or columns of `data`.
    covariates
        Columns of `data`, a formula, or their values.
    data
        The table or file whose columns the other arguments name.
    n_splits
        Random splits of the samples; 0 fits all mediators on all samples, without selection. By
        default 50, or 0 when there are few mediators.
    n_draws
        Monte Carlo draws for each split's global test.
    gamma
        The power of each contribution in the partial sums. Larger values favour sparse signals.
    penalty
        Of the regression that selects mediators.
    aggregation
        Of p-values over splits: a fixed quantile, as in the paper, or the more cautious adaptive
        quantile of its R package.
    interaction
        Whether the exposure may change the mediators' effects. By default that is tested, and
        modelled if the test finds it at the 1% level. As published it is neither.
    controlled_at
        With an interaction, where the controlled direct effect holds the mediators: one value, or
        values by name. By default at their means.
    fdr
        A mediator is selected when its q-value is at most this.
    fdr_method
        Benjamini-Hochberg (the default) or Benjamini-Yekutieli (the default as published).
    confidence
        The level of every interval.
    as_published
        Follow the paper and its R package's choice of lambda, to reproduce their results.
    seed
        Fixes the splits and the draws.
    batch_size
        Splits worked on together. It changes time and memory, not the answer.
    checkpoint
        A file that keeps finished splits, from which a run that was stopped resumes.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has the global test, the effects, each mediator's contribution and tests, and a row of
        diagnostics for each split.

    References
    ----------
    Chang, Fang, Gorczyca, Batmanghelich and Tseng, High-dimensional causal mediation analysis by
    partial sum statistic and sample splitting strategy in imaging genetics application.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.ps5(study, n_splits=10)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(ps5, locals(), _ps5, DEFAULT, PUBLISHED)


class _Run(NamedTuple):
    """For each exposure."""

    analyses: list[Analysis]
    fits: list[SplitFits]
    notes: list[str]


def _ps5(
    study: Study, rules: Rules, settings: Settings, schedule: Schedule, options: Options
) -> list[Findings]:
    if options.interaction is True and not rules.orthogonal:
        raise InputError("As published, ps5 has no interactions. Leave out one of the options.")
    if options.interaction is True:
        require_enough_rows(study, 1)
        detection = detect(estimate_mediation(for_estimation(study)), options)
    else:
        run = _run(study, rules, settings, schedule, estimate_mediation)
        found = [_findings(*pair, run.notes) for pair in zip(*run[:2], strict=True)]
        if not rules.orthogonal:
            return found
        detection = detect([one.mediation for one in run.analyses if one.mediation], options)
    if detection.is_modelled:
        found = _with_interactions(detection, rules, settings, schedule, options)
    return with_modifiers(found, detection, options)


def _run(
    study: Study,
    rules: Rules,
    settings: Settings,
    schedule: Schedule,
    estimate: Callable[..., list[Mediation]],
) -> _Run:
    """`estimate` gives the default's estimates on all samples, as `estimate_mediation` does."""
    if settings.n_splits is None:
        is_few = rules.fits_few_at_once and has_few_mediators(study)
        settings = settings._replace(n_splits=0 if is_few else rules.usual_splits)
    require_enough_rows(study, settings.n_splits)
    # Section 3.1: remove the exposure's effects from the outcome and the mediators. The same
    # regressions are equation 2, and give the alphas.
    is_exact = rules.orthogonal and not settings.n_splits
    residualised = residualise_study(study, np.float64) if is_exact else for_many_passes(study)
    factors = leading_factors(residualised) if rules.orthogonal and settings.n_splits else None
    estimate = partial(estimate, residualised, fit_all=not settings.n_splits, factors=factors)
    on_all_samples = partial(_on_all_samples, residualised, settings, rules, estimate)
    if settings.n_splits:
        return _split_and_test(residualised, settings, rules, factors, on_all_samples, schedule)
    return _fit_all(on_all_samples())


def _with_interactions(
    detection: Detection, rules: Rules, settings: Settings, schedule: Schedule, options: Options
) -> list[Findings]:
    """Each mediator's product with the exposure is a further column to select and test."""
    (products, offsets, further), surfaces = exposure_products(detection, options), []

    def estimate(residualised: Residualised, **how: Any) -> list[Mediation]:
        horizon = detection.each[0].horizon
        surfaces.append(
            fit_surface(products, residualised, further=further, horizon=horizon, **how)
        )
        return surfaces[0].each

    schedule = schedule._replace(checkpoint=schedule.checkpoint.part("products"))
    run, found = _run(products.study, rules, settings, schedule, estimate), []
    for analysis, fits in zip(*run[:2], strict=True):
        own = interaction_findings(detection, surfaces[0], offsets, options, analysis.index)
        own = with_split_tests(own, surfaces[0], analysis, fits)
        found.append(_described(own, analysis, fits, run.notes))
    return found


class _Tested(NamedTuple):
    fits: list[SplitFits]  # for each exposure
    converged: np.ndarray  # (S,) whether each split's penalised fit did


def _split_and_test(
    residualised: Residualised,
    settings: Settings,
    rules: Rules,
    factors: Factors | None,
    on_all_samples: Callable[[], list[Analysis]],
    schedule: Schedule,
) -> _Run:
    """One selection serves all exposures."""
    study, normals = residualised.study, Normals(settings)
    selector = Selector(
        residualised,
        _lambda_rule(study, rules),
        settings.penalty,
        factors,
        settings.n_splits,
        schedule.batch_size,
        check_every_lambda=rules.plain_bic,
    )

    def select_on_first_halves(indices: Sequence[int]) -> tuple[list[Split], Selections]:
        """Equation 3: minimise the first half's sum of squares plus the MCP penalty."""
        splits = [draw_split(study, settings.seed, index) for index in indices]
        return splits, selector.select([split.selection_rows for split in splits])

    def test_on_second_halves(
        analyses: list[Analysis], selected: tuple[list[Split], Selections]
    ) -> _Tested:
        """Section 3.2: fit equation 1 with the selected mediators, and test equation 5."""
        splits, selections = selected
        columns, sizes = selections.columns, selections.sizes
        if (twins := analyses[0].twins) is not None:
            columns, sizes = with_twins(columns, sizes, twins, spare_in_half(study) // 4)
        placed = [analysis._replace(residualised=selector.residualised) for analysis in analyses]
        halves = [split.held_out_rows for split in splits]
        return _Tested(fit_splits(placed, normals, halves, columns, sizes), selections.converged)

    stages = (select_on_first_halves, on_all_samples, test_on_second_halves)
    schedule = schedule._replace(batch_size=selector.batch_size)
    each, tested = map_in_batches(*stages, settings.n_splits, schedule, "PS5 splits")
    n_stopped = int(np.sum(~tested.converged))
    note = (
        f"In {n_stopped} splits the penalised fit stopped at its limit of sweeps. Their tests"
        " still hold, as they use the other half of the samples."
    )
    return _Run(each, tested.fits, [note] * bool(n_stopped))


def _lambda_rule(study: Study, rules: Rules) -> PathRule:
    return plain_bic_rule(study) if rules.plain_bic else guarded_bic_rule(study)


def _on_all_samples(
    residualised: Residualised,
    settings: Settings,
    rules: Rules,
    estimate: Callable[[], list[Mediation]],
) -> list[Analysis]:
    """For each exposure, the alphas and, in the default, the orthogonal estimates."""
    if not rules.orthogonal:
        indices = range(len(residualised.study.exposures))
        alphas = (exposure_effects(residualised, index, rules.robust) for index in indices)
        return [Analysis(residualised, *pair, settings, rules) for pair in enumerate(alphas)]
    each = estimate()
    twins = find_twins(each[0].layer, rules.twin_correlation or 1)
    return [
        Analysis(residualised, one.index, one.exposure, settings, rules, one, twins) for one in each
    ]


def _described(found: Findings, analysis: Analysis, fits: SplitFits, notes: list[str]) -> Findings:
    """With what happened in the splits, and the settings that were chosen for this study."""
    counts = {
        "{} of {} splits selected no mediator; each counts as p = 1.": np.sum(
            fits.converged & (fits.sizes == 0)
        ),
        "In {} of {} splits the second half's fit did not converge; each counts as p = 1.": np.sum(
            ~fits.converged
        ),
        "In {} splits the cases were separated, so Firth's fit was used.": (
            0 if fits.published is None else np.count_nonzero(fits.published.separated)
        ),
    }
    counted = [text.format(count, len(fits.log_p)) for text, count in counts.items() if count]
    study, rules = analysis.residualised.study, analysis.rules
    return replace(
        found,
        notes=[*notes, *found.notes, *counted],
        settings={"n_splits": analysis.settings.n_splits, "fdr_method": rules.fdr_method},
        rules={"lambda": _lambda_rule(study, rules)._asdict()},
    )


def _findings(analysis: Analysis, fits: SplitFits, notes: list[str]) -> Findings:
    """Section 3.3: the splits' tests and estimates, aggregated."""
    residualised, index, _, settings, _, shared, _ = analysis
    study, tables = residualised.study, confounding_tables(fits, analysis)
    if (groups := study.groups) is not None:
        estimates = shared or estimate_mediation(residualised)[index]
        tables["groups"] = group_table(estimates, groups, settings.confidence, settings.fdr)
    effects, splits = with_splits(overall_effects(fits, analysis), fits, analysis)
    found = Findings(
        effects,
        mediator_columns(fits, analysis),
        splits,
        *global_test(fits, analysis),
        tables=tables,
        notes=scale_notes(study) if shared is None else shared.notes + cohort_notes(study),
        warnings=[] if shared is None else shared.warnings,
    )
    return _described(found, analysis, fits, notes)


def _fit_all(each: list[Analysis]) -> _Run:
    """No selection. Mediators come in an order that does not depend on their columns' order."""
    study, normals = each[0].residualised.study, Normals(each[0].settings)
    columns = np.argsort(np.min([analysis.exposure.log_p for analysis in each], axis=0))
    rows = np.arange(study.n_samples)
    fits = fit_splits(each, normals, [rows], columns[None], np.array([len(columns)]))
    dependent = study.mediator_names[np.setdiff1d(columns, fits[0].columns[fits[0].tested])]
    notes = ["All mediators were fitted together on all samples, without splitting or selection."]
    if len(dependent) and not each[0].rules.orthogonal:
        notes.append(
            f"Left out as linear combinations of other mediators: {', '.join(dependent)}. The"
            " overall effects hold, but the single contributions and the global test depend on"
            " which were left out."
        )
    return _Run(each, fits, notes)
