import jax
import numpy as np
import pytest

from jaxmed._methods.ps5.null_bound import is_beyond_draws
from jaxmed._methods.ps5.partial_sums import Products, count_exceedances
from jaxmed._methods.ps5.sorting import sort_descending
from jaxmed._runtime.placement import full_precision


@pytest.mark.parametrize("size", [2, 7, 32, 96, 192])
def test_sorting_network_sorts(size):
    values = np.random.default_rng(size).exponential(size=(size, 500)).astype(np.float32).round(1)
    np.testing.assert_array_equal(jax.jit(sort_descending)(values), -np.sort(-values, axis=0))


def joined(values, pairs):
    values = values.copy()
    for first, second in pairs:
        values[first] += values[second]
        values[second] = 0
    return values


@pytest.mark.parametrize("pairs", [[], [(0, 5), (2, 3), (6, 7)]])
@pytest.mark.parametrize("gamma", [1.0, 2.0, 3.5])
def test_counts_equal_the_definition(gamma, pairs):
    rng = np.random.default_rng(0)
    alpha, beta = rng.normal(0, 2, (2, 8))
    unit = rng.uniform(0.5, 2, 8) * 1e-20
    alpha_root, beta_root = rng.normal(0, 0.35, (2, 8, 8))
    normals = rng.normal(size=(3, 2, 8, 512)).astype(np.float32)
    n_draws = 1300

    draws = np.concatenate(normals, axis=-1)[..., :n_draws]
    drawn = (alpha[:, None] + alpha_root @ draws[0]) * (beta[:, None] + beta_root @ draws[1])
    centred = joined((drawn - (alpha * beta)[:, None]) * unit[:, None], pairs)
    sums = np.cumsum(-np.sort(-(np.abs(centred) ** gamma), axis=0), axis=0)
    observed = np.cumsum(-np.sort(-(np.abs(joined(alpha * beta * unit, pairs)) ** gamma)))
    expected = np.sum(sums >= observed[:, None], axis=1)

    twins = np.arange(8)
    for pair in pairs:
        twins[list(pair)] = pair[::-1]
    products = Products(*(a[None] for a in (alpha, beta, unit, alpha_root, beta_root, twins)))
    with full_precision():
        counts = count_exceedances(products, normals, n_draws, gamma=gamma, lockstep=False)
    assert 0 < expected.min() <= expected.max() < n_draws
    np.testing.assert_allclose(counts[0], expected, atol=1)


@pytest.mark.parametrize("pairs", [[], [(0, 5), (2, 3)]])
@pytest.mark.parametrize("correlation", [0.0, 0.99])
@pytest.mark.parametrize("gamma", [1.0, 2.0, 3.5])
def test_the_analytic_bound_holds_at_the_weakest_signal_that_it_accepts(gamma, correlation, pairs):
    rng, size, n_draws = np.random.default_rng(1), 24, 99
    root = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(size))
    strengths = np.geomspace(0.5, 60, 200)[:, None]
    alpha, beta = rng.uniform(0.3, 1, (2, 1, size)) * strengths
    unit = np.broadcast_to(rng.uniform(0.5, 2, size), alpha.shape)
    roots = np.broadcast_to(root, (len(alpha), size, size))
    twins = np.tile(np.arange(size), (len(alpha), 1))
    for pair in pairs:
        twins[:, list(pair)] = pair[::-1]
    products = Products(alpha, beta, unit, roots, roots, twins if pairs else None)
    is_beyond = is_beyond_draws(products, n_draws, gamma)
    assert is_beyond[-1]
    assert not is_beyond[0]

    index = np.argmax(is_beyond)
    alpha, beta, unit = (values[index, :, None] for values in (alpha, beta, unit))
    alpha_errors, beta_errors = root @ rng.normal(size=(2, size, 20_000))
    centred = (alpha + alpha_errors) * (beta + beta_errors) - alpha * beta
    simulated, observed = (
        np.cumsum(-np.sort(-(np.abs(joined(terms * unit, pairs)) ** gamma), axis=0), axis=0)
        for terms in (centred, alpha * beta)
    )
    assert np.mean(simulated >= observed, axis=1).max() < 1 / (n_draws + 1)
