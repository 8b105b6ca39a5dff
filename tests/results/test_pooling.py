import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxmed
from jaxmed import InputError
from jaxmed._cli import app
from tests import reference_study as reference


def imputed(seed, **changes):
    outcome = reference.samples()["y"] + np.random.default_rng(seed).normal(size=300)
    mediators = reference.mediators()[["m1", "m5", "m21"]]
    return jaxmed.ps5(
        **reference.arguments(outcome=outcome, mediators=mediators) | changes, seed=seed
    )


@pytest.fixture(scope="module")
def results():
    return [imputed(seed) for seed in range(5)]


def test_intervals_follow_rubins_rules(results):
    estimates, _, uppers = np.array([result.effects.loc["indirect"] for result in results]).T
    within = np.mean((uppers - estimates) ** 2) / stats.norm.ppf(0.975) ** 2
    between = 1.2 * estimates.var(ddof=1)
    df = 4 * (1 + within / between) ** 2
    expected = stats.t.interval(0.95, df, estimates.mean(), np.sqrt(within + between))
    pooled = jaxmed.pool(results)
    np.testing.assert_allclose(pooled.effects.loc["indirect", ["lower", "upper"]], expected)
    assert pooled.p_value >= np.median([result.p_value for result in results])
    assert pooled.mediators["selected"].tolist() == [True, True, False]


def test_equal_results_pool_to_themselves(results):
    pooled = jaxmed.pool([results[0]] * 3)
    np.testing.assert_allclose(pooled.effects[:3], results[0].effects[:3], atol=1e-6)
    np.testing.assert_allclose(pooled.effects.iloc[3], results[0].effects.iloc[3], atol=0.02)
    pd.testing.assert_frame_equal(pooled.mediators, results[0].mediators, atol=1e-6)


def test_several_exposures_are_pooled_each():
    changes = {"exposure": "x,age", "covariates": "sex"}
    pooled = jaxmed.pool(imputed(seed, **changes) for seed in range(3))
    alone = jaxmed.pool(imputed(seed) for seed in range(3))
    np.testing.assert_allclose(pooled.for_exposure("x").effects, alone.effects, atol=1e-6)


def test_unlike_results_are_refused(results):
    with pytest.raises(InputError, match="differs from the first in covariates"):
        jaxmed.pool([results[0], imputed(1, covariates="age")])
    with pytest.raises(InputError, match="two or more"):
        jaxmed.pool(results[:1])
    with pytest.raises(InputError, match="pooled already"):
        jaxmed.pool([jaxmed.pool(results), results[0]])


def test_the_command_line_pools_saved_results(results, tmp_path):
    folders = [str(tmp_path / str(number)) for number in range(5)]
    for result, folder in zip(results, folders, strict=True):
        result.save(folder)
    out = str(tmp_path / "pooled")
    assert CliRunner().invoke(app, ["pool", *folders, "--out", out]).exit_code == 0
    assert jaxmed.load(out).summary() == jaxmed.pool(results).summary()
    shown = CliRunner().invoke(app, ["sensitivity", out]).output
    assert "(indirect effect)" in shown and "rho_to_erase" in shown


def test_mediate_does_not_take_a_different_mediator_in_each_imputation_for_agreement():
    rng = np.random.default_rng(0)
    exposure, noise = rng.normal(size=(2, 400))
    mediators = exposure[:, None] + rng.normal(size=(400, 6))
    outcomes = [noise + 0.3 * (-1) ** index * mediators[:, index] for index in range(6)]
    results = [jaxmed.mediate(exposure=exposure, mediators=mediators, outcome=y) for y in outcomes]
    assert max(result.p_value for result in results) < 0.01
    assert jaxmed.pool(results).p_value > 0.05
    assert jaxmed.pool([results[0]] * 3).p_value < 0.01
