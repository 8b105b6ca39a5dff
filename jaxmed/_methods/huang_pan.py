"""Mediation through principal components (Huang and Pan, 2016)."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Count, Draws, Level, Seed, Share
from jaxmed._io.inputs import StudyArguments
from jaxmed._models.bootstrap import Bootstrap
from jaxmed._models.columns import quantities
from jaxmed._models.components import (
    Paths,
    Variance,
    component_findings,
    estimate_lasso_variance,
    estimate_orthogonal,
    find_axes,
    fit_scores,
    scale_mediators,
)
from jaxmed._models.residualised import residualise_study
from jaxmed._models.safeguards import with_shared_effects
from jaxmed._models.sizes import require_spare_rows
from jaxmed._numerics.tails import as_p_value
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.background import run_independent_tasks
from jaxmed._runtime.blocks import steps
from jaxmed._study.study import Study

COMPONENTS_TOGETHER = 64


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    standardise
        The mediators are scaled first, so that their units do not matter.
    max_axis_error
        Thousands of components are found partly in float32, which is faster, if the correlation
        that rounding can leave between two scores is below this.
    """

    orthogonal: bool = True
    standardise: bool = True
    max_axis_error: float = 1e-3


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False, standardise=False, max_axis_error=0.0)


def _exceedances(paths: Paths, n_draws: int, seed: int) -> int:
    """How many draws of the centred products have as large a sum of squares as the estimates."""
    rng, sums = np.random.default_rng(seed), np.zeros(n_draws)
    means, errors = np.stack(paths[:2])[..., None], np.sqrt(paths[2:4])[..., None]
    for part in steps(len(paths.alpha), COMPONENTS_TOGETHER):
        normals = rng.standard_normal((2, part.stop - part.start, n_draws))
        path_draws = means[:, part] + errors[:, part] * normals
        deviations = path_draws.prod(axis=0) - means[:, part].prod(axis=0)
        sums += np.sum(deviations**2, axis=0)
    return int(np.sum(sums >= np.sum((paths.alpha * paths.beta) ** 2)))


def huang_pan(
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
    variance: Variance = "cv_lasso",
    standardise: bool | None = None,
    bootstrap: bool = False,
    n_draws: Draws = 1000,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Rotate the mediators to uncorrelated components, and test the sum of their squared products.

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
        Components are kept until they explain this share of the variance.
    n_components
        How many components to keep, in place of a share of the variance.
    variance
        Of the outcome's error: from a cross-validated lasso, from all components, from each, or the
        least of those, as in the R package PS5Med.
    standardise
        Scale the mediators first, so that their units do not matter. On, except as published.
    bootstrap
        Take the intervals from resamples with the components held fixed.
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
        It has the global test, the effects, and the tables `components` and `loadings`.

    References
    ----------
    Huang and Pan (2016), Biometrics 72:402-413.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.huang_pan(study)
    >>> round(float(result.effects.at["indirect", "estimate"]), 1)
    1.1
    """
    return analyse(huang_pan, locals(), _huang_pan, DEFAULT, PUBLISHED)


def _huang_pan(
    study: Study,
    rules: Rules,
    variance_share: float,
    n_components: int | None,
    variance: Variance,
    bootstrap: bool,
    n_draws: int,
    confidence: float,
    seed: int,
) -> Findings:
    require_spare_rows(study, "huang_pan")
    residualised = residualise_study(study, np.float64)
    scaled = scale_mediators(residualised, rules.standardise)
    axes, lasso_variance, mediation = run_independent_tasks(
        partial(find_axes, scaled, variance_share, n_components, max_error=rules.max_axis_error),
        partial(estimate_lasso_variance, scaled, variance, seed),
        lambda: estimate_orthogonal(residualised) if rules.orthogonal else None,
    )
    paths = fit_scores(scaled, axes, variance, lasso_variance)
    resamples = Bootstrap(residualised, n_draws, seed) if bootstrap else None
    found = component_findings(scaled, axes, paths, confidence, resamples)
    count, squares = _exceedances(paths, n_draws, seed), (paths.alpha * paths.beta) ** 2
    others = {
        "l2_statistic": squares.sum() * float(residualised.outcome_fit.scale) ** 2,
        "sum_p_value": float(as_p_value(found.log_p or 0)),
        "wald_p_value": special.chdtrc(
            len(squares), np.sum(squares / (paths.product_variance + 1e-300))
        ),
    }
    found = replace(
        found,
        log_p=np.log((count + 1) / (n_draws + 1)),
        p_value_is_bound=count == 0,
        diagnostics=pd.concat([found.diagnostics, quantities(others)]),
    )
    return with_shared_effects(found, mediation, "component", confidence) if mediation else found
