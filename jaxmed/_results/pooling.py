"""One result from the analyses of several imputed data sets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._numerics.aggregation import upper_median
from jaxmed._numerics.intervals import critical_value, proportion_mediated, symmetric
from jaxmed._numerics.multiplicity import false_discovery
from jaxmed._numerics.tails import LEAST_P, as_p_value, t_log_p
from jaxmed._results.exposures import TESTS, stack_exposures
from jaxmed._results.result import Result
from jaxmed._results.summary import UNDETERMINED_NOTE
from jaxmed.errors import InputError

# Each imputation may give products to other mediators.
NOT_POOLED = ("interactions", "moderated_mediators")


def _require_alike(results: Sequence[Result]) -> None:
    if len(results) < 2 or not all(isinstance(result, Result) for result in results):
        raise InputError("pool takes the results of two or more imputed data sets.")
    first = results[0]
    for number, result in enumerate(results, 1):
        if result.method not in ("mediate", "ps5"):
            raise InputError(f"{result.method} does not support pooling. Use mediate or ps5.")
        if "n_imputations" in result.settings:
            raise InputError(f"Result {number} is pooled already. Pool the original results.")
        theirs, ours = (
            {**one.study, **one.settings, "seed": 0, "design": 0} for one in (result, first)
        )
        different = [key for key in ours if ours[key] != theirs.get(key)]
        if not result.mediators["excluded"].eq("").equals(first.mediators["excluded"].eq("")):
            different.append("mediators")
        if different:
            raise InputError(
                f"Result {number} differs from the first in {', '.join(different)}. Pool only"
                " the same analysis of each imputed copy of one study."
            )


def _column(tables: Sequence[pd.DataFrame], name: str) -> np.ndarray:
    return np.array([table[name] for table in tables], dtype=float)


def _with_margins(
    tables: Sequence[pd.DataFrame], name: str, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    estimates = _column(tables, name)
    return pool_estimates(estimates, _column(tables, "upper") - estimates, confidence)


def _effects(tables: Sequence[pd.DataFrame], confidence: float) -> pd.DataFrame:
    shared = [name for name in tables[0].index if all(name in table.index for table in tables)]
    tables = [table.loc[shared] for table in tables]
    intervals = zip(*_with_margins(tables, "estimate", confidence), strict=True)
    pooled = dict(zip(tables[0].index, intervals, strict=True))
    rows = {name: symmetric(*pair) for name, pair in pooled.items()}
    for scale in ("", "risk_", "rate_", "rmst_"):
        if f"{scale}total" in pooled:
            (indirect, a), (_, b), (total, c) = (
                pooled[scale + name] for name in ("indirect", "direct", "total")
            )
            correlation = np.clip((a**2 + c**2 - b**2) / (2 * a * c), -1, 1)
            proportion = proportion_mediated(indirect, total, a, c, correlation)
            rows[f"{scale}proportion_mediated"] = proportion
    return pd.DataFrame(list(rows.values()), tables[0].index, tables[0].columns)


def _pooled_interval(
    tables: Sequence[pd.DataFrame], name: str, lower: str, upper: str, settings: Any
) -> dict[str, np.ndarray]:
    estimates = _column(tables, name)
    margins = _column(tables, upper) - estimates
    estimate, margin = pool_estimates(estimates, margins, settings["confidence"])
    return {name: estimate, lower: estimate - margin, upper: estimate + margin}


def _pooled_rows(tables: Sequence[pd.DataFrame], settings: Any) -> pd.DataFrame:
    """Of a table of effects or tests. A share, which has no normal error, is left out."""
    if not all(table.index.equals(tables[0].index) for table in tables):
        raise InputError(
            "The results have different subgroups. Give each analysis the same moderator_values."
        )
    pooled = tables[0].copy()
    if "estimate" in pooled:
        pooled = pooled.assign(**_pooled_interval(tables, "estimate", "lower", "upper", settings))
    if "p_value" in pooled:
        pooled["p_value"] = as_p_value(pool_log_p(np.log(_column(tables, "p_value"))))
    return pooled[~pooled.index.get_level_values(-1).str.startswith("proportion")]


def _mediators(tables: Sequence[pd.DataFrame], settings: Any) -> pd.DataFrame:
    contribution, margin = _with_margins(tables, "contribution", settings["confidence"])
    log_p = pool_log_p(_column(tables, "log10_p_value") * np.log(10))
    p_fwer, q_value = (
        as_p_value(np.maximum(pool_log_p(np.log(_column(tables, name))), log_p))
        for name in ("p_fwer", "q_value")
    )
    means = {
        name: _column(tables, name).mean(axis=0)
        for name in ("alpha", "beta", "selection_frequency")
        if name in tables[0]
    }
    for path in ("alpha", "beta"):
        if all(f"{path}_se" in table for table in tables):
            means[f"{path}_se"] = pool_errors(_column(tables, path), _column(tables, f"{path}_se"))
        if all(f"p_{path}" in table for table in tables):
            means[f"p_{path}"] = as_p_value(pool_log_p(np.log(_column(tables, f"p_{path}"))))
    # Columns that only some data sets have cannot be pooled.
    optional = tables[0].filter(regex="^contribution_(un)?exposed|^p_(alpha|beta)$|_se$").columns
    for name in ("contribution_exposed", "contribution_unexposed"):
        if all(f"{name}_upper" in table for table in tables):
            means |= _pooled_interval(tables, name, f"{name}_lower", f"{name}_upper", settings)
    return (
        tables[0]
        .drop(columns=optional.difference(means))
        .assign(
            **means,
            contribution=contribution,
            lower=contribution - margin,
            upper=contribution + margin,
            p_value=as_p_value(log_p),
            p_value_is_bound=log_p < np.log(LEAST_P),
            log10_p_value=log_p / np.log(10),
            p_fwer=p_fwer,
            q_value=q_value,
            selected=q_value <= settings["fdr"],
        )
    )


def _tables(results: Sequence[Result]) -> dict[str, pd.DataFrame]:
    tables = dict(results[0].tables)
    if "group_loadings" in tables:
        raise InputError("Each data set has its own group_components, so they cannot be pooled.")
    for name in ("fragility", "covariates", "tests", "four_way", "moderation", *NOT_POOLED):
        if tables.pop(name, None) is None or name in NOT_POOLED:
            continue
        each = [result.tables[name] for result in results if name in result.tables]
        if name in ("fragility", "covariates"):
            tables[name] = pd.concat(each).groupby(level=0, sort=False).mean()
        elif len(each) == len(results):
            tables[name] = _pooled_rows(each, results[0].settings)
    if "groups" in tables:
        each = [result.tables.get("groups", pd.DataFrame()) for result in results]
        if not all(table.index.equals(each[0].index) for table in each):
            raise InputError("The results have different groups. Pool only the same analysis.")
        tables["groups"] = _mediators(each, results[0].settings)
    return tables


def _global_log_p(results: Sequence[Result], mediators: pd.DataFrame) -> np.ndarray:
    if results[0].method == "ps5":
        return pool_log_p(np.log([result.p_value or 1 for result in results]))
    # Each imputation can have its own strongest false mediator, and their global p-values then
    # look like agreement. So each estimate is pooled first, and Simes' test combines them after.
    tests = [np.log(mediators["p_fwer"].min())]
    if all("p_indirect" in result.diagnostics.index for result in results):
        each = [result.diagnostics.loc["p_indirect"].item() for result in results]
        tests.append(pool_log_p(np.log(each)))
    known = np.array([test for test in tests if not np.isnan(test)])
    return false_discovery(known, len(known), any_dependence=False).min()


def _pool_one_exposure(results: Sequence[Result]) -> Result:
    first, m = results[0], len(results)
    effects = _effects([result.effects for result in results], first.settings["confidence"])
    mediators = _mediators([result.mediators for result in results], first.settings)
    notes = [
        note
        for note in first.notes
        if all(note in result.notes for result in results) and note != UNDETERMINED_NOTE
    ]
    if len({"four_way" in result.tables for result in results}) > 1:
        notes.append(
            "Only some data sets show an interaction, so only the averages over both arms are"
            " pooled. To pool each arm, analyse all with interaction=True."
        )
    notes.append(f"Pooled {m} imputed data sets by Rubin's rules.")
    if np.isnan(effects.loc["proportion_mediated", "estimate"]):
        notes.append(UNDETERMINED_NOTE)
    diagnostics = {number: result.diagnostics for number, result in enumerate(results, 1)}
    return replace(
        first,
        effects=effects,
        p_value=float(as_p_value(_global_log_p(results, mediators))),
        p_value_is_bound=all(result.p_value_is_bound for result in results),
        mediators=mediators,
        diagnostics=pd.concat(diagnostics, names=["imputation"]),
        tables=_tables(results),
        warnings=tuple(dict.fromkeys(text for result in results for text in result.warnings)),
        notes=tuple(notes),
        settings={
            **first.settings,
            "seed": [result.settings["seed"] for result in results],
            "n_imputations": m,
        },
    )


def pool(results: Iterable[Result]) -> Result:
    """Combine the same mediate or PS5 analysis of each of several imputed data sets.

    Estimates are means. Intervals and p-values include the spread between the data sets.

    Returns
    -------
    Result
        Its diagnostics have the number of the imputation as their first level.

    References
    ----------
    Rubin (1987), Multiple Imputation for Nonresponse in Surveys.

    Examples
    --------
    >>> imputed = [jaxmed.simulate.example(), jaxmed.simulate.example()]
    >>> jaxmed.pool(map(jaxmed.mediate, imputed)).settings["n_imputations"]
    2
    """
    results = list(results)
    _require_alike(results)
    first = results[0]
    pooled = [
        _pool_one_exposure([result.for_exposure(name) for result in results])
        for name in first.exposures
    ]
    variables = first.tables[TESTS]["variable"] if len(pooled) > 1 else first.exposures
    return stack_exposures(pooled, list(variables))


def _total_variance(values: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the mean, with its degrees of freedom."""
    m = len(values)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = within + between
    share = between / np.maximum(total, np.finfo(float).tiny)
    return total, (m - 1) / np.maximum(share, 1e-4) ** 2


