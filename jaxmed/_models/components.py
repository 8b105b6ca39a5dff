"""Principal components of the mediators, and mediation through uncorrelated scores."""

from functools import partial
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxmed._models.bootstrap import Bootstrap
from jaxmed._models.columns import evidence_columns, path_columns, quantities
from jaxmed._models.marginal import total_effect, total_variance
from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.residualised import Residualised, compiles_longer_than_it_runs
from jaxmed._models.sizes import has_few_mediators
from jaxmed._numerics.intervals import (
    critical_value,
    decomposition,
    percentile_interval,
    sign_log_p,
)
from jaxmed._numerics.linalg.axes import largest_positive
from jaxmed._numerics.linalg.gram import MIN_STAGED_SIZE, Values, add_gram, eigendecompose
from jaxmed._numerics.linalg.tridiagonal import decompose_by_tridiagonalisation
from jaxmed._numerics.paths.downdated_lasso import DowndatedLasso, cross_validate_from_gram
from jaxmed._numerics.paths.lasso import cross_validate, draw_folds, lambda_grid
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._numerics.tails import as_p_value, normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._runtime.background import run_in_background
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.kernels import kernel
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.placement import on_accelerator
from jaxmed.errors import InputError

Variance = Literal["cv_lasso", "joint", "marginal", "min_marginal"]
HYPOTHESIS = (
    "This tests components that mix the mediators, not the mediators. It can find mediation where"
    " some mediators respond to the exposure and others affect the outcome. Its own indirect effect"
    " is only the part that passes through the components kept."
)
CV_TOLERANCE = 1e-3
MOST_LOADINGS = 1_000_000
# A smaller Gram matrix is decomposed in float64 within a few seconds.
MIN_FLOAT32_SIZE = 3000


class Axes(NamedTuple):
    loadings: np.ndarray  # (p, K) principal axes are orthonormal, with the largest entry positive
    shares: np.ndarray  # (K,) of the variance, cumulated
    squares: np.ndarray  # (K,) the scores' sums of squares


def gram_of(rows: Values) -> Values:
    require_memory(32 * len(rows) ** 2, "Finding the components")
    return add_gram(np.zeros((len(rows), len(rows))), rows)


def as_product_operand(block: Values) -> Values:
    """Return `block` on the accelerator, or else as a NumPy array, which BLAS multiplies faster."""
    return jnp.asarray(block) if on_accelerator() else np.asarray(block)


def compute_smaller_gram(block: Array) -> np.ndarray:
    """Return the Gram matrix of the (p, n) `block`'s rows, or of its columns if p > n."""
    values = as_product_operand(block)
    return np.asarray(gram_of(values.T if len(block) > block.shape[1] else values))


def _is_float32_accurate(gram: np.ndarray, share: float, max_count: int, max_error: float) -> bool:
    """Whether float32 rounding of `gram` is below `max_error` times every eigenvalue that is kept.

    The last eigenvalue that `share` keeps is at least the mean of those from it onwards. By Cauchy
    interlacing, the `max_count` largest are at least the smallest of a principal submatrix of that
    size. The reduction is backward stable, so `max_error` also limits the scores' correlations.
    """
    if not max_error:
        return False
    threshold = np.finfo(np.float32).eps * np.linalg.norm(gram) / max_error
    if (1 - share) * np.trace(gram) / len(gram) > threshold:
        return True
    if max_count >= len(gram):
        return False
    try:
        np.linalg.cholesky(gram[:max_count, :max_count] - threshold * np.eye(max_count))
    except np.linalg.LinAlgError:
        return False
    return True


