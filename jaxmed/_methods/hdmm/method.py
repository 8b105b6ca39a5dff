"""Directions of mediation (Chén et al., 2018)."""

from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
import pandas as pd
from scipy import linalg

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Count, Draws, Level, Seed
from jaxmed._io.inputs import StudyArguments, prepare
from jaxmed._methods.hdmm.direction import Objective, Products, find_optimum
from jaxmed._models.columns import path_columns, quantities, scattered
from jaxmed._models.components import (
    as_product_operand,
    compute_smaller_gram,
    gram_of,
    principal_axes,
)
from jaxmed._models.one_at_a_time import Test, analyse_each
from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.residualised import residualise_study
from jaxmed._models.safeguards import USUAL_FDR, with_shared_effects
from jaxmed._models.sizes import count_fixed_terms, require_spare_rows
from jaxmed._models.subsets import draw_split
from jaxmed._models.unadjusted import with_exposure
from jaxmed._numerics.linalg.gram import eigendecompose
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.background import run_independent_tasks
from jaxmed._study.study import Study
from jaxmed.errors import InputError

HYPOTHESIS = (
    "This tests one weighted sum of the mediators. It can find mediation where some mediators"
    " respond to the exposure and others affect the outcome. Its own effects are those through"
    " that sum, which need not be the indirect effect through all mediators."
)
HELD_OUT = "The direction's effects are those in the half that was tested."
SAME_DATA = (
    "As published, the direction is chosen and tested on the same samples. The effects only"
    " describe it: the p-value and the intervals are not valid."
)
# Of the objective, a logarithm, at a direction that counts as its optimum.
MOST_SLOPE = 0.01


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    holds_out
        A direction that is tested on the samples that chose it has no valid p-value or interval.
    objective
        The published likelihood favours sums of little variance, whatever they mediate.
    test
        Joint significance with robust errors needs no resamples.
    rows_per_dimension
        The mediators are reduced to one component for so many samples, or the weights would fit
        noise.
    max_axis_error
        Among thousands of mediators and samples, the components are found partly in float32, which
        is faster, if the correlation that rounding can leave between two scores is below this. The
        likelihood objective favours the last components, so it always uses float64.
    """

    orthogonal: bool = True
    holds_out: bool = True
    objective: Objective = "indirect"
    test: Test = "joint"
    rows_per_dimension: int = 5
    max_axis_error: float = 1e-3


DEFAULT = Rules()
PUBLISHED = Rules(orthogonal=False, holds_out=False, objective="likelihood", test="bootstrap")


def _closed_form(
    objective: Objective, alpha: np.ndarray, gram: np.ndarray, cross: np.ndarray, squares: float
) -> np.ndarray:
    """The optimum when no earlier score is in the outcome model."""
    if objective == "likelihood":
        return linalg.eigh(squares * gram - np.outer(cross, cross), subset_by_index=(0, 0))[1][:, 0]
    for_alpha, for_beta = linalg.solve(gram, np.column_stack([alpha, cross]), assume_a="pos").T
    sign = -1 if alpha @ for_beta < 0 else 1
    mixed = for_alpha * np.sqrt(cross @ for_beta) + sign * for_beta * np.sqrt(alpha @ for_alpha)
    return mixed + 1e-150


def _directions(
    objective: Objective,
    count: int,
    alpha: np.ndarray,
    gram: np.ndarray,
    cross: np.ndarray,
    squares: float,
) -> np.ndarray:
    """(B, count) orthonormal, each with a positive alpha."""
    found = np.empty((len(alpha), 0))
    plain = Products(*jax.device_put((gram, cross, np.float64(squares))))
    given, basis, reduced = plain, np.eye(len(alpha)), gram
    for index in range(count):
        if index:
            basis = linalg.null_space(found.T)
            reduced = basis.T @ gram @ basis
            with_last = given.gram @ found[:, -1]
            along = given.cross @ found[:, -1]
            length = with_last @ found[:, -1]
            given = Products(
                given.gram - np.outer(with_last, with_last) / length,
                given.cross - with_last * along / length,
                given.squares - along**2 / length,
            )
        start = basis @ _closed_form(objective, alpha @ basis, reduced, cross @ basis, squares)
        projector = np.eye(len(alpha)) - found @ found.T
        start /= np.linalg.norm(start)
        best, slope = find_optimum(start, projector, alpha, plain, given, objective)
        if not slope < MOST_SLOPE:
            raise InputError(
                f"The search for direction {index + 1} does not converge. Lower n_directions or"
                " n_components."
            )
        found = np.column_stack([found, best * (-1 if alpha @ best < 0 else 1)])
    return found


class ReducedMediators(NamedTuple):
    """The moments of `B` principal components, or of the standardised mediators themselves."""

    alpha: np.ndarray  # (B,)
    gram: np.ndarray  # (B, B) of the residuals
    cross: np.ndarray  # (B,) with the outcome's residuals
    squares: float  # of the outcome's residuals
    axes: np.ndarray | None  # (p, B), or None without a reduction
    units: np.ndarray  # (p,) by which the mediators were divided


def reduce_mediators(study: Study, rules: Rules, count: int, most: int | None) -> ReducedMediators:
    """Reduce the mediators to at most `most` dimensions, which must span `count` directions."""
    residualised, (n, p) = residualise_study(study, np.float64), study.mediators.shape
    given = with_exposure(residualised)
    most = min(most or n // rules.rows_per_dimension, residualised.df - 2)
    fits, units = residualised.mediator_fits, given.scales[:p]
    rows = np.asarray(residualised.matrix)[:p, :n] * (fits.scale / units)[:, None]
    alpha, axes = np.asarray(fits.slope[0] * fits.scale / units), None
    if p > most or not eigendecompose(gram_of(rows))[0].all():
        block = jax.device_put(np.asarray(given.matrix)[:p, :n])
        max_error = rules.max_axis_error if rules.objective == "indirect" else 0.0
        axes = principal_axes(block, compute_smaller_gram(block), 1, most, max_error).loadings
        rows, alpha = np.asarray(axes.T @ as_product_operand(rows)), alpha @ axes
    gram = np.asarray(gram_of(rows))
    if len(rows) < count or not eigendecompose(gram.copy())[0].all():
        raise InputError(
            f"The mediators do not span {count} directions apart from the exposure. Lower"
            " n_directions or n_components."
        )
    cross = rows @ np.asarray(residualised.outcome)[:n]
    return ReducedMediators(alpha, gram, cross, n, axes, units)


def find_weights(reduced: ReducedMediators, objective: Objective, count: int) -> np.ndarray:
    """Return (p, `count`) unit vectors for the standardised mediators."""
    alpha, gram, cross, squares, axes, _ = reduced
    directions = _directions(objective, count, alpha, gram, cross, squares)
    return directions if axes is None else axes @ directions


def _on_rows(study: Study, rows: np.ndarray, mediators: np.ndarray) -> Study:
    covariates = study.covariates[rows] if study.covariates.size else None
    try:
        return prepare(
            exposure=study.exposure[rows],
            outcome=study.outcome[rows],
            mediators=mediators[rows],
            covariates=covariates,
        )
    except InputError as error:
        raise InputError(
            f"hdmm cannot analyse half of the samples on their own. {error}"
        ) from error


def hdmm(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    objective: Objective | None = None,
    n_directions: Count = 1,
    n_components: Count | None = None,
    n_draws: Draws = 1000,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Find the weighted sum of the mediators that mediates best, and test it.

    The default finds the weights on half of the samples and tests them on the other half.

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
    objective
        The size of the effect through the sum (the default), or the likelihood of both models (the
        default as published), which favours sums of little variance.
    n_directions
        Each is orthogonal to the earlier ones. The effects are those of the first.
    n_components
        More mediators than this are first reduced to so many principal components. By default a
        fifth of the samples that find the weights.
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
        It has the test of the first direction, the effects, and the tables `directions` and
        `weights`.

    References
    ----------
    Chén et al. (2018), Biostatistics 19:121-136.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.hdmm(study)
    >>> round(float(result.effects.at["indirect", "estimate"]), 1)
    1.1
    """
    return analyse(hdmm, locals(), _hdmm, DEFAULT, PUBLISHED)


