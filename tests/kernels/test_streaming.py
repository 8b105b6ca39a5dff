import jax
import numpy as np
import pytest

from jaxmed._numerics.mcmc import streaming
from jaxmed._runtime.placement import full_precision

LEVELS, N = (0.025, 0.5, 0.975), 40_000
RNG = np.random.default_rng(0)
NORMAL, UNIFORM = RNG.normal(size=(2, N)), RNG.uniform(size=N)
CASES = {
    "null": 1e-3 * NORMAL[0],
    "sharp": -0.5 + 1e-3 * NORMAL[0],
    "product of nulls": 1e-5 * NORMAL[0] * NORMAL[1],
    "mostly lump": np.where(UNIFORM < 0.9, 0.3 + 0.05 * NORMAL[0], 1e-3 * NORMAL[0]),
    "lump unseen by the pilot": np.where(np.arange(N) > 0.94 * N, 0.02, 0) + 1e-4 * NORMAL[0],
    "exact zeros": np.where(UNIFORM < 0.9, 1 + 0.1 * NORMAL[0], 0),
    "always zero": np.zeros(N),
    "out of reach": np.where(np.arange(N) > 0.9 * N, 1e9, NORMAL[0]),
}
DRAWS = np.array(list(CASES.values()), np.float32)


@pytest.fixture(scope="module")
def summaries():
    with full_precision():
        histograms = jax.jit(streaming.empty_histograms)(DRAWS[:, :100])
        for part in np.split(DRAWS, 4, axis=1):
            histograms = jax.jit(streaming.add_draws)(histograms, part)
        found = np.asarray(streaming.quantiles(histograms, LEVELS))
    return np.asarray(histograms.sums), dict(zip(CASES, found, strict=True))


def test_sums_are_exact(summaries):
    np.testing.assert_allclose(summaries[0], DRAWS.sum(axis=1, dtype=float), rtol=1e-12)


@pytest.mark.parametrize("case", list(CASES)[:-1])
def test_quantiles_are_close_and_have_the_right_sign(summaries, case):
    exact, found = np.quantile(CASES[case], LEVELS), summaries[1][case]
    share_of_width = 0.06 if "unseen" in case else 0.01
    np.testing.assert_allclose(found, exact, atol=share_of_width * (exact[2] - exact[0]), rtol=0)
    np.testing.assert_array_equal(np.sign(found[::2]), np.sign(exact[::2]))


def test_a_quantile_beyond_the_bins_is_infinite_not_wrong(summaries):
    assert summaries[1]["out of reach"][2] == np.inf
