"""Pathway Lasso (Zhao and Luo, 2022), with its penalty chosen by selection stability."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Unpack

import jax
import numpy as np
import pandas as pd

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import (
    Check,
    Grid,
    Level,
    NonNegative,
    Positive,
    Seed,
    Splits,
    number_from,
)
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.pathway_lasso.pathway import MAX_ITERATIONS, Fit, pose, solve
from jaxmed._methods.pathway_lasso.warm_starts import compute_warm_starts
from jaxmed._models.columns import quantities
from jaxmed._models.marginal import total_effect
from jaxmed._models.residualised import compiles_longer_than_it_runs, residualise_study
from jaxmed._models.safeguards import chosen_findings, shared_estimates
from jaxmed._models.sizes import require_spare_rows
from jaxmed._models.subsets import draw_split
from jaxmed._models.unadjusted import WithExposure, with_exposure
from jaxmed._numerics.intervals import without_intervals
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.progress import progress_bar
from jaxmed._study.study import Study
from jaxmed.errors import InputError

USUAL_LAMBDAS = 10 ** np.interp(np.arange(50), [0, 9, 34, 44, 49], [-5, -3, 0, 2, 4])
# Larger studies are solved in float32.
MOST_EXACT_CELLS = 200_000
SHRUNK = (
    "As published, all effects are shrunk towards zero, so the indirect and direct effects do not"
    " sum to the total, and selection has no error rate."
)


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    skips_small_lambdas
        A penalty far below the noise selects nothing stable, and is slow to fit.
    kappa_if_full
        Halves that agree on keeping everything may be right, and the default then tests it.
    least_product
        A smaller standardised product counts as zero, as in the authors' software.
    near_best_kappa
        The least lambda with this share of the best stability is chosen.
    """

    orthogonal: bool = True
    skips_small_lambdas: bool = True
    kappa_if_full: float = 1.0
    least_product: float = 1e-3
    near_best_kappa: float = 0.9


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False, skips_small_lambdas=False, kappa_if_full=-1.0)


def agreement(first: np.ndarray, second: np.ndarray, if_full: float = -1.0) -> np.ndarray:
    """Cohen's kappa of (..., p) selections. It is undefined if both are empty (-1) or full."""
    shares = first.mean(axis=-1), second.mean(axis=-1)
    by_chance = shares[0] * shares[1] + (1 - shares[0]) * (1 - shares[1])
    beyond = np.mean(first == second, axis=-1) - by_chance
    return np.divide(
        beyond, 1 - by_chance, np.where(shares[0] == 1, if_full, -1.0), where=by_chance < 1
    )


def compute_sample_weights(n: int, halves: list[np.ndarray]) -> np.ndarray:
    """Return the (B, n) weights in the loss of all rows, of `halves`, and of their complements."""
    members = np.array([np.isin(np.arange(n), rows) for rows in halves], bool).reshape(-1, n)
    rows = np.vstack([np.ones(n, bool), members, ~members])
    # The published objective is for a standard deviation of 1, with divisor n - 1.
    return rows / rows.sum(axis=1, keepdims=True) * (n - 1) / n


def follow_pathways(
    given: WithExposure,
    n: int,
    halves: list[np.ndarray],
    penalties: np.ndarray,
    tolerance: float,
    warm_starts: Sequence[np.ndarray] = (),
) -> Iterator[Fit]:
    """For each row of lambda, omega and phi: the fits of all rows, of `halves`, and of the rest.

    The first fits start from the (B, K) `warm_starts`, and each later one from the previous fit.
    """
    weights = compute_sample_weights(n, halves)
    problem = pose(given.matrix, pad(weights, len(weights), len(given.outcome)))
    start = np.zeros((len(weights), len(given.matrix)))
    for index, penalty in enumerate(penalties):
        if index < len(warm_starts):
            start = warm_starts[index]
        fit = jax.device_get(solve(given.matrix, given.outcome, problem, start, penalty, tolerance))
        start = np.asarray(fit.beta, float)
        yield fit


def _lambdas(given: Grid | None, omega_ratio: float, n: int, rules: Rules) -> np.ndarray:
    if given is not None:
        return np.unique(given)[::-1]
    # A lasso penalty above 1 selects nothing.
    lambdas = USUAL_LAMBDAS[USUAL_LAMBDAS * min(omega_ratio, 1e5) <= 1 + 1e-9][::-1]
    least = min(0.5 / np.sqrt(n), 0.1) * rules.skips_small_lambdas
    return lambdas[lambdas * max(omega_ratio, 1) >= least]


