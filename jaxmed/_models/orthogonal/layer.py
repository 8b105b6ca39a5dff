"""What is estimated once for all exposures: the outcome model, and the orthogonal weights."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxmed._models.marginal import ExposureEffects, exposure_effects
from jaxmed._models.orthogonal import neighbourhoods
from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.neighbours import Neighbours
from jaxmed._models.orthogonal.predictors import (
    Predictors,
    fit_predictors,
    most_predictors,
    select_predictors,
)
from jaxmed._models.orthogonal.weights import Fit, Instruments, rows_and_weights
from jaxmed._models.residualised import BLOCK, Residualised, padded_columns
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.sizes import has_few_mediators
from jaxmed._numerics.regression.newton import RUNAWAY_SE
from jaxmed._numerics.tails import normal_log_p
from jaxmed._runtime.batching import run_concurrently
from jaxmed._runtime.blocks import bucket, pad, steps
from jaxmed._runtime.records import take_rows
from jaxmed._runtime.wording import count, listing
from jaxmed._study.study import Study
from jaxmed.errors import InputError

MOST_ALL_SEARCHED, FEWEST_TARGETS = 2048, 1024
# The search for neighbours takes this many multiplications a pass, and its residuals this many
# cells or an eighth of the mediators'.
MOST_MULTIPLICATIONS, MOST_CELLS = 5e11, 64e6
WEIGHTS_TOGETHER = 64
SEPARATED = (
    "The {} predict the outcome perfectly in some or all samples, so the data set no upper limit"
    " to their {}. The sizes shown come from a penalty that keeps them finite. Do not report them,"
    " and check that no such variable is a result or a part of the outcome."
)
RATIOS = {"binomial": "odds ratios", "poisson": "rate ratios", "cox": "hazard ratios"}


class Orthogonal(NamedTuple):
    residualised: Residualised
    exposures: list[ExposureEffects]
    predictors: Predictors
    fit: Fit
    targets: np.ndarray  # (T,) the mediators whose neighbours were sought
    neighbours: Neighbours | None  # of those
    instruments: Instruments | None
    dependent: np.ndarray  # (p,) whether a mediator is in a set that has a constant sum
    hides_exposure: np.ndarray  # (E,) whether such a sum is an exposure
    notes: list[str]
    warnings: list[str]

    @property
    def fits_all(self) -> bool:
        return self.fit.instruments is None

    def rows_and_weights(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both (q, N): some mediators' residuals, and the weights that give their betas."""
        batches = (
            np.resize(columns[part], WEIGHTS_TOGETHER)
            for part in steps(len(columns), WEIGHTS_TOGETHER)
        )
        rows, weights = np.concatenate([rows_and_weights(self.fit, own) for own in batches], axis=1)
        return rows[: len(columns)], weights[: len(columns)]


def _choose_targets(
    residualised: Residualised, alpha_log_p: np.ndarray, beta_log_p: np.ndarray
) -> tuple[np.ndarray, int, int]:
    """All mediators or, of very many, those with a sign of either effect, and first of both.

    Also gives a padded size for them, and how many with such a sign found no room.
    """
    n, p = residualised.study.mediators.shape
    either, both = np.minimum(alpha_log_p, beta_log_p), np.maximum(alpha_log_p, beta_log_p)
    # Beyond the number that chance gives.
    n_notable = int(np.sum(either < np.log(ESTIMATOR.notable_p)) - 2 * ESTIMATOR.notable_p * p)
    for_time = max(MOST_MULTIPLICATIONS / (p * min(n, ESTIMATOR.search_rows)), FEWEST_TARGETS)
    for_memory = max(MOST_CELLS / n, p / 8, BLOCK)
    wanted = p if p <= MOST_ALL_SEARCHED else bucket(2 * n_notable, smallest=FEWEST_TARGETS)
    size = padded_columns(int(min(p, wanted, for_time, for_memory)))
    ranks = np.minimum(*(np.argsort(np.argsort(log_p)) for log_p in (either, both)))
    return np.argsort(ranks, kind="stable")[:size], size, max(n_notable - size, 0)


