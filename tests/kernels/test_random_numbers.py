import jax
import numpy as np
from scipy import stats

from jaxmed._numerics.mcmc.random_numbers import UNIFORM_STEP, draw_variates
from jaxmed._runtime.placement import full_precision


def test_variates_have_their_distributions_and_are_uncorrelated():
    with full_precision():
        draw = jax.jit(draw_variates, static_argnums=(1, 2, 3))
        uniforms, normals = map(np.asarray, draw(jax.random.key(0), 40_000, 3, 4))
    assert uniforms.shape == (40_000, 3) and normals.shape == (40_000, 4)
    assert not (uniforms % UNIFORM_STEP).any()
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-3
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    correlations = np.corrcoef(np.hstack([uniforms, normals]), rowvar=False)
    np.testing.assert_allclose(correlations, np.eye(7), atol=4 / np.sqrt(40_000))
