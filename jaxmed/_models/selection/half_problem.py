"""The penalised regression of one half on a working set of `W` mediators, for any outcome."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmed._numerics.linalg.matrix import Matrix, gather_samples, gather_with_gram
from jaxmed._numerics.paths.active_set import build_active_set_solver
from jaxmed._numerics.paths.likelihood_path import reweighted_solver
from jaxmed._numerics.paths.penalized_path import Penalty, Solution, Solver, least_squares_solver
from jaxmed._numerics.regression.likelihoods import Likelihood, Subset, narrowed
from jaxmed._numerics.regression.marginal import FixedTerms, half_terms, residualise
from jaxmed._numerics.regression.newton import maximise

# A column with less of its sum of squares left, after the fixed terms, is constant in the half.
LEAST_VARIATION = 1e-4


class Half(NamedTuple):
    """The fit without any mediator."""

    subset: Subset
    basis: Array  # (k, H) of the fixed terms
    residual: Array  # (H,) of mean square 1 for a continuous outcome
    log_likelihood: Array | None  # ()


class Problem(NamedTuple):
    """All that the path needs."""

    matrix: Array  # (W, W) correlations; with a likelihood, the (k + W, H) design
    correlations: Array  # (W,) with the empty fit's residual
    n_rows: Array  # ()
    likelihood: Likelihood | None = None
    log_likelihood: Array | None = None  # () of the empty fit


class Columns(NamedTuple):
    """What turns a solution into fitted values."""

    values: Array  # (W, H); with a likelihood, the design
    inverse_scale: Array | float = 1.0  # (W,)


def fit_fixed_terms(
    outcome: Array, terms: FixedTerms, subset: Subset, dtype: jnp.dtype
) -> tuple[Half, Array | None]:
    """Also gives the coefficients of the basis, scaled to mean square 1, if they must be kept."""
    rows, present, likelihood = subset
    basis, n_rows = half_terms(terms, rows, present).basis, jnp.sum(present)
    if likelihood is None:
        residual = residualise(outcome[rows] * present, basis)
        mean_square = jnp.sum(residual**2) / n_rows
        residual *= jnp.where(mean_square > 1e-10, lax.rsqrt(mean_square), 0)
        return Half(subset, basis.astype(dtype), residual.astype(dtype), None), None
    design = terms.basis[:, rows] * present * jnp.sqrt(terms.n_rows.astype(float))
    fit = maximise(design, terms.is_term, likelihood, restrained=False)
    predictor = fit.coefficients @ design
    local = likelihood.at(predictor)
    half = Half(
        subset._replace(likelihood=narrowed(likelihood, dtype)),
        basis.astype(dtype),
        residualise(local.residual, basis).astype(dtype),
        local.log_likelihood.astype(dtype),
    )
    return half, (basis @ predictor * lax.rsqrt(n_rows.astype(float))).astype(dtype)


def compute_inverse_scales(squares: Array, residual_squares: Array, row_count: Array) -> Array:
    """Return one over each column's residual standard deviation, or 0 for a constant column.

    `squares` and `residual_squares` are sums of squares before and after the fixed terms.
    """
    varies = residual_squares > LEAST_VARIATION * jnp.maximum(squares, 1)
    return jnp.where(varies, lax.rsqrt(residual_squares / row_count), 0)


def pose_problem(
    matrix: Matrix, half: Half, columns: Array, column_count: Array | None
) -> tuple[Problem, Columns]:
    """For the (W,) `columns`, with the fixed terms removed and scaled to mean square 1.

    Scales are found again here, so that no solution depends on the rounding of a batch's product.
    For a continuous outcome, a `column_count` leaves the columns from that index on out.
    """
    rows, present, likelihood = half.subset
    n_rows = jnp.sum(present).astype(matrix.dtype)
    if likelihood is None:
        block, raw_gram = gather_with_gram(matrix, columns, rows, present, column_count)
        projections = block @ jnp.vstack([half.basis, half.residual]).T
        products = raw_gram - projections[:, :-1] @ projections[:, :-1].T
        inverse_scale = compute_inverse_scales(jnp.diag(raw_gram), jnp.diag(products), n_rows)
        gram = products / n_rows * inverse_scale * inverse_scale[:, None]
        correlations = projections[:, -1] * inverse_scale / n_rows
        return Problem(gram, correlations, n_rows), Columns(block, inverse_scale)
    raw_block = gather_samples(matrix, columns, rows) * present
    block = residualise(raw_block, half.basis)
    squares = (jnp.sum(values**2, axis=1) for values in (raw_block, block))
    block *= compute_inverse_scales(*squares, n_rows)[:, None]
    design = jnp.vstack([half.basis * jnp.sqrt(n_rows), block])
    correlations = block @ half.residual / n_rows
    return Problem(design, correlations, n_rows, likelihood, half.log_likelihood), Columns(design)


def solver_for(
    problem: Problem,
    start: Array,
    free: Array | None,
    refresh_every: ArrayLike,
    penalty: Penalty,
    *,
    vectorised: bool,
) -> Solver:
    """Return the active-set solver for a `vectorised` batch, and otherwise coordinate descent."""
    matrix, correlations, n_rows, likelihood, log_likelihood = problem
    if likelihood is None or free is None or log_likelihood is None:
        build_solver = build_active_set_solver if vectorised else least_squares_solver
        return build_solver(matrix, correlations, start, n_rows=n_rows, penalty=penalty)
    return reweighted_solver(
        matrix,
        likelihood,
        start,
        free,
        n_rows=n_rows,
        null_log_likelihood=log_likelihood,
        refresh_every=refresh_every,
        penalty=penalty,
        uses_active_set=vectorised,
    )


def residuals_of(half: Half, columns: Columns, solutions: Solution) -> Array:
    """(C, H) for `C` solutions."""
    if (likelihood := half.subset.likelihood) is None or solutions.free is None:
        fitted = (solutions.coefficients * columns.inverse_scale) @ columns.values
        return half.residual - residualise(fitted, half.basis)
    predictors = jnp.hstack([solutions.free, solutions.coefficients]) @ columns.values
    return residualise(jax.vmap(likelihood.at)(predictors).residual, half.basis)