def _dependence(
    residualised: Residualised, predictors: Predictors, exposures: list[ExposureEffects]
) -> tuple[np.ndarray, np.ndarray]:
    """The predictors that others determine, with those others; and `hides_exposure`."""
    columns, model = predictors.columns, predictors.model
    own = len(residualised.terms.basis) + np.arange(len(columns))
    dependent, lost = np.zeros(residualised.study.n_mediators, bool), ~np.asarray(model.fitted)[own]
    if not lost.any():
        return dependent, np.zeros(len(exposures), bool)
    root, gram = np.asarray(model.root), np.asarray(model.gram)
    sums = (gram[own[lost]] @ root.T @ root)[:, own]
    dependent[columns] = lost | (np.abs(sums) > 1e-4).any(axis=0)
    dependent_columns = columns[lost]
    gaps = []
    for exposure in exposures:
        alphas, dependent_alphas = exposure.alpha[columns], exposure.alpha[dependent_columns]
        z_scores = (sums @ alphas - dependent_alphas) / exposure.se[dependent_columns]
        gaps.append(z_scores)
    return dependent, np.abs(gaps).max(axis=1) > 0.01


def _contrasts(residualised: Residualised, predictors: Predictors) -> np.ndarray | None:
    """Log ratios determine each other. If all are fitted, their betas are made to sum to zero."""
    study, scales = residualised.study, np.asarray(residualised.mediator_fits.scale)
    if study.denominators is None or len(predictors.columns) < study.n_mediators:
        return None
    shares, members = np.nan_to_num(study.denominators), ~np.isnan(study.denominators)
    if not np.allclose(shares.sum(axis=1), 1):
        return None
    contrasts = np.eye(len(scales)) - (shares * scales).T @ (members / scales)
    return pad(contrasts, *[len(residualised.matrix)] * 2)


def _separation(residualised: Residualised, factors: Factors, columns: np.ndarray) -> list[str]:
    """A warning if some predictor's coefficient has no finite maximum likelihood estimate."""
    study = residualised.study
    if study.events is None or not len(columns):
        return []
    model = fit_predictors(residualised, factors, columns, restrained=False).model
    own = len(residualised.terms.basis) + np.arange(len(columns))
    se = np.linalg.norm(np.asarray(model.root)[:, own], axis=0) * np.sqrt(float(model.noise))
    runs_away = ~(se < RUNAWAY_SE) | ~(np.abs(np.asarray(model.coefficients)[own]) < 20)
    if model.converged and not runs_away.any():
        return []
    names = listing(study.mediator_names[columns[runs_away] if runs_away.any() else columns])
    return [SEPARATED.format(f"mediators {names}", RATIOS[study.family])]


class _Protection(NamedTuple):
    targets: np.ndarray
    neighbours: Neighbours | None = None
    instruments: Instruments | None = None
    joining: np.ndarray = np.empty(0, int)  # nothing is left of these after their neighbours
    n_left: int = 0


def _select_and_search(
    residualised: Residualised, factors: Factors, known: Neighbours | None
) -> tuple[tuple[Predictors, np.ndarray], Neighbours | None]:
    """Return `select_predictors`, and the neighbours of all mediators if all are targets.

    That search does not depend on the predictors, so the two compile and run in parallel.
    """
    select = partial(select_predictors, residualised, factors)
    n, p = residualised.study.mediators.shape
    if known is not None or p > MOST_ALL_SEARCHED or n * p > MOST_CELLS:
        return select(), None
    search = partial(neighbourhoods.find_neighbours, residualised, factors, np.arange(p))
    selection, neighbours = run_concurrently(select, search)
    return selection, neighbours


def _protect(
    residualised: Residualised,
    factors: Factors,
    log_p: np.ndarray,
    known: Neighbours | None,
    all_neighbours: Neighbours | None = None,
) -> _Protection:
    """The (2, p) `log_p`, of the alphas and roughly of the betas, only say who comes first.

    `known` neighbours also fix the targets. `all_neighbours` only save the search.
    """
    if (neighbours := known) is None:
        targets, size, n_left = _choose_targets(residualised, *log_p)
        if all_neighbours is None:
            neighbours = neighbourhoods.find_neighbours(residualised, factors, targets)
        else:
            neighbours = take_rows(all_neighbours, targets)
    else:
        targets, n_left = np.asarray(neighbours.members)[:, 0], 0
        size = padded_columns(len(targets))
    local = neighbourhoods.fit_on_neighbours(residualised, factors, neighbours, size)
    joining = local.dependent[: most_predictors(residualised)]
    places = np.full(len(residualised.matrix), -1, np.int32)
    places[targets] = np.arange(len(targets))
    places[joining] = -1
    instruments = Instruments(local.residuals, jax.device_put(places))
    return _Protection(targets, neighbours, instruments, joining, n_left)


