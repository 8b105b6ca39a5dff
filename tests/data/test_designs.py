"""Outcomes, exposures and sampling as users give them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from typer.testing import CliRunner

from jaxmed import InputError
from jaxmed._cli import app
from tests.studies import from_tables, noted, tables

SAMPLES, MEDIATORS = tables(60)
CASES = (SAMPLES["y"] > 0).to_numpy()
SAMPLES = SAMPLES.assign(
    sick=CASES, days=np.exp(SAMPLES["y"]), w=1 + np.arange(60) % 4, family=np.arange(60) // 3
)


def study_of(samples=SAMPLES, mediators=MEDIATORS, **options):
    return from_tables(samples, mediators, **options)


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        ((0, 1), {}),
        ((False, True), {}),
        (("No", "Yes"), {}),
        (("control", "case"), {}),
        ((2, 1), {"event_level": 1}),
        (("healthy", "T2D"), {"event_level": "t2d"}),
    ],
)
def test_cases_are_recognised(levels, options):
    samples = SAMPLES.assign(y=np.where(CASES, levels[1], levels[0]))
    np.testing.assert_array_equal(study_of(samples, family="binomial", **options).outcome, CASES)


@pytest.mark.parametrize(
    "outcome",
    [
        ("days", "sick"),
        "days, sick",
        SAMPLES[["days", "sick"]].iloc[::-1],
        (SAMPLES["days"].to_numpy(), CASES),
        np.column_stack([SAMPLES["days"], CASES]),
    ],
)
def test_survival_is_a_time_and_an_event(outcome):
    study = study_of(family="cox", outcome=outcome)
    np.testing.assert_array_equal(study.outcome, SAMPLES["days"])
    np.testing.assert_array_equal(study.event, CASES)


def test_a_copy_of_the_event_is_no_mediator():
    study = study_of(
        mediators=MEDIATORS.assign(leak=3.0 * CASES), family="cox", outcome="days,sick"
    )
    assert study.exclusions["leak"] == "a copy of the outcome"


def test_a_pattern_skips_the_weights_and_clusters():
    table = SAMPLES[["x", "y", "age", "site", "w", "family"]].join(MEDIATORS)
    study = study_of(table, "*", weights="w", clusters="family")
    assert study.mediator_names.tolist() == MEDIATORS.columns.tolist()


def test_samples_of_weight_zero_are_dropped():
    study = study_of(weights=SAMPLES["w"] - 1)
    assert study.n_samples == 45 and noted(study, "15 samples with a weight of 0")


def test_missing_cells_are_filled_under_the_weights():
    mediators = MEDIATORS[["m1", "m2"]].copy()
    mediators.iloc[:9, 0] = np.nan
    study = study_of(mediators=mediators, weights="w", covariates=None)
    design = sm.add_constant(SAMPLES["x"])
    complete = sm.WLS(mediators["m1"], design, SAMPLES["w"], missing="drop").fit()
    filled = sm.WLS(study.mediators[:, 0], design, SAMPLES["w"]).fit()
    np.testing.assert_allclose(filled.params, complete.params)


def test_each_exposure_keeps_its_own_inflation():
    mediators = MEDIATORS.copy()
    mediators.iloc[np.argsort(SAMPLES["x"].to_numpy())[:9], 0] = np.nan
    both = study_of(mediators=mediators, exposure="x,age", covariates="site")
    for row, (name, other) in enumerate((("x", "age"), ("age", "x"))):
        alone = study_of(mediators=mediators, exposure=name, covariates=[other, "site"])
        np.testing.assert_allclose(both.alpha_se_inflation[row], alone.alpha_se_inflation[0])


def test_repeated_ids_need_clusters():
    visits = pd.concat([SAMPLES, SAMPLES.assign(y=SAMPLES["y"] + 1)]).reset_index()
    with pytest.raises(InputError, match="--clusters"):
        study_of(visits)
    study = study_of(visits, MEDIATORS.iloc[::-1], clusters="id")
    np.testing.assert_array_equal(study.mediators, MEDIATORS.to_numpy().repeat(2, axis=0))
    np.testing.assert_array_equal(study.sampling.clusters, np.arange(60).repeat(2))
    twice = pd.concat([MEDIATORS, MEDIATORS + 1])
    assert study_of(visits, twice, clusters="id").mediators[1, 0] == MEDIATORS.iloc[0, 0] + 1
    with pytest.raises(InputError, match="same rows in one order"):
        study_of(visits, twice.iloc[::-1], clusters="id")
    with pytest.raises(InputError, match="different clusters"):
        study_of(visits, clusters=np.arange(120) // 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "binomial"}, "two values"),
        ({"family": "binomial", "outcome": 1 + CASES}, "--event-level"),
        ({"family": "binomial", "outcome": "sick", "event_level": "ture"}, "Did you mean 'True'"),
        ({"family": "cox"}, "a time and an event"),
        ({"family": "cox", "outcome": "y,sick"}, "negative"),
        ({"family": "cox", "outcome": "sick,days"}, "time first"),
        ({"family": "cox", "outcome": ("days", np.zeros(60))}, "no event"),
        ({"outcome": "days,sick"}, "Only family='cox'"),
        ({"event_level": 1}, "needs family"),
        ({"prevalence": 0.1}, "case-control"),
        ({"family": "binomial", "outcome": "sick", "prevalence": 10}, "between 0 and 1"),
        ({"weights": SAMPLES["x"] + 0}, "negative"),
        ({"weights": "site"}, "not a number"),
        ({"clusters": "site"}, "3 clusters"),
        ({"contrast": (1, 1)}, "two different numbers"),
        ({"exposure": "site", "covariates": None, "contrast": (0, 1)}, "numeric exposure"),
        ({"exposure": "x,w", "reference": 1}, "which it is for"),
        ({"exposure": "x,w", "contrast": {"y": (0, 1)}}, "not an exposure"),
        ({"exposure": "x,x"}, "one role"),
        ({"exposure": "family", "reference": 0}, "fewer than 5"),
        ({"exposure": np.outer(SAMPLES["x"], [1, 2])}, "other exposures"),
        ({"n_factors": 1}, "20 mediators"),
        ({"n_factors": "many"}, "'auto'"),
    ],
)
def test_bad_designs_name_their_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        study_of(**options)


def test_the_command_line_takes_every_design(tmp_path):
    SAMPLES.join(MEDIATORS).to_csv(tmp_path / "study.csv")
    options = (
        "--mediators m* --exposure x,site --reference site=Lund --contrast x=0:2 --family cox"
        " --outcome days,sick --event-level true --weights w --clusters family"
    )
    shown = CliRunner().invoke(app, ["check", str(tmp_path / "study.csv"), *options.split()]).output
    for words in (
        "site[Köln]",
        "from 0 to 2",
        f"{CASES.sum()} events",
        "weights 'w'",
        "20 clusters",
    ):
        assert words in shown
