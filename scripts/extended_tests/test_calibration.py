"""Short versions of docs/calibration.md.

Each rate gets Wald's sequential test. It fails a true 5% once in 500 times, and passes a true 15%
once in 20.
"""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from jaxmed import simulate

pytestmark = pytest.mark.extended
QUICK = {"n_splits": 10, "n_draws": 1000, "seed": 5}


# For each measure, the rate of errors that is promised and one that must be caught.
RATES = {
    "rejection": (0.05, 0.15),
    "fwer": (0.05, 0.15),
    "fdr": (0.05, 0.15),
    "misses": (0.07, 0.2),
}
BATCH = 10


def log_likelihood_ratios(errors, promised, too_high):
    """After each data set, of the rate that is too high against the promised one."""
    steps = np.log(too_high / promised), np.log((1 - too_high) / (1 - promised))
    return np.cumsum(errors * steps[0] + (1 - errors) * steps[1], axis=-1)


def holds(errors, rates):
    """True or False once the test has decided, and None until then."""
    for ratio in log_likelihood_ratios(np.asarray(errors, float), *rates):
        if not np.log(1 / 20) < ratio < np.log(500):
            return bool(ratio < 0)
    return None


def assert_rates_hold(design, method, folder, measures=RATES, **options):
    n = 2 * BATCH
    while True:
        n += BATCH
        found = simulate.run(design, method, n_replicates=n, checkpoint=folder / method, **options)
        table = found.replicates.assign(misses=1 - found.replicates["coverage_indirect"])
        verdicts = {name: holds(table[name], RATES[name]) for name in measures}
        assert False not in verdicts.values(), (n, table.mean())
        if all(verdicts.values()):
            return found


@pytest.mark.parametrize(("rate", "most_wrong"), [(0.05, 0.002), (0.15, 0.05)])
def test_the_sequential_test_tells_the_two_rates_apart(rate, most_wrong):
    runs = np.random.default_rng(0).random((2000, 1000)) < rate
    n_wrong = sum(holds(errors, RATES["rejection"]) != (rate == 0.05) for errors in runs)
    assert n_wrong <= stats.binom.ppf(0.999, len(runs), most_wrong)


@pytest.mark.parametrize(
    "design",
    [
        partial(simulate.ps5_null, null="dense", rho=0.5),
        partial(simulate.ps5_null, null="disjunctive", rho=0.5, errors="heavy_tailed"),
        partial(simulate.ps5_null, null="disjunctive", rho=0.5, errors="unequal"),
        simulate.factor_null,
    ],
    ids=["dense", "heavy_tailed", "unequal", "factor_null"],
)
def test_default_holds_its_error_rates(design, tmp_path):
    assert_rates_hold(design, "ps5", tmp_path, **QUICK)


def test_default_has_more_power_and_less_bias_on_weak_signals(tmp_path):
    default = assert_rates_hold(simulate.weak, "ps5", tmp_path, ["misses", "fwer"], **QUICK)
    published = simulate.run(simulate.weak, n_replicates=20, as_published=True, **QUICK)
    power, bias = (default.measures.loc[name] for name in ("rejection", "relative_bias"))
    assert power["estimate"] >= max(0.6, 2 * published.replicates["rejection"].mean())
    assert abs(bias["estimate"]) < 0.15 + bias["se"]
    assert published.replicates["relative_bias"].mean() < -0.25


def test_default_finds_both_of_each_correlated_pair():
    design = partial(simulate.ps5_power, alpha=0.4, correlation="pairs")
    assert simulate.run(design, n_replicates=5, **QUICK).replicates["sensitivity"].mean() >= 0.98


def test_a_neighbour_s_weak_effect_is_not_taken_for_mediation():
    design = partial(simulate.regions, n_active=0)
    measures = simulate.run(design, n_replicates=10, groups=None, n_splits=10, n_draws=500)
    assert measures.replicates["rejection"].sum() <= 2


@pytest.mark.parametrize("name", ["modules_null", "neighbours_null", "rare_exposure_null"])
def test_correlated_and_skewed_mediators_give_no_false_mediation(name, tmp_path):
    assert_rates_hold(getattr(simulate, name), "mediate", tmp_path, seed=5)
    assert_rates_hold(getattr(simulate, name), "ps5", tmp_path, **QUICK)


def test_mediate_finds_modest_mediators():
    found = simulate.run(simulate.ewas, "mediate", n_replicates=40, seed=5).measures.loc[
        "sensitivity"
    ]
    assert found["estimate"] > 0.7 - 3 * found["se"]