def pool_errors(estimates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The standard error of the mean estimate."""
    return np.sqrt(_total_variance(estimates, np.mean(errors**2, axis=0))[0])


def pool_estimates(
    estimates: np.ndarray, margins: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and its margin of error. A margin that no imputation gives stays NaN."""
    variances = (margins / special.ndtri((1 + confidence) / 2)) ** 2
    known = np.sum(~np.isnan(variances), axis=0)
    within = np.nansum(variances, axis=0) / np.where(known > 0, known, np.nan)
    total, df = _total_variance(estimates, within)
    return estimates.mean(axis=0), critical_value(confidence, df) * np.sqrt(total)


def pool_log_p(log_p: np.ndarray) -> np.ndarray:
    """Li, Meng, Raghunathan and Rubin's (1991) D2, and never less than the median p-value."""
    z = -special.ndtri_exp(log_p - np.log(2))
    total, df = _total_variance(z, np.ones(()))
    # The imputations' own noise adds to every squared z, whatever its sign.
    excess = (len(z) + 1) / (len(z) - 1) * (total - 1)
    corrected_square = np.mean(z**2, axis=0) - excess
    squared_t = np.maximum(corrected_square, 0) / total
    pooled = t_log_p(np.sqrt(squared_t), df)
    median_log_p = upper_median(np.moveaxis(log_p, 0, -1))
    bounded_log_p = np.maximum(pooled, median_log_p)
    return np.minimum(bounded_log_p, 0)
