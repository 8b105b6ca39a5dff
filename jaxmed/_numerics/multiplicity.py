"""Adjusting log p-values for the number of tests."""

import numpy as np
from scipy import special


def bonferroni(log_p: np.ndarray, n_tests: int | np.ndarray) -> np.ndarray:
    return np.minimum(log_p + np.log(np.maximum(n_tests, 1)), 0)


def false_discovery(
    log_p: np.ndarray, n_tests: int | np.ndarray, *, any_dependence: bool
) -> np.ndarray:
    """Benjamini and Hochberg's q-values or, for `any_dependence`, Benjamini and Yekutieli's.

    The tests lie along the last axis, and those beyond the given ones count as p = 1. scipy's
    version takes neither logs nor a count.
    """
    order, scale = np.argsort(log_p), np.maximum(n_tests, 1)
    if any_dependence:
        scale = scale * (special.digamma(scale + 1) + np.euler_gamma)
    ranks = np.arange(1, log_p.shape[-1] + 1)
    stepped = np.take_along_axis(log_p, order, -1) + np.log(scale / ranks)
    adjusted = np.empty_like(log_p)
    np.put_along_axis(
        adjusted, order, np.flip(np.minimum.accumulate(np.flip(stepped, -1), -1), -1), -1
    )
    return np.minimum(adjusted, 0)


def joint_significance(log_p: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """(2, p) family-wise and false discovery adjustments of the larger of (2, p) log p-values.

    A null pair passes a cutoff only if one of its two passes anyway, so the pairs of which one does
    are the tests at that cutoff (AdaFilter; Wang, Gui, Su and Owen, 2022). Only the pairs `among`
    some columns may be found.
    """
    smaller, larger = np.sort(log_p, axis=0)
    among = np.arange(len(larger)) if among is None else among
    order = among[np.argsort(larger[among])]
    expected = larger[order] + np.log(np.searchsorted(np.sort(smaller), larger[order], "right"))
    adjusted = np.zeros_like(log_p)
    adjusted[:, order] = np.minimum(expected, 0), false_discovery(expected, 1, any_dependence=False)
    return adjusted


def bayesian_q_values(pip: np.ndarray) -> np.ndarray:
    """For each PIP (p,), the expected share of false discoveries among all at least as large."""
    doubt = 1 - pip
    ranked = np.sort(doubt)
    running_mean = np.cumsum(ranked) / np.arange(1, len(pip) + 1)
    return running_mean[np.searchsorted(ranked, doubt, side="right") - 1]
