"""jaxmed's own method. Steps and equations are those of docs/mathematics.md."""

from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy import special

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Level, Positive, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._models.columns import scattered
from jaxmed._models.marginal import within_clusters
from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.orthogonal.groups import group_table
from jaxmed._models.residualised import for_estimation
from jaxmed._models.safeguards import cohort_notes
from jaxmed._models.sizes import FEWEST_EVENTS, require_spare_rows
from jaxmed._models.varying.arms import ControlledAt
from jaxmed._models.varying.findings import with_modifiers
from jaxmed._models.varying.interaction import (
    Interaction,
    Options,
    detect,
    exposure_products,
    interaction_findings,
)
from jaxmed._models.varying.surface import fit_surface
from jaxmed._numerics.multiplicity import false_discovery, joint_significance
from jaxmed._numerics.tails import quadratic_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._results.sensitivity import MOST_SENSITIVITY_ROWS
from jaxmed._study.study import Study


class Rules(NamedTuple):
    """Beside those of the orthogonal estimator.

    Attributes
    ----------
    most_summed
        The test for many weak mediators sums at most so many terms, whose null distribution needs
        the eigenvalues of their correlations.
    """

    orthogonal: bool = True
    most_summed: int = 256


DEFAULT = PUBLISHED = Rules()


def mediate(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    interaction: Interaction = "auto",
    controlled_at: ControlledAt = None,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    horizon: Positive | None = None,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Test for mediation, estimate it and find the mediators, from orthogonal estimates.

    Each mediator's effect on the outcome is adjusted for the mediators' leading factors, for its
    correlated neighbours, and for the outcome's predictors. All samples are used, and nothing is
    random. docs/mathematics.md has the mathematics.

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
    interaction
        Whether the exposure may change the mediators' effects. By default that is tested, and
        modelled if the test finds it at the 1% level.
    controlled_at
        With an interaction, where the controlled direct effect holds the mediators: one value, or
        values by name. By default at their means.
    fdr
        A mediator is selected when its q-value is at most this.
    confidence
        The level of every interval.
    horizon
        For a survival outcome, the time up to which the restricted mean is taken. By default the
        90th percentile of the follow-up times.
    as_published
        Changes nothing: the method has one form.
    seed
        Changes nothing: no step is random.
    progress
        Changes nothing: the method shows no progress bar.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has the global test, the effects, and for every mediator alpha and beta with their
        standard errors and p-values.

    References
    ----------
    Belloni, Chernozhukov and Hansen (2014), for double selection.

    Wang, Gui, Su, Sabatti and Owen (2022), for the adaptive filtering of the tests.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.mediate(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(mediate, locals(), _mediate, DEFAULT, PUBLISHED)


def _mediate(study: Study, rules: Rules, options: Options, horizon: float | None) -> list[Findings]:
    require_spare_rows(study, "mediate", least_events=min(FEWEST_EVENTS, 10 * study.n_mediators))
    residualised = for_estimation(study)  # Step 1
    each = estimate_mediation(residualised, horizon=horizon)  # Steps 2 to 4
    detection, horizon = detect(each, options), each[0].horizon
    if detection.is_modelled:
        products, offsets, further = exposure_products(detection, options)
        wider = for_estimation(products.study)
        surface = fit_surface(products, wider, further=further, horizon=horizon)
        found = [
            interaction_findings(detection, surface, offsets, options, one.index) for one in each
        ]
    else:
        found = [_findings(one, rules, options.confidence, options.fdr) for one in each]  # Step 5
    found = [replace(one, settings={"horizon": horizon}) for one in found]
    return with_modifiers(found, detection, options)


def _many_weak_log_p(found: Mediation, most: int) -> float:
    """Among the mediators with one clear effect, the sum of the other effect's squared z.

    Without mediation, that other effect is zero in each, whichever of the two it is.
    """
    log_p, residualised = found.log_p, found.layer.residualised
    stronger, weaker = np.sort(log_p, axis=0)
    columns = np.argsort(stronger)[:most]
    columns = columns[(stronger[columns] <= -np.log(len(stronger))) & found.has_own_beta[columns]]
    if not len(columns):
        return 0.0
    rows, weights = found.layer.rows_and_weights(columns)
    if residualised.study.sampling.clusters is not None:
        rows = within_clusters(
            residualised, rows * np.asarray(residualised.slopes.weights)[found.index]
        )
        residuals = np.asarray(found.layer.predictors.model.rows.residuals)
        weights = within_clusters(residualised, weights * residuals)
    is_beta = log_p[1, columns] > log_p[0, columns]
    terms = np.where(is_beta[:, None], weights, rows)
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    # An estimate of alpha is uncorrelated with one of beta.
    correlations = terms @ terms.T * (is_beta == is_beta[:, None])
    return quadratic_log_p(
        np.sum(special.ndtri_exp(weaker[columns] - np.log(2)) ** 2), correlations
    )


def _global_tests(found: Mediation, rules: Rules) -> dict[str, float]:
    """Log p-values that are each valid if no mediator has both effects."""
    tests = {}
    if found.has_own_beta.any():
        tests["strongest"] = joint_significance(found.log_p)[1].min()
    if len(found.has_own_beta) > 1:
        if found.has_own_beta.any():
            tests["many_weak"] = _many_weak_log_p(found, rules.most_summed)
        tests["indirect"] = found.indirect_log_p
    return tests


def _findings(found: Mediation, rules: Rules, confidence: float, fdr: float) -> Findings:
    layer, tests = found.layer, _global_tests(found, rules)
    study, columns = layer.residualised.study, found.columns(confidence, fdr)
    if layer.neighbours is not None:
        counts = np.count_nonzero(layer.neighbours.correlations, axis=1) - 1
        columns["n_neighbours"] = scattered(counts, layer.targets, study.n_mediators, np.nan)
    tables = found.confounding_tables(np.argsort(found.log_p.max(axis=0))[:MOST_SENSITIVITY_ROWS])
    if (groups := study.groups) is not None:
        tables["groups"] = group_table(found, groups, confidence, fdr)
    return Findings(
        found.effects(confidence),
        columns,
        found.diagnostics(tests),
        # Simes' test.
        log_p=false_discovery(np.array([*tests.values()]), len(tests), any_dependence=False).min(),
        tables=tables,
        notes=[*found.notes, *cohort_notes(study)],
        warnings=found.warnings,
    )
