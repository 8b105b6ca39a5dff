"""Some of a study's rows: random halves, and any rows in the form that kernels take."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmed._models.counts import count_likelihood
from jaxmed._models.residualised import Residualised, padded_rows
from jaxmed._models.sizes import count_fixed_terms, informative_rows
from jaxmed._numerics.regression.likelihoods import Cox, Logistic, Subset
from jaxmed._study.study import Study


def _ties(time: np.ndarray, event: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """The four fields of `Cox` that describe ties, for rows in its order."""
    _, starts, tie = np.unique(time, return_index=True, return_inverse=True)
    first, n_tied = starts[tie], np.bincount(tie, event)[tie]
    per_event = event / np.maximum(n_tied, 1)
    return (
        first.astype(np.uint32),
        (first + n_tied).astype(np.uint32),
        (np.arange(len(time)) - first) * per_event,
        np.bincount(tie, weight * event)[tie] * per_event,
    )


def _in_order_of_risk(study: Study, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict]:
    """The rows as `Cox` wants them, a rank of each one's stratum and time, and its last fields."""
    strata, events = study.sampling.strata, study.events
    assert events is not None
    times = np.ones(len(rows)) if study.is_matched else study.outcome[rows]
    entries = np.full(len(rows), -np.inf) if study.entry is None else study.entry[rows]
    own = np.zeros(len(rows), int) if strata is None else np.unique_inverse(strata[rows])[1]
    ranks = np.unique_inverse(np.concatenate([times, entries]))[1].reshape(2, -1)
    ends, starts = ranks + own * ranks.size
    order, fields = np.lexsort((-events[rows], ends)), {}
    if strata is not None or study.entry is not None:
        fields["start"] = np.searchsorted(ends[order], starts[order], "right").astype(np.uint32)
    if strata is not None:
        fields["stratum"] = own[order].astype(np.int32)
    return rows[order], ends[order], fields


def _likelihood_on(residualised: Residualised, rows: np.ndarray) -> tuple[np.ndarray, Any]:
    study, root_weights = residualised.study, residualised.root_weights
    if study.events is None:
        return rows, None
    if study.family == "poisson":
        return rows, count_likelihood(study, root_weights, residualised.dispersion, rows)
    has_risk_sets = study.family == "cox" or study.is_matched
    if has_risk_sets:
        rows, times, more = _in_order_of_risk(study, rows)
    weight = np.ones(len(rows)) if study.sampling.weights is None else study.sampling.weights[rows]
    fields: Any = (study.events[rows], weight, 1 / root_weights[rows])
    if has_risk_sets:
        return rows, Cox(*fields, *_ties(times, *fields[:2]), **more)
    return rows, Logistic(*fields)


def subset_of(residualised: Residualised, rows: np.ndarray, size: int) -> Subset:
    return jax.tree.map(itemgetter(0), stack_subsets(residualised, [rows], size))


def everyone_in(residualised: Residualised) -> Subset:
    return subset_of(
        residualised, np.arange(residualised.study.n_samples), len(residualised.outcome)
    )


def stack_subsets(residualised: Residualised, halves: Iterable[np.ndarray], size: int) -> Subset:
    """Return the `halves`, padded to `size`. For a survival outcome they are sorted by time."""

    def build_subset(half: np.ndarray) -> Subset:
        rows, likelihood = _likelihood_on(residualised, half)
        return Subset(rows.astype(np.uint32), np.ones(len(rows), bool), likelihood)  # type: ignore[arg-type]

    def stack_fields(*fields: np.ndarray) -> np.ndarray:
        stacked = np.zeros((len(fields), size), fields[0].dtype)
        for row, field in zip(stacked, fields, strict=True):
            row[: len(field)] = field
        return stacked

    return jax.tree.map(stack_fields, *map(build_subset, halves))


class Split(NamedTuple):
    selection_rows: np.ndarray
    held_out_rows: np.ndarray


def half_size(study: Study) -> int:
    """A padded size that holds either half of any split."""
    clusters = study.sampling.clusters
    largest = 1 if clusters is None else int(np.bincount(clusters).max())
    return padded_rows((study.n_samples + largest) // 2)


def _whole_clusters(
    rng: np.random.Generator, clusters: np.ndarray, events: np.ndarray
) -> np.ndarray:
    """Deal the clusters, those with most events first, each to the half that is smaller so far."""
    sizes, n_events = np.bincount(clusters), np.bincount(clusters, events)
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-np.minimum(n_events[order], 2), kind="stable")]
    selects, lead = np.zeros(len(sizes), bool), 0
    for cluster, size, coin in zip(order, sizes[order], rng.random(len(sizes)) < 0.5, strict=True):
        selects[cluster] = lead < 0 or (lead == 0 and coin)
        lead += int(size if selects[cluster] else -size)
    return selects[clusters]


def draw_split(study: Study, seed: int, index: int) -> Split:
    """Clusters stay whole, and cases or events are shared evenly."""
    rng, n, events = np.random.default_rng([seed, index]), study.n_samples, study.events
    selects = np.zeros(n, bool)
    if study.sampling.clusters is not None:
        events = np.zeros(n) if events is None else events
        selects = _whole_clusters(rng, study.sampling.clusters, events)
    elif events is None:
        selects[rng.permutation(n)[: n // 2]] = True
    else:
        order = rng.permutation(n)
        # By the first sample's class, so that it does not matter which class is called a case.
        is_other_class = events[order] != events[0]
        class_order = np.argsort(is_other_class, kind="stable")
        selection_rows = order[class_order][1::2]
        selects[selection_rows] = True
    return Split(np.flatnonzero(selects), np.flatnonzero(~selects))


def spare_in_half(study: Study) -> int:
    return min(study.n_samples // 2 - count_fixed_terms(study), informative_rows(study) // 2)
