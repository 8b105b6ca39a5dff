"""A de-biased estimate and test of the indirect effect (Zhou, Wang and Zhao, 2020)."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
from scipy import special

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Level, Positive, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.hilma.directions import MOST_COLUMNS, Direction, Directions
from jaxmed._models.columns import path_columns, quantities
from jaxmed._models.marginal import total_variance
from jaxmed._models.residualised import Residualised, residualise_study
from jaxmed._models.safeguards import shared_estimates, with_shared_effects
from jaxmed._models.sizes import require_spare_rows
from jaxmed._models.unadjusted import WithExposure, with_exposure
from jaxmed._numerics.intervals import UNDETERMINED, decomposition
from jaxmed._numerics.paths.lasso import NOT_SOLVED, Lasso, all_rows
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._numerics.tails import normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._study.study import Study
from jaxmed.errors import InputError, JaxmedError

Tau = Literal["uniform", "aic", "bic"] | Positive
NO_RANKING = "HILMA tests no single mediator. Contributions are those of its first, biased fit."
MOST_ROUNDS = 101


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    orthogonal
        Effects and tests are the orthogonal ones, since the method's own are biased among
        correlated mediators.
    """

    orthogonal: bool = True


DEFAULT, PUBLISHED = Rules(), Rules(orthogonal=False)


def uniform_tau(n: int, p: int) -> float:
    return np.sqrt(np.log(max(p, 2)) / n) / 3


def scaled_lasso_level(n: int, k: int) -> float:
    """Sun and Zhang's (2013) quantile-based penalty, for noise of standard deviation 1."""
    if k > 1e6:
        return np.sqrt(2 * np.log(k) / n)
    level, last = 0.1, np.inf
    for _ in range(MOST_ROUNDS):
        if abs(level - last) <= 0.001:
            break
        level, last = (level - special.ndtri(min((level**4 + 2 * level**2) / k, 0.99))) / 2, level
    return np.sqrt(2 / n) * max(level, 0.5)


