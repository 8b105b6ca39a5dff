"""BSLMM's outcome model, equation 1 of Song et al. (2020).

    y = M beta + x beta_a + C beta_c + error,  beta_j ~ pi N(0, large) + (1 - pi) N(0, small)

beta is the sum of a dense part, with the small variance, and a sparse part, with the difference
of the two variances. In the eigenbasis of M M' the dense part only changes the noise variance of
each of the `r` coordinates, so the chain runs with it integrated out and it is drawn afterwards.

An iteration updates a random block of `k` mediators: all the large ones, and each other one with
its own `rate`. Given the block, a member's prior odds are divided by its rate, which keeps the
posterior exact for any positive rates. It costs O(r k^2 + p). The products of length `r` may be in
float32. The chain then reports the largest variance inflation factor that it met, which bounds how
far their rounding errors are amplified.

For a binary outcome, each iteration first redraws the latent one. Its noise variance moves like any
other, with the priors read in its units, and everything is then rescaled to make it 1 again. That
is Liu and Wu's (1999) parameter expansion: it keeps the posterior, and mixes the effects' scale.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmed._methods.bslmm import block_gram, subset_gibbs
from jaxmed._methods.bslmm.probit import Probit, draw_latent, rotate_latent
from jaxmed._numerics.mcmc.normal_mixture import (
    LOG_VARIANCE_WIDTH,
    SLICE_SPAN,
    InverseGamma,
    MixturePrior,
    normal_log_likelihood,
    sum_logarithms,
)
from jaxmed._numerics.mcmc.random_numbers import draw_variates
from jaxmed._numerics.mcmc.slice_sampling import UNIFORMS_PER_MOVE, move_coordinate, slice_moves

# The entries of a position: logarithms of four variances, and the level of pi.
NOISE, SMALL, LARGE, DIRECT, PI_LEVEL = range(5)
# One move along each of those, and one that trades noise for dense variance.
_N_MOVES = 6
_TRADE = 5
# With this many large mediators a scout has gone far enough, and more would cost much.
SCOUT_LIMIT = 200


class OutcomeModel(NamedTuple):
    """The rotated regression, with the covariates projected out, and its prior.

    Attributes
    ----------
    regressors : (p, r) float32. The mediators, zero rows of padding, and last the exposure.
    outcome, eigenvalues : (r,) both zero for padding. `r` is a multiple of 8.
    is_mediator : (p,)
    dof : the number of samples less the rank of the covariates and intercept.
    probit : for a binary outcome. Then `outcome` and `noise` are unused, and `dof` is all samples.
    lookup : spares the float32 form most of its products, if the study has one.
    transposed : (r, p) an optional copy of `regressors.T`, for a faster product on a CPU.
    """

    regressors: Array
    outcome: Array
    eigenvalues: Array
    is_mediator: Array
    dof: float
    mixture: MixturePrior
    noise: InverseGamma
    direct: InverseGamma
    probit: Probit | None = None
    lookup: block_gram.GramLookup | None = None
    transposed: Array | None = None


class OutcomeState(NamedTuple):
    """One chain.

    Attributes
    ----------
    included : (p,) the large mediators, and the exposure.
    sparse : (p,) the sparse part of beta, and last the direct effect.
    residual : (r,) of the outcome after `sparse`.
    position : (5,) the hyperparameters.
    is_scout : whether the chain still leaves the dense part out, as some do early in warm-up.
    latent : of a binary outcome, its coordinates (r,) and those along the covariates (q,).
    """

    included: Array
    sparse: Array
    residual: Array
    position: Array
    is_scout: Array
    latent: tuple[Array, Array] | None = None


class OutcomeDraws(NamedTuple):
    """`t` successive draws.

    Attributes
    ----------
    beta : (t, p) float32. Until `add_dense_part`, only the sparse part.
    is_large : (t, p)
    probability_large : (t, p) given the block, the other indicators and the hyperparameters.
    direct : (t,)
    hyperparameters : (t, 5) the residual, small, large and direct variances, and pi.
    residual : (t, r) of the outcome after the sparse part and the direct effect.
    max_inflation : (t,) the largest variance inflation factor in the block.
    """

    beta: Array
    is_large: Array
    probability_large: Array
    direct: Array
    hyperparameters: Array
    residual: Array
    max_inflation: Array


def as_seen_by(state: OutcomeState, model: OutcomeModel) -> OutcomeModel:
    """A scout's likelihood has no dense part, and each chain has its own latent outcome."""
    if state.latent is not None:
        model = model._replace(outcome=state.latent[0])
    return model._replace(eigenvalues=jnp.where(state.is_scout, 0.0, model.eigenvalues))


