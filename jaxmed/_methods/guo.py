"""Partially penalised least squares (Guo, Li, Liu and Zeng, 2022)."""

from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from jax import Array

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Grid, Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._models.chains.standardised import deviations
from jaxmed._models.classical.joint import JointFit, fit_jointly
from jaxmed._models.columns import quantities, scattered
from jaxmed._models.marginal import total_effect, total_variance
from jaxmed._models.residualised import Residualised, residualise_study
from jaxmed._models.safeguards import chosen_findings, shared_estimates
from jaxmed._models.sizes import require_spare_rows
from jaxmed._models.unadjusted import with_exposure
from jaxmed._numerics.intervals import critical_value, decomposition
from jaxmed._numerics.paths.lasso import NOT_SOLVED, SEGMENT, Lasso, all_rows, lambda_grid
from jaxmed._numerics.paths.penalized_path import SCAD_CONCAVITY
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._numerics.tails import as_p_value, normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.blocks import steps
from jaxmed._study.study import Study
from jaxmed.errors import InputError

TOLERANCE = 1e-5


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    scales_by_error
        The penalty applies to each mediator in units of its error, so that one which the exposure
        moves is not penalised less.
    patience
        The path ends when the HBIC is above its least by the penalty for this many mediators.
    """

    orthogonal: bool = True
    scales_by_error: bool = True
    patience: int = 25


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False, scales_by_error=False)


def scad_weights(coefficients: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
    """The share of the lasso's penalty that SCAD's linear approximation keeps."""
    return np.clip((SCAD_CONCAVITY - np.abs(coefficients) / lambdas) / (SCAD_CONCAVITY - 1), 0, 1)


class Problem(NamedTuple):
    """A regression whose fixed terms have been projected out."""

    matrix: Array  # (P, N) of mean square 1
    spreads: np.ndarray  # (p,) each mediator's root mean square, in the unit that is penalised
    outcome: np.ndarray  # (N,) of mean square 1
    unit: float  # the outcome's
    n_rows: int
    n_fixed: int
    patience: int


def least_hbic(problem: Problem, grid: list[float] | None) -> tuple[np.ndarray, pd.DataFrame]:
    """The selected mediators, the strongest first, and the path."""
    matrix, spreads, outcome, unit, n, n_fixed, patience = problem
    per_mediator = np.log(np.log(n)) * np.log(len(spreads) + n_fixed) / n
    factors = np.pad(1 / spreads, (0, len(matrix) - len(spreads)), constant_values=np.inf)
    # The lasso that starts each step keeps more mediators than the step does.
    first, second = (
        Lasso(matrix, all_rows(n, len(outcome)), Limits(TOLERANCE, most))
        for most in (n - n_fixed - 2, min(n / np.log(n) if grid is None else n, n - n_fixed - 2))
    )
    targets = first.targets(outcome) * (np.arange(len(matrix)) < len(spreads))
    largest = np.abs(targets / factors).max()
    lambdas = lambda_grid(largest, 0.01) if grid is None else np.sort(grid)[::-1] / unit
    rows, best = [(largest * unit, 0, n_fixed * per_mediator)], np.zeros(len(matrix))
    for segment, start in zip(
        steps(len(lambdas), SEGMENT), first.follow(targets, lambdas, factors), strict=False
    ):
        if not (solved := start.coefficients.shape[1]):
            break
        at = lambdas[segment][:solved, None]
        weights = scad_weights(start.coefficients[0] * np.nan_to_num(factors, posinf=0), at)
        fits = second.solve(
            targets, np.pad(at * weights * factors, ((0, SEGMENT - solved), (0, 0)), "edge")
        )
        for lambda_, coefficients, fitted in zip(
            at[:, 0], fits.coefficients[0], fits.fitted[0], strict=False
        ):
            size = int(np.count_nonzero(coefficients))
            hbic = np.log(np.sum((outcome - fitted)[:n] ** 2) / n) + (size + n_fixed) * per_mediator
            if hbic < min(row[2] for row in rows) - 1e-9:
                best = coefficients
            rows.append((lambda_ * unit, size, hbic))
        if (
            fits.fitted.shape[1] < solved
            or rows[-1][2] > min(row[2] for row in rows) + patience * per_mediator
        ):
            break
    if len(rows) == 1:
        raise InputError(
            f"guo's fit has too many mediators, or does not converge, at every lambda."
            f" Give larger lambdas. {NOT_SOLVED}"
        )
    path = pd.DataFrame(rows, columns=["lambda", "n_selected", "hbic"]).rename_axis("step")
    path["hbic"] += 2 * np.log(unit)
    return np.argsort(-np.abs(best))[: np.count_nonzero(best)], path


def _reselected_squares(
    residualised: Residualised, units: np.ndarray, grid: list[float] | None, patience: int
) -> float:
    """The residual sum of squares without the exposure, of mediators that are selected again."""
    given, (n, p) = with_exposure(residualised), residualised.study.mediators.shape
    fixed = n - residualised.df - 1
    spreads = given.scales[:p] / units
    problem = Problem(given.matrix, spreads, given.outcome, given.outcome_scale, n, fixed, patience)
    penalties = scattered(np.zeros(1), least_hbic(problem, grid)[0], len(given.matrix), np.inf)
    lasso = Lasso(given.matrix, all_rows(n, len(given.outcome)), Limits(1e-7, n))
    fitted = lasso.solve(lasso.targets(given.outcome), penalties[None]).fitted[0]
    if not fitted.size:
        raise InputError(f"guo's fit without the exposure does not converge. {NOT_SOLVED}")
    return float(np.sum((given.outcome - fitted[0])[:n] ** 2)) * given.outcome_scale**2


def _published_variances(joint: JointFit, squares: float) -> np.ndarray:
    """Of the indirect, direct and total effects, in residual units.

    With s^2 the noise and S the exposure's sum of squares, the indirect effect has the variance
    (var(total) - s^2 / S) + (var(direct) - s^2 / S).
    """
    residualised = joint.residualised
    of_total = total_variance(residualised, False)
    of_direct = float(joint.fit.effects.direct_variance)
    from_noise = squares / joint.df / residualised.exposure_squares
    of_indirect = max(of_total - from_noise, 0) + of_direct - from_noise
    return np.array([of_indirect * bool(len(joint.columns)), of_direct, of_total])


def guo(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    lambdas: Grid | None = None,
    reselect: bool = False,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Select mediators by SCAD, refit them, and test the indirect and the direct effect.

    The default tests orthogonal estimates of the effects, so that a missed mediator does not
    pass for a direct effect, and one selected by luck does not pass for mediation.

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
    lambdas
        The penalties to try, in the outcome's unit. By default 100, from the least that selects
        nothing.
    reselect
        For the test of the direct effect, select again without the exposure.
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
        It has the effects, their tests, the selected mediators, and the path in `tables["path"]`.

    References
    ----------
    Guo, Li, Liu and Zeng (2022).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.guo(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(guo, locals(), _guo, DEFAULT, PUBLISHED)


def _guo(
    study: Study, rules: Rules, lambdas: Grid | None, reselect: bool, fdr: float, confidence: float
) -> Findings:
    require_spare_rows(study, "guo")
    residualised, (n, p) = residualise_study(study), study.mediators.shape
    scales = np.asarray(residualised.mediator_fits.scale)
    unit = float(residualised.outcome_fit.scale)
    units = scales if rules.scales_by_error else deviations(study.mediators)
    grid = None if lambdas is None else list(np.ravel(lambdas))
    outcome, fixed = np.asarray(residualised.outcome), n - residualised.df
    problem = Problem(residualised.matrix, scales / units, outcome, unit, n, fixed, rules.patience)
    selected, path = least_hbic(problem, grid)
    joint = fit_jointly(residualised, selected)
    squares = float(np.sum(joint.residuals() ** 2))
    if not rules.orthogonal:
        indirect, total = float(joint.fit.effects.indirect), joint.exposure.total
        variances = _published_variances(joint, squares)
        effects = decomposition(
            indirect * unit, total * unit, variances * unit**2, confidence, np.inf
        )
        effects["total"] = total_effect(residualised, False, confidence)
        log_p = float(normal_log_p(indirect, variances[0]))
        statistic = (total - indirect) ** 2 / variances[1]
        columns = joint.path_columns(confidence)
        columns["selected"] = np.isin(np.arange(p), joint.columns)
        found = Findings(effects, columns, quantities({}))
    else:
        shared = shared_estimates(residualised, "guo")
        found = chosen_findings(shared, selected, confidence, fdr, quantities({}))
        direct, _, upper = found.effects["direct"]
        log_p = shared.indirect_log_p
        statistic = (direct * critical_value(confidence, np.inf) / (upper - direct)) ** 2
    if reselect:
        gain = (
            _reselected_squares(residualised, units, grid, rules.patience) / (squares * unit**2) - 1
        )
        statistic = max(residualised.df * gain, 0)
    numbers = {
        "lambda": path["lambda"][np.argmax(path["hbic"] <= path["hbic"].min() + 1e-9)],
        "n_fitted": len(joint.columns),
        "sigma": np.sqrt(squares / joint.df) * unit,
        "direct_statistic": statistic,
        "direct_p_value": as_p_value(normal_log_p(np.sqrt(statistic), 1)),
    }
    return replace(
        found, diagnostics=quantities(numbers), log_p=log_p, tables={**found.tables, "path": path}
    )
