"""Sets of rows with their chosen mediators, in batches of one padded size, and their fits."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from jaxmed._models.classical.likelihood import fit_likelihood
from jaxmed._models.classical.linear import fit_linear
from jaxmed._models.classical.terms import HeldOutFit, Sample
from jaxmed._models.marginal import ExposureEffects
from jaxmed._models.orthogonal.plain import absolute_scale
from jaxmed._models.residualised import Residualised
from jaxmed._models.subsets import half_size, stack_subsets
from jaxmed._runtime.batching import stop_if_abandoned
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.devices import fit_batch_on_device
from jaxmed._runtime.placement import on_accelerator

# Bounds on what one split holds on an accelerator: copies of its (Q, H) design and of its (Q, Q)
# Gram matrix, in float64, and bytes for each slot in the Monte Carlo draws.
DESIGN_COPIES, GRAM_COPIES, DRAW_BYTES_PER_SLOT = 6, 10, 200_000


class Lanes(NamedTuple):
    """`B` splits with `Q` slots each. Some may repeat."""

    indices: np.ndarray  # (B,)
    halves: list[np.ndarray]
    size: int  # that holds any half
    columns: np.ndarray  # (B, Q)
    used: np.ndarray  # (B, Q)


def slots_for(n_selected: int) -> int:
    size = n_selected + 1
    return bucket(
        size, smallest=32, steps_per_doubling=1 if size <= 128 else 2 if size <= 2048 else 16
    )


def _get_batch_size(residualised: Residualised, slot_count: int, split_count: int) -> int:
    """Return 1 for each CPU device, or as many of `split_count` as fit on the accelerators."""
    if not on_accelerator():
        return residualised.filled(1)
    term_count = slot_count + len(residualised.terms.basis)
    elements = DESIGN_COPIES * half_size(residualised.study) + GRAM_COPIES * term_count
    max_size = fit_batch_on_device(term_count * max(8 * elements, DRAW_BYTES_PER_SLOT))
    return residualised.filled(min(bucket(split_count, smallest=1), max_size))


def in_lanes(
    residualised: Residualised,
    halves: list[np.ndarray],
    columns: np.ndarray,
    sizes: np.ndarray,
    n_splits: int,
) -> Iterator[Lanes]:
    """Each of `B` sets has the first `sizes` of its (B, Q) `columns`.

    With `n_splits` of 0, the one set is all rows.
    """
    distinct_sizes, size_indices = np.unique_inverse(sizes)
    slots = np.array([slots_for(size) for size in distinct_sizes.tolist()])[size_indices]
    size = half_size(residualised.study) if n_splits else residualised.matrix.shape[1]
    for width in np.unique(slots).tolist():
        members = np.flatnonzero(slots == width)
        count = _get_batch_size(residualised, width, len(halves)) if n_splits else 1
        for start in range(0, len(members), count):
            stop_if_abandoned()
            indices = np.resize(members[start : start + count], count)
            used = np.arange(width) < sizes[indices, None]
            padded = pad(columns[indices, :width], count, width) * used
            yield Lanes(indices, [halves[index] for index in indices], size, padded, used)


def classical_fits(
    residualised: Residualised,
    exposure: ExposureEffects,
    index: int,
    lanes: Lanes,
    *,
    for_global_test: bool,
) -> HeldOutFit:
    """By least squares or maximum likelihood; by Firth's method where the cases are separated."""
    study, size, chosen = residualised.study, len(residualised.matrix), (lanes.columns, lanes.used)
    sample = Sample(
        matrix=residualised.matrix,
        outcome=residualised.outcome,
        terms=residualised.terms,
        slope=jax.tree.map(itemgetter(index), jax.device_get(residualised.slopes)),
        alpha=pad(exposure.alpha, size),  # type: ignore[arg-type]
        alpha_se_inflation=pad(study.alpha_se_inflation[index], size),  # type: ignore[arg-type]
    )
    if study.family != "gaussian":
        subsets = stack_subsets(residualised, lanes.halves, lanes.size)
        scale = absolute_scale(residualised, index)

        def fit(restrained: np.ndarray) -> HeldOutFit:
            arguments = (sample, scale, subsets, *chosen, restrained)
            return jax.device_get(fit_likelihood(*arguments, lockstep=on_accelerator()))

        fits = fit(np.zeros(len(lanes.used), bool))
        if fits.separated.any():
            fits = fit(np.asarray(fits.separated))._replace(separated=fits.separated)
        return fits
    rows = values = None
    if len(lanes.halves[0]) < study.n_samples or residualised.matrix.dtype != np.float64:
        rows = stack_subsets(residualised, lanes.halves, lanes.size)
        cells = map(
            residualised.exact_values, lanes.halves, map(np.compress, lanes.used, lanes.columns)
        )
        values = np.stack([pad(lane.T, lanes.used.shape[1], lanes.size) for lane in cells])
    return jax.device_get(
        fit_linear(sample, rows, *chosen, values, for_global_test=for_global_test)
    )
