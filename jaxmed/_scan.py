"""Many exposures or outcomes, one pair at a time: a shared screen, then full analyses."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from jaxmed._calls.analyse import split_call
from jaxmed._calls.options import Level, Seed
from jaxmed._calls.support import require_support
from jaxmed._io.inputs import Inputs, StudyArguments, read_inputs
from jaxmed._methods.mediate import mediate
from jaxmed._methods.ps5.method import ps5
from jaxmed._models.orthogonal.neighbourhoods import leading_factors
from jaxmed._models.residualised import for_many_passes, with_outcome_of
from jaxmed._models.scan_screen import screen_log_p
from jaxmed._models.sizes import require_spare_rows
from jaxmed._numerics.multiplicity import false_discovery
from jaxmed._numerics.tails import as_p_value
from jaxmed._results.result import Result
from jaxmed._results.scan import Pair, Scan, adjusted_scan
from jaxmed._runtime.progress import progress_bar
from jaxmed._runtime.scope import analysis_scope
from jaxmed._runtime.wording import printable
from jaxmed._study.build import build_study
from jaxmed._study.exposures import Comparison, code_exposure
from jaxmed._study.outcomes import code_outcome, require_variation
from jaxmed._study.study import Study
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError, JaxmedWarning

METHODS: dict[str, Callable[..., Result]] = {"mediate": mediate, "ps5": ps5}
# The screen lets through all that reach the scan's false discovery rate times this. It is rough,
# so it must be lenient.
LENIENCE = 10
PLACEHOLDER = "no exposure"
Roles = dict[str, Variable]


def _roles_by_outcome(inputs: Inputs) -> dict[str, Roles]:
    single = inputs.variables.single
    shared = {role: one for role, one in single.items() if not role.startswith("outcome")}
    outcomes = [one for role, one in single.items() if role.startswith("outcome")]
    if not outcomes or not inputs.variables.exposures:
        raise InputError("A scan needs an exposure and an outcome that have no other role.")
    return {one.name: shared | {"outcome": one} for one in outcomes}


def _study(inputs: Inputs, exposure: Variable, roles: Roles) -> Study:
    variables = inputs.variables._replace(exposures=[exposure], single=roles)
    # They serve other pairs too, so they must not be overwritten.
    return build_study(variables, replace(inputs.mediators, is_ours=False), *inputs[2:])


def _coded(inputs: Inputs, exposure: Variable) -> dict[str, np.ndarray]:
    """Its columns, for the screen alone: the mean stands for a missing value."""
    rows = np.flatnonzero(~exposure.is_missing)
    if not len(rows):
        raise InputError(f"The exposure {exposure.name!r} is missing in every sample.")
    each, _ = code_exposure(exposure.take(rows), inputs.choices.comparisons[exposure.name])
    columns = {}
    for one in each:
        require_variation("exposure", one.name, one.values)
        columns[one.name] = np.zeros(len(exposure.values))
        columns[one.name][rows] = one.values - one.values.mean()
    return columns


def _screens(inputs: Inputs, exposures: np.ndarray) -> Iterator[np.ndarray | InputError]:
    """For each outcome. Those with the same samples share the residuals and the factors."""
    # A study needs an exposure, and noise costs only one degree of freedom. It also marks the rows.
    noise = np.random.default_rng(0).standard_normal(exposures.shape[1])
    choices = inputs.choices._replace(comparisons={PLACEHOLDER: Comparison()})
    last_missing = None
    for roles in _roles_by_outcome(inputs).values():
        try:
            if not np.array_equal(roles["outcome"].is_missing, last_missing):  # type: ignore[arg-type]
                last_missing = None
                study = _study(
                    inputs._replace(choices=choices), Variable(PLACEHOLDER, noise), roles
                )
                require_support("mediate", study)
                require_spare_rows(study, "scan")
                whole, rows = for_many_passes(study), np.isin(noise, study.exposure).nonzero()[0]
                factors, last_missing = leading_factors(whole), roles["outcome"].is_missing
            taken = {role: one.take(rows) for role, one in roles.items()}
            outcome = code_outcome(taken, choices.family, choices.event_level)
            own = replace(study, outcome=outcome.values, outcome_name=outcome.name)
            yield screen_log_p(with_outcome_of(own, whole), factors, exposures[:, rows])
        except InputError as error:
            yield error


def _screen(inputs: Inputs) -> tuple[pd.Series, dict[str, Variable], dict[Pair, str]]:
    """Each pair's p-value, the variable behind each exposure, and why some pairs have none."""
    columns: dict[str, Any] = {}
    variables: dict[str, Variable] = {}
    problems = {}
    for variable in inputs.variables.exposures:
        try:
            coded = _coded(inputs, variable)
        except InputError as error:
            coded, problems[variable.name] = {}, str(error)
        columns |= coded
        variables |= dict.fromkeys(coded or [variable.name], variable)
    if not columns:
        raise InputError(next(iter(problems.values())))
    outcomes = list(_roles_by_outcome(inputs))
    table = pd.DataFrame(np.nan, list(variables), outcomes)
    refusals = {(name, outcome): why for name, why in problems.items() for outcome in outcomes}
    with analysis_scope(inputs.mediators.values.size):
        each = _screens(inputs, np.array(list(columns.values())))
        for outcome, found in zip(outcomes, each, strict=True):
            if isinstance(found, InputError):
                refusals |= {(name, outcome): str(found) for name in columns}
            else:
                table.loc[list(columns), outcome] = as_p_value(found)
    return table.stack(future_stack=True), variables, refusals


