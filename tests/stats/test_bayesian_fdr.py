import numpy as np

from jaxmed._numerics.multiplicity import bayesian_q_values


def test_q_values_are_running_means_and_ties_share_one():
    q_values = bayesian_q_values(np.array([0.7, 1.0, 0.0, 0.7, 0.9]))
    np.testing.assert_allclose(q_values, [0.7 / 4, 0, 1.7 / 5, 0.7 / 4, 0.1 / 2])
