"""The weighted Gram matrix of a block of `k` regressors, which is most of an iteration's cost.

Computed directly it costs O(r k^2). But a study with more samples than mediators already has the
unweighted Gram matrix of all regressors. If the dense part is small, it changes the weights of the
leading coordinates and hardly those of the others. The block update then conditions on a draw of
the dense part in those other coordinates, which gives them all the weight 1 / noise. So the block's
matrix is a lookup, with a correction for the leading coordinates.

Either form is an exact Gibbs step, and the choice depends only on the hyperparameters, which the
step does not change.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# The number of coordinates, with the largest eigenvalues, in which the dense part stays integrated.
LEADING_COUNT = 256
# Conditioning adds autocorrelation of about the fraction of information that the dense part holds.
MAX_MISSING_INFORMATION = 0.2


class GramLookup(NamedTuple):
    """Of a model with `p` regressors, whose eigenvalues ascend and are followed by zeros.

    Attributes
    ----------
    gram : (p, p) float32, of the unweighted regressors.
    first_leading : the index of the first of the `LEADING_COUNT` largest eigenvalues.
    """

    gram: Array
    first_leading: int


def choose_weights(
    lookup: GramLookup, eigenvalues: Array, weights: Array, noise: Array
) -> tuple[Array, Array]:
    """Return the block update's weights (r,), at least `weights`, and whether `lookup` applies."""
    is_leading = jnp.arange(len(weights)) >= lookup.first_leading
    conditional = jnp.where(is_leading, weights, 1 / noise)
    retained = (eigenvalues * weights).sum() / (eigenvalues * conditional).sum()
    # A scout's eigenvalues are zero, so its fraction is NaN, and it loses no information.
    use_lookup = ~(retained < 1 - MAX_MISSING_INFORMATION)
    return jnp.where(use_lookup, conditional, weights), use_lookup


def draw_conditioned_error(
    residual: Array, weights: Array, block_weights: Array, normals: Array
) -> Array:
    """Split `residual` (r,), of precision `weights`, into two independent normal errors.

    Return a draw of the error that leaves the other with precision `block_weights`.
    """
    fraction = jnp.maximum(1 - weights / block_weights, 0)
    return fraction * residual + jnp.sqrt(fraction / block_weights) * normals


def look_up_gram(
    lookup: GramLookup, indices: Array, regressors: Array, block_weights: Array, noise: Array
) -> Array:
    """Return (k, k) for the `regressors` (k, r) at `indices`."""
    leading, weights = (
        lax.dynamic_slice_in_dim(values, lookup.first_leading, LEADING_COUNT, axis=-1)
        for values in (regressors, block_weights)
    )
    scaled = leading * jnp.sqrt(jnp.maximum(1 / noise - weights, 0)).astype(leading.dtype)
    unweighted = lookup.gram.at[indices[:, None], indices].get(mode="clip")
    return unweighted / noise - scaled @ scaled.T
