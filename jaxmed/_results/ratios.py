"""Effects on a log scale as ratios, and E-values."""

import numpy as np
import pandas as pd

from jaxmed._results.result import Result

RATIO_NAMES = {"binomial": "odds ratio", "poisson": "rate ratio", "cox": "hazard ratio"}
LOG_ROWS = r"(conditional_|controlled_)?(indirect|direct|total)(_exposed|_unexposed)?"
# Below this share of cases or events, an odds or hazard ratio is taken for a risk ratio.
RARE = 0.15
# The log risk ratio of a difference of one standard deviation (VanderWeele and Ding, 2017).
PER_STANDARD_DEVIATION = 0.91


def ratio_name(result: Result) -> str | None:
    """None for a continuous outcome, and for BSLMM's own probit model."""
    has_risks = "risk_total" in result.effects.index.get_level_values(-1)
    if result.method == "bslmm" and not has_risks:
        return None
    return RATIO_NAMES.get(result.study.get("family") or "")


def ratios(result: Result) -> pd.DataFrame | None:
    if ratio_name(result) is None:
        return None
    with np.errstate(over="ignore"):
        return np.exp(
            result.effects[result.effects.index.get_level_values(-1).str.fullmatch(LOG_ROWS)]
        )


def _log_risk_ratios(result: Result, effects: pd.Series) -> pd.Series:
    """By VanderWeele and Ding's (2017) approximations; NaN if the result lacks what they need."""
    design, family = result.study.get("design", {}), result.study.get("family", "gaussian")
    if family == "gaussian":
        return PER_STANDARD_DEVIATION * effects / design.get("outcome_sd", np.nan)
    share = design.get("prevalence", design.get("n_events", np.nan) / result.study["n_samples"])
    if family == "poisson" or share < RARE or (family == "binomial" and "strata" in design):
        return effects
    if family == "binomial":
        return effects / 2 + 0 * share
    roots = np.exp(effects.clip(-100, 100) / 2)
    return np.log(np.expm1(-np.log(2) * roots) / np.expm1(-np.log(2) / roots)) + 0 * share


def e_values(result: Result, effects: pd.Series) -> pd.Series:
    """The least risk ratio that a hidden cause needs on both its paths to explain an effect."""
    ratio = np.exp(_log_risk_ratios(result, effects).abs().clip(upper=300))
    return ratio + np.sqrt(ratio * (ratio - 1))
