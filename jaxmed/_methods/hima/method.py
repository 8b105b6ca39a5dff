"""HIMA (Zhang et al., 2016 and 2021) and HIMA2 (Perera et al., 2022): screen, penalise, test."""

import math
from typing import Any, NamedTuple, Unpack

import numpy as np

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Count, Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.hima import survival
from jaxmed._methods.hima.classic import least_bic_fit, screened_design
from jaxmed._methods.hima.debiased import debiased_lasso, tune_nodewise
from jaxmed._models.classical.joint import fit_jointly
from jaxmed._models.columns import (
    ADJUSTED,
    Columns,
    evidence_columns,
    path_columns,
    path_p_values,
    quantities,
    scattered,
)
from jaxmed._models.marginal import exposure_effects, total_effect
from jaxmed._models.orthogonal.layer import SEPARATED
from jaxmed._models.residualised import Residualised, residualise_study
from jaxmed._models.safeguards import chosen_findings, scale_notes, shared_estimates
from jaxmed._models.selection.search import penalised_selection
from jaxmed._models.sizes import require_spare_rows
from jaxmed._numerics.intervals import UNDETERMINED, without_intervals
from jaxmed._numerics.mixture_null import null_log_p, null_shares
from jaxmed._numerics.paths.lasso import cross_validate, draw_folds, lambda_grid
from jaxmed._numerics.paths.penalized_path import Penalty
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._numerics.tails import normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.blocks import pad
from jaxmed._study.study import Study
from jaxmed.errors import InputError

