"""PS5's selection on one core, beside skglm's MCP path on the same halves and lambdas.

skglm is timed if it is installed. It is given each half residualised and scaled, and its path ends
where jaxmed's rule chose its lambda, although jaxmed also solves some later ones.
"""

import os
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import jaxmed
from benchmarks.harness import in_fresh_process, load, workload
from jaxmed._models.orthogonal.neighbourhoods import leading_factors
from jaxmed._models.residualised import Residualised, for_many_passes
from jaxmed._models.selection.lambda_choice import N_LAMBDAS
from jaxmed._models.selection.rules import guarded_bic_rule
from jaxmed._models.selection.search import Selector
from jaxmed._models.subsets import draw_split
from jaxmed._numerics.paths.penalized_path import MCP_CONCAVITY
from jaxmed._runtime.scope import analysis_scope

SPLIT_COUNT, PEER_SPLIT_COUNT = 32, 4


def run_skglm(
    residualised: Residualised, rows: np.ndarray, last_lambda: float
) -> tuple[float, np.ndarray]:
    """Return the seconds of the path on `rows`, and the columns selected at `last_lambda`."""
    from skglm import MCPRegression

    study, rule = residualised.study, guarded_bic_rule(residualised.study)
    design = np.column_stack([np.ones(len(rows)), study.covariates[rows], study.exposure[rows]])
    basis = np.linalg.qr(design).Q
    values = np.column_stack([study.mediators[rows], study.outcome[rows]])
    values -= basis @ (basis.T @ values)
    values = np.asfortranarray(values / values.std(axis=0))
    matrix, outcome = values[:, :-1], values[:, -1]
    lambda_max = np.abs(outcome @ matrix).max() / len(rows)
    lambdas = lambda_max * rule.lambda_ratio ** np.linspace(0, 1, N_LAMBDAS)
    lambdas = np.append(lambdas[lambdas > 1.001 * last_lambda], last_lambda)
    tolerance = rule.relative_tolerance * last_lambda
    model = MCPRegression(gamma=MCP_CONCAVITY, tol=tolerance, fit_intercept=False)
    start = time.perf_counter()
    coefficients = model.path(matrix, outcome, lambdas, return_n_iter=False)[1]
    return time.perf_counter() - start, np.flatnonzero(coefficients[:, -1])


def time_selection(directory: Path) -> dict:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    study = jaxmed.prepare(**load(directory))
    halves = [draw_split(study, 0, index).selection_rows for index in range(SPLIT_COUNT)]
    with analysis_scope(0):
        residualised = for_many_passes(study)
        arguments = (guarded_bic_rule(study), "mcp", leading_factors(residualised))
        selector = Selector(
            residualised, *arguments, SPLIT_COUNT, SPLIT_COUNT, check_every_lambda=False
        )
        selector.select(halves)
        start = time.perf_counter()
        selections = selector.select(halves)
        row = {"a split (ms)": 1000 * (time.perf_counter() - start) / SPLIT_COUNT}
        if not find_spec("skglm"):
            return row
        # The first path compiles.
        indices = [0, *range(PEER_SPLIT_COUNT)]
        runs = [run_skglm(residualised, halves[i], float(selections.lambdas[i])) for i in indices]
    overlaps = []
    for index, (_, columns) in enumerate(runs[1:]):
        selected = selections.columns[index, : selections.sizes[index]]
        overlaps.append(len(np.intersect1d(selected, columns)) / len(np.union1d(selected, columns)))
    peer_milliseconds = 1000 * np.mean([seconds for seconds, _ in runs[1:]])
    return row | {
        "skglm (ms)": peer_milliseconds,
        "ratio": peer_milliseconds / row["a split (ms)"],
        "overlap of selections": np.mean(overlaps),
    }


def run(quick: bool) -> Iterator[dict]:
    for name in ("paper", "lung")[: 1 if quick else None]:
        with workload(name) as directory:
            yield {"workload": name, **in_fresh_process(time_selection, directory)}
