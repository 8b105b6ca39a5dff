"""How large a model the samples can carry."""

import numpy as np

from jaxmed._models.rules import ESTIMATOR
from jaxmed._study.sampling import kish_size
from jaxmed._study.study import Study
from jaxmed.errors import InputError

FEWEST_EVENTS = 20
LEAST_SPARE_ROWS = 8


def count_fixed_terms(study: Study) -> int:
    return 1 + study.covariates.shape[1] + len(study.exposures)


def informative_rows(study: Study) -> int:
    """What limits the size of a model: rows, events, or the rarer of cases and controls."""
    if study.events is None:
        return study.n_samples
    events = int(study.events.sum())
    return min(events, study.n_samples - events) if study.family == "binomial" else events


def spare_rows(study: Study) -> int:
    return min(study.n_samples - count_fixed_terms(study), informative_rows(study))


def has_few_mediators(study: Study) -> bool:
    """Whether all can be fitted at once, which is exact and needs no selection."""
    few = min(
        spare_rows(study) // ESTIMATOR.rows_per_unselected_mediator,
        ESTIMATOR.most_unselected_mediators,
    )
    if study.parents is not None and study.parents.max() < few:
        # Few mediators keep their exact fit when their products join them.
        few = spare_rows(study) // ESTIMATOR.rows_per_predictor
    if study.sampling.clusters is not None:
        few = min(few, study.sampling.clusters.max() // 2)
    # Hidden factors are sums of the mediators, so they cannot be fitted beside them all.
    return study.n_mediators <= few and not study.n_factors


def most_df(study: Study, rows: np.ndarray | slice = slice(None)) -> float:
    """Robust variances rest on the number of clusters, and on fewer if they are unequal."""
    sampling = study.sampling
    weights = None if sampling.weights is None else sampling.weights[rows]
    if sampling.clusters is not None:
        weights = np.bincount(sampling.clusters[rows], weights)
    return np.inf if weights is None else max(kish_size(weights) - 1, 1)


def require_spare_rows(
    study: Study, method: str, least: int = LEAST_SPARE_ROWS, least_events: int = FEWEST_EVENTS
) -> None:
    needed = count_fixed_terms(study) + least
    if study.n_samples < needed:
        raise InputError(
            f"Too few rows: with {study.covariates.shape[1]} covariates, {method} needs {needed}"
            f" samples, and the study has {study.n_samples}. Use fewer covariates, or add samples."
        )
    if study.events is not None and informative_rows(study) < least_events:
        raise InputError(
            f"Too few events: {method} needs {least_events} events, or as many cases and"
            f" controls, and the study has only {informative_rows(study)}."
        )
