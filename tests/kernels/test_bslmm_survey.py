import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxmed._methods.bslmm.outcome_model import OutcomeModel, OutcomeState
from jaxmed._methods.bslmm.survey import survey
from jaxmed._numerics.mcmc.normal_mixture import InverseGamma, MixturePrior
from jaxmed._runtime.placement import full_precision

N, P, PI = 8, 11, 0.2
RNG = np.random.default_rng(0)
DESIGN, Y = RNG.normal(size=(N, P + 1)), RNG.normal(size=N)


def direct_log_mass(is_large, variances):
    """The joint density over the product of the indicators' conditional probabilities."""
    noise, small, large, direct = variances

    def joint(is_large):
        prior = np.append(np.where(is_large, large, small), direct)
        evidence = stats.multivariate_normal.logpdf(
            Y, cov=noise * np.eye(N) + DESIGN * prior @ DESIGN.T
        )
        return evidence + stats.bernoulli.logpmf(is_large, PI).sum()

    flipped = np.array([joint(is_large ^ flip) for flip in np.eye(P, dtype=bool)])
    hyperprior = (stats.invgamma.logpdf(variances, 2) + np.log(variances)).sum()
    return joint(is_large) + hyperprior - special.log_expit(joint(is_large) - flipped).sum()


def test_log_masses_differ_as_by_direct_calculation():
    eigenvalues, basis = np.linalg.eigh(DESIGN[:, :P] @ DESIGN[:, :P].T)
    prior = InverseGamma(2.0, 1.0)
    model = OutcomeModel(
        (DESIGN.T @ basis).astype(np.float32),
        Y @ basis,
        eigenvalues,
        np.arange(P + 1) < P,
        float(N),
        MixturePrior(prior, prior, np.log(PI), np.log(PI)),
        prior,
        prior,
    )
    gaps = []
    for n_large, variances in [(0, [1.0, 0.3, 2.0, 0.5]), (4, [0.2, 0.05, 0.7, 1.5])]:
        is_large, position = np.arange(P) < n_large, np.append(np.log(variances), 0.5)
        state = OutcomeState(np.append(is_large, True), np.zeros(P + 1), Y, position, False)
        with full_precision():
            low, high = np.asarray(
                jax.jit(survey, static_argnums=(2, 3))(model, state, 7, False).log_mass
            )
        assert high > low if n_large else high == low
        gaps.append(low - direct_log_mass(is_large, variances))
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-3)
