"""Mediation through sparse principal components (Zhao, Lindquist and Caffo, 2020)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Count, Draws, Grid, Level, NonNegative, Seed, Several, Share
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.spcma.lasso_knots import Knots, fused_knots, lasso_knots, sparse_fused_start
from jaxmed._methods.spcma.sparse_fused import sparse_fused
from jaxmed._models.bootstrap import Bootstrap
from jaxmed._models.components import (
    Variance,
    component_findings,
    fit_scores,
    gram_of,
    loading_table,
    rotate,
)
from jaxmed._models.residualised import residualise_study
from jaxmed._models.safeguards import with_components_checked
from jaxmed._models.sizes import require_spare_rows
from jaxmed._numerics.linalg.inverse_root import independent
from jaxmed._numerics.paths.lasso import lambda_grid
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.progress import progress_bar
from jaxmed._study.study import Study
from jaxmed.errors import InputError

LEAST_NEW_VARIATION = 1e-10


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    standardise
        The mediators are scaled first, so that their units do not matter.
    most_components
        Later components are mostly noise, and each costs a path.
    variance
        The outcome's error is what all components leave, and not what each leaves alone.
    bootstrap
        Wald's intervals need no resamples.
    ridge
        This is added to a singular Gram matrix, so that each path is unique.
    """

    orthogonal: bool = True
    standardise: bool = True
    most_components: int | None = 10
    variance: Variance = "joint"
    bootstrap: bool = False
    ridge: float = 1e-4


DEFAULT = Rules()
PUBLISHED = Rules(
    orthogonal=False, standardise=False, most_components=None, variance="marginal", bootstrap=True
)


def _path_solver(
    gram: np.ndarray, fused: bool, gamma: float, max_steps: int
) -> Callable[[np.ndarray, float | None], Knots]:
    """From a target, and any given lambda, to the solutions to choose among."""

    def solve(target: np.ndarray, given: float | None) -> Knots:
        if fused and gamma:
            lambdas = (
                lambda_grid(sparse_fused_start(target, gamma), 1e-3)
                if given is None
                else np.array([given])
            )
            solutions, converged = sparse_fused(gram, target, lambdas, gamma)
            return Knots(lambdas, np.asarray(solutions), bool(converged))
        knots = (fused_knots if fused else lasso_knots)(gram, target, max_steps)
        if given is None:
            return knots
        at, solutions = knots.lambdas, knots.solutions
        if knots.is_complete:
            at, solutions = np.append(at, 0), np.vstack([solutions, np.linalg.solve(gram, target)])
        between = [np.interp(-given, -at, column) for column in solutions.T]
        return Knots(np.array([given]), np.array([between]), given >= at[-1])

    return solve


@kernel
def _are_independent(gram: jax.Array) -> jax.Array:
    scales = jnp.sqrt(jnp.diag(gram))
    return independent(gram / scales / scales[:, None], scales > 0).all()


def _is_singular(gram: np.ndarray, df: int) -> bool:
    return len(gram) > df or not _are_independent(gram)


def _new_squares(
    loadings: np.ndarray, gram: np.ndarray, mixed: np.ndarray, projections: np.ndarray
) -> np.ndarray:
    """Of each row's score, given the earlier scores. Only the mediators on the path are read."""
    used = np.flatnonzero(loadings.any(axis=0))
    loadings = loadings[:, used]
    earlier = (loadings @ projections[used]) ** 2 @ np.vecdot(mixed, gram @ mixed, axis=0)
    used_indices = np.ix_(used, used)
    covariances = loadings @ gram[used_indices]
    return np.vecdot(covariances, loadings) - earlier


def _after_last_jump(explained: np.ndarray, jump_quantile: float) -> int:
    gains = np.diff(explained)
    jumps = (
        np.flatnonzero(gains > np.quantile(gains, jump_quantile)) if len(gains) > 1 else gains[:0]
    )
    return int(jumps[-1]) + 1 if len(jumps) else len(explained) - 1