def principal_axes(
    block: Array, gram: np.ndarray, share: float, most: int | None = None, max_error: float = 0.0
) -> Axes:
    """Of (p, n) rows of mean 0: as many as explain `share` of their variance, up to `most`.

    `gram` is the output of `compute_smaller_gram`. On a CPU, a large one is reduced to tridiagonal
    form in float32 if the relative error that this causes is below `max_error`.
    """
    trace, most = float(np.trace(gram)), most or len(gram)

    def count_axes(values: np.ndarray) -> int:
        """Return the number of axes to keep, from eigenvalues in ascending order."""
        count = np.searchsorted(np.cumsum(values[::-1]) / trace, share - 1e-12) + 1
        return min(int(count), most, int(np.sum(values > 1e-12 * values[-1])))

    if 20 * most < len(gram):
        from scipy.linalg.blas import dsymv
        from scipy.sparse.linalg import LinearOperator, eigsh

        # A symmetric product reads only half of the matrix.
        multiply = partial(dsymv, 1.0, np.asfortranarray(gram.T))
        operator = LinearOperator(gram.shape, multiply, dtype=float)
        values, vectors = eigsh(operator, most, v0=np.cos(np.arange(len(gram))))
        order = np.argsort(values)
        values, vectors = values[order], vectors[:, order]
    elif len(gram) >= MIN_STAGED_SIZE and not on_accelerator():
        if len(gram) >= MIN_FLOAT32_SIZE and _is_float32_accurate(gram, share, most, max_error):
            gram = gram.astype(np.float32)
        values, vectors = decompose_by_tridiagonalisation(gram, count_axes, np.float64)
    else:
        values, vectors = map(np.asarray, eigendecompose(gram))
    count = count_axes(values)
    squares, loadings = values[::-1][:count], vectors[:, ::-1][:, :count].astype(float)
    if len(block) > block.shape[1]:
        require_memory(16 * len(block) * count, "The components' loadings")
        loadings = np.asarray(as_product_operand(block) @ (loadings / np.sqrt(squares)))
    return Axes(largest_positive(loadings), np.cumsum(squares) / trace, squares)


class ScaledMediators(NamedTuple):
    """The mediators' residuals, in the unit that is rotated."""

    residualised: Residualised
    units: np.ndarray  # (p,) each residual's root mean square, in that unit
    block: Array  # (p, n)
    gram: np.ndarray  # (p, p), or (n, n) if p > n

    @property
    def is_wide(self) -> bool:
        return len(self.block) > self.block.shape[1]


@partial(kernel, static_argnames="n")
def _scale_rows(matrix: Array, units: Array, *, n: int) -> Array:
    return matrix[: len(units), :n] * units[:, None]


def scale_mediators(residualised: Residualised, standardise: bool) -> ScaledMediators:
    """Return the residuals with mean square 1 if `standardise`, or else in the user's units."""
    n, p = residualised.study.mediators.shape
    units = np.ones(p) if standardise else np.asarray(residualised.mediator_fits.scale)
    block = _scale_rows(residualised.matrix, units, n=n)
    return ScaledMediators(residualised, units, block, compute_smaller_gram(block))


def find_axes(
    scaled: ScaledMediators,
    share: float,
    count: int | None,
    most: int | None = None,
    max_error: float = 0.0,
) -> Axes:
    """Keep `count` components if that is given, or else a `share` of the variance."""
    axes = principal_axes(
        scaled.block, scaled.gram, 1 if count else share, count or most, max_error
    )
    if count and len(axes.shares) < count:
        raise InputError(
            f"n_components is {count}, but the mediators have only {len(axes.shares)}."
        )
    return axes


