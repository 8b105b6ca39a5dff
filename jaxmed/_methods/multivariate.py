"""All mediators in one least-squares fit (VanderWeele and Vansteelandt, 2014)."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._models.classical.joint import fit_jointly
from jaxmed._models.columns import evidence_columns, quantities
from jaxmed._models.marginal import total_effect
from jaxmed._models.orthogonal.estimator import estimate_mediation
from jaxmed._models.orthogonal.groups import group_table
from jaxmed._models.residualised import Residualised, residualise_study
from jaxmed._models.sizes import count_fixed_terms
from jaxmed._numerics.tails import normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing
from jaxmed._study.study import Study
from jaxmed.errors import InputError

REMEDY = "Use a method for many mediators, such as mediate, ps5 or bslmm."


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        The fit is that of the orthogonal estimator, which has robust errors.
    test
        Joint significance has more power than Sobel's test.
    """

    orthogonal: bool = True
    test: Literal["joint", "sobel"] = "joint"


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False, test="sobel")


def _require_independent(study: Study, fitted: np.ndarray) -> None:
    if len(fitted) < study.n_mediators:
        raise InputError(
            f"Other mediators and the covariates determine"
            f" {listing(study.mediator_names.delete(fitted))}. Leave those out. Or: {REMEDY}"
        )


def _published(
    residualised: Residualised, confidence: float, fdr: float
) -> tuple[Findings, np.ndarray]:
    """With joint tests. Also gives Sobel's log p-values."""
    joint = fit_jointly(residualised, np.arange(residualised.study.n_mediators))
    _require_independent(residualised.study, joint.columns)
    found = Findings(
        effects=joint.effects(confidence)
        | {"total": total_effect(residualised, False, confidence)},
        mediators=joint.path_columns(confidence) | joint.evidence_columns(fdr),
        diagnostics=quantities({"df": joint.df}),
        log_p=float(normal_log_p(joint.fit.effects.indirect, joint.fit.effects.indirect_variance)),
    )
    return found, normal_log_p(joint.exposure.alpha * joint.beta, joint.product_variance)


def _robust(
    residualised: Residualised, confidence: float, fdr: float
) -> tuple[Findings, np.ndarray]:
    (shared,) = estimate_mediation(residualised, fit_all=True)
    fitted = np.asarray(shared.layer.predictors.model.fitted)[len(residualised.terms.basis) :]
    _require_independent(residualised.study, np.flatnonzero(fitted))
    (alpha, alpha_se, *_), (beta, beta_se, df, _) = shared.exposure, shared.betas
    groups = residualised.study.groups
    found = Findings(
        effects=shared.effects(confidence),
        mediators=shared.columns(confidence, fdr) | evidence_columns(shared.log_p.max(axis=0), fdr),
        diagnostics=quantities({"df": df}),
        log_p=shared.indirect_log_p,
        tables={"groups": group_table(shared, groups, confidence, fdr)} if groups else {},
    )
    return found, normal_log_p(alpha * beta, (alpha * beta_se) ** 2 + (alpha_se * beta) ** 2)


def multivariate(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    test: Literal["joint", "sobel"] | None = None,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Fit all mediators together, by least squares. There must be more samples than mediators.

    The global test is Wald's, of the indirect effect.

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
    test
        Of each mediator: joint significance (the default), or Sobel's (the default as published).
    fdr
        A mediator is selected when its q-value is at most this.
    confidence
        The level of every interval.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has the effects, and for each mediator alpha, beta and their tests.

    References
    ----------
    VanderWeele and Vansteelandt (2014).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.multivariate(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(multivariate, locals(), _multivariate, DEFAULT, PUBLISHED)


def _multivariate(study: Study, rules: Rules, fdr: float, confidence: float) -> Findings:
    n, p = study.mediators.shape
    if n <= p + count_fixed_terms(study):
        raise InputError(
            f"multivariate needs more than {p + count_fixed_terms(study):,} samples for {p:,}"
            f" mediators, and the study has {n:,}. {REMEDY}"
        )
    require_memory(32 * p * (n + 2 * p), "multivariate")
    residualised = residualise_study(study, np.float64)
    fit = _robust if rules.orthogonal else _published
    found, log_p = fit(residualised, confidence, fdr)
    if rules.test == "sobel":
        return replace(found, mediators={**found.mediators, **evidence_columns(log_p, fdr)})
    return found
