import numpy as np
import pytest
from scipy import signal

from jaxmed._numerics.mcmc.convergence import BatchMeans, diagnose, shortfalls

NO_ERROR = np.zeros(3)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_independent_draws_pass():
    assert shortfalls(diagnose({"a": noise(4, 1000)}), NO_ERROR) == []


def test_each_miss_is_named():
    apart = noise(4, 1000) + np.arange(4)[:, None]
    found = shortfalls(diagnose({"good": noise(4, 1000), "apart": apart}), np.array([0, 0.02]))
    assert [text.split()[0] for text in found] == ["R-hat", "ESS", "a"]
    assert all("for apart" in text for text in found[:2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_frozen_quantity_does_not_pass():
    assert shortfalls(diagnose({"good": noise(4, 1000), "frozen": np.ones((4, 1000))}), NO_ERROR)


def test_batch_means_allow_for_autocorrelation():
    values = signal.lfilter([1], [1, -0.8], noise(700, 4, 500), axis=0)
    batches = BatchMeans(4, 500)
    for value in values:
        batches.add(value)
    # The mean of N values of this process has variance 1 / (N (1 - 0.8)^2).
    assert batches.standard_error().mean() == pytest.approx(5 / np.sqrt(2800), rel=0.1)