def lasso_noise(
    residualised: Residualised,
    folds: np.ndarray,
    tolerance: float = CV_TOLERANCE,
    scaled: ScaledMediators | None = None,
) -> float:
    """Reid, Tibshirani and Friedman's (2016) variance of the outcome's error, in residual units.

    If `scaled` is given, the lasso reuses its Gram matrix, which must be (p, p).
    """
    n, outcome = residualised.study.n_samples, np.asarray(residualised.outcome)
    lambdas = lambda_grid(np.abs(np.asarray(residualised.matrix) @ outcome).max() / n, 0.01)
    limits = Limits(tolerance * lambdas[-1] * 10, residualised.df - 1)
    dtype = np.float32 if tolerance > 1e-5 else np.float64
    if scaled is None:
        # The path reaches hundreds of columns, so narrower working sets only add compilations.
        matrix = residualised.matrix.astype(dtype)
        tried = cross_validate(matrix, outcome, folds, lambdas, limits, DowndatedLasso.first_width)
    else:
        block, gram = np.asarray(scaled.block), scaled.gram
        tried = cross_validate_from_gram(block, gram, outcome[:n], folds, lambdas, limits, dtype)
    best = np.argmin(tried.errors)
    return tried.squares[best] / (residualised.df - np.count_nonzero(tried.coefficients[best]))


class AuxiliaryFits(NamedTuple):
    """The fits that do not depend on the components. Each is None unless it was requested."""

    lasso_variance: float | None
    mediation: Mediation | None


def estimate_lasso_variance(scaled: ScaledMediators, variance: Variance, seed: int) -> float | None:
    """Return `lasso_noise` if `variance` is "cv_lasso", or else None."""
    if variance != "cv_lasso":
        return None
    study = scaled.residualised.study
    reuses_gram = not (compiles_longer_than_it_runs(study) or scaled.is_wide or on_accelerator())
    folds = draw_folds(study.n_samples, seed)
    return lasso_noise(scaled.residualised, folds, scaled=scaled if reuses_gram else None)


def estimate_orthogonal(residualised: Residualised) -> Mediation:
    """Return the orthogonal estimator's fit, from float64 residuals."""
    study = residualised.study
    if not (compiles_longer_than_it_runs(study) or has_few_mediators(study)):
        # This is the precision in which `mediate` stores the same residuals.
        residualised = residualised._replace(matrix=residualised.matrix.astype(np.float32))
    return estimate_mediation(residualised)[0]


def fit_auxiliary_models(
    scaled: ScaledMediators, variance: Variance, seed: int, *, orthogonal: bool
) -> AuxiliaryFits:
    """Fit the lasso if `variance` is "cv_lasso", and the orthogonal estimator if `orthogonal`."""
    estimate_variance = partial(estimate_lasso_variance, scaled, variance, seed)
    with run_in_background(estimate_variance) as get_lasso_variance:
        mediation = estimate_orthogonal(scaled.residualised) if orthogonal else None
        return AuxiliaryFits(get_lasso_variance(), mediation)


class Paths(NamedTuple):
    """Through `K` uncorrelated scores, for an outcome of residual mean square 1."""

    alpha: np.ndarray
    beta: np.ndarray
    alpha_variance: np.ndarray
    beta_variance: np.ndarray
    noise: np.ndarray  # () or (K,) the variance of the outcome's error
    unexplained: float  # the outcome's variance, given all scores

    @property
    def product_variance(self) -> np.ndarray:
        return self.alpha**2 * self.beta_variance + self.beta**2 * self.alpha_variance


def fit_scores(
    scaled: ScaledMediators, axes: Axes, variance: Variance, lasso_variance: float | None
) -> Paths:
    """The `axes` must give scores that are uncorrelated, given the fixed terms.

    `lasso_variance` is given if and only if `variance` is "cv_lasso".
    """
    residualised, n = scaled.residualised, scaled.block.shape[1]
    weights, squares, df = axes.loadings, axes.squares, residualised.df
    outcome = np.asarray(residualised.outcome)[:n]
    beta = np.asarray(as_product_operand(scaled.block) @ outcome) @ weights / squares
    explained, spare = beta**2 * squares, df - len(beta)
    if lasso_variance is not None:
        noise = np.asarray(lasso_variance)
    elif variance != "joint":
        marginal = (n - explained) / (df - 1)
        noise = marginal if variance == "marginal" else marginal.min()
    elif spare:
        noise = (n - explained.sum()) / spare
    else:
        raise InputError("variance='joint' needs fewer components. Lower variance_share.")
    inflation = (
        residualised.study.alpha_se_inflation[0] ** 2 @ weights**2 / np.sum(weights**2, axis=0)
    )
    return Paths(
        alpha=(np.asarray(residualised.mediator_fits.slope[0]) * scaled.units) @ weights,
        beta=beta,
        alpha_variance=squares * inflation / (df * residualised.exposure_squares),
        beta_variance=noise / squares,
        noise=np.asarray(noise),
        unexplained=(n - explained.sum()) / spare if spare else float(np.mean(noise)),
    )


