import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxmed._numerics.multiplicity import joint_significance
from jaxmed._numerics.tails import quadratic_log_p


def test_joint_significance_counts_the_pairs_with_one_small_p_value():
    pairs = np.log([[1e-9, 1e-9, 0.002, 0.5, 0.6], [0.001, 0.01, 0.9, 0.7, 1e-5]])
    fwer, q = np.exp(joint_significance(pairs))
    assert_allclose(fwer, [0.003, 0.04, 1, 1, 1])
    assert_allclose(q[:2], [0.003, 0.02])
    assert_allclose(np.exp(joint_significance(pairs, np.array([1])))[1], [1, 0.04, 1, 1, 1])


def test_joint_significance_holds_its_level_under_all_three_nulls():
    rng, trials = np.random.default_rng(0), 3000
    shifts = np.zeros((2, 300))
    shifts[0, :30], shifts[1, 30:50] = 4, 6
    log_p = np.log(2) + stats.norm.logsf(np.abs(shifts + rng.normal(size=(trials, 2, 300))))
    rate = np.mean([joint_significance(one)[1].min() <= np.log(0.05) for one in log_p])
    assert 0.03 < rate < 0.05 + 3 * np.sqrt(0.05 * 0.95 / trials)


@pytest.mark.parametrize("squares", [0.01, 3, 6, 20, 200])
def test_the_quadratic_tail_is_near_chi_square(squares):
    assert quadratic_log_p(squares, np.eye(6)) == pytest.approx(
        stats.chi2.logsf(squares, 6), abs=0.02
    )
    one_term = stats.chi2.logsf(squares / 6, 1)
    assert quadratic_log_p(squares, np.ones((6, 6))) == pytest.approx(one_term, abs=0.12)
