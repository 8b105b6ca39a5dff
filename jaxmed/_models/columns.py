"""Columns of the mediator and diagnostic tables that several methods share."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxmed._models.residualised import Residualised
from jaxmed._numerics.multiplicity import bonferroni, false_discovery, joint_significance
from jaxmed._numerics.tails import LEAST_P, as_p_value

Columns = dict[str, np.ndarray]
ADJUSTED = ("p_fwer", "q_value", "selected")


def scattered(values: np.ndarray, columns: np.ndarray, size: int, rest: float = 0.0) -> np.ndarray:
    """A value for every mediator, from those of some."""
    dense = np.full(size, rest, dtype=float)
    dense[columns] = values
    return dense


def path_columns(
    residualised: Residualised, beta: np.ndarray, margin: np.ndarray | None = None, index: int = 0
) -> Columns:
    """In the user's units, from each beta and its contribution's margin in residual units."""
    fits, unit = residualised.mediator_fits, float(residualised.outcome_fit.scale)
    alpha, scale = np.asarray(fits.slope[index]), np.asarray(fits.scale)
    # Adding zero turns -0.0 into 0.0.
    columns = {"contribution": alpha * beta * unit + 0.0}
    if margin is not None:
        columns["lower"] = columns["contribution"] - margin * unit
        columns["upper"] = columns["contribution"] + margin * unit
    return columns | {"alpha": alpha * scale, "beta": beta * unit / scale + 0.0}


def evidence_columns(
    log_p: np.ndarray, fdr: float, among: np.ndarray | None = None, n_tests: int | None = None
) -> Columns:
    """Adjusted for `n_tests`, by default all. Only mediators `among` some columns may be found."""
    size, log_fwer, log_q = len(log_p), np.zeros(len(log_p)), np.zeros(len(log_p))
    among = np.arange(size) if among is None else among
    n_tests = size if n_tests is None else n_tests
    log_fwer[among] = bonferroni(log_p[among], n_tests)
    log_q[among] = false_discovery(log_p[among], n_tests, any_dependence=False)
    return tested_columns(log_p, log_fwer, log_q, fdr)


def joint_columns(log_p: np.ndarray, fdr: float, among: np.ndarray | None = None) -> Columns:
    """Of joint significance, from the (2, p) log p-values of the alphas and the betas."""
    log_fwer, log_q = joint_significance(log_p, among)
    return tested_columns(log_p.max(axis=0), log_fwer, log_q, fdr)


def tested_columns(
    log_p: np.ndarray, log_fwer: np.ndarray, log_q: np.ndarray, fdr: float
) -> Columns:
    return {
        "p_value": as_p_value(log_p),
        "p_value_is_bound": log_p < np.log(LEAST_P),
        "log10_p_value": log_p / np.log(10),
        "p_fwer": as_p_value(log_fwer),
        "q_value": as_p_value(log_q),
        "selected": log_q <= np.log(fdr),
    }


def path_p_values(alpha_log_p: np.ndarray, beta_log_p: np.ndarray) -> Columns:
    return {"p_alpha": as_p_value(alpha_log_p), "p_beta": as_p_value(beta_log_p)}


def quantities(values: Mapping[str, float]) -> pd.DataFrame:
    """A diagnostic table with a row for each number."""
    return pd.Series(values, dtype=float, name="value").rename_axis("quantity").to_frame()