def loading_table(scaled: ScaledMediators, loadings: np.ndarray) -> pd.DataFrame:
    """Of as many leading components as a table can sensibly hold."""
    shown = loadings[:, : max(MOST_LOADINGS // len(loadings), 1)]
    names = scaled.residualised.study.mediator_names.rename("mediator")
    return pd.DataFrame(shown, names, [f"PC{k + 1}" for k in range(shown.shape[1])])


def component_findings(
    scaled: ScaledMediators,
    axes: Axes,
    paths: Paths,
    confidence: float,
    resamples: Bootstrap | None,
) -> Findings:
    """The global test is Wald's, of the summed products."""
    residualised, weights, products = scaled.residualised, axes.loadings, paths.alpha * paths.beta
    unit = float(residualised.outcome_fit.scale)
    total = total_effect(residualised, False, confidence)
    of_direct = (
        paths.unexplained / residualised.exposure_squares + paths.alpha**2 @ paths.beta_variance
    )
    variances = np.array(
        [paths.product_variance.sum(), of_direct, total_variance(residualised, False)]
    )
    se, log_p = np.sqrt(paths.product_variance), normal_log_p(products, paths.product_variance)
    ends = products + critical_value(confidence, np.inf) * se * np.array([[-1], [1]])
    intervals = {}
    if resamples:
        scores = np.asarray(jnp.matmul(weights.T, scaled.block))
        block = pad(scores, bucket(len(products), steps_per_doubling=4), len(residualised.outcome))
        draws, totals = resamples.of(block, paths.alpha)
        se = draws.std(axis=0, ddof=1)
        log_p = sign_log_p(draws)
        ends = percentile_interval(draws, confidence)
        summed = draws.sum(axis=1, keepdims=True)
        overall = np.hstack([summed, totals - summed, totals])
        variances = overall.var(axis=0, ddof=1)
        of_indirect, of_direct, _ = percentile_interval(overall, confidence).T * unit
        intervals = {"indirect": of_indirect, "direct": of_direct}
    effects = decomposition(
        products.sum() * unit, total[0], variances * unit**2, confidence, np.inf
    )
    effects |= {name: (effects[name][0], low, high) for name, (low, high) in intervals.items()}
    effects["total"] = total
    table = {
        "variance_share": axes.shares,
        "alpha": paths.alpha,
        "alpha_se": np.sqrt(paths.alpha_variance),
        "beta": paths.beta * unit,
        "beta_se": np.sqrt(paths.beta_variance) * unit,
        "contribution": products * unit,
        "se": se * unit,
        "lower": ends[0] * unit,
        "upper": ends[1] * unit,
        "p_value": as_p_value(log_p),
        "q_value": evidence_columns(log_p, 0.05)["q_value"],
    }
    names = pd.Index([f"PC{k + 1}" for k in range(len(products))], name="component")
    columns = path_columns(residualised, weights @ paths.beta * scaled.units)
    return Findings(
        effects,
        columns | {"selected": np.zeros(len(weights), bool)},
        quantities({"n_components": len(products), "noise_variance": paths.noise.mean() * unit**2}),
        log_p=float(normal_log_p(products.sum(), variances[0])),
        tables={
            "components": pd.DataFrame(table, names),
            "loadings": loading_table(scaled, weights),
        },
        notes=["No single mediator is tested. Contributions are the components', shared out."],
        hypothesis=HYPOTHESIS,
    )