def spcma(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    variance_share: Share = 0.8,
    n_components: Count | None = None,
    penalty: Literal["lasso", "fused"] = "lasso",
    gamma: NonNegative = 0.0,
    lambdas: Grid | None = None,
    jump_quantile: Share = 0.7,
    max_steps: Several = 2000,
    variance: Variance | None = None,
    standardise: bool | None = None,
    bootstrap: bool | None = None,
    n_draws: Draws = 1000,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Replace each principal component by a sparse one, and test the sum of their products.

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
    variance_share
        Components are kept until they explain this share of the variance; at most 10, except as
        published.
    n_components
        How many components to keep, in place of a share of the variance.
    penalty
        On the loadings: on their sizes, or on the differences between neighbouring columns.
    gamma
        With the fused penalty, the weight of a lasso penalty beside it.
    lambdas
        One penalty for each component. By default it is chosen by jump_quantile.
    jump_quantile
        The path stops after its last gain in variance above this quantile. Higher is sparser.
    max_steps
        The most knots of a path.
    variance
        Of the outcome's error, as for huang_pan. By default joint; as published, marginal.
    standardise
        Scale the mediators first, so that their units do not matter. On, except as published.
    bootstrap
        Take errors and intervals from resamples. Off, except as published.
    n_draws
        Monte Carlo draws, or bootstrap resamples.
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
        It has the global test, the effects, and the tables `components` and `sparse_loadings`.

    References
    ----------
    Zhao, Lindquist and Caffo (2020), Computational Statistics and Data Analysis 142:106835.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.spcma(study)
    >>> round(float(result.effects.at["indirect", "estimate"]), 1)
    1.1
    """
    return analyse(spcma, locals(), _spcma, DEFAULT, PUBLISHED)


def _spcma(
    study: Study,
    rules: Rules,
    variance_share: float,
    n_components: int | None,
    penalty: Literal["lasso", "fused"],
    gamma: float,
    lambdas: Grid | None,
    jump_quantile: float,
    max_steps: int,
    n_draws: int,
    confidence: float,
    seed: int,
    progress: bool,
) -> Findings:
    require_spare_rows(study, "spcma")
    given = None if lambdas is None else np.ravel(lambdas)
    if given is not None and (n_components := n_components or len(given)) != len(given):
        raise InputError(f"lambdas must have one value for each of the {n_components} components.")
    if gamma and penalty != "fused":
        raise InputError("gamma applies only to penalty='fused'.")
    residualised, p = residualise_study(study, np.float64), study.n_mediators
    most = rules.most_components and min(rules.most_components, residualised.df // 2)
    rotated = rotate(residualised, rules.standardise, variance_share, n_components, most)
    gram = np.asarray(gram_of(rotated.block))
    regular = gram + rules.ridge * np.eye(p) if _is_singular(gram, residualised.df) else gram
    solve = _path_solver(regular, penalty == "fused", gamma, max_steps)

    # Columns m of `mixed` give uncorrelated scores, and those of `projections` are Gm / m'Gm.
    mixed, projections, sparse, rows, is_cut = np.empty((p, 0)), np.empty((p, 0)), [], [], False
    with progress_bar("Components", len(rotated.axes.shares), enabled=progress) as report:
        for index, axis in enumerate(rotated.axes.loadings.T):
            aim = axis - mixed @ (axis @ projections)
            knots = solve(gram @ aim, None if given is None else float(given[index]))
            explained = _new_squares(knots.solutions, gram, mixed, projections)
            step = _after_last_jump(explained, jump_quantile)
            lambda_, loading = (
                (knots.lambdas[step], knots.solutions[step]) if explained.any() else (0, aim)
            )
            weights = loading - mixed @ (loading @ projections)
            if (squares := weights @ gram @ weights) > LEAST_NEW_VARIATION * (
                loading @ gram @ loading
            ):
                length = np.linalg.norm(loading)
                mixed = np.column_stack([mixed, weights / length])
                projections = np.column_stack([projections, gram @ weights * length / squares])
                sparse.append(loading / length)
                rows.append((lambda_, np.count_nonzero(loading), squares / np.trace(gram)))
            is_cut |= not knots.is_complete
            report(index + 1)

    fits = pd.DataFrame(rows, columns=["lambda", "n_loadings", "share"])
    notes = ["Some paths stopped at their limit of steps, so those loadings are sparser."] * is_cut
    if n_dropped := len(rotated.axes.shares) - len(fits):
        notes.append(f"Dropped {n_dropped} components that add nothing to the earlier ones.")
    rotated = rotated._replace(
        axes=rotated.axes._replace(shares=fits.pop("share").cumsum().to_numpy())
    )
    paths = fit_scores(rotated, mixed, rules.variance, seed)
    resamples = Bootstrap(residualised, n_draws, seed) if rules.bootstrap else None
    found = component_findings(rotated, mixed, paths, confidence, resamples)
    components = found.tables["components"]
    tables = {
        **found.tables,
        "components": components.join(fits.set_axis(components.index)),
        "sparse_loadings": loading_table(rotated, np.transpose(sparse)),
    }
    found = replace(found, tables=tables, notes=[*found.notes, *notes])
    return with_components_checked(found, residualised, confidence) if rules.orthogonal else found
