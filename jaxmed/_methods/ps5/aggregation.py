"""One answer from all splits (section 3.3 of the paper).

The global p-value is a quantile of the splits' p-values, Q(0.5, p) in the paper. A mediator's
p-value is its quantile at half the share of splits that selected it, which is the median over those
splits. Estimates are medians.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._methods.ps5.rules import Rules, Settings
from jaxmed._methods.ps5.second_half import Analysis
from jaxmed._methods.ps5.split_tests import SplitFits
from jaxmed._models.classical.terms import Decomposition
from jaxmed._models.columns import ADJUSTED, Columns, scattered, tested_columns
from jaxmed._models.orthogonal.groups import group_product
from jaxmed._numerics.aggregation import (
    adaptive_quantile,
    lower_median,
    median,
    quantile,
    upper_median,
)
from jaxmed._numerics.intervals import Interval, critical_value, proportion_mediated, symmetric
from jaxmed._numerics.multiplicity import bonferroni, false_discovery
from jaxmed._numerics.tails import as_p_value
from jaxmed._numerics.variances import product_variance
from jaxmed._results.sensitivity import WHOLE


def typical_estimate(values: np.ndarray, settings: Settings) -> np.ndarray:
    return lower_median(values) if settings.aggregation == "adaptive" else median(values)


def _global_over_splits(fits: SplitFits, settings: Settings, rules: Rules) -> tuple[float, bool]:
    adaptive = settings.aggregation == "adaptive" and len(fits.log_p) > 1
    is_counted = np.ones(len(fits.log_p), bool)
    if adaptive:
        is_counted = fits.sizes > 0 if fits.tested.any() else is_counted
    log_p = fits.log_p[is_counted]
    by_median = adaptive or len(log_p) < rules.least_splits_for_quantile
    combined = quantile(log_p, 0.5 if by_median else rules.agreeing_share)
    is_bound = fits.log_p_is_bound[is_counted][np.argmax(log_p == combined)]
    if adaptive:
        combined = adaptive_quantile(log_p, 0.5)
    return float(combined), bool(is_bound)


def global_test(fits: SplitFits, analysis: Analysis) -> tuple[float, bool]:
    """The log p-value, and whether it is only a bound.

    Mediators that determine each other have no single terms, so their sum has its own test.
    """
    tests = [_global_over_splits(fits, analysis.settings, analysis.rules)]
    shared = analysis.mediation
    if shared is None or shared.has_own_beta.all() or shared.layer.hides_exposure[analysis.index]:
        return tests[0]
    summed = group_product(shared, np.flatnonzero(~shared.has_own_beta))
    tests = [(summed.log_p, False), *tests * bool(shared.has_own_beta.any())]
    log_p, is_bound = min(tests)
    return min(log_p + np.log(len(tests)), 0), is_bound


def _neutralization_ratios(contributions: np.ndarray) -> np.ndarray:
    """1 - |IE| / (|IE+| + |IE-|): one minus the size of the paper's NR, so 0 if none cancel."""
    gross = np.abs(contributions).sum(axis=1)
    return 1 - np.abs(contributions.sum(axis=1)) / np.where(gross > 0, gross, np.nan)


def split_table(fits: SplitFits, analysis: Analysis, total: float) -> pd.DataFrame:
    """A row for each split, in the user's units. As published, each has its own `total` effect."""
    scale, exposure = analysis.residualised.outcome_fit.scale, analysis.exposure
    contributions = np.where(fits.tested, exposure.alpha[fits.columns] * fits.beta, 0)
    indirect = np.where(fits.converged, contributions.sum(axis=1), np.nan)
    if analysis.mediation is None:
        assert fits.published is not None
        indirect = np.asarray(fits.published.effects.indirect)
        totals = exposure.total + np.asarray(fits.published.effects.total)
    else:
        indirect = indirect * analysis.mediation.attenuation
        totals = np.full(len(indirect), total) / scale
    table = {
        "n_selected": fits.sizes,
        "p_value": as_p_value(fits.log_p),
        "p_value_is_bound": fits.log_p_is_bound,
        "indirect": indirect * scale,
        "direct": (totals - indirect) * scale,
        "total": totals * scale,
        "neutralization_ratio": _neutralization_ratios(contributions),
    }
    return pd.DataFrame(table).rename_axis("split")