def log_hyperprior(model: OutcomeModel, position: Array, n_large: Array) -> Array:
    """Of the hyperparameters and the indicators, up to a constant."""
    log_noise, log_small, log_large, log_direct, pi_level = position
    of_noise = model.noise.log_density(log_noise)
    if model.probit is not None:
        of_noise, (log_small, log_large, log_direct) = 0 * of_noise, position[1:4] - log_noise
    n_small = model.is_mediator.sum() - n_large
    return (
        of_noise
        + model.direct.log_density(log_direct)
        + model.mixture.log_density(log_small, log_large, pi_level, n_large, n_small)
    )


def residual_log_likelihood(model: OutcomeModel, position: Array, residual: Array) -> Array:
    """Of what the sparse part leaves (r,), with the dense part integrated out."""
    inflation = 1 + jnp.exp(position[SMALL] - position[NOISE]) * model.eigenvalues
    log_determinant = sum_logarithms(inflation)
    squares = (residual**2 / inflation).sum()
    return normal_log_likelihood(model.dof, squares, jnp.exp(position[NOISE])) - log_determinant / 2


def noise_weights(model: OutcomeModel, position: Array) -> Array:
    """The precision (r,) of each coordinate, with the dense part integrated out."""
    return 1 / (jnp.exp(position[NOISE]) + jnp.exp(position[SMALL]) * model.eigenvalues)


def sparse_variance(position: Array) -> Array:
    return jnp.exp(position[LARGE]) - jnp.exp(position[SMALL])


def gather_block(
    model: OutcomeModel, position: Array, members: Array, size: int
) -> tuple[Array, Array, Array]:
    """The members' indices (size,), regressors (size, r) and prior variances (size,).

    Unused entries have the index `p` and repeat the last regressor, so the caller must mask them.
    """
    p = len(members)
    indices = jnp.searchsorted(jnp.cumsum(members, dtype=jnp.int32), jnp.arange(1, size + 1))
    regressors = model.regressors.at[indices].get(mode="clip")
    variances = jnp.where(indices == p - 1, jnp.exp(position[DIRECT]), sparse_variance(position))
    return indices, regressors, variances


def log_odds_offset(model: OutcomeModel, position: Array) -> Array:
    return model.mixture.log_odds(position[PI_LEVEL]) - jnp.log(sparse_variance(position)) / 2


def _block_offsets(model: OutcomeModel, position: Array, rates: Array, indices: Array) -> Array:
    """What `subset_gibbs` adds to the evidence. The exposure stays in, and unused places out."""
    exposure = len(rates) - 1
    offsets = log_odds_offset(model, position) - jnp.log(rates[indices])
    return jnp.where(indices < exposure, offsets, jnp.where(indices == exposure, jnp.inf, -jnp.inf))


