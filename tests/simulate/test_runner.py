import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmed
from jaxmed import InputError, simulate
from jaxmed.simulate import planning
from jaxmed.simulate.measures import measure

PLAN = simulate.PlannedStudy(alpha=0.2, beta=1, n_active=1, n_mediators=3)


def design(rng):
    return PLAN.draw(rng, 120)


def test_measures_of_one_result():
    truth = simulate.PlannedStudy(alpha=1, beta=1, n_active=2, n_mediators=4).draw(
        np.random.default_rng(0), 120
    )
    result = jaxmed.ps5(**truth.arguments)
    # Judged against a truth in which one of the two findings is false.
    beta = truth.beta * (np.arange(4) == np.argmax(truth.active))
    measures = measure(result, simulate.Simulated(**vars(truth) | {"beta": beta}), 0.05)
    expected = {"rejection": 1, "fdr": 0.5, "fwer": 1, "sensitivity": 1, "coverage_indirect": 0}
    assert expected.items() <= measures.items()
    assert measures["bias"] == pytest.approx(result.effects.loc["indirect", "estimate"] - 1)


def test_an_interrupted_run_resumes_to_the_same_answer(tmp_path):
    drawn, limit = [], 4

    def interruptible(rng):
        drawn.append(rng)
        if len(drawn) > limit:
            raise KeyboardInterrupt
        return design(rng)

    options = {"n_replicates": 5, "checkpoint": tmp_path / "runs.sqlite"}
    with pytest.raises(KeyboardInterrupt):
        simulate.run(interruptible, **options)
    drawn.clear()
    resumed = simulate.run(interruptible, **options)
    assert len(drawn) == 1 + 2
    pd.testing.assert_frame_equal(
        resumed.replicates, simulate.run(design, n_replicates=5).replicates
    )

    for change in ({"confidence": 0.5}, {"seed": 1}):
        other = simulate.run(design, **options, **change)
        assert not np.isin(other.replicates["width"], resumed.replicates["width"]).any()


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    path = tmp_path / "samples.csv"
    path.write_text("id,x\n" * 100)
    with pytest.raises(InputError, match="checkpoint"):
        simulate.run(design, checkpoint=path)
    assert path.read_text() == "id,x\n" * 100


def test_runs_any_method():
    measures = simulate.run(design, "bslmm", n_replicates=2).measures
    assert "rejection" not in measures.index
    assert measures.loc["top_sensitivity", "replicates"] == 2


@pytest.mark.extended
def test_power_matches_theory_when_only_alpha_is_in_doubt():
    found = simulate.power(PLAN, 200, n_replicates=150, n_draws=1000)
    expected = stats.norm.sf(1.96 - 0.2 * np.sqrt(200 - 6))
    assert found.power == pytest.approx(expected, abs=3 * found.se)
    assert found.se == pytest.approx(np.sqrt(found.power * (1 - found.power) / 149))


@pytest.mark.parametrize("needed", [20, 137, 400, 5000])
def test_sample_size_is_the_first_that_reaches_the_target(needed, monkeypatch):
    monkeypatch.setattr(planning, "power", lambda _, n: planning.Power(n, 0.8 * n / needed, 0))
    found = simulate.sample_size(PLAN)
    assert needed <= found.n <= max(50, 1.1 * needed + 10)
    assert len(found.tried) <= 9
    with pytest.raises(InputError, match="max_n"):
        simulate.sample_size(
            simulate.PlannedStudy(alpha=1, beta=1), 0.999, max_n=50 if needed > 50 else 0
        )
