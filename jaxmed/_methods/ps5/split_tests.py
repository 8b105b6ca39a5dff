"""Each split's estimates and tests on its second half (section 3.2 of the paper)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxmed._methods.ps5.null_bound import is_beyond_draws
from jaxmed._methods.ps5.partial_sums import Normals, Products, count_exceedances
from jaxmed._methods.ps5.rules import Settings
from jaxmed._methods.ps5.second_half import Analysis, Batch, fit_halves
from jaxmed._methods.ps5.twins import join_twins, twin_slots
from jaxmed._models.classical.lanes import Lanes, in_lanes
from jaxmed._models.classical.terms import HeldOutFit
from jaxmed._models.sizes import most_df
from jaxmed._numerics import tails
from jaxmed._runtime.batching import run_concurrently
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.records import merge_batches, take_rows


class SplitFits(NamedTuple):
    """Of `S` splits with `Q` slots, for mediators and a continuous outcome of mean square 1."""

    columns: np.ndarray  # (S, Q)
    tested: np.ndarray  # (S, Q) the other slots hold no mediator
    beta: np.ndarray  # (S, Q) 0 unless tested
    beta_se: np.ndarray  # (S, Q) likewise
    mediator_log_p: np.ndarray  # (S, Q) likewise
    log_p: np.ndarray  # (S,)
    log_p_is_bound: np.ndarray  # (S,)
    df: np.ndarray  # (S,)
    converged: np.ndarray  # (S,)
    published: HeldOutFit | None  # each split's effects and fragility

    @property
    def sizes(self) -> np.ndarray:
        """(S,) the numbers of tested mediators."""
        return self.tested.sum(axis=1)


class _NullCounts(NamedTuple):
    """What the p-values of `S` splits need. Each array is (S, Q)."""

    alpha_z: np.ndarray
    beta_z: np.ndarray
    unit: np.ndarray  # the product of the two standard errors; 0 unless tested
    twin_offsets: np.ndarray  # from each slot to its twin's, or 0
    counts: np.ndarray  # of the draws in which each partial sum reaches the observed one


def _standardise(analysis: Analysis, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """(2, batch, Q) z of the alphas and betas, and the product of their standard errors."""
    exposure, columns = analysis.exposure, batch.lanes.columns
    estimates = np.where(batch.tested, np.stack([exposure.alpha[columns], batch.beta]), 0)
    se = np.where(batch.tested, np.stack([exposure.se[columns], batch.beta_se]), 1)
    if analysis.rules.robust:
        most = min(analysis.residualised.df, most_df(analysis.residualised.study))
        # Satterthwaite: a sum over mediators averages the noise in their alphas' variances.
        variances = (estimates[1] * se[0]) ** 2 + 1e-100
        n_terms = variances.sum(axis=1) ** 2 / np.sum(variances**2, axis=1)
        df = np.stack([np.minimum(exposure.df * n_terms, most), batch.df])
        se = tails.normal_equivalent_se(estimates, se, df[..., None])
    return estimates / se, se[0] * se[1] * batch.tested


def _count_draws(products: Products, normals: Normals, settings: Settings) -> np.ndarray:
    """Return the (B, Q) `count_exceedances`, which are 0 for a split that `is_beyond_draws`."""
    shape, n_draws, gamma = np.shape(products.unit), settings.n_draws, settings.gamma
    # On a GPU the draws cost less than the bound, which then matters only where they count any.
    if not on_accelerator() and is_beyond_draws(products, n_draws, gamma).all():
        return np.zeros(shape, np.int64)
    draws = normals.for_slots(shape[1])
    counts = np.array(
        count_exceedances(products, draws, n_draws, gamma=gamma, lockstep=on_accelerator())
    )
    counted = np.flatnonzero(counts.any(axis=1))
    counts[counted[is_beyond_draws(take_rows(products, counted), n_draws, gamma)]] = 0
    return counts


def _compile_draws(analysis: Analysis, normals: Normals, shape: tuple[int, ...]) -> None:
    """Compile `count_exceedances` for the (B, Q) `shape`, and draw its normals."""
    z = np.broadcast_to(0.0, shape)
    # Only the published fit of all mediators has float64 roots.
    dtype = np.float32 if analysis.mediation else analysis.residualised.matrix.dtype
    root = np.broadcast_to(np.zeros((), dtype), (*shape, shape[1]))
    twins = None if analysis.twins is None else np.broadcast_to(0, shape)
    count_exceedances.compile(
        Products(z, z, z, root, root, twins),
        normals.for_slots(shape[1]),
        analysis.settings.n_draws,
        gamma=analysis.settings.gamma,
        lockstep=on_accelerator(),
    )


def _fit_halves_and_compile(
    analyses: list[Analysis], normals: Normals, lanes: Lanes
) -> list[Batch]:
    """Return `fit_halves`. For a new number of slots, its kernel and the next compile together."""
    fit = partial(fit_halves, analyses, lanes)
    if normals.has_slots(lanes.used.shape[1]):
        return fit()
    return run_concurrently(fit, partial(_compile_draws, analyses[0], normals, lanes.used.shape))[0]


def _simulate_null(
    analysis: Analysis, normals: Normals, batch: Batch
) -> tuple[SplitFits, _NullCounts]:
    """Return the batch's fits, whose p-values are still 1, and its Monte Carlo counts."""
    tested = batch.tested
    (alpha_z, beta_z), unit = _standardise(analysis, batch)
    twins = twin_slots(batch.lanes.columns, tested, analysis.twins)
    paired = None if analysis.twins is None else twins
    products = Products(alpha_z, beta_z, unit, batch.alpha_root, batch.beta_root, paired)
    counts = _count_draws(products, normals, analysis.settings)
    fits = SplitFits(
        columns=batch.lanes.columns,
        tested=tested,
        beta=np.where(tested, batch.beta, 0),
        beta_se=np.where(tested, batch.beta_se, 0),
        mediator_log_p=np.zeros(tested.shape),
        log_p=np.zeros(len(tested)),
        log_p_is_bound=np.zeros(len(tested), bool),
        df=batch.df.astype(float),
        converged=batch.converged,
        published=batch.published and batch.published._replace(coefficients=None),  # type: ignore[arg-type]
    )
    twin_offsets = twins - np.arange(unit.shape[1])
    return fits, _NullCounts(alpha_z, beta_z, unit, twin_offsets, counts)


