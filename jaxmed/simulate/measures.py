"""How one result compares with the truth, and the mean of that over replicates."""

import numpy as np
import pandas as pd

from jaxmed._results.result import Result
from jaxmed.simulate.model import Simulated


def _covers(table: pd.DataFrame | pd.Series, truth: np.ndarray | float) -> np.ndarray:
    """1 or 0, or NaN where no interval was given."""
    lower, upper = np.asarray(table["lower"]), np.asarray(table["upper"])
    return np.where(np.isnan(lower + upper), np.nan, (lower <= truth) & (truth <= upper))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def ranked_truth(result: Result, truth: Simulated) -> np.ndarray:
    """Whether each mediator is active, in the order of the result's ranking."""
    return pd.Series(truth.active, result.mediators.index)[result.ranked().index].to_numpy()


def _group_measures(result: Result, truth: Simulated, level: float) -> dict[str, float]:
    """A group is active if any member is. Single tests find it if they select any member."""
    table, members = result.tables["groups"], result.tables["members"]["group"]
    facts = result.mediators[["selected"]].assign(active=truth.active, truth=truth.contributions)
    summed = facts.loc[members.index].groupby(members.to_numpy()).sum().loc[table.index]
    active = summed["active"].to_numpy() > 0
    found = (table["p_fwer"] <= level if "p_fwer" in table else table["selected"]).to_numpy()
    return {
        "group_fwer": float(np.any(found & ~active)),
        "group_sensitivity": _mean(found[active]),
        "group_coverage": _mean(_covers(table, summed["truth"].to_numpy())[active]),
        "member_sensitivity": _mean(summed["selected"].to_numpy()[active] > 0),
    }


def measure(result: Result, truth: Simulated, level: float) -> dict[str, float]:
    """The measures of docs/simulation.md for one replicate; NaN where one does not apply."""
    if len(result.exposures) > 1:
        joint = {"joint_rejection": float((result.p_value or 1) <= level)}
        return joint | measure(result.for_exposure(result.exposures[0]), truth, level)
    effects, table, active = truth.effects, result.mediators, truth.active
    indirect = result.effects.loc["indirect"]
    error = indirect["estimate"] - effects["indirect"]
    relative_error = error / effects["indirect"] if effects["indirect"] else np.nan
    selected = table["selected"].to_numpy()
    measures = {
        "rejection": np.nan if result.p_value is None else result.p_value <= level,
        "any_selected": selected.any(),
        "bias": error,
        "relative_bias": relative_error,
        "relative_error": abs(relative_error),
        "width": indirect["upper"] - indirect["lower"],
        **{
            f"coverage_{name}": _covers(result.effects.loc[name], value)
            for name, value in effects.items()
            if name in result.effects.index and not np.isnan(value)
        },
        "fdr": np.sum(selected & ~active) / max(selected.sum(), 1),
        "sensitivity": _mean(selected[active]),
        "top_sensitivity": _mean(ranked_truth(result, truth)[: active.sum()]),
    }
    if "groups" in result.tables and "group_loadings" not in result.tables:
        measures |= _group_measures(result, truth, level)
    if "lower" in table:
        measures["coverage_contribution"] = _mean(_covers(table, truth.contributions)[active])
    if "p_fwer" in table:
        found = table["p_fwer"].to_numpy() <= level
        measures["fwer"] = np.any(found & ~active)
        measures["fwer_sensitivity"] = _mean(found[active])
    return {name: float(value) for name, value in measures.items()}


def summarise(replicates: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean and Monte Carlo standard error, over the replicates that have it."""
    table = replicates.dropna(axis="columns", how="all").agg(["mean", "sem", "count"]).T
    table.columns = ["estimate", "se", "replicates"]
    return table.astype({"replicates": int}).rename_axis("measure")
