"""Numbers that are no measurements: codes for missing values, labels, and copies of a variable."""

import numpy as np
import pandas as pd
import pytest

import jaxmed
from tests.studies import arrays, assert_same_study, from_tables, noted, tables
from tests.support import REAL_DATA, needs_real_data

SAMPLES, MEDIATORS = tables()


def changed(frame, column, value, rows=3):
    frame = frame.astype({column: object} if isinstance(value, str) else {})
    frame.iloc[rows, frame.columns.get_loc(column)] = value
    return frame


@pytest.mark.parametrize("in_one_file", [False, True])
def test_zero_for_undetected_leaves_events_and_yes_or_no_alone(in_one_file, tmp_path):
    samples = SAMPLES.assign(x=np.arange(40) % 2, time=np.exp(SAMPLES["y"]), dead=SAMPLES["y"] > 0)
    samples["dead"] = samples["dead"].astype(int)
    mediators = MEDIATORS.assign(m6=(MEDIATORS["m6"] > 0) * 1.0)
    roles = {"family": "cox", "outcome": ("time", "dead")}
    expected = from_tables(samples, changed(mediators, "m2", np.nan), **roles)
    given = samples, changed(mediators, "m2", 0)
    if in_one_file:
        samples.join(given[1]).to_csv(tmp_path / "all.csv")
        given = tmp_path / "all.csv", "m*"
    study = from_tables(*given, **roles, missing_values=[0])
    np.testing.assert_array_equal(study.event, expected.event)
    np.testing.assert_allclose(study.mediators, expected.mediators)


@pytest.mark.parametrize(
    ("column", "values", "code"),
    [("age", [0, 5, 20], 0), ("age", [20, 99, 101], 99), ("site", ["ND", "NY", "OH"], "ND")],
)
def test_a_code_that_could_be_a_value_must_be_placed(column, values, code, tmp_path):
    samples = SAMPLES.assign(**{column: np.resize(values, 40)}).rename_axis("id")
    samples.to_csv(tmp_path / "s.csv")
    given = tmp_path / "s.csv", changed(MEDIATORS, "m2", code)
    with pytest.raises(jaxmed.InputError, match=f"real value of '{column}'.*mediators={code}"):
        from_tables(*given, missing_values=[code])
    expected = from_tables(samples, changed(MEDIATORS, "m2", np.nan))
    for placed in ({"mediators": code}, [f"mediators={code}"]):
        assert_same_study(from_tables(*given, missing_values=placed), expected)
    both = from_tables(*given, missing_values={"m2": [code], column.upper(): code})
    assert both.n_samples == (samples[column] != code).sum()


def test_a_code_for_no_column_is_refused():
    with pytest.raises(jaxmed.InputError, match="Did you mean 'age'"):
        from_tables(SAMPLES, MEDIATORS, missing_values={"agee": -9})


def test_a_code_spares_the_annotation():
    places = pd.DataFrame({"group": [0, 0, 0, 1, 1, 1]}, MEDIATORS.columns)
    study = from_tables(SAMPLES, MEDIATORS, annotation=places, groups="group", missing_values=0)
    assert len(study.groups.names) == 2


@pytest.mark.parametrize("code", [-999, -9, 9999, 99.9, -99])
@pytest.mark.parametrize("column", ["m2", "x", "y"])
def test_an_undeclared_sentinel_is_refused_and_both_remedies_work(code, column):
    def given(value):
        frames = SAMPLES, MEDIATORS
        return [changed(one, column, value) if column in one else one for one in frames]

    with pytest.raises(jaxmed.InputError, match=f"004.*'{column}'.* is {code}, far outside"):
        from_tables(*given(code))
    assert_same_study(from_tables(*given(code), missing_values=[code]), from_tables(*given(np.nan)))
    real = from_tables(*given(code), real_values=[code])
    assert code in np.column_stack([real.mediators, real.exposure, real.outcome])


def test_sentinels_in_float32_among_others_and_below_a_positive_scale():
    with pytest.raises(jaxmed.InputError, match=r"is 99\.9,"):
        from_tables(SAMPLES, changed(MEDIATORS, "m2", 99.9).astype(np.float32))
    two = changed(changed(MEDIATORS, "m2", -999), "m2", -9, 7)
    with pytest.raises(jaxmed.InputError, match="is -9,"):
        from_tables(SAMPLES, two, missing_values=-999)
    with pytest.raises(jaxmed.InputError, match="is -1,"):
        from_tables(changed(SAMPLES, "age", -1), MEDIATORS)


@pytest.mark.parametrize("levels", [[-1, 0, 1], range(-1, 9), range(1, 10), [0, 99], [90, 97, 99]])
def test_scales_that_end_in_a_sentinel_pass(levels):
    assert from_tables(SAMPLES.assign(age=np.resize(levels, 40)), MEDIATORS).n_samples == 40