def _on_one_scale(parts: Decomposition, df: np.ndarray, analysis: Analysis) -> dict[str, Interval]:
    """Medians over splits, each with the median split's margin of error.

    A median varies less than one split does, so the intervals err on the wide side.
    """
    settings, exposure = analysis.settings, analysis.exposure
    scale = float(analysis.residualised.outcome_fit.scale)
    # A split that fitted no mediator says nothing about how large the effect could be.
    indirect_variance = np.where(parts.indirect_variance == 0, np.nan, parts.indirect_variance)
    total_variance, split_df = np.asarray(parts.total_variance), np.minimum(df, exposure.df)
    indirects, totals = np.asarray(parts.indirect), exposure.total + np.asarray(parts.total)

    def estimate(values: np.ndarray) -> float:
        return float(typical_estimate(values, settings))

    def margin(variance: np.ndarray, df: np.ndarray | float) -> float:
        return float(median(critical_value(settings.confidence, df) * np.sqrt(variance))) * scale

    indirect, total = estimate(indirects) * scale, estimate(totals) * scale
    indirect_margin = margin(indirect_variance, split_df)
    total_margin = margin(total_variance, split_df)
    correlations = np.asarray(parts.covariance) / np.sqrt(indirect_variance * total_variance)
    correlation = float(np.clip(median(correlations), -1, 1))
    proportion = proportion_mediated(indirect, total, indirect_margin, total_margin, correlation)
    direct = estimate(totals - indirects) * scale
    if not np.isnan(proportion[0]):
        proportion = (estimate(indirects / totals), *proportion[1:])
    return {
        "indirect": symmetric(indirect, indirect_margin),
        "direct": symmetric(direct, margin(np.asarray(parts.direct_variance), split_df)),
        "total": symmetric(total, total_margin),
        "proportion_mediated": proportion,
    }


def _published_effects(fits: SplitFits, analysis: Analysis) -> dict[str, Interval]:
    assert fits.published is not None
    rows = _on_one_scale(fits.published.effects, fits.df, analysis)
    if fits.published.risks is not None:
        risks = _on_one_scale(fits.published.risks, fits.df, analysis)
        rows |= {f"risk_{name}": row for name, row in risks.items()}
    return rows


def overall_effects(fits: SplitFits, analysis: Analysis) -> dict[str, Interval]:
    shared = analysis.mediation
    return (
        shared.effects(analysis.settings.confidence)
        if shared
        else _published_effects(fits, analysis)
    )


def with_splits(
    rows: dict[str, Interval], fits: SplitFits, analysis: Analysis
) -> tuple[dict[str, Interval], pd.DataFrame]:
    """These rows of effects with the splits' own, and the table of splits."""
    settings, shared = analysis.settings, analysis.mediation
    splits = split_table(fits, analysis, rows["total"][0])

    def typical(column: str) -> Interval:
        return symmetric(float(typical_estimate(splits[column].to_numpy(), settings)), np.nan)

    if shared is not None and settings.n_splits:
        rows["split_indirect"] = typical("indirect")
    return rows | {"neutralization_ratio": typical("neutralization_ratio")}, splits


Adjustment = Callable[[np.ndarray, Any], np.ndarray]


class Tally:
    """Lays out values by mediator and split, for the mediators that any split selected."""

    def __init__(self, fits: SplitFits) -> None:
        self.columns, self._rows, self.counts = np.unique(
            fits.columns[fits.tested], return_inverse=True, return_counts=True
        )
        self.n_splits = len(fits.tested)
        self._tested = fits.tested

    def table(self, values: np.ndarray, unselected: float = np.nan) -> np.ndarray:
        """From the (S, Q) `values` of the splits' slots."""
        table = np.full((len(self.columns), self.n_splits), unselected, dtype=float)
        table[self._rows, np.nonzero(self._tested)[0]] = values[self._tested]
        return table


def _aggregate_tests(
    fits: SplitFits, tally: Tally, analysis: Analysis, *adjust: Adjustment
) -> list[np.ndarray]:
    """The log p-values, and then the result of each adjustment."""
    raw = np.where(fits.tested, fits.mediator_log_p, np.inf)
    within_splits = [tally.table(rule(raw, fits.sizes[:, None]), 0) for rule in adjust]
    if analysis.settings.aggregation == "adaptive" and tally.n_splits > 1:
        least_share = tally.counts / (2 * tally.n_splits)
        return [adaptive_quantile(t, least_share) for t in (tally.table(raw, 0), *within_splits)]
    log_p = upper_median(tally.table(raw))
    if not analysis.rules.adjusts_within_splits:
        return [log_p, *(rule(log_p, analysis.residualised.study.n_mediators) for rule in adjust)]
    return [log_p, *(upper_median(table) for table in within_splits)]


