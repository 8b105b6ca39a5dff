import csv
import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxmed
from tests.support import REFERENCE

AWKWARD_NAMES = ["NA", "007", "=x", "'quoted", "1,2-x", 'a "b"\r\nc', " @é ", "-1", ""]


def example(names=AWKWARD_NAMES, numbers=(0.1 + 0.2, np.nan, -np.inf, 5e-324)):
    p = len(names)
    return jaxmed.Result(
        method="example",
        effects=pd.DataFrame(
            {"estimate": [1 / 3, np.nan], "lower": -np.inf, "upper": np.inf},
            pd.Index(["indirect", "proportion_mediated"], name="effect"),
        ),
        p_value=1e-300,
        p_value_is_bound=True,
        mediators=pd.DataFrame(
            {
                "contribution": np.resize(numbers, p),
                "selected": np.arange(p) % 2 == 0,
                "excluded": np.resize(["", "=constant"], p),
            },
            pd.Index(names, name="mediator"),
        ),
        diagnostics=pd.DataFrame(
            {
                "size": np.array([3, 4], np.int32),
                "penalty": np.array([0.1, 0.7], np.float32),
                "count": pd.array([2**62 + 1, None], "Int64"),
                "state": pd.Categorical(["b", None], ["b", "a"], ordered=True),
                "label": ["", np.nan],
            }
        ),
        tables={
            "by/chain": pd.DataFrame(
                {0: [1.5, 2.5]},
                pd.MultiIndex.from_tuples([(0, "a"), (1, "a")], names=["chain", None]),
            ),
            "empty": pd.DataFrame({"value": np.array([], float)}),
        },
        warnings=("Not converged.",),
        notes=("Dropped ‰.",),
        study={"exposure": "x", "outcome": "y", "covariates": [], "n_samples": 9, "n_mediators": p},
        settings={"seed": 2**63, "gamma": np.inf, "priors": {"scale": None}},
        versions={"jaxmed": "0.1.0"},
    )


def assert_same_result(result, expected):
    for field in fields(jaxmed.Result):
        value, wanted = getattr(result, field.name), getattr(expected, field.name)
        if isinstance(wanted, pd.DataFrame):
            pd.testing.assert_frame_equal(value, wanted, check_exact=True)
        elif field.name == "tables":
            assert list(value) == list(wanted)
            for name, table in wanted.items():
                pd.testing.assert_frame_equal(value[name], table, check_exact=True)
        else:
            assert value == wanted


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.text() | st.sampled_from(AWKWARD_NAMES), min_size=1, max_size=8, unique=True),
    st.lists(st.floats(), min_size=1, max_size=8),
)
@pytest.mark.slow
def test_any_result_comes_back_exactly(tmp_path_factory, names, numbers):
    result, folder = example(names, numbers), tmp_path_factory.mktemp("result") / "new" / "folder"
    result.save(folder)
    assert_same_result(jaxmed.load(folder), result)


def test_version_1_still_opens():
    """Every later release must read this folder. Never write it again."""
    result = jaxmed.load(REFERENCE / "saved-result-v1")
    # Text columns have the type of the pandas that saved them, so only values are compared.
    assert result.mediators.index.tolist() == AWKWARD_NAMES
    np.testing.assert_array_equal(
        result.mediators["contribution"], example().mediators["contribution"]
    )
    assert_same_result(
        replace(result, mediators=None, effects=None, diagnostics=None, tables={}),
        replace(example(), mediators=None, effects=None, diagnostics=None, tables={}),
    )
    assert result.effects.loc["indirect"].tolist() == [1 / 3, -np.inf, np.inf]
    assert result.diagnostics["count"][0] == 2**62 + 1
    assert result.tables["by/chain"].loc[(1, "a"), 0] == 2.5


def test_files_are_plain_and_hold_no_formula(tmp_path):
    example().save(tmp_path)
    with (tmp_path / "mediators.csv").open(encoding="utf-8-sig", newline="") as file:
        names = [row["mediator"] for row in csv.DictReader(file)]
    assert names[:5] == ["NA", "007", "'=x", "''quoted", "1,2-x"]
    assert not any(name.lstrip().startswith(tuple("=+-@")) for name in names)
    json.loads((tmp_path / "result.json").read_bytes(), parse_constant=pytest.fail)


def test_overwriting_is_asked_for_and_touches_only_our_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    example().save(tmp_path)
    second = replace(example(["a"]), tables={})
    with pytest.raises(jaxmed.InputError, match="overwrite"):
        second.save(tmp_path)
    second.save(tmp_path, overwrite=True)
    assert_same_result(jaxmed.load(tmp_path), second)
    assert {path.stem for path in tmp_path.iterdir()} == {
        "notes",
        "effects",
        "mediators",
        "diagnostics",
        "result",
    }


@pytest.mark.parametrize("name", ["mediators.csv", "result.json", "table_empty.csv"])
@pytest.mark.parametrize("after_a_result", [False, True])
def test_the_users_file_is_never_replaced(name, after_a_result, tmp_path):
    if after_a_result:
        example().save(tmp_path)
    (tmp_path / name).write_text("[1]")
    before = contents(tmp_path)
    with pytest.raises(jaxmed.InputError, match=name):
        example().save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("step", "call", "exists"),
    [
        ("write_bytes", 2, False),
        ("write_bytes", 2, True),
        ("replace", 2, True),
        ("replace", 6, True),
    ],
)
def test_a_failed_save_changes_nothing(error, step, call, exists, tmp_path, monkeypatch):
    if exists:
        example().save(tmp_path / "out")
    before, original, calls = contents(tmp_path), getattr(Path, step), iter(range(100))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(Path, step, failing)
    with pytest.raises((jaxmed.InputError, KeyboardInterrupt)):
        example(["a"]).save(tmp_path / "out", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("result.json", b'"format_version": 1', b'"format_version": 7', "format version 7"),
        ("result.json", b'"notes"', b'"other"', "damaged"),
        ("result.json", b"{", b"", "not a saved jaxmed result"),
        ("effects.csv", b"0.3333333333333333", b"0.33", "changed after it was saved"),
    ],
)
def test_a_changed_folder_is_refused(name, old, new, message, tmp_path):
    example().save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.load(tmp_path)