def _worth_a_full_fit(screened: pd.Series, fdr: float) -> list[Pair]:
    known = screened.dropna()
    log_q = false_discovery(np.log(known.to_numpy()), len(known), any_dependence=False)
    is_worth = (log_q <= np.log(LENIENCE * fdr)) & (known <= fdr) | (
        known.rank(method="first") == 1
    )
    return known.index[is_worth].tolist()


def scan(
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    method: Literal["mediate", "ps5"] = "mediate",
    screen: bool = True,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    seed: Seed = 0,
    progress: bool = True,
    options: Mapping[str, Any] | None = None,
    **arguments: Unpack[StudyArguments],
) -> Scan:
    """Analyse many exposures or outcomes one pair at a time, with error rates over the whole scan.

    Parameters
    ----------
    exposure, outcome
        Columns of `data`, as names, a pattern such as 'rs*' or a range; or a file, table or matrix.
        A survival outcome is one pair or triple of columns, as for any method.
    mediators, covariates, data
        As for any method. No exposure is adjusted for the others.
    method
        The method of the full analyses.
    screen
        Analyse in full only the pairs that a quick, shared model finds promising. Without the
        screen every pair gets its effects, and costs as much as a call of its own.
    fdr
        The false discovery rate over the whole scan, of the pairs and of their mediators.
    confidence
        The level of every interval. Intervals are not adjusted for the scan.
    seed
        Passed to the method.
    progress
        Show a progress bar on long runs.
    options
        Further options of the method, by name.
    **arguments
        The other arguments of `jaxmed.prepare`.

    Returns
    -------
    Scan
        It has a row for each pair, the mediators that were found, and the full results.

    References
    ----------
    Benjamini and Bogomolov (2014), for the error rate within selected families of tests.

    Examples
    --------
    >>> truth = jaxmed.simulate.two_exposures()
    >>> jaxmed.scan(**truth.arguments).table["selected"].tolist()
    [True, True]
    """
    given, settings = split_call(scan, locals())
    inputs = read_inputs("scan", given, for_scan=True)
    screened, variables, refusals = _screen(inputs)
    pairs = _worth_a_full_fit(screened, fdr) if screen else screened.dropna().index.tolist()
    shared = {"fdr": fdr, "confidence": confidence, "seed": seed, "progress": False}
    roles, fits, results = _roles_by_outcome(inputs), {}, {}
    with progress_bar("Scan", len(pairs), enabled=settings.pop("progress")) as report:
        for number, pair in enumerate(pairs, 1):
            variable = variables[pair[0]]
            try:
                if (key := (variable.name, pair[1])) not in fits:
                    study = _study(inputs, variable, roles[pair[1]])
                    with warnings.catch_warnings(action="ignore", category=JaxmedWarning):
                        fits[key] = METHODS[method](study, **dict(options or {}) | shared)
                results[pair] = fits[key].for_exposure(pair[0])
            except InputError as error:
                refusals[pair] = str(error)
            report(number)
    if not results:
        raise InputError(f"No pair could be analysed. {[*refusals.values()][-1]}")
    found = adjusted_scan(screened, results, refusals, settings)
    for text in found.warnings:
        warnings.warn(printable(text), JaxmedWarning, stacklevel=2)
    return found
