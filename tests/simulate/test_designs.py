import numpy as np
import pytest

from jaxmed import InputError, simulate


def errors_of(data):
    return data.mediators - np.outer(data.exposure, data.alpha)


@pytest.mark.parametrize(
    ("null", "n_alpha", "n_beta"),
    [("complete", 0, 0), ("dense", 1000, 0), ("sparse", 0, 50), ("disjunctive", 950, 50)],
)
def test_the_papers_nulls(null, n_alpha, n_beta):
    data = simulate.ps5_null(null=null, rho=0.5, exposure="discrete")
    assert (np.count_nonzero(data.alpha), np.count_nonzero(data.beta)) == (n_alpha, n_beta)
    assert not data.active.any()
    assert np.bincount(data.exposure.astype(int)).tolist() == [167, 167, 166]
    errors = errors_of(data)
    assert np.mean(errors[:, 1:] * errors[:, :-1]) == pytest.approx(0.5, abs=0.01)


def test_pairs_correlate_only_the_active_mediators():
    data = simulate.ps5_power(n_active=4, correlation="pairs", n=5000, p=60)
    neighbours = np.diag(np.corrcoef(errors_of(data).T), 1)
    np.testing.assert_allclose(neighbours[:5], [0.9, 0, 0.9, 0, 0], atol=0.05)


def test_kinds_of_errors():
    heavy = errors_of(simulate.ps5_power(n=20_000, p=50, errors="heavy_tailed"))[:, 0]
    assert np.mean(np.abs(heavy) > 3.182 / np.sqrt(3)) == pytest.approx(0.05, abs=0.006)
    data = simulate.ps5_power(n=5000, p=50, errors="unequal")
    slope = np.polyfit(data.exposure, np.log(errors_of(data).std(axis=1)), 1)[0]
    assert slope == pytest.approx(0.5, abs=0.02)


def test_bslmm_design_has_its_shares_of_variance():
    data = simulate.bslmm_design(n=20_000)
    counts = [np.count_nonzero(effect) for effect in (data.alpha, data.beta, data.active)]
    assert counts == [30, 20, 10]
    assert np.mean(data.alpha**2) / data.mediators.var(axis=0).mean() == pytest.approx(
        0.5, abs=0.02
    )
    indirect, direct, total = (data.effects[name] for name in ("indirect", "direct", "total"))
    variance = indirect**2 + direct**2 + np.var(data.outcome - total * data.exposure)
    assert (indirect**2 / variance, direct**2 / variance) == pytest.approx((0.4, 0.1), abs=0.01)


def test_workloads_have_their_stated_effects():
    assert simulate.weak().effects["indirect"] == pytest.approx(0.25)
    assert not simulate.factor_null().active.any()
    assert simulate.lung(n=50).active.sum() == 30
    assert simulate.methylation(n=50).active.sum() == 20


def test_a_plan_takes_its_correlation_from_the_pilot():
    rng = np.random.default_rng(0)
    correlated = 0.8 * rng.normal(size=(300, 1)) + 0.6 * rng.normal(size=(300, 30))
    for pilot, expected in ((correlated * 1000 + 5, 0.64), (rng.normal(size=(12, 200)), 0)):
        data = simulate.PlannedStudy(alpha=0.3, beta=0.3, pilot=pilot).draw(rng, 3000)
        correlations = np.corrcoef(errors_of(data).T)
        off_diagonal = correlations[np.triu_indices_from(correlations, 1)]
        assert np.sqrt(np.mean(off_diagonal**2)) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: simulate.ps5_null(null="full"), "null"),
        (lambda: simulate.ps5_power(n_active=51), "n_active"),
        (lambda: simulate.bslmm_design(pi_active=0.5), "pi_active"),
        (lambda: simulate.PlannedStudy(alpha=0, beta=1), "alpha"),
        (lambda: simulate.PlannedStudy(alpha=1, beta=1, rho=0.5, pilot=np.eye(4)), "pilot"),
        (lambda: simulate.on_real_mediators(mediators=np.eye(9)), "do not fit"),
    ],
)
def test_impossible_designs_are_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@pytest.mark.parametrize("seed", range(12))
def test_random_designs_have_their_stated_effects_and_correlation(seed):
    structure, null = ("modules", "sequences", "trees", "factors")[seed % 4], seed < 6
    design = simulate.random_design(seed, structure=structure, null=null, n=2000, p=120)
    data = design(1)
    assert data.active.sum() == design.n_active
    assert (design.n_active == 0) == null
    assert np.count_nonzero(data.beta) == design.n_betas + design.n_active
    assert not design.one_sign or (data.beta >= 0).all()
    np.testing.assert_array_equal(design(1).outcome, data.outcome)
    if design.shape == "normal" and structure != "factors":
        assert np.corrcoef(errors_of(data)[:, :2].T)[0, 1] == pytest.approx(design.rho, abs=0.07)


def test_a_real_matrix_is_put_in_order_of_likeness():
    rng = np.random.default_rng(0)
    real = np.tile(rng.normal(size=(200, 3)), 20) + 0.5 * rng.normal(size=(200, 60))
    errors = errors_of(simulate.random_design(0, mediators=real)(0))
    assert np.median(np.diag(np.corrcoef(errors.T), 1)) > 0.7
    with pytest.raises(InputError, match="structure='real'"):
        simulate.random_design(0, structure="real")
