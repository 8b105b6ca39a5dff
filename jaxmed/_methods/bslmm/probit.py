"""The latent outcome of a probit model (Albert and Chib, 1993), in a rotated regression.

The last of the `r` coordinates holds the length of all that the others leave out.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy import special

# Further into a normal tail than this, inverting its distribution function underflows.
FURTHEST_TAIL = 35.0


class Probit(NamedTuple):
    """For `n` samples, padded with zeros."""

    signs: Array  # (n,) 1 for a case and -1 for a control
    directions: Array  # (r, n) float32, orthonormal or zero: the coordinates, among the samples
    covariates: Array  # (q, n) orthonormal, and orthogonal to the directions


def rotate_latent(probit: Probit, latent: Array) -> tuple[Array, Array]:
    """The coordinates of `latent` along the directions (r,), and along the covariates (q,)."""
    rotated = (probit.directions @ latent.astype(jnp.float32)).astype(float)
    along_covariates = probit.covariates @ latent
    left = latent @ latent - rotated @ rotated - along_covariates @ along_covariates
    return rotated.at[-1].set(jnp.sqrt(jnp.maximum(left, 0))), along_covariates


def draw_latent(probit: Probit, fitted: Array, along_covariates: Array, normals: Array) -> Array:
    """Given the fit in both sets of coordinates, from `normals` (n,)."""
    mean = fitted.astype(jnp.float32) @ probit.directions + along_covariates @ probit.covariates
    margin = jnp.maximum(probit.signs * mean, -FURTHEST_TAIL)
    return probit.signs * (margin - special.ndtri(special.ndtr(normals) * special.ndtr(margin)))