def _update_block(
    model: OutcomeModel,
    state: OutcomeState,
    rates: Array,
    members: Array,
    uniforms: Array,
    normals: Array,
    lockstep: bool,
    product_dtype: DTypeLike,
) -> tuple[OutcomeState, Array, Array]:
    """Redraw the members' indicators, then their coefficients.

    Also return probabilities (p,) and the largest variance inflation factor. `uniforms` is (k, 4)
    and `normals` (k + r,), or (k + 2 r,) with a `model.lookup`.
    """
    size, r = len(uniforms), len(model.outcome)
    indices, regressors, variances = gather_block(model, state.position, members, size)
    regressors, is_used = regressors.astype(product_dtype), indices < len(members)
    weights, outcome = noise_weights(model, state.position), model.outcome
    included = state.included.at[indices].get(mode="fill", fill_value=False)

    def multiply(vector: Array) -> Array:
        return (regressors @ vector.astype(product_dtype)).astype(float) * is_used

    def compute_gram(weights: Array) -> Array:
        whitened = regressors * jnp.sqrt(weights).astype(product_dtype)
        return (whitened @ whitened.T).astype(float)

    if (lookup := model.lookup) is None:
        gram = compute_gram(weights)
    else:
        noise, marginal_weights = jnp.exp(state.position[NOISE]), weights
        weights, use_lookup = block_gram.choose_weights(lookup, model.eigenvalues, weights, noise)
        outcome -= block_gram.draw_conditioned_error(
            state.residual, marginal_weights, weights, normals[size + r :]
        )
        look_up = partial(block_gram.look_up_gram, lookup, indices, regressors, noise=noise)
        gram = lax.cond(use_lookup, look_up, compute_gram, weights)
    gram *= is_used & is_used[:, None]
    tableau, _ = subset_gibbs.build_tableau(
        gram, multiply(weights * outcome), variances, included, lockstep
    )
    offsets = _block_offsets(model, state.position, rates, indices)
    tableau = subset_gibbs.gibbs_sweep(tableau, offsets, uniforms[:, 0], lockstep)
    tableau = subset_gibbs.relocate(tableau, offsets, uniforms[:, 1:], lockstep)
    perturbation = multiply(jnp.sqrt(weights) * normals[size : size + r])
    perturbation += normals[:size] / jnp.sqrt(variances)
    coefficients = subset_gibbs.draw_coefficients(tableau, perturbation)
    log_odds = subset_gibbs.log_evidence(tableau.diagonal, tableau.score) + offsets
    conditional_variances = jnp.where(tableau.included, -tableau.diagonal, 1 / tableau.diagonal)

    per_member = jnp.stack([tableau.included, coefficients, jax.nn.sigmoid(log_odds)], axis=1)
    included, sparse, probability = jnp.zeros((len(members), 3)).at[indices].set(per_member).T
    residual = model.outcome - coefficients.astype(product_dtype) @ regressors
    state = state._replace(included=included > 0, sparse=sparse, residual=residual)
    return state, probability, jnp.max(conditional_variances * jnp.diag(gram))


def _update_hyperparameters(
    model: OutcomeModel, state: OutcomeState, uniforms: Array, lockstep: bool
) -> Array:
    """Given the sparse part and the direct effect, with the dense part integrated out."""
    n_large = state.included.sum() - 1
    sparse_squares = (state.sparse[:-1] ** 2).sum()
    mean_eigenvalue = model.eigenvalues.sum() / model.dof

    def log_density(position: Array) -> Array:
        return (
            residual_log_likelihood(model, position, state.residual)
            + normal_log_likelihood(n_large, sparse_squares, sparse_variance(position))
            + normal_log_likelihood(1, state.sparse[-1] ** 2, jnp.exp(position[DIRECT]))
            + log_hyperprior(model, position, n_large)
        )

    def move(position: Array, index: Array, step: Array) -> Array:
        # When p >> n the data fix noise + dense variance, and hardly how it is split. Scaling
        # both, and changing their ratio at a fixed sum, run across and along that ridge.
        dense_share = jax.nn.sigmoid(position[SMALL] - position[NOISE] + jnp.log(mean_eigenvalue))
        shift = jnp.where(index == _TRADE, -jnp.log1p(dense_share * jnp.expm1(step)), 0.0)
        shift = jnp.where(index == NOISE, step, shift)
        axis = jnp.where((index == NOISE) | (index == _TRADE), SMALL, index)
        moved = move_coordinate(position, axis, jnp.where(index == NOISE, 0.0, step))
        return moved + shift * (jnp.arange(len(position)) <= SMALL)

    widths = jnp.full(_N_MOVES, LOG_VARIANCE_WIDTH)
    widths = widths.at[NOISE].set(jnp.maximum(0.5, SLICE_SPAN * jnp.sqrt(2 / model.dof)))
    widths = widths.at[PI_LEVEL].set(model.mixture.pi_level_width(n_large))
    return slice_moves(log_density, state.position, move, widths, uniforms, lockstep)