def _bound_largest_product(null: _NullCounts) -> np.ndarray:
    """Return the (S,) log union bounds on the p-value of each split's largest product."""
    products, has_twin = null.alpha_z * null.beta_z * null.unit, null.twin_offsets != 0
    twins = null.twin_offsets + np.arange(products.shape[1])
    joined = join_twins(products, twins)
    is_used = null.unit > 0
    # If a pair reaches the largest term, one of the two reaches half of it.
    scales = np.where(is_used, null.unit * (1 + has_twin), 1)
    thresholds = np.abs(joined).max(axis=1, keepdims=True) / scales
    return tails.product_log_union_bound(null.alpha_z, null.beta_z, thresholds, is_used)


def _compute_global_log_p(null: _NullCounts, is_sum: np.ndarray, n_draws: int) -> np.ndarray:
    """Return the (S,) log p-values of T_PS = mean of tan((1/2 - p_k) pi), which is Cauchy.

    `is_sum` (S, Q) marks the partial sums that exist, of which each split has at least one.
    """
    # Adding one keeps each p-value valid and above 0; the half keeps it below 1.
    log_p = np.log(np.minimum(null.counts + 1, n_draws + 0.5) / (n_draws + 1))
    # Beyond all draws, the union bound on the largest product gives p_1.
    if (is_beyond := null.counts[:, 0] == 0).any():
        bounds = _bound_largest_product(take_rows(null, is_beyond))
        log_p[is_beyond, 0] = np.minimum(log_p[is_beyond, 0], bounds)
    return tails.cauchy_combination(log_p, is_sum)


def _compute_mediator_log_p(analysis: Analysis, fits: SplitFits, null: _NullCounts) -> np.ndarray:
    """Return the log p-value of each tested slot, in the order of `np.nonzero(fits.tested)`."""
    tested = fits.tested
    if not analysis.rules.product_test:
        t = fits.beta[tested] / fits.beta_se[tested]
        beta_log_p = tails.t_log_p(t, np.repeat(fits.df, fits.sizes))
        columns = fits.columns[tested]
        alpha_log_p = analysis.exposure.log_p[columns]
        return np.maximum(alpha_log_p, beta_log_p)
    alpha_z, beta_z = null.alpha_z[tested], null.beta_z[tested]
    return tails.product_log_tail(alpha_z, beta_z, alpha_z * beta_z)


def _add_p_values(analysis: Analysis, fits: SplitFits, null: _NullCounts) -> SplitFits:
    """Fill in the p-values of `fits`. A split that tested no mediator keeps p = 1."""
    is_sum = np.arange(fits.tested.shape[1]) < fits.sizes[:, None]
    has_test = fits.sizes > 0
    fits.mediator_log_p[fits.tested] = _compute_mediator_log_p(analysis, fits, null)
    fits.log_p[has_test] = _compute_global_log_p(
        take_rows(null, has_test), is_sum[has_test], analysis.settings.n_draws
    )
    return fits._replace(log_p_is_bound=np.any(is_sum & (null.counts == 0), axis=1))


def fit_splits(
    analyses: list[Analysis],
    normals: Normals,
    halves: list[np.ndarray],
    columns: np.ndarray,
    sizes: np.ndarray,
) -> list[SplitFits]:
    """For each exposure, fit and test the first `sizes` of the (S, Q) `columns` on `halves`."""
    batches, indices = [], []
    for lanes in in_lanes(
        analyses[0].residualised, halves, columns, sizes, analyses[0].settings.n_splits
    ):
        pairs = zip(analyses, _fit_halves_and_compile(analyses, normals, lanes), strict=True)
        batches.append([_simulate_null(analysis, normals, batch) for analysis, batch in pairs])
        indices.append(lanes.indices)
    merged = zip(analyses, merge_batches(batches, indices), strict=True)
    return [_add_p_values(analysis, fits, null) for analysis, (fits, null) in merged]
