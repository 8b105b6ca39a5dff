"""Sensitivity to an unmeasured cause of the mediators and the outcome.

Its strength is rho, the correlation that it gives the errors of the two models (Imai, Keele and
Yamamoto, 2010). For the indirect effect, that is with the sum of mediators on which it does most.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from jaxmed._results.exposures import require_one_exposure
from jaxmed._results.ratios import e_values
from jaxmed._results.result import Result
from jaxmed._runtime.wording import suggestion
from jaxmed.errors import InputError

# No mediator's name is empty.
WHOLE = ""
MOST_SENSITIVITY_ROWS = 1000
WHOLE_LABEL = "(indirect effect)"
MULTIPLES = np.append(0, np.geomspace(1e-4, 1e8, 4000))
USUAL_RHO = np.arange(-9, 10) / 10


def _terms(result: Result) -> pd.DataFrame:
    """Each effect's `estimate` and `margin`, beside the two terms of its bias.

    Errors correlated at rho shift an effect by b rho / sqrt(1 - rho^2). The saved column `reach`
    holds that bias scale b, and `alpha_noise` the squared relative error of the alphas along it.
    """
    if "fragility" not in result.tables:
        raise InputError(
            f"{result.method} with family={result.study.get('family', 'gaussian')!r} does not"
            " support a sensitivity analysis. It needs mediate, ps5 or single. A result of version"
            " 0.1.0, or with as_published, also needs a continuous outcome."
        )
    require_one_exposure(result)
    table = result.tables["fragility"]
    if "margin" in table:
        return table
    singles = result.mediators.loc[table.index[1:], ["contribution", "upper"]].to_numpy()
    whole = result.effects.loc["indirect", ["estimate", "upper"]].to_numpy()
    estimate, upper = np.vstack([whole, singles]).T
    return table.assign(estimate=estimate, margin=upper - estimate)


def _squared_critical_value(result: Result) -> float:
    return float(special.ndtri((1 + result.settings["confidence"]) / 2) ** 2)


def erasing_strengths(result: Result) -> pd.DataFrame:
    if len(result.exposures) > 1:
        each = {name: erasing_strengths(result.for_exposure(name)) for name in result.exposures}
        return pd.concat(each, names=["exposure"])
    terms = _terms(result)
    ranked = result.ranked().index
    terms = terms.loc[[WHOLE, *ranked[ranked.isin(terms.index)]]]
    estimate, noise = terms["estimate"], _squared_critical_value(result) * terms["alpha_noise"]
    # The interval first touches zero where the effect left equals its own margin.
    with np.errstate(invalid="ignore", divide="ignore"):
        left = np.sqrt(np.maximum(terms["margin"] ** 2 - noise * estimate**2, 0) / (1 - noise))
    needed = (estimate.abs() - left).where(estimate.abs() > terms["margin"], 0.0) * np.sign(
        estimate
    )
    rho = estimate / np.hypot(estimate, terms["reach"])
    table = {
        "estimate": estimate,
        "rho_to_erase": rho,
        "rho_to_lose_significance": needed / np.hypot(needed, terms["reach"]) + 0.0,
        "r2_product_to_erase": rho**2,
        "e_value": e_values(result, estimate),
        "e_value_of_interval": e_values(result, (estimate.abs() - terms["margin"]).clip(lower=0)),
    }
    return pd.DataFrame(table).rename(index={WHOLE: WHOLE_LABEL})


def _implied_rho(times: np.ndarray, of_mediators: np.ndarray, of_outcome: np.ndarray) -> np.ndarray:
    """Of a cause that is so many `times` as strong as a covariate (Cinelli and Hazlett, 2020).

    Given the mediators, the two are correlated, so the cause explains more than that multiple.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        on_mediators = times * of_mediators / (1 - of_mediators)
        shared = on_mediators * of_mediators / (1 - times * of_mediators)
        on_outcome = (np.sqrt(times) + np.sqrt(shared)) ** 2 / (1 - shared)
        on_outcome = np.minimum(on_outcome * of_outcome / (1 - of_outcome), 1)
        squared_bias = on_outcome * on_mediators / (1 - on_mediators)
        return np.where(on_mediators < 1, np.sqrt(squared_bias / (1 + squared_bias)), 1)


def benchmarks(result: Result) -> pd.DataFrame:
    if len(result.exposures) > 1:
        each = {name: benchmarks(result.for_exposure(name)) for name in result.exposures}
        return pd.concat(each, names=["exposure"])
    if "covariates" not in result.tables:
        raise InputError(
            "This result cannot compare a hidden cause with its covariates. That needs mediate, or"
            " ps5 with its defaults, from version 0.2.0 on."
        )
    table, needed = result.tables["covariates"], erasing_strengths(result).iloc[0].abs()
    shares = table[["r2_mediators", "r2_outcome"]].to_numpy().T
    curves = _implied_rho(MULTIPLES, *shares[..., None])

    def times_to(rho: float) -> list[float]:
        return [np.interp(rho, curve, MULTIPLES, right=np.inf) for curve in curves]

    return table.assign(
        rho=_implied_rho(np.ones(()), *shares),
        times_to_erase=times_to(needed["rho_to_erase"]),
        times_to_lose_significance=times_to(needed["rho_to_lose_significance"]),
    ).sort_values("rho", ascending=False)


def curve(result: Result, mediator: str | None, rho: ArrayLike | None) -> pd.DataFrame:
    terms, rho = _terms(result), USUAL_RHO if rho is None else np.atleast_1d(rho)
    if rho.dtype.kind not in "fi" or not (np.abs(rho) < 1).all():
        raise InputError("rho is a correlation: give numbers between -1 and 1.")
    if mediator is not None and mediator not in terms.index[1:]:
        raise InputError(
            f"The result has no estimate for {mediator!r} to challenge. It holds those that some"
            " split selected or, for mediate and single, the strongest."
            f"{suggestion(str(mediator), terms.index[1:])}"
        )
    row = terms.loc[mediator or WHOLE]
    estimate = row["estimate"] - row["reach"] * rho / np.sqrt(1 - rho**2)
    from_alpha = _squared_critical_value(result) * row["alpha_noise"]
    from_beta = max(row["margin"] ** 2 - from_alpha * row["estimate"] ** 2, 0)
    margin = np.sqrt(from_beta + from_alpha * estimate**2)
    table = {"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame(table, pd.Index(rho, name="rho"))
