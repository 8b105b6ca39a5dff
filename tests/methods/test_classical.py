import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxmed
from tests import reference_study as reference
from tests.support import REFERENCE

Z = stats.norm.ppf(0.975)
PACKAGE = reference.stored("classical/mediation_package.json")


def test_one_at_a_time_equals_least_squares():
    expected = pd.read_csv(REFERENCE / "classical" / "single.csv", index_col=0)
    table = jaxmed.single(reference.study(), as_published=True).mediators
    for name in ("alpha", "beta", "p_alpha", "p_beta", "direct"):
        assert_allclose(table[name], expected[name], 1e-8)
    assert_allclose(table["p_value"], expected["p_sobel"], 1e-8)
    assert_allclose((table["upper"] - table["contribution"]) / Z, expected["sobel_se"], 1e-8)
    margin = table["direct_upper"] - table["direct"]
    assert_allclose(margin / stats.t.ppf(0.975, 295), expected["direct_se"], 1e-8)
    joint = jaxmed.single(reference.study(), test="joint", as_published=True).mediators
    assert_allclose(joint["p_value"], expected["p_joint"], 1e-8)


@pytest.mark.parametrize(("test", "key"), [("quasi_bayesian", "quasi_bayes"), ("bootstrap",) * 2])
def test_simulated_intervals_match_the_mediation_package(test, key):
    table = jaxmed.single(reference.study(), test=test, n_draws=4000, as_published=True).mediators
    for name, stored in PACKAGE.items():
        row, expected = table.loc[name], stored[key]
        for prefix, effect in (("", "acme"), ("direct_", "ade")):
            se = np.ptp(expected[f"{effect}_ci"]) / (2 * Z)
            ends = row[[f"{prefix}lower", f"{prefix}upper"]].astype(float)
            assert_allclose(ends, expected[f"{effect}_ci"], atol=0.3 * se)
            assert_allclose(row[prefix[:-1] or "contribution"], expected[effect], atol=0.1 * se)
        assert row["p_value"] == pytest.approx(expected["acme_p"], abs=0.08)


def test_bca_interval_agrees_with_scipy():
    table = reference.samples().join(reference.mediators()["m17"]).iloc[:80]

    def product(x, m, y):
        design = np.column_stack([np.ones(len(x)), x, m])
        return np.polyfit(x, m, 1)[0] * np.linalg.lstsq(design, y)[0][2]

    data = (table["x"], table["m17"], table["y"])
    expected = stats.bootstrap(data, product, paired=True, n_resamples=4000, random_state=0)
    result = jaxmed.single(
        data=table, exposure="x", outcome="y", mediators="m17", test="bca", n_draws=4000
    )
    ends = result.effects.loc["indirect", ["lower", "upper"]]
    assert_allclose(ends, expected.confidence_interval, atol=0.25 * expected.standard_error)


def test_sensitivity_matches_the_mediation_package():
    result = jaxmed.single(reference.study(), as_published=True)
    for name, stored in PACKAGE.items():
        expected = [stored["sensitivity"][key] for key in ("acme", "lower", "upper")]
        assert_allclose(result.sensitivity_curve(name).T, expected, atol=1e-8)


def test_a_rare_covariate_does_not_stop_the_bootstrap():
    rare = np.eye(300)[:, :8]
    arguments = reference.arguments(mediators=reference.mediators()[["m1"]], covariates=rare)
    lower, upper = jaxmed.single(**arguments, test="bootstrap").effects.loc["indirect"].iloc[1:]
    assert 0.15 < lower < upper < 0.6


def test_all_at_once_equals_least_squares():
    expected = reference.stored("classical/multivariate_ols.json")
    result = jaxmed.multivariate(reference.first_forty(with_covariates=True), as_published=True)
    for name in ("alpha", "beta"):
        assert_allclose(result.mediators[name], expected[name], 1e-8)
    for name in ("indirect", "direct", "total"):
        assert_allclose(result.effects.at[name, "estimate"], expected[name], 1e-8)
    for name in ("indirect", "direct"):
        assert_allclose(reference.standard_error(result, name), expected[f"se_{name}"], 1e-7)


def test_all_at_once_refuses_what_it_cannot_fit():
    with pytest.raises(jaxmed.InputError, match=r"needs more than 404 samples.*ps5"):
        jaxmed.multivariate(reference.study())
    dependent = reference.mediators()[["m1", "m2"]].eval("both = m1 + m2")
    with pytest.raises(jaxmed.InputError, match="determine 'both'"):
        jaxmed.multivariate(**reference.arguments(mediators=dependent))


@pytest.mark.parametrize("share", [1e-2, 1e-3])
@pytest.mark.parametrize("seed", [0, 1])
def test_a_total_beside_its_large_and_small_parts_is_seen_to_be_dependent(share, seed):
    rng = np.random.default_rng(seed)
    x, large, small, other, noise = rng.normal(size=(5, 300))
    large, small, other = large + x / 2, (small + x / 2) * share, other + x / 2
    parts = {"exposure": x, "outcome": x + large + other + noise}
    with_total = np.column_stack([large + small, large, small, other])
    with pytest.raises(jaxmed.InputError, match="determine"):
        jaxmed.multivariate(**parts, mediators=with_total)
    result = jaxmed.ps5(**parts, mediators=with_total)
    expected = jaxmed.ps5(**parts, mediators=with_total[:, 1:])
    assert_allclose(result.effects.iloc[:3], expected.effects.iloc[:3], atol=0.01)
    assert any("linear combinations" in note for note in result.notes)
