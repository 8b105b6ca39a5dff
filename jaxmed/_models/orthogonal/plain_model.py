"""A likelihood's model without mediators, and natural effects on its absolute scale."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmed._numerics.regression.likelihoods import Counts, Logistic, Subset
from jaxmed._numerics.regression.marginal import FixedTerms, spread
from jaxmed._numerics.regression.newton import maximise
from jaxmed._runtime.kernels import kernel


class PlainFit(NamedTuple):
    """Of the fixed terms' basis, scaled to mean square 1."""

    coefficients: Array  # (k,)
    root: Array  # (k, k) `root.T @ root` is the model's covariance
    influence: Array  # (k, N) of each sample
    residuals: Array  # (N,) the log likelihood's derivative
    converged: Array  # ()


class AbsoluteScale(NamedTuple):
    """What turns log odds into the population's risks, or log hazards into restricted means."""

    offset: Array  # () added to the log odds of a case-control sample, or to a log rate
    baseline: Array | None  # (k, N) the basis at the contrast's start; None for a slope
    span: Array  # () the contrast's length
    n_before: Array | None = None  # (G,) samples up to the middle of equal steps in time
    horizon: Array | None = None  # () where those steps end


def _design(terms: FixedTerms, basis: Array, everyone: Subset) -> Array:
    return basis[:, everyone.rows] * everyone.present * jnp.sqrt(terms.n_rows.astype(float))


@kernel
def fit_plain(terms: FixedTerms, everyone: Subset, restrained: Array) -> PlainFit:
    rows, present, likelihood = everyone
    assert likelihood is not None
    design = _design(terms, terms.basis, everyone)
    fit = maximise(design, terms.is_term, likelihood, restrained)
    predictor = fit.coefficients @ design
    influence = fit.root.T @ fit.root @ likelihood.shares(design, predictor).scores
    each = spread(
        jnp.vstack([influence, likelihood.at(predictor).residual]) * present, rows, len(rows)
    )
    return PlainFit(fit.coefficients, fit.root, each[:-1], each[-1], fit.converged)


def natural_effects(
    curve: Callable[[Array], Array],
    scale: AbsoluteScale,
    start: Array,
    indirect: Array,
    direct: Array,
) -> Array:
    """(3, H): each sample's natural indirect, natural direct and total effect on the `curve`.

    `start` is the linear predictor without the exposure; or with its own value, for a slope.
    """
    start += scale.offset
    if scale.baseline is None:
        slopes = jax.jvp(curve, (start,), (jnp.ones_like(start),))[1]
        return jnp.stack([indirect, direct, indirect + direct])[:, None] * slopes
    shifts = jnp.stack([0, direct, direct + indirect])[:, None] * scale.span
    unexposed, exposed, end = curve(start + shifts)
    return jnp.stack([end - exposed, exposed - unexposed, end - unexposed]) / scale.span


@kernel
def absolute_effects(
    terms: FixedTerms,
    everyone: Subset,
    plain: PlainFit,
    scale: AbsoluteScale,
    to_total: Array,
    indirect: Array,
) -> tuple[Array, Array, Array]:
    """The three effects, their (3,) slopes in `indirect`, and the (3, N) influence of the rest."""
    rows, present, likelihood = everyone
    assert likelihood is not None
    design = _design(terms, terms.basis, everyone)
    at_start = design if scale.baseline is None else _design(terms, scale.baseline, everyone)

    def averages(coefficients: Array, indirect: Array, counts: Array) -> Array:
        def curve(predictor: Array) -> Array:
            if isinstance(likelihood, Logistic):
                return jax.nn.sigmoid(predictor)
            if isinstance(likelihood, Counts):
                return jnp.exp(predictor)
            assert scale.horizon is not None
            counted = likelihood._replace(
                weight=likelihood.weight * counts, tie_weight=likelihood.tie_weight * counts
            )
            hazards = counted.cumulative_hazard(coefficients @ design)[scale.n_before]
            return scale.horizon * jnp.mean(jnp.exp(-jnp.exp(predictor)[..., None] * hazards), -1)

        start = coefficients @ at_start * likelihood.unweight
        each = natural_effects(curve, scale, start, indirect, to_total @ coefficients - indirect)
        shares = jnp.where(present, likelihood.unweight**-2, 0) * counts
        return each @ shares / jnp.sum(shares)

    point = (plain.coefficients, indirect, jnp.ones(len(rows)))
    values, pull_back = jax.vjp(averages, *point)
    by_coefficients, by_indirect, by_counts = jax.lax.map(pull_back, jnp.eye(3))
    influence = by_coefficients @ plain.influence + spread(by_counts * present, rows, len(rows))
    return values, by_indirect, influence
