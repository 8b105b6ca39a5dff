"""The dense part of beta, which BSLMM's chain integrates out. It is drawn for a whole round."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmed._methods.bslmm.outcome_model import NOISE, SMALL, OutcomeDraws, OutcomeModel
from jaxmed._numerics.linalg.gram import inner_products
from jaxmed._numerics.mcmc.random_numbers import draw_variates


def add_dense_part(model: OutcomeModel, draws: OutcomeDraws, key: Array) -> OutcomeDraws:
    """Return `draws` with the whole of beta.

    A draw from the prior is corrected by two matrix products (Bhattacharya et al., 2016). If the
    eigenvectors span all mediators, the prior is drawn in their basis, and one product is enough.
    """
    (p, r), eigenvalues = model.regressors.shape, model.eigenvalues
    noise, small = (draws.hyperparameters[:, index, None] for index in (NOISE, SMALL))
    normals = draw_variates(key, len(draws.direct), 0, r + max(p, r))[1]
    perturbed = draws.residual - jnp.sqrt(noise) * normals[:, :r]
    prior_draw = jnp.sqrt(small).astype(jnp.float32) * normals[:, r:]
    gain = small / (noise + small * eigenvalues)

    def combine_regressors(weights: Array) -> Array:
        return inner_products(weights.astype(jnp.float32), model.regressors)

    def draw_in_eigenbasis() -> Array:
        weights = prior_draw[:, :r] / jnp.sqrt(jnp.where(eigenvalues > 0, eigenvalues, jnp.inf))
        return combine_regressors(weights + gain * (perturbed - weights * eigenvalues))

    def draw_in_mediator_basis() -> Array:
        dense = prior_draw[:, :p] * model.is_mediator
        if model.transposed is None:
            fitted = dense @ model.regressors
        else:
            fitted = inner_products(dense, model.transposed)
        return dense + combine_regressors(gain * (perturbed - fitted))

    is_full_rank = (eigenvalues > 0).sum() == model.is_mediator.sum()
    dense = lax.cond(is_full_rank, draw_in_eigenbasis, draw_in_mediator_basis)
    return draws._replace(beta=(draws.beta + dense) * model.is_mediator)