SAME_DATA = (
    "As published, mediators are chosen and tested on the same samples, and the tests are adjusted"
    " only for those chosen. They do not hold their error rate; the default's do."
)


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    screened_gaussian, screened_binomial, screened_cox
        The screen keeps these multiples of n / log n, as the authors' software does.
    patience
        The published path ends when its BIC is above the least by the penalty for so many
        mediators.
    """

    orthogonal: bool = True
    screened_gaussian: float = 2.0
    screened_binomial: float = 0.5
    screened_cox: float = 1.0
    patience: int = 50


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False)


def _published_effects(residualised: Residualised, columns: Columns, confidence: float) -> dict:
    indirect = float(np.nansum(columns["contribution"]))
    if residualised.study.family != "gaussian":
        return without_intervals(indirect, np.nan, UNDETERMINED)
    total = total_effect(residualised, False, confidence)
    return without_intervals(indirect, total[0] - indirect, total)


def _classic(
    study: Study,
    rules: Rules,
    penalty: Penalty,
    n_screened: int | None,
    level: float,
    confidence: float,
) -> Findings:
    residualised, p = residualise_study(study, with_links=True), study.n_mediators
    fits = residualised.mediator_fits
    screened = screen(
        study, rules, np.asarray(fits.link if study.events is None else fits.slope[0]), n_screened
    )
    chosen = least_bic_fit(residualised, screened, penalty, rules.patience)
    joint = fit_jointly(residualised, screened[chosen.beta != 0])
    penalised, columns = scattered(chosen.beta, screened, p), joint.path_columns(confidence)
    tests = joint.evidence_columns(level)
    columns = {
        "contribution": columns["alpha"] * penalised + 0.0,
        "alpha": columns["alpha"],
        "beta": columns["beta"],
        "beta_penalised": penalised,
        **tests,
        "selected": tests["p_fwer"] < level,
        "screened": scattered(np.ones(len(screened)), screened, p) > 0,
    }
    numbers = {
        "n_screened": len(screened),
        "n_fitted": len(joint.columns),
        "lambda": chosen.lambda_,
    }
    return Findings(
        _published_effects(residualised, columns, confidence),
        columns,
        quantities(numbers | {"lambda_step": chosen.step}),
        notes=[SAME_DATA, *scale_notes(study)],
        warnings=[SEPARATED.format("fitted mediators", "odds ratios")] * bool(joint.fit.separated),
    )


def _with_mixture_null(
    residualised: Residualised,
    screened: np.ndarray,
    estimates: tuple[np.ndarray, np.ndarray],
    numbers: dict[str, float],
    fdr: float,
    confidence: float,
) -> Findings:
    """The published test, from the screened mediators' betas and errors in the user's units."""
    study, exposure = residualised.study, exposure_effects(residualised, 0, robust=False)
    p, units = study.n_mediators, residualised.mediator_fits.scale / residualised.outcome_fit.scale
    beta, se = (scattered(values, screened, p) * np.asarray(units) for values in estimates)
    log_p = np.stack(
        [normal_log_p(exposure.alpha, exposure.se**2), normal_log_p(np.nan_to_num(beta), se**2)]
    )
    shares = null_shares(np.exp(log_p[:, screened]), 0.5, shortcuts=False)
    mixed = scattered(null_log_p(log_p.max(axis=0)[screened], shares), screened, p)
    adjusted = evidence_columns(mixed, fdr, screened, len(screened))
    columns = path_columns(residualised, beta) | path_p_values(*log_p)
    columns["beta_se"] = scattered(estimates[1], screened, p, np.nan)
    columns |= evidence_columns(log_p.max(axis=0), fdr)
    columns |= {name: adjusted[name] for name in ADJUSTED}
    numbers |= {f"share_{name}": share for name, share in shares._asdict().items()}
    return Findings(
        _published_effects(residualised, columns, confidence),
        columns,
        quantities({"n_screened": len(screened), **numbers}),
        notes=[SAME_DATA, *scale_notes(study)],
    )


def _survival(
    study: Study, rules: Rules, n_screened: int | None, fdr: float, confidence: float, seed: int
) -> Findings:
    residualised = residualise_study(study)
    products = np.asarray(residualised.mediator_fits.slope[0]) * survival.one_mediator_betas(
        residualised
    )
    screened = screen(study, rules, products, n_screened)
    (block, scales), d = screened_design(study, screened), len(screened)
    initial = survival.cross_validated_fit(
        residualised, np.asarray(block), draw_folds(study.n_samples, seed)
    )
    beta, se = (values[:d] / scales[:d] for values in survival.decorrelate(initial, len(scales)))
    return _with_mixture_null(
        residualised, screened, (beta, se), {"lambda": initial.lambda_}, fdr, confidence
    )


def hima(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    penalty: Penalty | None = None,
    n_screened: Count | None = None,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Select mediators by a penalised regression, refit them, and test both paths of each.

    The default selects among all mediators, without a screen, and tests orthogonal
    estimates, adjusted over all mediators. For a survival outcome, the published method is a
    de-biased Cox lasso.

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
    penalty
        Of the regression that selects mediators. By default mcp; the published survival method is
        defined for the lasso alone.
    n_screened
        As published, how many mediators pass the screen. By default it follows from the samples.
    fdr
        A mediator is selected when its q-value is at most this. As published, for a continuous or
        binary outcome, when its p_fwer is below this.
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
    Zhang et al. (2016), and for survival outcomes Zhang et al. (2021).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.hima(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(hima, locals(), _hima, DEFAULT, PUBLISHED)


def _hima(
    study: Study,
    rules: Rules,
    penalty: Penalty | None,
    n_screened: int | None,
    fdr: float,
    confidence: float,
    seed: int,
) -> Findings:
    require_spare_rows(study, "hima")
    if not rules.orthogonal and study.family == "cox":
        if penalty not in (None, "lasso"):
            raise InputError(
                f"As published, hima de-biases a Cox lasso, so it cannot use penalty={penalty!r}."
                " Leave penalty out, or use the default hima."
            )
        return _survival(study, rules, n_screened, fdr, confidence, seed)
    penalty = penalty or "mcp"
    if not rules.orthogonal:
        return _classic(study, rules, penalty, n_screened, fdr, confidence)
    if n_screened is not None:
        raise InputError("n_screened needs as_published: by default no mediator is screened out.")
    residualised = residualise_study(study)
    chosen = penalised_selection(residualised, penalty)
    shared = shared_estimates(residualised, "hima")
    numbers = {"n_fitted": len(chosen), "df": shared.betas.df}
    return chosen_findings(shared, chosen, confidence, fdr, quantities(numbers))


def _published_hima2(
    residualised: Residualised, screened: np.ndarray, fdr: float, confidence: float, seed: int
) -> Findings:
    study, d = residualised.study, len(screened)
    n = study.n_samples
    unit = study.outcome.std()
    block, scales = screened_design(study, screened)
    outcome = pad((study.outcome - study.outcome.mean()) / unit, block.shape[1])
    lambdas = lambda_grid(
        np.abs(np.asarray(block) @ outcome).max() / n, 1e-4 if n >= len(scales) else 0.01
    )
    tried = cross_validate(block, outcome, draw_folds(n, seed), lambdas, Limits(1e-5, n - 3))
    best = np.argmin(tried.errors)
    step = np.argmax(tried.errors <= tried.errors[best] + tried.error_se[best])
    nodewise_lambda = tune_nodewise(block, len(scales), draw_folds(n, seed + 1))
    found, squares = debiased_lasso(block, outcome, n, tried.coefficients[step], nodewise_lambda)
    sigma = np.sqrt(squares / (n - np.count_nonzero(tried.coefficients[step]) - 1))
    beta, se = (values[:d] * unit / scales[:d] for values in (found.beta, sigma * found.unit_se))
    numbers = {
        "lambda": lambdas[step] * unit,
        "nodewise_lambda": nodewise_lambda,
        "sigma": sigma * unit,
    }
    return _with_mixture_null(residualised, screened, (beta, se), numbers, fdr, confidence)


def hima2(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    n_screened: Count | None = None,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Screen mediators by their contributions, and test them with a de-biased lasso.

    The default keeps the outcome's predictors beside the screened mediators, de-biases each beta
    against all mediators instead of the screened ones, and adjusts its tests over all.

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
    n_screened
        How many mediators pass the screen. By default it follows from the samples.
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
    Perera et al. (2022).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.hima2(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(hima2, locals(), _hima2, DEFAULT, PUBLISHED)


def _hima2(
    study: Study, rules: Rules, n_screened: int | None, fdr: float, confidence: float, seed: int
) -> Findings:
    require_spare_rows(study, "hima2")
    residualised = residualise_study(study, with_links=True)
    fits = residualised.mediator_fits
    screened = screen(study, rules, np.asarray(fits.slope[0]) * np.asarray(fits.link), n_screened)
    if not rules.orthogonal:
        return _published_hima2(residualised, screened, fdr, confidence, seed)
    shared = shared_estimates(residualised, "hima2")
    chosen = np.union1d(screened, shared.layer.predictors.columns)
    numbers = {"n_screened": len(screened), "n_fitted": len(chosen)}
    return chosen_findings(shared, chosen, confidence, fdr, quantities(numbers))


def screen(study: Study, rules: Rules, strength: np.ndarray, n_screened: int | None) -> np.ndarray:
    """The strongest mediators, in their input order. A tie goes to the earlier one."""
    multiple = getattr(rules, f"screened_{study.family}")
    usual = math.ceil(multiple * study.n_samples / math.log(study.n_samples))
    return np.sort(np.argsort(-np.abs(strength), kind="stable")[: n_screened or usual])
