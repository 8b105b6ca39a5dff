"""An analytic bound on the null distribution of the partial sums, which can replace the draws.

In units u_j, a centred draw of the j-th product is b_j e_j + a_j f_j + e_j f_j. Here a and b are
the z of the alphas and the betas, and e and f are normal with unit variances and the correlations
A and B. A partial sum is at most the sum of bounds on its single terms, and it is also bounded
through the Euclidean norm of all terms. Each bound fails with half of the allowed probability.
"""

import numpy as np

from jaxmed._methods.ps5.partial_sums import Products
from jaxmed._methods.ps5.twins import join_twins
from jaxmed._runtime.records import take_rows


def _bound_largest_eigenvalue(matrices: np.ndarray) -> np.ndarray:
    """Return Gershgorin's (B,) bounds for (B, Q, Q) symmetric `matrices`."""
    return np.abs(matrices).sum(axis=2).max(axis=1)


def _bound_norm(products: Products, radius: np.ndarray, probability: float) -> np.ndarray:
    """Return (B,) bounds on the norm of all terms, given that no e_j exceeds `radius`.

    A normal vector's norm exceeds the root of its covariance's trace by z times the root of the
    largest eigenvalue with a probability of at most exp(-z^2 / 2). That is applied three times: to
    the linear terms, to u e, and to u e f given e.
    """
    alpha, beta, unit, alpha_root, beta_root = map(np.asarray, products[:5])
    alpha_correlations = alpha_root @ alpha_root.mT
    beta_correlations = beta_root @ beta_root.mT

    def scale(correlations: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return correlations * scales[:, None] * scales[..., None]

    z = np.sqrt(2 * np.log(3 / probability))
    covariances = scale(alpha_correlations, unit * beta) + scale(beta_correlations, unit * alpha)
    linear = np.sqrt(np.trace(covariances, axis1=1, axis2=2))
    linear += z * np.sqrt(_bound_largest_eigenvalue(covariances))
    quadratic = np.linalg.norm(unit, axis=1)
    quadratic += z * np.sqrt(_bound_largest_eigenvalue(scale(alpha_correlations, unit)))
    quadratic += z * radius * np.sqrt(_bound_largest_eigenvalue(scale(beta_correlations, unit)))
    # Adding up each pair of twins multiplies the squared norm by at most 2.
    return (linear + quadratic) * (1 if products.twins is None else np.sqrt(2))


def is_beyond_draws(products: Products, n_draws: int, gamma: float) -> np.ndarray:
    """Return (B,) whether every partial sum of a split has a p-value below 1 / (`n_draws` + 1).

    That is the least p-value that the draws can give, so such a split needs none.
    """
    alpha, beta, unit = map(np.asarray, products[:3])
    probability = 0.5 / (n_draws + 1)
    # `product_log_tail_bound` has the bound on a single term.
    term_counts = np.maximum(np.count_nonzero(unit, axis=1, keepdims=True), 1)
    radius = np.sqrt(2 * np.log(term_counts / probability))
    twins = None if products.twins is None else np.asarray(products.twins)
    term_bounds = join_twins(unit * radius * (np.hypot(alpha, beta) + radius / 2), twins)
    terms = np.abs(join_twins(alpha * beta * unit, twins))
    largest = terms.max(axis=1, keepdims=True)
    is_beyond = term_bounds.max(axis=1) < largest[:, 0]
    if not is_beyond.any():
        return is_beyond

    def compute_partial_sums(values: np.ndarray) -> np.ndarray:
        descending = np.sort(values[is_beyond] / largest[is_beyond])[:, ::-1]
        return np.cumsum(descending**gamma, axis=1)

    norms = _bound_norm(take_rows(products, is_beyond), radius[is_beyond, 0], probability)
    sizes = np.arange(1, unit.shape[1] + 1)
    # This is Hoelder's inequality. For a large gamma, a bound that overflows is only useless.
    with np.errstate(over="ignore"):
        from_norms = (norms[:, None] / largest[is_beyond]) ** gamma * sizes ** max(1 - gamma / 2, 0)
    bounds = np.minimum(compute_partial_sums(term_bounds), from_norms)
    is_beyond[is_beyond] = np.all(bounds < compute_partial_sums(terms), axis=1)
    return is_beyond
