"""Gamma variates and the overrelaxed update, against their exact distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxmed._numerics.mcmc import overrelaxation, variates
from jaxmed._runtime.placement import full_precision

COUNT, MIN_P_VALUE = 50_000, 1e-4


@jax.jit
def draw_log_gammas(key, shapes):
    (uniforms,) = variates.draw_uniforms(key, (len(shapes), variates.UNIFORMS_PER_GAMMA))
    return variates.convert_to_log_gammas(uniforms, shapes)


@pytest.mark.parametrize("shape", [0.01, 0.5, 1.0, 7.5, 3e7])
def test_log_gammas_have_the_gamma_distribution(shape):
    with full_precision():
        actual = np.asarray(draw_log_gammas(jax.random.key(0), np.full(COUNT, shape)))
    assert stats.kstest(actual, stats.loggamma(shape).cdf).pvalue > MIN_P_VALUE


def test_an_overrelaxed_shift_keeps_a_skewed_target_and_is_antithetic():
    rng, target = np.random.default_rng(0), stats.loggamma(2.0)
    before = target.rvs(COUNT, random_state=rng)
    uniforms = rng.uniform(size=(overrelaxation.UNIFORMS_PER_SHIFT, COUNT))

    @jax.jit
    def update(values, uniforms):
        return values + overrelaxation.draw_overrelaxed_shifts(
            lambda shifts: 2 * shifts - jnp.exp(values[:, None] + shifts),
            jnp.full(COUNT, 0.8),
            uniforms,
        )

    with full_precision():
        after = np.asarray(update(before, uniforms))
    assert stats.kstest(after, target.cdf).pvalue > MIN_P_VALUE
    assert np.corrcoef(before, after)[0, 1] < -0.4
