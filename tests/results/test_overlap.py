import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmed
from tests.shown import two_exposures

# Table 3 of the PS5 paper: the p-values of its two exposures, and their combination.
TABLE_3 = """
2.49e-04 2.24e-04 9.90e-07
2.79e-04 2.02e-04 1.00e-06
3.43e-04 2.59e-04 1.53e-06
3.44e-04 6.82e-04 3.82e-06
2.12e-03 2.58e-04 8.46e-06
1.86e-03 1.33e-03 3.47e-05
4.36e-03 1.76e-03 9.85e-05
2.16e-03 3.64e-03 1.00e-04
2.08e-03 1.24e-02 3.01e-04
6.63e-03 4.77e-03 3.59e-04
1.41e-02 6.95e-03 1.00e-03
4.78e-02 2.25e-03 1.09e-03
1.39e-02 8.58e-03 1.20e-03
9.73e-03 1.45e-02 1.39e-03
4.96e-02 8.53e-03 3.71e-03
1.18e-01 4.32e-03 4.39e-03
1.00e-00 7.56e-04 6.19e-03
4.45e-03 2.20e-01 7.78e-03
1.93e-01 5.83e-03 8.79e-03
8.57e-01 2.01e-03 1.26e-02
6.30e-01 3.02e-03 1.38e-02
1.00e-00 2.57e-03 1.79e-02
2.81e-03 1.00e-00 1.93e-02
1.00e-00 3.29e-03 2.21e-02
1.00e-00 5.57e-03 3.44e-02
"""


def test_the_paper_s_overlap():
    found = jaxmed.overlap(range(13), range(4, 24), 581)
    assert found.counts.to_numpy().tolist() == [[9, 4], [11, 557]]
    assert f"{found.p_value:.1e}" == "5.7e-12"
    assert round(found.odds_ratio) == 108


def test_the_paper_s_combined_p_values():
    first, second, combined = np.array(TABLE_3.split(), float).reshape(25, 3).T
    # The paper prints three digits of each.
    assert_allclose(jaxmed.fisher_combined(first, second), combined, 0.01)


@pytest.mark.parametrize(("by", "total"), [("mediator", 400), ("group", 134), ("any_member", 134)])
def test_two_exposures_side_by_side(by, total):
    compared = jaxmed.compare_exposures(two_exposures(), by=by, level=0.01)
    assert compared.overlap.counts.to_numpy().tolist() == [[2, 1], [1, total - 4]]
    assert compared.table["combined", "p_value"].is_monotonic_increasing
    assert "Fisher's exact p" in compared.summary()


def test_separate_results_give_the_same():
    both = two_exposures()
    apart = jaxmed.compare_exposures([both.for_exposure(name) for name in both.exposures])
    assert apart.table.equals(jaxmed.compare_exposures(both).table)
    with pytest.raises(jaxmed.InputError, match="exactly two"):
        jaxmed.compare_exposures(both.for_exposure("smoking"))