def _over_splits(fits: SplitFits, analysis: Analysis) -> Columns:
    """As published, a mediator that no split selected contributes 0, with a p-value of 1."""
    (residualised, _, exposure, settings, *_), tally = analysis, Tally(fits)
    p = residualised.study.n_mediators
    for_all = partial(scattered, columns=tally.columns, size=p)
    control_fdr = partial(false_discovery, any_dependence=analysis.rules.fdr_method == "by")
    log_p, log_fwer, log_q = _aggregate_tests(fits, tally, analysis, bonferroni, control_fdr)

    alpha, alpha_se = exposure.alpha[fits.columns], exposure.se[fits.columns]
    critical = critical_value(settings.confidence, np.minimum(fits.df, exposure.df))
    margins = critical[:, None] * np.sqrt(
        product_variance(alpha, alpha_se, fits.beta, fits.beta_se)
    )
    outcome_scale, scale = residualised.outcome_fit.scale, residualised.mediator_fits.scale
    # Taken on the contribution's own sign, a lower median does not depend on a mediator's sign.
    sign = np.where(exposure.alpha < 0, -1, 1)
    betas = tally.table(fits.beta * sign[fits.columns])
    beta = for_all(typical_estimate(betas, settings)) * sign * outcome_scale
    contribution = exposure.alpha * beta + 0.0
    margin = for_all(median(tally.table(margins)), rest=np.nan) * outcome_scale
    tests = tested_columns(for_all(log_p), for_all(log_fwer), for_all(log_q), settings.fdr)
    selected = tests.pop("selected")
    return {
        "contribution": contribution,
        "lower": contribution - margin,
        "upper": contribution + margin,
        "alpha": exposure.alpha * scale,
        "beta": beta / scale + 0.0,
        **tests,
        "selection_frequency": for_all(tally.counts / tally.n_splits),
        "selected": selected,
    }


def mediator_columns(fits: SplitFits, analysis: Analysis) -> Columns:
    """The columns of the mediator table, in the user's units.

    The few splits that pick a mediator are those whose first half favoured it, so their second
    halves misjudge it. Unless most pick it, the default takes its estimates from all samples.
    """
    columns, settings = _over_splits(fits, analysis), analysis.settings
    if analysis.mediation is None:
        return columns
    whole = analysis.mediation.columns(settings.confidence, settings.fdr)
    is_stable = columns["selection_frequency"] > 0.5
    for name in set(columns).intersection(whole).difference(ADJUSTED):
        columns[name] = np.where(is_stable, columns[name], whole[name])
    for name in ("p_fwer", "q_value"):
        columns[name] = np.maximum(columns[name], columns["p_value"])
    errors = {name: whole[name] for name in ("alpha_se", "beta_se")}
    return columns | {"selected": columns["q_value"] <= settings.fdr} | errors


def confounding_tables(fits: SplitFits, analysis: Analysis) -> dict[str, pd.DataFrame]:
    """For the indirect effect, and for each mediator that some split selected."""
    residualised, exposure, tally = analysis.residualised, analysis.exposure, Tally(fits)
    if analysis.mediation is not None:
        return analysis.mediation.confounding_tables(tally.columns)
    if residualised.study.family != "gaussian":
        return {}
    assert fits.published is not None and fits.published.fragility is not None
    fragility = fits.published.fragility
    whole = np.asarray(fragility.indirect_bias_scale)
    fitted = np.where(whole > 0, 1, np.nan)
    alpha, alpha_se = exposure.alpha[tally.columns], exposure.se[tally.columns]
    bias_scale = np.abs(alpha) * median(tally.table(np.asarray(fragility.beta_bias_scale)))
    table = {
        "reach": np.append(median(whole * fitted), bias_scale) * residualised.outcome_fit.scale,
        "alpha_noise": np.append(
            median(np.asarray(fragility.alpha_noise) * fitted), (alpha_se / alpha) ** 2
        ),
    }
    names = [WHOLE, *residualised.study.mediator_names[tally.columns]]
    return {"fragility": pd.DataFrame(table, pd.Index(names, name="mediator"))}