def pathway_lasso(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    lambdas: Grid | None = None,
    omega_ratio: NonNegative = 1.0,
    phi: Annotated[float, Check(number_from, low=0.5)] = 2.0,
    n_splits: Splits = 5,
    tolerance: Positive = 1e-6,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Select pathways by a penalty on each product of alpha and beta.

    The default selects the pathways whose orthogonal estimates pass a test that is adjusted over
    all mediators.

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
        The penalties to try. The least with nearly the best stability is chosen.
    omega_ratio
        The lasso penalty on each alpha and beta, over lambda.
    phi
        The weight of the ridge penalty; at least 0.5, which makes the problem convex.
    n_splits
        Random halvings that measure the stability.
    tolerance
        Of the gradient, on the standardised scale. In float32, it is at least 1e-4.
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
        It has the effects, the selected pathways, and the path in `tables["path"]`.

    References
    ----------
    Zhao and Luo (2022), Statistics and Its Interface 15:39-50.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.pathway_lasso(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(pathway_lasso, locals(), _pathway_lasso, DEFAULT, PUBLISHED)


def _pathway_lasso(
    study: Study,
    rules: Rules,
    lambdas: Grid | None,
    omega_ratio: float,
    phi: float,
    n_splits: int,
    tolerance: float,
    fdr: float,
    confidence: float,
    seed: int,
    progress: bool,
) -> Findings:
    require_spare_rows(study, "pathway_lasso")
    n, p = study.mediators.shape
    grid, is_exact = _lambdas(lambdas, omega_ratio, n, rules), n * p <= MOST_EXACT_CELLS
    if p == 1 and len(grid) > 1:
        raise InputError(
            "One mediator has no stability to choose by. Give one of lambdas, or use single."
        )
    residualised = residualise_study(study, np.float64 if is_exact else np.float32)
    given = with_exposure(residualised)
    halves = [draw_split(study, seed, i)[0] for i in range(n_splits * (len(grid) > 1))]
    penalties = np.column_stack([grid, grid * omega_ratio, np.full(len(grid), phi)])
    unit, fits, rows = given.outcome_scale / given.scales[-1], [], []
    tolerance = tolerance if is_exact else max(tolerance, 1e-4)
    warm_starts: list[np.ndarray] = []
    if not (on_accelerator() or compiles_longer_than_it_runs(study)):
        weights = compute_sample_weights(n, halves)
        warm_starts = compute_warm_starts(given, weights, penalties, tolerance, progress=progress)
    with progress_bar("Pathway Lasso", len(grid), enabled=progress) as report:
        for fit in follow_pathways(given, n, halves, penalties, tolerance, warm_starts):
            products = np.asarray(fit.alpha * fit.beta, float)[:, :p]
            kept = np.abs(products) > rules.least_product
            first, second = kept[1 : 1 + len(halves)], kept[1 + len(halves) :]
            kappa = agreement(first, second, rules.kappa_if_full).mean() if halves else 1.0
            fits.append((np.asarray(fit.alpha[0, :p], float), np.asarray(fit.beta[0, :p], float)))
            indirect, direct = products[0].sum() * unit, fit.beta[0, -1] * unit
            rows.append((kept[0].sum(), indirect, direct, kappa, int(fit.iterations)))
            report(len(fits))
    path = pd.DataFrame(
        rows,
        pd.Index(grid, name="lambda"),
        ["n_selected", "indirect", "direct", "kappa", "iterations"],
    )
    unsettled, notes = path["iterations"] >= MAX_ITERATIONS, []
    if unsettled.all():
        raise InputError(f"No fit converged in {MAX_ITERATIONS:,} steps. Give larger lambdas.")
    if unsettled.any():
        path = path.mask(np.outer(unsettled, path.columns != "iterations"))
        notes.append(
            f"The fits at {unsettled.sum()} of the lambdas did not converge, and are left out."
        )
    best = path["kappa"].max()
    near_best = np.flatnonzero(path["kappa"] >= rules.near_best_kappa * best)
    step = near_best[-1] if best > 0 else np.argmin(unsettled)
    if best <= 0:
        notes.append("No lambda selects stably, so the largest was taken.")
    (alpha, beta), chosen = fits[step], path.iloc[step]
    sizes = np.abs(alpha * beta)
    pathways, shrunk = sizes > rules.least_product, alpha * beta * unit + 0.0
    diagnostics = quantities({"lambda": grid[step], "kappa": chosen["kappa"] if halves else np.nan})
    if not rules.orthogonal:
        total = total_effect(residualised, False, confidence)
        columns = {
            "contribution": shrunk,
            "alpha": alpha * given.scales[:p] / given.scales[-1] + 0.0,
            "beta": beta * given.outcome_scale / given.scales[:p] + 0.0,
            "selected": pathways,
        }
        effects = without_intervals(chosen["indirect"], chosen["direct"], total)
        found = Findings(effects, columns, diagnostics, notes=[SHRUNK])
    else:
        shared = shared_estimates(residualised, "pathway_lasso")
        found = chosen_findings(shared, np.flatnonzero(pathways), confidence, fdr, diagnostics)
        found = replace(found, mediators={**found.mediators, "shrunk_contribution": shrunk})
    return replace(found, tables={**found.tables, "path": path}, notes=[*found.notes, *notes])
