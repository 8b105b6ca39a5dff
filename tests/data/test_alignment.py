import re

import numpy as np
import pandas as pd
import pytest

import jaxmed
from tests.studies import ROLES, assert_same_study, from_tables, noted, tables

SAMPLES, MEDIATORS = tables()


@pytest.fixture(scope="module")
def clean():
    return from_tables(SAMPLES, MEDIATORS)


def shuffled(frame, seed=1):
    return frame.sample(frac=1, random_state=seed)


def numbered(frame, start=1, name="id"):
    return frame.set_axis(pd.Index(start + np.arange(len(frame)), name=name))


PAIRS = {
    "indexes": lambda s, m: (shuffled(s, 2), shuffled(m)),
    "columns": lambda s, m: (s.reset_index(), shuffled(m).reset_index()),
    "differently named": lambda s, m: (
        s.reset_index(names="tube"),
        shuffled(m).reset_index(names="Sample_Name"),
    ),
    "id last": lambda s, m: (
        s.reset_index().iloc[:, ::-1],
        shuffled(m).reset_index().iloc[:, ::-1],
    ),
    "transposed": lambda s, m: (s, shuffled(m).T),
    "transposed and annotated": lambda s, m: (s, shuffled(m).T.reset_index().assign(chr="X")),
    "integers": lambda s, m: (numbered(s).reset_index(), shuffled(numbered(m)).reset_index()),
    "integers, transposed": lambda s, m: (numbered(s), shuffled(numbered(m)).T),
    "integers of another name": lambda s, m: (
        numbered(s, name="tube").reset_index(),
        shuffled(numbered(m, name="tube")).reset_index(),
    ),
    "integers and floats": lambda s, m: (numbered(s), shuffled(numbered(m, 1.0))),
    "unnamed integers": lambda s, m: (numbered(s, 500, None), shuffled(numbered(m, 500, None))),
    "id column and unnamed index": lambda s, m: (
        numbered(s).reset_index(),
        shuffled(numbered(m, name=None)),
    ),
    "row numbers beside the ids": lambda s, m: (
        numbered(s.reset_index(), name="").reset_index(),
        numbered(shuffled(m).reset_index(), name="").reset_index(),
    ),
    "stacked frames": lambda s, m: (s.set_axis([*range(20)] * 2), m.set_axis([*range(20)] * 2)),
    "integers saved as floats": lambda s, m: (
        numbered(s),
        shuffled(numbered(m, 1.0)).reset_index().astype({"id": str}),
    ),
    "no ids": lambda s, m: (s.reset_index(drop=True), m.reset_index(drop=True)),
    "an array follows data": lambda s, m: (shuffled(s), shuffled(m).to_numpy()),
}


@pytest.mark.parametrize("form", PAIRS)
def test_samples_are_matched(form, clean):
    assert_same_study(from_tables(*PAIRS[form](SAMPLES, MEDIATORS)), clean)


def test_series_are_matched_by_their_index(clean):
    study = jaxmed.prepare(
        exposure=shuffled(SAMPLES["x"], 1),
        outcome=shuffled(SAMPLES["y"], 2),
        covariates=shuffled(SAMPLES[["age", "site"]], 3),
        mediators=shuffled(MEDIATORS, 4),
    )
    assert_same_study(study, clean)
    assert study.sample_ids.tolist() == SAMPLES.index.tolist()


def test_arrays_follow_data_even_if_no_column_of_it_is_named(clean):
    values = {"exposure": SAMPLES["x"].to_numpy(), "outcome": SAMPLES["y"].to_numpy()}
    study = jaxmed.prepare(data=SAMPLES, mediators=shuffled(MEDIATORS), **values)
    np.testing.assert_array_equal(study.mediators, clean.mediators)
    np.testing.assert_array_equal(study.outcome, clean.outcome)


def test_a_filtered_frame_finds_its_rows():
    samples, mediators = (frame.reset_index(drop=True) for frame in tables())
    older = samples["age"] > 40
    study = from_tables(samples[older], mediators)
    np.testing.assert_array_equal(study.mediators, mediators[older])
    study = from_tables(samples[older], mediators[older].reset_index(drop=True))
    np.testing.assert_array_equal(study.mediators, mediators[older])


