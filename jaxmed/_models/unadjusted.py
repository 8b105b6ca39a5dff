"""A study with only the covariates regressed out, for methods that penalise the exposure too."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._models.residualised import Residualised
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel

SPARE_ROWS = 8


class WithExposure(NamedTuple):
    """Everything has mean square 1. The exposure is the last of the `K` rows."""

    matrix: Array  # (K, N) the mediators, padding, and the exposure
    scales: np.ndarray  # (K,) what each row was divided by; 1 for padding
    correlations: np.ndarray  # (K,) of each row with the exposure
    outcome: np.ndarray  # (N,)
    outcome_scale: float


@kernel
def _mix(matrix: Array, exposure: Array, correlations: Array) -> Array:
    mixed = matrix * jnp.sqrt(1 - correlations**2)[:, None] + jnp.outer(correlations, exposure)
    return jnp.pad(mixed, ((0, SPARE_ROWS), (0, 0))).at[-1].set(exposure).astype(matrix.dtype)


def with_exposure(residualised: Residualised) -> WithExposure:
    fits, size = residualised.mediator_fits, len(residualised.matrix) + SPARE_ROWS
    unit = np.sqrt(residualised.exposure_squares / residualised.study.n_samples)
    exposure, slopes = residualised.exposure_residual / unit, np.asarray(fits.slope[0]) * unit
    lengths, total = np.hypot(1, slopes), float(residualised.outcome_fit.slope[0]) * unit
    scales, correlations = np.ones(size), pad(slopes / lengths, size)
    scales[: len(slopes)], scales[-1], correlations[-1] = fits.scale * lengths, unit, 1
    return WithExposure(
        matrix=_mix(residualised.matrix, exposure, correlations[:-SPARE_ROWS]),
        scales=scales,
        correlations=correlations,
        outcome=(np.asarray(residualised.outcome) + total * exposure) / np.hypot(1, total),
        outcome_scale=float(residualised.outcome_fit.scale * np.hypot(1, total)),
    )
