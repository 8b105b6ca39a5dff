"""The driver, on a sampler whose draws are known."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest

from jaxmed import JaxmedError
from jaxmed._models.chains.driver import Run, sample_posterior
from jaxmed._models.chains.mediation_draws import Round
from jaxmed._runtime.checkpoint import NO_CHECKPOINT
from jaxmed._runtime.placement import full_precision


@dataclass(frozen=True)
class Normals:
    """Independent N(1, 1) draws. Chain 0 is `offset` away for its first `offset_rounds`."""

    offset: float = 0.0
    offset_rounds: float = np.inf
    is_too_small: bool = False
    hyperparameters = ("scale",)
    fixed = notes = ()

    def start(self, generators):
        return np.array(list(generators)), 0

    def tune(self, state, weight):
        return state

    def is_settled(self, state):
        return True

    def regroup(self, states):
        return self, list(states)

    def advance(self, state, keys, n_draws):
        chains, age = state
        generators = [np.random.default_rng(np.ravel(w)) for w in jax.random.key_data(keys)]
        values = np.stack([rng.normal(1, size=(n_draws, 4)) for rng in generators])
        values[chains == 0] += self.offset if age < self.offset_rounds else 0
        values *= 0 if self.is_too_small and age == 10 else 1
        alpha, beta, direct, scale = np.split(values.astype(np.float32), 4, axis=2)
        counts, probabilities = np.zeros(values.shape), np.full((len(chains), 4, 1), 0.25)
        draws = Round(alpha, beta, direct[..., 0], scale, counts, probabilities, alpha > 0)
        return (chains, age + 1), draws

    def enlarged(self, rounds):
        return None if rounds[0].direct.any() else replace(self, is_too_small=False)


def sample(sampler, seed=(0,), n_chains=4, max_draws=2000, **options):
    run = Run(seed[0], n_chains, max_draws, 0.95, NO_CHECKPOINT, False)
    with full_precision():
        return sample_posterior(sampler, 1, run, "", **options)


def test_it_stops_once_converged_and_summarises_products_within_draws():
    posterior = sample(Normals())
    assert not posterior.shortfalls and posterior.n_draws < 2000
    products = posterior.draws["indirect"]
    assert posterior.means[2, 0] == pytest.approx(products.mean())
    exact = np.quantile(products, [0.025, 0.975])
    np.testing.assert_allclose(posterior.intervals[2, 0], exact, atol=0.02 * np.ptp(exact))


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (Normals(), {"batch_size": 3}),
        (Normals(), {"n_chains": 6}),
        (Normals(is_too_small=True), {}),
    ],
)
def test_batching_more_chains_and_a_rerun_leave_each_chain_alone(sampler, options):
    expected = sample(Normals(), max_draws=100).draws["direct"]
    found = sample(sampler, max_draws=100, **options).draws["direct"]
    np.testing.assert_array_equal(found[:4], expected)


def test_a_slow_start_is_discarded():
    posterior = sample(Normals(offset=50, offset_rounds=15))
    assert not posterior.shortfalls and posterior.n_warmup >= 15 * 25
    assert posterior.means[0, 0] == pytest.approx(1, abs=0.15)


def test_chains_that_disagree_run_to_the_limit():
    posterior = sample(Normals(offset=2), max_draws=1000)
    assert posterior.n_draws == 1000 and "R-hat" in posterior.shortfalls[0]


def test_a_numerical_failure_is_an_error():
    with pytest.raises(JaxmedError, match="precision"):
        sample(Normals(offset=np.nan))