def test_unmatched_ids_are_counted():
    study = from_tables(SAMPLES.iloc[3:], MEDIATORS.iloc[:-2])
    np.testing.assert_array_equal(study.mediators, MEDIATORS.iloc[3:-2])
    assert noted(study, "3 ids", "'001'") and noted(study, "2 ids", "'040'")


def test_a_second_id_that_repeats_is_noted():
    study = from_tables(SAMPLES.assign(subject_id=np.arange(40) // 2), MEDIATORS)
    assert noted(study, "'subject_id'", "independent")


def test_id_column_settles_two_ways_of_matching(clean):
    samples = SAMPLES.reset_index().assign(sample=[f"s{n}" for n in range(40)])
    mediators = shuffled(MEDIATORS).reset_index().assign(sample=samples["sample"])
    with pytest.raises(jaxmed.InputError, match="two ways"):
        from_tables(samples, mediators)
    assert_same_study(from_tables(samples, mediators, id_column="ID"), clean)


def test_orientation_is_asked_for_when_both_fit(clean):
    samples, mediators = tables(p=40)
    samples, mediators = numbered(samples), numbered(mediators).set_axis(list(range(1, 41)), axis=1)
    with pytest.raises(jaxmed.InputError, match="mediators_in"):
        from_tables(samples, mediators)
    study = from_tables(samples, mediators.T.rename_axis("gene"), mediators_in="rows")
    np.testing.assert_array_equal(study.mediators, mediators)
    assert_same_study(from_tables(SAMPLES, MEDIATORS.to_numpy().T, mediators_in="rows"), clean)


@pytest.mark.parametrize(
    ("samples", "mediators", "message"),
    [
        (SAMPLES.rename(index={"002": "001"}), MEDIATORS, "repeated.*'001'.*clusters"),
        (SAMPLES, MEDIATORS.rename(index={"002": "001"}).T, "repeated.*'001'"),
        (pd.concat([SAMPLES.join(MEDIATORS)] * 2).reset_index(), "m*", "repeated"),
        (SAMPLES, numbered(MEDIATORS, 101), "No sample id is in both.*'001'.*'101'"),
        (
            *(numbered(f, n, "tube").reset_index() for f, n in [(SAMPLES, 1), (MEDIATORS, 99)]),
            "No sample id",
        ),
        (
            numbered(SAMPLES, 20, "kg").reset_index(),
            numbered(MEDIATORS, 25, "m0").reset_index(),
            "may not be",
        ),
        (shuffled(numbered(SAMPLES, 0)), numbered(MEDIATORS, 0, None), "different orders"),
        (SAMPLES.rename(index={"002": ""}), MEDIATORS, "Row 2 has no sample id"),
        (SAMPLES.join(MEDIATORS).rename(index={"040": "Total"}), "m*", "summary"),
        (SAMPLES, MEDIATORS.to_numpy().T, "40 rows.*6.*mediators_in"),
        (numbered(SAMPLES, 0, None), numbered(MEDIATORS, 0, None)[:-1], "40 rows.*39"),
        (shuffled(numbered(SAMPLES, 0, None)), numbered(MEDIATORS, 0, None), "different orders"),
        (shuffled(numbered(SAMPLES)), numbered(MEDIATORS, name=None), "different orders"),
    ],
)
def test_refusals(samples, mediators, message):
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(samples, mediators)


def test_an_array_among_differently_ordered_tables_is_refused():
    with pytest.raises(jaxmed.InputError, match="outcome has no ids"):
        jaxmed.prepare(
            exposure=SAMPLES["x"], outcome=SAMPLES["y"].to_numpy(), mediators=shuffled(MEDIATORS)
        )


@pytest.mark.parametrize(
    "choice",
    [
        "m*",
        "M?",
        "m1:m6",
        "m1:m3, m4,m5:m6",
        "x:m6",
        re.compile(r"m\d"),
        list(MEDIATORS),
        MEDIATORS.columns,
        MEDIATORS.columns.to_numpy(),
    ],
)
def test_mediators_are_chosen_from_one_table(choice, clean):
    assert_same_study(from_tables(SAMPLES.join(MEDIATORS).reset_index(), choice), clean)


@pytest.mark.parametrize(
    ("choice", "message"), [("cg*", "matches"), ("m1:mm6", "Did you mean 'm6'"), (None, "pattern")]
)
def test_a_choice_that_fits_nothing_is_refused(choice, message):
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(SAMPLES.join(MEDIATORS), choice)


def test_a_total_among_the_mediators_is_excluded():
    study = from_tables(SAMPLES, MEDIATORS.assign(Total=MEDIATORS.sum(axis=1)).T)
    assert "total" in study.exclusions["Total"] and study.n_mediators == 6
    assert from_tables(SAMPLES, MEDIATORS.rename(columns={"m6": "Total"})).n_mediators == 6


def test_repeated_mediator_names_are_made_distinct():
    mediators = MEDIATORS.set_axis(["a", "a", "a (1)", "A", "=b", " b "], axis=1)
    for given in (mediators, mediators.T):
        study = jaxmed.prepare(data=SAMPLES, mediators=given, **ROLES)
        assert study.mediator_names.tolist() == ["a (2)", "a (3)", "a (1)", "A", "=b", " b "]
        np.testing.assert_array_equal(study.mediators, MEDIATORS)
        assert noted(study, "repeated mediator name")


def with_ids(frame, name, form, place=0):
    frame = frame.reset_index(drop=True)
    ids = [form(number) for number in range(100, 100 + len(frame))]
    if name is None:
        return frame.set_axis(ids)
    frame.insert(place, name, ids)
    return frame


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("record_id", int), ("sample_id", "X{}".format)),
        (("record_id", int), ("sample_id", "00{}".format)),
        (("mouse_no", int), ("tube", "X{}".format)),
        ((None, int), (None, "X{}".format)),
        (("case", "TCGA-AB-{}".format, 2), ("aliquot", "TCGA.AB.{}".format, 3)),
        (("id", "{} a".format), ("id", "X{}.a".format)),
        (("tube", int, 3), ("tube", int, 6)),
        (("id", "é{}".format), ("id", "e\u0301{}".format)),
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_ids_that_r_or_a_spreadsheet_rewrote_are_matched(first, second, as_file, clean, tmp_path):
    given = [with_ids(SAMPLES, *first), shuffled(with_ids(MEDIATORS, *second))]
    if as_file:
        for place, frame in enumerate(given):
            given[place] = tmp_path / f"{place}.csv"
            frame.to_csv(given[place], index=first[0] is None)
    assert_same_study(from_tables(*given), clean)


def test_rewritten_ids_are_found_in_a_header(clean):
    mediators = shuffled(MEDIATORS).rename(index="X{}".format).T
    study = from_tables(SAMPLES, mediators)
    assert_same_study(study, clean)
    assert noted(study, "40 ids", "'001' and 'X001'")


def test_ids_that_would_merge_are_refused():
    samples = with_ids(SAMPLES, "id", "a-{}".format).replace({"id": {"a-101": "a 100"}})
    with pytest.raises(jaxmed.InputError, match="would match the same id"):
        from_tables(samples, with_ids(MEDIATORS, "id", "a.{}".format))


@pytest.mark.parametrize(
    "ids", [("record", int), (None, int), ("case", "TCGA-{}".format, 2), ("code", "{}0001".format)]
)
def test_tables_with_unrelated_ids_are_paired_by_order_only_on_request(ids, clean):
    samples, mediators = with_ids(SAMPLES, *ids), with_ids(MEDIATORS, "sample_id", "S{}".format)
    with pytest.raises(jaxmed.InputError, match=r"No sample id is in both.*match_by='order'"):
        from_tables(samples, mediators)
    assert_same_study(from_tables(samples, mediators, match_by="order"), clean)


def test_counts_are_not_taken_for_ids():
    counts = (1000 * np.exp(MEDIATORS)).astype(int).reset_index(drop=True)
    np.testing.assert_array_equal(from_tables(SAMPLES, counts).mediators, counts)


def test_losing_many_samples_is_refused_but_a_subsample_is_not():
    mistyped = MEDIATORS.rename(index=lambda id_: id_ + "b" * (int(id_) > 28))
    with pytest.raises(jaxmed.InputError, match=r"Only 28 sample ids.*max_unmatched=0\.3"):
        from_tables(SAMPLES, mistyped)
    assert from_tables(SAMPLES, mistyped, max_unmatched=0.3).n_samples == 28
    assert from_tables(SAMPLES, MEDIATORS[:15]).n_samples == 15
