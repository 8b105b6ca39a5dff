"""HDMT and DACT: tests of each mediator that allow for the three ways of being null."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
from scipy import special

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.composite import empirical_null
from jaxmed._models.columns import evidence_columns, path_p_values, quantities
from jaxmed._models.one_at_a_time import one_at_a_time
from jaxmed._numerics import mixture_null
from jaxmed._numerics.intervals import UNDETERMINED, without_intervals
from jaxmed._numerics.tails import LEAST_P, as_p_value
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._study.study import Pairs, Study
from jaxmed.errors import InputError

FWER_LEVEL = 0.05
MOST_CUTOFF_STEPS = 9


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    robust
        Errors are robust, with t tails, for unequal variances and rare exposures.
    has_floor
        No p-value falls below the one that counts the mediators with one clear effect. The
        estimated shares of the nulls are too unsteady to go further.
    threshold
        For HDMT, p-values above it give the shares of the nulls. A search for it is unsteady.
    correction
        For DACT, an empirical null makes a conservative test too liberal.
    """

    robust: bool = True
    has_floor: bool = True
    threshold: Literal["least_slope", "best_slope"] | float = 0.5
    correction: Literal["none", "jin_cai", "efron"] = "none"


DEFAULT = Rules()
PUBLISHED = Rules(robust=False, has_floor=False, threshold="least_slope", correction="jin_cai")


def _pairs(study: Study | Pairs, robust: bool, confidence: float) -> tuple[np.ndarray, Findings]:
    """The (2, p) log p-values, and all findings but the tests."""
    if isinstance(study, Study):
        fits = one_at_a_time(study, robust=robust)
        return np.stack([fits.exposure.log_p, fits.links.log_p]), fits.findings(confidence)
    log_p = np.log(np.maximum(study.p_values, LEAST_P))
    columns = {"contribution": np.full(log_p.shape[1], np.nan), **path_p_values(*log_p)}
    effects = without_intervals(np.nan, np.nan, UNDETERMINED)
    return log_p, Findings(effects, columns, quantities({}), notes=["P-values give no effects."])


def _fwer_cutoff(p_values: np.ndarray, shares: mixture_null.Shares, curves: list | None) -> float:
    level, ranked = FWER_LEVEL / p_values.shape[1], np.sort(p_values)
    cutoff = mixture_null.null_quantile(shares.neither, shares.alone.sum(), level)
    for _ in range(MOST_CUTOFF_STEPS if curves else 0):
        power = mixture_null.cautious_power_at(curves or [], np.array([cutoff]), ranked, shares)
        cutoff = mixture_null.null_quantile(shares.neither, shares.alone @ power[:, 0], level)
    return float(cutoff)