def _refresh_latent(model: OutcomeModel, state: OutcomeState, normals: Array) -> OutcomeState:
    """Draw what was integrated out, and then the latent outcome. `normals` is (r + q + n,)."""
    if model.probit is None or state.latent is None:
        return state
    outcome, along_covariates = state.latent
    r, q = len(outcome), len(along_covariates)
    dense_share = 1 - noise_weights(as_seen_by(state, model), state.position)
    sparse_fit = outcome - state.residual
    fitted = sparse_fit + dense_share * state.residual + jnp.sqrt(dense_share) * normals[:r]
    values = draw_latent(
        model.probit, fitted, along_covariates + normals[r : r + q], normals[r + q :]
    )
    latent = rotate_latent(model.probit, values)
    return state._replace(latent=latent, residual=latent[0] - sparse_fit)


def _with_unit_noise(state: OutcomeState) -> OutcomeState:
    if state.latent is None:
        return state
    log_noise = state.position[NOISE]
    sparse, residual, latent = jax.tree.map(
        lambda values: values * jnp.exp(-log_noise / 2),
        (state.sparse, state.residual, state.latent),
    )
    position = state.position.at[:PI_LEVEL].add(-log_noise)
    return state._replace(sparse=sparse, residual=residual, latent=latent, position=position)


def _restrain_scout(model: OutcomeModel, state: OutcomeState) -> OutcomeState:
    """Keep a scout's unseen dense part below the noise, or its return would undo the search."""
    ceiling = state.position[NOISE] - jnp.log(10 * model.eigenvalues.sum() / model.dof)
    return state._replace(
        position=state.position.at[SMALL].min(jnp.where(state.is_scout, ceiling, jnp.inf)),
        is_scout=state.is_scout & (state.included.sum() <= SCOUT_LIMIT),
    )


def sample_outcome_model(
    model: OutcomeModel,
    state: OutcomeState,
    rates: Array,
    key: Array,
    n_draws: int,
    block_size: int,
    lockstep: bool = False,
    product_dtype: DTypeLike = "float64",
) -> tuple[OutcomeState, OutcomeDraws]:
    """Advance one chain. `rates` (p,) are in (0, 1] for mediators and 0 for padding."""
    p, r = model.regressors.shape
    ends = (p, p + 4 * block_size, p + 4 * block_size + _N_MOVES * UNIFORMS_PER_MOVE)
    for_update = block_size + r * (1 if model.lookup is None else 2)
    for_latent = 0 if model.probit is None else r + sum(model.probit.covariates.shape)

    def step(
        state: OutcomeState, randoms: tuple[Array, Array]
    ) -> tuple[OutcomeState, OutcomeDraws]:
        uniforms, normals = (values.astype(float) for values in randoms)
        for_members, for_block, for_slices = jnp.split(uniforms, ends[:-1])
        state = _refresh_latent(model, state, normals[for_update:])
        normals = normals[:for_update]
        members = state.included | (for_members < rates)
        seen = as_seen_by(state, model)
        *updated, max_inflation = _update_block(
            seen, state, rates, members, for_block.reshape(-1, 4), normals, lockstep, product_dtype
        )
        # Whether to skip depends on the block alone, so skipping leaves the posterior unchanged.
        fitted = members.sum() <= block_size
        state, probability = jax.tree.map(
            lambda new, old: jnp.where(fitted, new, old), updated, [state, state.included]
        )
        position = _update_hyperparameters(seen, state, for_slices.reshape(_N_MOVES, -1), lockstep)
        state = _restrain_scout(model, _with_unit_noise(state._replace(position=position)))
        log_pi = model.mixture.log_pi(state.position[PI_LEVEL])
        return state, OutcomeDraws(
            beta=jnp.where(model.is_mediator, state.sparse, 0).astype(jnp.float32),
            is_large=state.included & model.is_mediator,
            probability_large=probability * model.is_mediator,
            direct=state.sparse[-1],
            hyperparameters=jnp.exp(state.position.at[PI_LEVEL].set(log_pi)),
            residual=state.residual,
            max_inflation=max_inflation,
        )

    return lax.scan(step, state, draw_variates(key, n_draws, ends[-1], for_update + for_latent))
