"""The working likelihood of a count outcome."""

import jax
import numpy as np
from scipy import special

from jaxmed._models.orthogonal.plain_model import fit_plain
from jaxmed._numerics.regression.likelihoods import Counts, Subset
from jaxmed._numerics.regression.marginal import FixedTerms
from jaxmed._runtime.blocks import pad
from jaxmed._study.study import Study

LEAST_DISPERSION, MOST_DISPERSION = 1e-5, 100.0
MOST_ROUNDS, TOLERANCE = 20, 1e-5


def log_base_rate(study: Study) -> float:
    """Of all samples together. With it in the offset, every fit starts near its intercept."""
    assert study.offset is not None
    return np.log(study.outcome.sum()) - special.logsumexp(study.offset)


def count_likelihood(
    study: Study, root_weights: np.ndarray, dispersion: float, rows: np.ndarray
) -> Counts:
    assert study.offset is not None
    ones, offset = np.ones(study.n_samples), study.offset + log_base_rate(study)
    weights = ones if study.sampling.weights is None else study.sampling.weights
    fields = (study.outcome, weights, 1 / root_weights, offset, dispersion * ones)
    return Counts._make(field[rows] for field in fields)


def plain_dispersion(study: Study, terms: FixedTerms, root_weights: np.ndarray) -> float:
    """Of the negative binomial regression without mediators, by maximum likelihood."""
    from scipy.optimize import minimize_scalar

    n, basis, counts = study.n_samples, np.asarray(terms.basis), study.outcome
    rows, log_dispersion = np.arange(n), 0.0

    def misfit(log_dispersion: float, means: np.ndarray, weights: np.ndarray) -> float:
        size = np.exp(-log_dispersion)
        ways = special.gammaln(counts + size) - special.gammaln(size)
        terms = counts * np.log(means / size) - (counts + size) * np.log1p(means / size)
        return -weights @ (ways + terms)

    for _ in range(MOST_ROUNDS):
        likelihood = count_likelihood(study, root_weights, np.exp(log_dispersion), rows)
        unpadded = Subset(rows.astype(np.uint32), np.ones(n, bool), likelihood)  # type: ignore[arg-type]
        everyone = jax.tree.map(lambda field: pad(field, basis.shape[1]), unpadded)
        coefficients = np.asarray(fit_plain(terms, everyone, np.bool_(False)).coefficients)
        means = np.exp(coefficients @ basis[:, :n] * np.sqrt(n) / root_weights + likelihood.offset)
        bounds = np.log([LEAST_DISPERSION, MOST_DISPERSION])
        best = minimize_scalar(misfit, bounds=bounds, args=(means, likelihood.weight)).x
        change, log_dispersion = abs(np.exp(best) - np.exp(log_dispersion)), best
        if change < TOLERANCE:
            break
    return float(np.exp(log_dispersion))