def _hdmm(
    study: Study,
    rules: Rules,
    n_directions: int,
    n_components: int | None,
    n_draws: int,
    confidence: float,
    seed: int,
) -> Findings:
    require_spare_rows(study, "hdmm", 16 + count_fixed_terms(study) if rules.holds_out else 8)
    p = study.n_mediators
    training, columns, tested = study, np.arange(p), np.arange(study.n_samples)
    if rules.holds_out:
        rows, tested = draw_split(study, seed, 0)
        training = _on_rows(study, rows, study.mediators)
        columns = np.flatnonzero(training.exclusions == "")

    def estimate_orthogonal() -> Mediation:
        return estimate_mediation(residualise_study(study))[0]

    def fit_training_samples() -> tuple[np.ndarray, np.ndarray]:
        reduced = reduce_mediators(training, rules, n_directions, n_components)
        return find_weights(reduced, rules.objective, n_directions), reduced.units

    if rules.orthogonal:
        (found, units), mediation = run_independent_tasks(fit_training_samples, estimate_orthogonal)
    else:
        (found, units), mediation = fit_training_samples(), None
    weights = np.transpose([scattered(one, columns, p) for one in found.T])
    raw = weights / scattered(units, columns, p, 1)[:, None]
    scores = np.einsum("ij,jk->ik", study.mediators, raw)
    how = (rules.test, rules.holds_out, n_draws, USUAL_FDR, confidence, seed)
    each = [analyse_each(_on_rows(study, tested, score), *how) for score in scores.T]
    shown = ["contribution", "lower", "upper", "alpha", "beta", "direct", "p_value"]
    names = pd.Index(np.arange(n_directions) + 1, name="direction")
    directions = pd.concat([pd.DataFrame(one.mediators)[shown] for one in each]).set_axis(names)
    residualised = mediation.layer.residualised if mediation else residualise_study(study, None)
    own_beta, scales = directions["beta"].iloc[0], residualised.mediator_fits.scale
    beta = raw[:, 0] * own_beta * scales / residualised.outcome_fit.scale
    named = pd.DataFrame(
        weights, study.mediator_names.rename("mediator"), [f"direction {k}" for k in names]
    )
    own = Findings(
        each[0].effects,
        path_columns(residualised, beta) | {"weight": weights[:, 0], "selected": np.zeros(p, bool)},
        quantities({"n_training": training.n_samples, "n_tested": len(tested)}),
        log_p=each[0].log_p,
        p_value_is_bound=each[0].p_value_is_bound,
        tables={"directions": directions, "weights": named},
        notes=[HELD_OUT if rules.holds_out else SAME_DATA],
        hypothesis=HYPOTHESIS,
    )
    return with_shared_effects(own, mediation, "component", confidence) if mediation else own