@pytest.mark.parametrize("seed", range(5))
def test_outliers_of_counts_pass_and_a_sentinel_among_them_does_not(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(np.exp(rng.normal(-1, 2, 3000) + rng.normal(0, 2, (60, 3000))))
    assert np.isin(counts.max(axis=0), (9, 99)).sum() > 20
    jaxmed.prepare(**arrays() | {"mediators": counts})
    counts[5, 7] = -9
    with pytest.raises(jaxmed.InputError, match="'m8' is -9"):
        jaxmed.prepare(**arrays() | {"mediators": counts})


@needs_real_data
@pytest.mark.parametrize("path", sorted(REAL_DATA.glob("*/[mps]*.csv.gz")), ids=str)
def test_every_column_of_the_real_data_passes(path):
    numbers = pd.read_csv(path).select_dtypes("number").filter(regex="^(?!id$)")
    noise = arrays(n=len(numbers))
    jaxmed.prepare(**noise | {"mediators": numbers.to_numpy(float)})
    for name in numbers if numbers.shape[1] < 30 else ():
        jaxmed.prepare(**noise | {"covariates": numbers[name].fillna(numbers[name].median())})


@pytest.mark.parametrize(
    ("name", "codes"),
    [("chip_code", 203219670000 + np.array([28, 51, 133, 7])), ("Plate", [1, 2, 3, 4])],
)
@pytest.mark.parametrize("covariates", ["age,{}", "age + {}"])
def test_barcodes_and_batch_numbers_are_categories(name, codes, covariates):
    samples = SAMPLES.assign(**{name: np.resize(codes, 40)})
    assert (
        from_tables(samples, MEDIATORS, covariates=covariates.format(name)).covariates.shape[1] == 4
    )
    assert from_tables(samples, MEDIATORS, covariates=f"I({name})").covariates.shape[1] == 1


@pytest.mark.parametrize("amounts", [[150_000, 250_000, 400_000], 1_400_000 + 997 * np.arange(40)])
def test_large_amounts_stay_numbers(amounts):
    samples = SAMPLES.assign(age=np.resize(amounts, 40))
    assert from_tables(samples, MEDIATORS, covariates="age").covariates.shape[1] == 1


@pytest.mark.parametrize("choice", [None, "*"])
def test_bookkeeping_columns_are_no_mediators(choice):
    order = np.random.default_rng(0).permutation(40) + 1
    extra = {"FID": 700 + order // 2, "plate": order % 3, "run_order": order, "pos": order[::-1]}
    mediators = MEDIATORS.assign(**extra, PLAT=MEDIATORS["m1"] ** 2, likert=order % 5)
    given = (SAMPLES.join(mediators), choice) if choice else (SAMPLES, mediators)
    study = from_tables(*given)
    assert study.exclusions.index.tolist() == [*MEDIATORS, "PLAT", "likert"]
    assert noted(study, "'FID'", "'run_order'")


def test_unicode_spellings_of_a_level_are_one_level():
    spelt = changed(changed(SAMPLES, "site", "Ko\u0308ln", 0), "site", "Lund\u200b", 1)
    assert_same_study(from_tables(spelt, MEDIATORS), from_tables(SAMPLES, MEDIATORS))


@pytest.mark.parametrize("words", [("no", "yes"), ("N", "Y"), ("FALSE", "TRUE"), ("neg", "Pos")])
def test_a_mediator_of_yes_and_no_is_one_of_ones_and_zeros(words, tmp_path):
    answers = changed(MEDIATORS.assign(m1=(MEDIATORS["m1"] > 0) * 1.0), "m1", np.nan)
    answers.assign(m1=answers["m1"].map(dict(enumerate(words)))).to_csv(tmp_path / "m.csv")
    assert_same_study(from_tables(SAMPLES, tmp_path / "m.csv"), from_tables(SAMPLES, answers))


def test_other_categories_among_the_mediators_must_be_coded_or_excluded():
    mediators = MEDIATORS.assign(sleep=np.resize(["poor", "good"], 40), site=SAMPLES["site"])
    with pytest.raises(jaxmed.InputError, match=r"'sleep'.*exclude='sleep'"):
        from_tables(SAMPLES, mediators)
    assert_same_study(
        from_tables(SAMPLES, mediators, exclude="sleep"), from_tables(SAMPLES, MEDIATORS)
    )


@pytest.mark.parametrize(
    "recode",
    [
        lambda y: y.round(1),
        np.round,
        np.exp,
        lambda y: -y.argsort().argsort() / 7,
        lambda y: (y > 0) * 1.0,
        lambda y: np.where(np.arange(len(y)) % 9, y.round(1), np.nan),
    ],
)
@pytest.mark.parametrize("role", ["outcome", "exposure"])
def test_a_recoded_variable_is_no_mediator(recode, role):
    arguments = arrays(n=100)
    arguments["mediators"][:, 0] = recode(arguments[role])
    arguments["mediators"][:, 1] = arguments[role] + 0.05 * arguments["mediators"][:, 1]
    reasons = jaxmed.prepare(**arguments).exclusions
    assert f"copy of the {role}" in reasons["m1"] and (reasons[1:] == "").all()


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%Y-%m-%d", "%m/%d/%Y", "%d-%b-%y", "%d %B %Y", None])
def test_dates_are_days_or_batches_and_no_mediators(form):
    days = 18290 + np.random.default_rng(0).permutation(40)

    def written(days):
        dates = pd.to_datetime(days, unit="D")
        return dates.strftime(form) if form else dates

    mediators = MEDIATORS.assign(drawn=written(days), run=written(days % 3))
    study = from_tables(SAMPLES.assign(age=written(days)), mediators)
    assert_same_study(study, from_tables(SAMPLES.assign(age=days), MEDIATORS))
    batches = from_tables(SAMPLES.assign(age=written(days % 4)), MEDIATORS, covariates="age")
    assert batches.covariates.shape[1] == 3


def test_dates_that_read_two_ways_are_refused():
    dates = [f"{1 + k % 12:02d}/{1 + k // 12:02d}/2020" for k in range(40)]
    with pytest.raises(jaxmed.InputError, match="day or the month first"):
        from_tables(SAMPLES.assign(age=dates), MEDIATORS)