def no_factors(residualised: Residualised) -> Factors:
    matrix = residualised.matrix
    return Factors(*jax.device_put([np.empty((0, matrix.shape[1]), matrix.dtype)] * 2))


def _slots(residualised: Residualised, predictors: Predictors) -> jax.Array:
    slots = np.full(len(residualised.matrix), -1, np.int32)
    slots[predictors.columns] = len(residualised.terms.basis) + np.arange(len(predictors.columns))
    return jax.device_put(slots)


def without_neighbours(residualised: Residualised, factors: Factors, predictors: Predictors) -> Fit:
    """In which each mediator is adjusted for these alone."""
    matrix = residualised.matrix
    none = np.zeros((1, matrix.shape[1]), matrix.dtype), np.full(len(matrix), -1, np.int32)
    slots, instruments = _slots(residualised, predictors), Instruments(*jax.device_put(none))
    return Fit(matrix, residualised.terms, predictors.model, factors, slots, instruments)


def require_convergence(study: Study, predictors: Predictors) -> None:
    if not predictors.model.converged:
        raise InputError(
            f"The {study.family} model of {study.outcome_name!r} does not converge. Check for"
            " covariates or mediators with extreme values, or that determine the outcome."
        )


def orthogonalise(
    residualised: Residualised,
    *,
    fit_all: bool,
    factors: Factors | None,
    known: Neighbours | None = None,
) -> Orthogonal:
    """With few mediators, or `fit_all`, the weights are those of one regression on them all.

    A caller that gives the `leading_factors` gets instruments even then, for fits of its own. If
    neighbours are `known`, none are sought.
    """
    study, matrix = residualised.study, residualised.matrix
    slopes = [exposure_effects(residualised, i, True) for i in range(len(study.exposures))]
    exposures = slopes if study.parents is None else [one.of(study.parents) for one in slopes]
    log_p = np.stack(
        [np.min([one.log_p for one in exposures], axis=0), np.zeros(study.n_mediators)]
    )
    protection, notes = _Protection(np.empty(0, int)), []
    if fit_all := fit_all or has_few_mediators(study):
        if factors is not None:
            protection = _protect(residualised, factors, log_p, known)
        factors = no_factors(residualised)
        predictors = fit_predictors(residualised, factors, np.arange(study.n_mediators))
    else:
        factors = factors or neighbourhoods.leading_factors(residualised)
        (predictors, scores), all_neighbours = _select_and_search(residualised, factors, known)
        log_p[1] = normal_log_p(scores, 1)
        log_p[1, predictors.columns] = -np.inf
        protection = _protect(residualised, factors, log_p, known, all_neighbours)
        if len(new := protection.joining[~np.isin(protection.joining, predictors.columns)]):
            predictors = fit_predictors(residualised, factors, np.append(predictors.columns, new))
    targets, neighbours, instruments, _, n_left = protection
    if n_left:
        notes.append(
            f"Neighbours were sought for the {len(targets):,} mediators with the most evidence."
            f" About {n_left:,} more have an effect, and are adjusted only for"
            f" {count(neighbourhoods.count_of(factors), 'factor')} and the outcome's predictors."
        )
    require_convergence(study, predictors)
    contrasts = _contrasts(residualised, predictors)
    placed = (_slots(residualised, predictors), None if fit_all else instruments, contrasts)
    fit = Fit(matrix, residualised.terms, predictors.model, factors, *placed)  # type: ignore[arg-type]
    dependent, hides_exposure = _dependence(residualised, predictors, slopes)
    return Orthogonal(
        residualised,
        exposures,
        predictors,
        fit,
        targets,
        neighbours,
        instruments,
        dependent & (contrasts is None),
        hides_exposure,
        notes,
        _separation(residualised, factors, predictors.columns),
    )
