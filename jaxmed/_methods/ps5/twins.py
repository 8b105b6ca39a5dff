"""Twins: two mediators that are each other's closest, and strongly correlated."""

import numpy as np

from jaxmed._models.orthogonal.layer import Orthogonal


def find_twins(layer: Orthogonal, least_correlation: float) -> np.ndarray | None:
    """(p,) each mediator's twin, or itself. None if there are none."""
    own = np.arange(layer.residualised.study.n_mediators)
    closest = own.copy()
    if (found := layer.neighbours) is not None:
        members, correlations = (np.asarray(field)[:, 1] for field in found)
        closest[layer.targets] = np.where(
            np.abs(correlations) > least_correlation, members, layer.targets
        )
    twins = np.where(closest[closest] == own, closest, own)
    return twins if np.any(twins != own) else None


def _find_slots(columns: np.ndarray, is_used: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the slot of each of the (B, Q) `queries` among its row's used `columns`, or -1."""
    stride = max(columns.max(initial=0), queries.max(initial=0)) + 1
    offsets = stride * np.arange(len(columns))[:, None]
    keys = np.where(is_used, columns + offsets, -1).ravel()
    order = np.argsort(keys)
    matches = order[np.searchsorted(keys, queries + offsets, sorter=order) % max(len(keys), 1)]
    return np.where(keys[matches] == queries + offsets, matches % max(columns.shape[1], 1), -1)


def with_twins(
    columns: np.ndarray, sizes: np.ndarray, twins: np.ndarray, max_added: int
) -> tuple[np.ndarray, np.ndarray]:
    """Append up to `max_added` twins to each selection, the strongest member's first.

    Selections are given, and returned, as (B, Q) `columns` of which the first `sizes` are used.
    """
    is_used = np.arange(columns.shape[1]) < sizes[:, None]
    is_new = is_used & (_find_slots(columns, is_used, twins[columns]) < 0)
    is_kept = np.hstack([is_used, is_new & (np.cumsum(is_new, axis=1) <= max_added)])
    order = np.argsort(~is_kept, axis=1, kind="stable")
    extended = np.take_along_axis(np.hstack([columns, twins[columns]]), order, axis=1)
    return extended, is_kept.sum(axis=1)


def twin_slots(columns: np.ndarray, tested: np.ndarray, twins: np.ndarray | None) -> np.ndarray:
    """(batch, Q) the slot of each tested column's tested twin, or its own."""
    own = np.broadcast_to(np.arange(columns.shape[1]), columns.shape)
    if twins is None:
        return own
    slots = _find_slots(columns, tested, twins[columns])
    return np.where(tested & (slots >= 0), slots, own)
