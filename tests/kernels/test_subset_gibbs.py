import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxmed._methods.bslmm import subset_gibbs
from jaxmed._runtime.placement import full_precision

K, REPLICATES = 5, 40_000
RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, K)) + 2 * RNG.normal(size=(12, 1))
Y = 0.4 * X[:, 0] + RNG.normal(size=12)
VARIANCES, LOG_ODDS = RNG.uniform(0.2, 2, K), RNG.normal(1, 1, K)
MODELS = np.array(list(itertools.product([False, True], repeat=K)))


def exact_probabilities():
    def evidence(included):
        covariance = np.eye(len(Y)) + X * (VARIANCES * included) @ X.T
        return stats.multivariate_normal.logpdf(Y, cov=covariance)

    return special.softmax([evidence(included) + LOG_ODDS @ included for included in MODELS])


@pytest.mark.parametrize(
    ("move", "shape"), [(subset_gibbs.gibbs_sweep, (K,)), (subset_gibbs.relocate, (K, 3))]
)
@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.slow
def test_a_move_keeps_the_enumerated_posterior(move, shape, lockstep):
    rng, exact = np.random.default_rng(1), exact_probabilities()
    before = MODELS[rng.choice(len(MODELS), REPLICATES, p=exact)]

    def step(included, uniforms):
        tableau, _ = subset_gibbs.build_tableau(X.T @ X, X.T @ Y, VARIANCES, included, lockstep)
        return move(tableau, LOG_ODDS - np.log(VARIANCES) / 2, uniforms, lockstep).included

    with full_precision():
        after = np.asarray(jax.jit(jax.vmap(step))(before, rng.uniform(size=(REPLICATES, *shape))))
    counts = (after[:, None] == MODELS).all(axis=2).sum(axis=0)
    assert (after != before).any(axis=1).mean() > 0.3
    assert stats.chisquare(counts, REPLICATES * exact).pvalue > 1e-4


def test_coefficients_solve_the_perturbed_equations():
    included, perturbation = np.array([True, False, True, True, False]), np.arange(K) - 1.0
    with full_precision():
        tableau, _ = jax.jit(subset_gibbs.build_tableau)(X.T @ X, X.T @ Y, VARIANCES, included)
        drawn = np.asarray(jax.jit(subset_gibbs.draw_coefficients)(tableau, perturbation))
    precision = (X.T @ X + np.diag(1 / VARIANCES))[np.ix_(included, included)]
    expected = np.linalg.solve(precision, (X.T @ Y + perturbation)[included])
    np.testing.assert_allclose(drawn[included], expected, rtol=1e-10)
    assert not drawn[~included].any()
