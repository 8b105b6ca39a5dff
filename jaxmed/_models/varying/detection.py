"""Score tests of each mediator's product with a modifier, in the outcome model without any."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._models.orthogonal.outcome_model import OutcomeModel
from jaxmed._numerics.linalg.matrix import Matrix, fold_blocks, joined
from jaxmed._numerics.multiplicity import false_discovery
from jaxmed._numerics.regression.sandwich import Clusters, variance_of_sum
from jaxmed._numerics.tails import t_log_p
from jaxmed._runtime.blocks import pad
from jaxmed._runtime.kernels import kernel
from jaxmed._study.study import Study


@kernel
def product_scores(
    matrix: Matrix,
    model: OutcomeModel,
    clusters: Clusters | None,
    modifier: Array,
    alphas: Array,
    mediated: Array,
) -> tuple[Array, Array]:
    """The (P,) z of the products; then those of the sum with (P,) `alphas`, and of `mediated`."""
    narrow = matrix.dtype
    modifier, alphas, mediated = (part.astype(narrow) for part in (modifier, alphas, mediated))

    def z_of(block: Array) -> Array:
        own, products = model.scaled(block), model.scaled(block * modifier)
        # Where its variance differs between the arms, a product holds part of its own mediator.
        overlap = jnp.sum(products * own, axis=1) / (jnp.sum(own**2, axis=1) + 1e-30)
        products -= overlap[:, None] * own
        classical = model.noise * jnp.sum(products**2, axis=1)
        robust = variance_of_sum(products * model.rows.robust_residuals, clusters)
        scores = jnp.sum(products * model.rows.residuals, axis=1)
        return scores / jnp.sqrt(jnp.maximum(classical, robust) + 1e-12)

    def add(total: Array, block: Array, own: Array) -> tuple[Array, Array]:
        return total + own @ block, z_of(block)

    summed, each = fold_blocks(add, jnp.zeros_like(mediated), matrix, alphas)
    return joined(each), z_of(jnp.stack([summed, mediated]))


def centred(study: Study, values: np.ndarray) -> np.ndarray:
    """(..., n) less their means in the population."""
    return values - np.average(values, -1, study.sampling.population_weights, keepdims=True)


def product_log_p(found: Mediation, modifier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(p,) of each mediator's product with the (n,) `modifier`, and (2,) of the two sums'."""
    layer, study = found.layer, found.layer.residualised.study
    size, n_padded = layer.fit.matrix.shape
    each, sums = jax.device_get(
        product_scores(
            layer.fit.matrix,
            layer.predictors.model,
            layer.fit.terms.clusters,
            pad(centred(study, modifier) / modifier.std(), n_padded),
            pad(found.exposure.alpha * found.alphas.is_clear, size),
            layer.predictors.mediated,
        )
    )
    return t_log_p(each[: study.n_mediators], found.betas.df), t_log_p(sums, found.betas.df)


def interaction_log_p(found: Mediation, each: np.ndarray, sums: np.ndarray) -> float:
    """Simes' test of no interaction, from those of `product_log_p`.

    It looks for one strong product among all mediators, one among those with a clear effect, and
    many weak ones along the alphas or along the betas.
    """
    is_notable = found.alphas.is_clear.copy()
    is_notable[found.layer.predictors.columns] = True

    def simes(log_p: np.ndarray) -> float:
        return false_discovery(log_p, len(log_p), any_dependence=False).min()

    tests = [simes(each)]
    if is_notable.any() and len(each) > 1:
        tests += [simes(each[is_notable]), *sums[sums < -1e-12]]
    return simes(np.array(tests))
