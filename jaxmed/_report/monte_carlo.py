"""How much the headline figures would change with another seed."""

from collections.abc import Callable

import numpy as np

from jaxmed._numerics.aggregation import adaptive_quantile, median, quantile
from jaxmed._report.finding_rule import is_adaptive
from jaxmed._report.procedures import split_quantile
from jaxmed._report.recorded import is_pooled, is_sampled, is_split
from jaxmed._results.result import Result
from jaxmed._results.scales import MAIN_EFFECTS, is_orthogonal

RESAMPLES = 400


def _resampled(values: np.ndarray, combine: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The bootstrap over splits. Its own seed is fixed, so that a report never changes."""
    rng = np.random.default_rng(0)
    return np.array([combine(rng.choice(values, len(values))) for _ in range(RESAMPLES)])


def _has_several_splits(result: Result) -> bool:
    return is_split(result) and result.settings["n_splits"] > 1 and not is_pooled(result)


def effect_errors(result: Result) -> dict[str, float]:
    """The Monte Carlo standard errors of the rows of one exposure's effects that have one."""
    table, is_own = result.diagnostics, not is_orthogonal(result)
    if is_sampled(result):
        errors = table["sd"] / np.sqrt(table["ess"])
        prefix = "" if is_own else "posterior_"
        return {prefix + name: errors[name] for name in MAIN_EFFECTS if name in errors}
    if not _has_several_splits(result):
        return {}
    rows = {name: name for name in MAIN_EFFECTS} if is_own else {"split_indirect": "indirect"}
    known = {row: table[column].dropna().to_numpy() for row, column in rows.items()}
    return {row: _resampled(own, median).std() for row, own in known.items() if len(own) > 1}


def p_value_range(result: Result) -> np.ndarray | None:
    """A 95% interval for the global p-value that endless splits and draws would give PS5."""
    if not (_has_several_splits(result) and result.rules and result.p_value):
        return None
    splits, share = result.diagnostics, split_quantile(result)

    def combine(log_p: np.ndarray) -> np.ndarray:
        return adaptive_quantile(log_p, 0.5) if is_adaptive(result) else quantile(log_p, share)

    if is_adaptive(result) and splits["n_selected"].any():
        splits = splits[splits["n_selected"] > 0]
    log_p = np.log(splits["p_value"].to_numpy())
    # With linearly dependent mediators, the global p-value also holds another test.
    if not np.isclose(combine(log_p), np.log(result.p_value)):
        return None
    # All splits share their draws, so resampling the splits misses the draws' own error.
    p = np.exp(quantile(log_p, share))
    of_draws = np.sqrt((1 - p) / (1 + p * result.settings["n_draws"]))
    noise = of_draws * np.random.default_rng(1).standard_normal(RESAMPLES)
    return np.exp(np.quantile(_resampled(log_p, combine) + noise, [0.025, 0.975])).clip(max=1)


def _of_the_p_value(result: Result) -> str:
    p, n_draws = result.p_value, result.settings.get("n_draws")
    if p is None or not n_draws:
        return ""
    if result.p_value_is_bound:
        return f"The global p-value is an upper bound, the least that {n_draws:,} draws can show."
    if (ends := p_value_range(result)) is not None:
        return (
            f"Allowing for its Monte Carlo error, the global p-value lies between {ends[0]:.2g} and"
            f" {ends[1]:.2g}. More splits and draws narrow that 95% range."
        )
    # A test of the sign counts one tail and doubles it.
    tails = 2 if result.rules.get("test") in ("quasi_bayesian", "bootstrap", "bca") else 1
    is_counted = result.method == "huang_pan" or (result.method == "ps5" and not is_split(result))
    if is_counted or tails == 2:
        error = np.sqrt(p * (tails - p) / n_draws)
        return f"The global p-value has a Monte Carlo error of about {error:.1g}."
    if is_split(result) or result.rules.get("holds_out"):
        return "The global p-value depends on the random split, by an amount that is not known."
    return ""


def sentences(result: Result) -> list[str]:
    """For one exposure."""
    if is_pooled(result):
        return ["Other imputations would change the figures. The intervals allow for that."]
    errors, found = effect_errors(result), [_of_the_p_value(result)]
    if is_orthogonal(result):
        found.insert(0, "Any seed gives these effects: they have no Monte Carlo error.")
    elif "indirect" in errors:
        moved = f"Another seed would move the indirect effect by about {errors['indirect']:.2g}"
        found.insert(0, f"{moved}, its Monte Carlo error.")
    if "pip_mcse" in result.mediators:
        most = result.mediators["pip_mcse"].max()
        found.append(f"No PIP has a Monte Carlo error above {most:.2g}.")
    return list(filter(None, found))
