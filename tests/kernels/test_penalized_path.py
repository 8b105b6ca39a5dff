from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxmed._numerics.paths.active_set import build_active_set_solver
from jaxmed._numerics.paths.likelihood_path import reweighted_solver
from jaxmed._numerics.paths.penalized_path import follow_path, least_squares_solver
from jaxmed._numerics.regression.newton import maximise
from tests import reference_study as reference

pytestmark = [pytest.mark.usefixtures("precision"), pytest.mark.slow]


def solve_path(make_solver, arrays, lambdas, n):
    """Each solution's score is its BIC, less the empty fit's."""

    def record(_, misfit, size):
        return misfit + np.log(n) * size, jnp.array(False)

    def follow(arrays):
        tolerances = jnp.full(len(lambdas), 1e-9)
        return follow_path(
            make_solver(*arrays), jnp.array(lambdas), tolerances, jnp.zeros(()), record
        )

    return jax.device_get(jax.jit(follow)(arrays))


@pytest.mark.parametrize("penalty", ["mcp", "scad", "lasso"])
@pytest.mark.parametrize("build_solver", [least_squares_solver, build_active_set_solver])
def test_gaussian_path_matches_ncvreg(build_solver, penalty):
    stored = reference.stored(f"penalized-path/gaussian_{penalty}.json")
    matrix, outcome, scales, outcome_scale = reference.scaled_half(
        np.flatnonzero(reference.samples()["half"] == 1)
    )
    n, p = matrix.shape
    # Beyond 60 lambdas the MCP problem has several local minima.
    lambdas = np.array(stored["lambda"][:60]) / outcome_scale
    problem = jax.device_put((matrix.T @ matrix / n, matrix.T @ outcome / n, np.zeros(p)))
    path = solve_path(partial(build_solver, n_rows=n, penalty=penalty), problem, lambdas, n)

    expected = [reference.dense(entry) for entry in stored["coefficients"][:60]]
    assert path.solutions.converged.all()
    assert lambdas[0] == pytest.approx(np.abs(problem[1]).max(), rel=1e-9)
    coefficients = path.solutions.coefficients * outcome_scale / scales
    np.testing.assert_allclose(coefficients, expected, atol=1e-5)
    # At the first lambda, rounding decides whether one coefficient is 0 or 1e-16.
    empty = n * (np.log(2 * np.pi * outcome_scale**2) + 1) + 2 * np.log(n)
    np.testing.assert_allclose(path.criteria[1:] + empty, stored["bic"][1:60], atol=1e-4)


@pytest.mark.parametrize("penalty", ["mcp", "lasso"])
@pytest.mark.parametrize("family", ["binomial", "cox"])
@pytest.mark.parametrize("uses_active_set", [False, True])
def test_likelihood_path_matches_ncvreg(uses_active_set, family, penalty):
    stored = reference.stored(f"penalized-path/{family}_{penalty}.json")
    rows, _, likelihood = jax.device_put(reference.everyone(reference.study(family)))
    columns = reference.samples()[["x", "age", "sex"]].join(reference.mediators())
    if uses_active_set:
        # Each Newton step builds a tableau, which is slow on a CPU for all 400 mediators.
        entering = pd.DataFrame(stored["coefficients"]).columns
        columns = columns.loc[:, columns.columns.isin(entering) | (np.arange(403) % 16 == 0)]
    scales, n = columns.std(ddof=0), len(columns)
    scaled = ((columns - columns.mean()) / scales).to_numpy()[np.asarray(rows)]
    design = jnp.vstack([np.ones(n), scaled.T])
    free = maximise(design[:4], jnp.ones(4, bool), likelihood, False).coefficients
    empty = likelihood.at(free @ design[:4])

    def solver(design):
        fixed = {"n_rows": n, "null_log_likelihood": empty.log_likelihood, "refresh_every": 1}
        fixed["uses_active_set"] = uses_active_set
        return reweighted_solver(
            design, likelihood, jnp.zeros(len(design) - 4), free, **fixed, penalty=penalty
        )

    path = solve_path(solver, [design], stored["lambda"], n)
    found = np.hstack([path.solutions.free[:, 1:], path.solutions.coefficients]) / scales.to_numpy()
    expected = pd.DataFrame(stored["coefficients"]).reindex(columns=columns.columns).fillna(0)
    lambda_max = np.abs(design[4:] @ empty.residual).max() / n
    assert path.solutions.converged.all()
    assert stored["lambda"][0] == pytest.approx(lambda_max, rel=1e-4)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(path.criteria, np.array(stored["bic"]) - stored["bic"][0], atol=1e-3)


def test_the_active_set_solver_meets_the_optimality_conditions_among_near_copies():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 16)).repeat(4, axis=1)
    matrix += rng.normal(size=matrix.shape) * np.tile([0, 1e-4, 0.05, 0.5], 16)
    outcome = matrix[:, :20] @ rng.normal(size=20) + rng.normal(size=300)
    matrix, outcome = matrix / matrix.std(axis=0), outcome / outcome.std()
    gram, correlations = matrix.T @ matrix / 300, matrix.T @ outcome / 300
    lambdas = np.abs(correlations).max() * np.geomspace(1, 0.01, 50, dtype=np.float32)

    @jax.jit
    def solve(gram, correlations, lambdas):
        solver = build_active_set_solver(
            gram, correlations, 0 * correlations, n_rows=300, penalty="mcp"
        )
        return follow_path(
            solver,
            lambdas,
            1e-3 * lambdas,
            jnp.zeros(()),
            lambda last, *_: (last, jnp.array(False)),
        )

    path = jax.device_get(solve(*map(np.float32, (gram, correlations, lambdas))))
    assert path.n_solved == len(lambdas)
    assert path.solutions.converged.all()
    coefficients, lambdas = path.solutions.coefficients, lambdas[:, None]
    gradients = correlations - coefficients @ gram
    slopes = np.sign(coefficients) * np.maximum(lambdas - np.abs(coefficients) / 3, 0)
    errors = np.where(coefficients != 0, np.abs(gradients - slopes), np.abs(gradients) - lambdas)
    assert np.all(errors <= 0.005 * lambdas)