def hdmt(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    p_alpha: Any = None,
    p_beta: Any = None,
    threshold: Literal["least_slope", "best_slope"] | Level | None = None,
    exact: bool = False,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Test each mediator against a mixture of the three nulls, by HDMT (Dai et al., 2022).

    Any `p_alpha` and `p_beta` must be those of all candidates, not of a screened set.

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
    p_alpha, p_beta
        In place of a study, two vectors of p-values, or two columns of `data`.
    threshold
        P-values above it give the shares of the nulls. By default 0.5; as published, the one of 0.5
        to 0.8 with the least slope of the QQ plot, or with the slope nearest to 1.
    exact
        Estimate the power on each path, instead of taking it as 1.
    fdr
        A mediator is selected when its q-value is at most this.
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
        It has a p-value and a q-value for each mediator, and the shares of the nulls as
        diagnostics.

    References
    ----------
    Dai, Stanford and LeBlanc (2022).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.hdmt(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(hdmt, locals(), _hdmt, DEFAULT, PUBLISHED)


def _hdmt(
    study: Study | Pairs, rules: Rules, exact: bool, fdr: float, confidence: float
) -> Findings:
    log_p_values, found = _pairs(study, rules.robust, confidence)
    p_values, log_larger = np.exp(log_p_values), log_p_values.max(axis=0)
    threshold = rules.threshold
    is_searched = isinstance(threshold, str)
    if isinstance(threshold, str):
        slopes = mixture_null.quantile_slopes(p_values)
        best = np.argmin(slopes if threshold == "least_slope" else np.abs(slopes - 1))
        threshold = mixture_null.THRESHOLDS[best]
    shares = mixture_null.null_shares(p_values, threshold, shortcuts=is_searched)
    curves, powers = None, [None, None]
    if exact:
        curves, larger = mixture_null.power_curves(p_values, shares), np.exp(log_larger)
        cautious = mixture_null.cautious_power_at(curves, larger, np.sort(p_values), shares)
        powers = [mixture_null.power_at(curves, larger), cautious]  # type: ignore[list-item]
    floor = mixture_null.counted_log_p(log_p_values) if rules.has_floor else -np.inf
    log_p, for_fwer = (
        np.clip(mixture_null.null_log_p(log_larger, shares, power), floor, 0) for power in powers
    )
    tests = evidence_columns(log_p, fdr)
    tests["p_fwer"] = as_p_value(np.minimum(for_fwer + np.log(len(log_p)), 0))
    numbers = {f"share_{name}": share for name, share in shares._asdict().items()}
    numbers["threshold"] = threshold
    if not rules.has_floor:
        numbers["fwer_cutoff"] = _fwer_cutoff(p_values, shares, curves)
    return replace(found, mediators={**found.mediators, **tests}, diagnostics=quantities(numbers))


def dact(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    p_alpha: Any = None,
    p_beta: Any = None,
    correction: Literal["none", "jin_cai", "efron"] | None = None,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Test each mediator by the divide-aggregate composite-null test (Liu et al., 2022).

    Any `p_alpha` and `p_beta` must be those of all candidates, not of a screened set.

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
    p_alpha, p_beta
        In place of a study, two vectors of p-values, or two columns of `data`.
    correction
        An empirical null for the combined p-values. By default none; as published, jin_cai.
    fdr
        A mediator is selected when its q-value is at most this.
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
        It has a p-value and a q-value for each mediator, and the weights of the nulls as
        diagnostics.

    References
    ----------
    Liu et al. (2022).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.dact(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(dact, locals(), _dact, DEFAULT, PUBLISHED)


def _dact(study: Study | Pairs, rules: Rules, fdr: float, confidence: float) -> Findings:
    log_p_values, found = _pairs(study, rules.robust, confidence)
    correction = rules.correction
    no_alpha, no_beta = map(
        empirical_null.jin_cai_share, empirical_null.upper_z(np.exp(log_p_values))
    )
    weights = np.array([no_alpha * (1 - no_beta), (1 - no_alpha) * no_beta, no_alpha * no_beta])
    if not weights.any():
        raise InputError("DACT finds no null mediator on either path to compare with. Use single.")
    weights /= weights.sum()
    terms = np.vstack([log_p_values, 2 * log_p_values.max(axis=0)])
    log_p = special.logsumexp(terms, axis=0, b=weights[:, None])
    numbers = {"share_no_alpha": no_alpha, "share_no_beta": no_beta}
    numbers |= dict(zip(("weight_alpha", "weight_beta", "weight_both"), weights, strict=True))
    warnings = []
    if correction != "none":
        z = empirical_null.upper_z(np.exp(log_p))
        estimate = (
            empirical_null.efron_null if correction == "efron" else empirical_null.jin_cai_null
        )
        numbers["null_mean"], numbers["null_sd"] = mean, sd = estimate(z)
        if np.isnan(sd):
            warnings = ["The empirical null cannot be estimated, so the p-values are uncorrected."]
        else:
            log_p = special.log_ndtr((mean - z) / sd)
    if rules.has_floor:
        log_p = np.maximum(log_p, mixture_null.counted_log_p(log_p_values))
    mediators = {**found.mediators, **evidence_columns(np.minimum(log_p, 0), fdr)}
    return replace(found, mediators=mediators, diagnostics=quantities(numbers), warnings=warnings)