def _scaled_lasso(
    given: WithExposure, n: int, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and residuals, at the penalty that their own noise level implies."""
    rows = all_rows(n, len(given.outcome))
    lasso = Lasso(given.matrix, rows, Limits(1e-6, np.inf))
    level = scaled_lasso_level(n, int(np.isfinite(factors).sum()))
    targets, sigma = lasso.targets(given.outcome), 1.0
    for _ in range(MOST_ROUNDS):
        fits, last = lasso.solve(targets, level * sigma * factors[None]), sigma
        if not fits.fitted.size:
            break
        coefficients = fits.coefficients[0, 0]
        residuals = (given.outcome - fits.fitted[0, 0]) * rows[0]
        if abs((sigma := np.sqrt(residuals @ residuals / n)) - last) < 1e-5:
            return coefficients, residuals
    raise InputError(f"hilma's scaled lasso does not converge. {NOT_SOLVED}")


def _published(
    residualised: Residualised,
    tau: Tau,
    complete: bool,
    standardise: bool,
    confidence: float,
    *,
    least_sum: bool = True,
) -> Findings:
    """Without `least_sum`, the directions are those of least variance, which is far faster."""
    study, given = residualised.study, with_exposure(residualised)
    (n, p), size = study.mediators.shape, len(given.matrix)
    usable = (np.arange(size) < p) | ((np.arange(size) == size - 1) & (not complete))
    units = np.full(size, np.sqrt((n - 1) / n)) if standardise else given.scales
    coefficients, residuals = _scaled_lasso(given, n, np.where(usable, 1 / units, np.inf))
    indirect, direct = given.correlations * (np.arange(size) < p), np.arange(size) == size - 1
    targets = np.stack([indirect] if complete else [indirect, direct])
    solver = Directions(given.matrix, n, min(n // 2, MOST_COLUMNS))
    to_tau, factors = units[-1] * np.sqrt((n - 1) / n), np.where(usable, 1, np.inf)

    def solve(bound: float) -> list[Direction]:
        starts = [solver.of_least_variance(target, bound, factors) for target in targets]
        if not least_sum:
            return starts
        return [solver.of_least_sum(*pair, usable) for pair in zip(starts, targets, strict=True)]

    def criterion(found: list[Direction]) -> float:
        gaps = [solver.gaps(*pair) * units * usable for pair in zip(found, targets, strict=True)]
        count = sum(np.sum(np.abs(one.weights) > 1e-9) for one in found)
        return n * units[-1] * np.max(gaps) + (2 if tau == "aic" else np.log(n)) * count

    if tau in ("aic", "bic"):
        found = min(map(solve, np.abs(targets).max() * np.geomspace(1, 0.1, 5)), key=criterion)
    else:
        found = solve((uniform_tau(n, p) if isinstance(tau, str) else tau) / to_tau)
    unit, noise = given.outcome_scale / given.scales[-1], residuals @ residuals / n
    estimates = [
        (t @ coefficients + one.score @ residuals / n) * unit
        for t, one in zip(targets, found, strict=True)
    ]
    variances = [noise * (one.score @ one.score) * (unit / n) ** 2 for one in found]
    of_total = total_variance(residualised, False) * float(residualised.outcome_fit.scale) ** 2
    variances[0] += max(of_total - noise * unit**2 / n, 0)
    variances = [variances[0], *([0, variances[0]] if complete else [variances[1], of_total])]
    to_residual = (
        given.outcome_scale / residualised.outcome_fit.scale * residualised.mediator_fits.scale
    )
    columns = path_columns(
        residualised, coefficients[:p] / given.scales[:p] * np.asarray(to_residual)
    )
    reached = max(one.tau for one in found) * to_tau
    is_raised = not isinstance(tau, str) and bool(reached > 1.01 * tau)
    return Findings(
        decomposition(estimates[0], sum(estimates), variances, confidence, np.inf),
        columns | {"selected": np.zeros(p, bool)},
        quantities({"tau": reached, "sigma": np.sqrt(noise) * given.outcome_scale}),
        float(normal_log_p(estimates[0], variances[0])),
        notes=[NO_RANKING],
        warnings=[f"No sparse direction reaches tau = {tau}, so {reached:.3g} was used."]
        * is_raised,
    )


def hilma(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    tau: Tau = "uniform",
    complete: bool = False,
    standardise: bool = True,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Estimate and test the indirect effect by removing a sparse fit's bias along the alphas.

    The default reports and tests the orthogonal estimate. Its own estimate has rows of its own.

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
    tau
        How closely the correction must match the alphas: a number, sqrt(log(p) / n) / 3 for uniform
        or, as published, the choice of an information criterion. It is raised until a sparse
        direction reaches it.
    complete
        As published, assume that there is no direct effect.
    standardise
        As published, scale the exposure and mediators first. The default always does.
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
        It has the effects and the test of the indirect effect, but no test of a single mediator.

    References
    ----------
    Zhou, Wang and Zhao (2020).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.hilma(study)
    >>> round(float(result.effects.at["indirect", "estimate"]), 1)
    1.1
    """
    return analyse(hilma, locals(), _hilma, DEFAULT, PUBLISHED)


def _hilma(
    study: Study, rules: Rules, tau: Tau, complete: bool, standardise: bool, confidence: float
) -> Findings:
    require_spare_rows(study, "hilma")
    if not rules.orthogonal:
        return _published(
            residualise_study(study, np.float64), tau, complete, standardise, confidence
        )
    if complete or not standardise or tau in ("aic", "bic"):
        raise InputError("complete, standardise=False, and a tau of aic or bic need as_published.")
    shared = shared_estimates(residualise_study(study), "hilma")
    try:
        found = _published(shared.layer.residualised, tau, False, True, confidence, least_sum=False)
    except JaxmedError as error:
        columns = {"contribution": shared.columns(confidence, 0.05)["contribution"]}
        found = Findings(
            {"indirect": UNDETERMINED},
            columns | {"selected": np.zeros(study.n_mediators, bool)},
            quantities({}),
            notes=[f"HILMA's own estimate is undetermined. {error}"],
        )
    return with_shared_effects(
        replace(found, log_p=shared.indirect_log_p), shared, "debiased", confidence
    )
