import numpy as np
import pytest
from scipy import stats

from jaxmed._numerics.aggregation import adaptive_quantile, lower_median, median, upper_median
from jaxmed._numerics.intervals import proportion_mediated
from jaxmed._numerics.multiplicity import bonferroni, false_discovery


def test_medians_skip_splits_without_a_value():
    values = np.array([[4, 1, np.nan, 3, 2], [np.nan] * 5])
    np.testing.assert_array_equal(upper_median(values), [3, np.nan])
    np.testing.assert_array_equal(lower_median(values), [2, np.nan])
    np.testing.assert_array_equal(median(values), [2.5, np.nan])


def test_adaptive_quantile_takes_the_best_ratio_and_pays_for_the_search():
    log_p = np.log([0.001, 0.03, 0.02, 0.9])
    assert np.exp(adaptive_quantile(log_p, 0.5)) == pytest.approx(0.04 * (1 + np.log(2)))


@pytest.mark.parametrize("method", ["bh", "by"])
def test_adjustments_count_untested_mediators(method):
    p = np.random.default_rng(0).uniform(size=20) ** 6
    expected = stats.false_discovery_control(np.append(p, np.ones(30)), method=method)[:20]
    adjusted = false_discovery(np.log(p), 50, any_dependence=method == "by")
    np.testing.assert_allclose(np.exp(adjusted), expected)
    np.testing.assert_allclose(np.exp(bonferroni(np.log(p), 50)), np.minimum(50 * p, 1))


def test_fieller_interval_covers_and_is_undetermined_for_an_unclear_total():
    covariance = np.array([[1, 0.6], [0.6, 1]]) * 0.04
    draws = np.random.default_rng(0).multivariate_normal([0.6, 1.2], covariance, 4000)
    intervals = np.array([proportion_mediated(*draw, 0.392, 0.392, 0.6) for draw in draws])
    covered = (intervals[:, 1] <= 0.5) & (intervals[:, 2] >= 0.5)
    assert covered.mean() == pytest.approx(0.95, abs=0.012)
    assert np.isnan(proportion_mediated(0.4, 0.1, 0.1, 0.2, 0.5)).all()
