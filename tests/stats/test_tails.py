import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from jaxmed._numerics.tails import (
    as_p_value,
    cauchy_combination,
    normal_equivalent_se,
    product_log_tail,
    product_log_tail_bound,
    product_log_union_bound,
    t_log_p,
)


def test_t_tail_matches_scipy_and_keeps_falling_where_it_underflows():
    t = np.array([0, 1, 5, 30])
    np.testing.assert_allclose(t_log_p(t, 40), np.log(2 * stats.t.sf(t, 40)), atol=1e-12)
    far = t_log_p(np.linspace(30, 200, 2000), 4000)
    assert far[-1] < -4000
    assert np.all(np.diff(far) < 0)
    assert np.abs(np.diff(far, 2)).max() < 0.01
    assert as_p_value(far).min() > 0


def test_equivalent_se_gives_the_t_tests_p_value():
    estimate, se = np.array([0.5, -3.0, 12.0]), np.ones(3)
    z = estimate / normal_equivalent_se(estimate, se, 9)
    np.testing.assert_allclose(stats.norm.sf(np.abs(z)), stats.t.sf(np.abs(estimate), 9))


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.5), (1, -2), (3, 3), (-2, 15), (0.05, 4)])
def test_product_tail_matches_simulation(a, b):
    first, second = np.random.default_rng(0).normal(size=(2, 1_000_000))
    share = np.mean(np.abs((a + first) * (b + second) - a * b) >= abs(a * b))
    tail = np.exp(product_log_tail(a, b, abs(a * b)))
    assert tail == pytest.approx(share, abs=4 * np.sqrt(share / 1e6), rel=0.01)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(0, 80), st.floats(0, 80), st.floats(1, 6000))
def test_far_product_tail_matches_a_fine_grid(a, b, threshold):
    a, b = max(a, b), min(a, b)
    errors, step = np.linspace(-120, 120, 24_000, retstep=True)
    size = np.abs(a + errors)
    tails = np.logaddexp(
        stats.norm.logcdf((b * errors - threshold) / size),
        stats.norm.logcdf((-b * errors - threshold) / size),
    )
    expected = special.logsumexp(tails + stats.norm.logpdf(errors)) + np.log(step)
    assert product_log_tail(b, a, threshold) == pytest.approx(expected, abs=0.01, rel=1e-3)


def test_cauchy_combination():
    p = np.array([0.02, 0.4, 0.97])
    expected = stats.cauchy.sf(np.mean(np.tan((0.5 - p) * np.pi)))
    assert np.exp(cauchy_combination(np.log(p))) == pytest.approx(expected)
    assert cauchy_combination(np.array([-5000, -0.1])) == pytest.approx(-5000 + np.log(2))
    assert np.exp(cauchy_combination(np.log([0.99995]))) == pytest.approx(0.99995)


def test_the_union_bound_equals_the_sum_of_all_tails():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 40, 30)) * np.geomspace(0.1, 30, 40)[:, None]
    is_used = rng.random(a.shape) < 0.8
    thresholds = np.abs(a * b).max(axis=1, keepdims=True) * rng.uniform(0.5, 2, a.shape)
    log_tails = product_log_tail(a, b, thresholds)
    assert np.all(log_tails <= product_log_tail_bound(a, b, thresholds) + 1e-6)
    expected = np.logaddexp.reduce(np.where(is_used, log_tails, -np.inf), axis=1)
    actual = product_log_union_bound(a, b, thresholds, is_used)
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)
