"""Each mediator's beta in a logistic, count or Cox model that holds no other mediator."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmed._models.marginal import Links
from jaxmed._models.orthogonal.betas import betas_from
from jaxmed._models.orthogonal.layer import no_factors, require_convergence, without_neighbours
from jaxmed._models.orthogonal.outcome_model import with_fixed_terms
from jaxmed._models.orthogonal.predictors import fit_predictors
from jaxmed._models.orthogonal.weights import estimate_betas
from jaxmed._models.residualised import Residualised
from jaxmed._models.subsets import everyone_in
from jaxmed._numerics.linalg.matrix import Matrix, gather
from jaxmed._numerics.regression.likelihoods import Subset
from jaxmed._numerics.regression.marginal import FixedTerms
from jaxmed._numerics.regression.newton import RUNAWAY_SE, maximise
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.kernels import kernel

TOGETHER, FEWEST_REFITTED = 32, 128
# Below this z, one Newton step from a beta of zero is all but the maximum.
REFITTED_Z = 3.0


@kernel
def fit_each(
    matrix: Matrix, terms: FixedTerms, everyone: Subset, columns: Array
) -> tuple[Array, Array]:
    """The betas by maximum likelihood, and their errors; NaN where there is no maximum."""
    rows, present, likelihood = everyone
    assert likelihood is not None

    def fit(mediator: Array) -> tuple[Array, Array]:
        design = with_fixed_terms(terms, mediator[None])[:, rows] * present
        found = maximise(design, jnp.append(terms.is_term, True), likelihood, restrained=False)
        scores = likelihood.shares(design, found.coefficients @ design).scores
        se = found.root[-1, -1] * jnp.maximum(jnp.linalg.norm(found.root[-1] @ scores), 1)
        known = jnp.where(found.converged & (se < RUNAWAY_SE), 1, jnp.nan)
        return found.coefficients[-1] * known, se * known

    return jax.lax.map(fit, gather(matrix, columns))


def likelihood_links(residualised: Residualised) -> Links:
    """All p-values are robust score tests, which need only the model without mediators."""
    study, factors = residualised.study, no_factors(residualised)
    empty = fit_predictors(residualised, factors, np.empty(0, int))
    require_convergence(study, empty)
    estimates = estimate_betas(without_neighbours(residualised, factors, empty), study.n_mediators)
    one_step = betas_from(estimates, 1.0, float(empty.model.df), study.n_samples)
    beta, se, everyone = one_step.estimate.copy(), one_step.se.copy(), everyone_in(residualised)
    sizes = np.abs(beta / se)
    strongest = np.argsort(-sizes)[: max(FEWEST_REFITTED, np.sum(sizes > REFITTED_Z))]

    def refit(part: slice) -> None:
        columns = np.resize(strongest[part], TOGETHER)
        fits = fit_each(residualised.matrix, residualised.terms, everyone, columns)
        beta[columns], se[columns] = jax.device_get(fits)

    run_overlapped(refit, list(steps(len(strongest), TOGETHER)))
    return Links(beta, se, one_step.log_p)
