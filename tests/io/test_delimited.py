import csv
import gzip
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxmed
from jaxmed._io import delimited
from jaxmed._io.layout import ReadOptions
from jaxmed._runtime import memory
from tests.studies import assert_same_study, from_tables, noted, tables

SAMPLES, MEDIATORS = tables()
MEDIATORS = MEDIATORS.set_axis(["a-3", "1,2-x", "G&S", "é", "=b", "m6"], axis=1)
MEDIATORS.iloc[[7, 30], [1, 5]] = np.nan


@pytest.fixture(params=["in one block", "streamed"])
def blocks(request, monkeypatch):
    """Small blocks send a small file the way that a large one goes."""
    if request.param == "streamed":
        monkeypatch.setattr(delimited, "PREVIEW_CHARACTERS", 120)
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)


def text(frame, **options):
    return frame.to_csv(lineterminator="\n", **options)


def edited(edit, **options):
    return lambda frame: edit(text(frame, **options))


FORMS = {
    "plain": text,
    "tabs": lambda f: text(f, sep="\t"),
    "spaces": lambda f: text(f, sep=" ", na_rep="NA"),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "all quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "R write.csv": lambda f: text(f, index_label="", na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "R write.table": lambda f: text(f, sep="\t", index_label=False, na_rep="NA"),
    "row numbers": lambda f: text(f.reset_index()),
    "dots": lambda f: text(f, na_rep="."),
    "NaN": lambda f: text(f, na_rep="NaN"),
    "byte-order mark": lambda f: text(f).encode("utf-8-sig"),
    "Windows-1252": lambda f: text(f).encode("cp1252"),
    "UTF-16": lambda f: text(f, sep="\t").encode("utf-16"),
    "Windows line ends": edited(lambda t: t.replace("\n", "\r\n")),
    "Mac line ends": edited(lambda t: t.replace("\n", "\r")),
    "no last line end": edited(str.rstrip),
    "title rows": edited(lambda t: "Cohort 3, final\n\n" + t),
    "padded title rows": edited(lambda t: "Cohort 3;;;;\n;;;;\n" + t, sep=";"),
    "empty rows": edited(lambda t: t.replace("\n", "\n\n,,,,\n", 9) + " \n,,,,,,\n"),
    "empty columns": edited(lambda t: re.sub(r"(?m)^(.+)$", r",\1,,", t)),
    "stray spaces": edited(lambda t: t.replace("\t", " \t "), sep="\t"),
    "typographic minus": edited(lambda t: t.replace(",-", ",\N{MINUS SIGN}")),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layout", ["columns", "rows", "one table"])
def test_files_as_people_save_them(form, layout, tmp_path, blocks):
    if layout == "one table":
        samples, mediators = SAMPLES.join(MEDIATORS), "a-3:m6"
    else:
        frame = MEDIATORS[::-1] if layout == "columns" else MEDIATORS[::-1].T.rename_axis("probe")
        samples, mediators = SAMPLES, write(tmp_path / "m.csv", FORMS[form](frame))
    study = from_tables(write(tmp_path / "s.csv", FORMS[form](samples)), mediators)
    assert_same_study(study, from_tables(SAMPLES, MEDIATORS))
    assert not noted(study, "no match")
    assert study.sample_ids[6] == "007"
    assert study.covariate_names[-1] == "site[São Paulo]"


def test_column_names_in_another_case_and_gzip(tmp_path):
    content = text(SAMPLES.rename(columns=lambda name: f" {name.upper()} "))
    path = write(tmp_path / "s.CSV.GZ", gzip.compress(content.encode()))
    assert_same_study(from_tables(str(path), MEDIATORS), from_tables(SAMPLES, MEDIATORS))


def test_plain_blocks_take_the_fast_path(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PREVIEW_CHARACTERS", 1)
    parsed, parse = [], delimited._parse_block
    monkeypatch.setattr(delimited, "_parse_block", lambda *a: parsed.append(parse(*a)))
    for form in ("plain", "decimal commas", "R write.table", "R write.csv", "row numbers"):
        content = FORMS[form](MEDIATORS).replace('"NA"', "NA")
        delimited.read_delimited(write(tmp_path / "m.csv", content), None, ReadOptions())
    assert len(parsed) == 5 and None not in parsed


def test_a_line_break_in_a_cell_may_cross_blocks(tmp_path, blocks):
    samples = SAMPLES.assign(remark="first line\nsecond line")
    study = from_tables(write(tmp_path / "s.csv", text(samples)), MEDIATORS)
    assert_same_study(study, from_tables(SAMPLES, MEDIATORS))


def with_cell(cell, **options):
    mediators = MEDIATORS.astype(object)
    mediators.iloc[19, 2] = "CELL"
    return text(mediators, **options).replace("CELL", cell)


def test_declared_missing_cells(tmp_path, blocks):
    study = from_tables(
        SAMPLES, write(tmp_path / "m.csv", with_cell("<LOD")), missing_values="<LOD"
    )
    assert noted(study, "Imputed 5 missing cells")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("<LOD"), r"m.csv, row 20 \('020'\), column 'G&S': '<LOD' is not a number"),
        (with_cell("1_000"), "'1_000' is not a number"),
        (with_cell("1,234", sep="\t"), "'1,234' is not a number.*decimal"),
        (with_cell("inf"), "'G&S' is infinite.*020"),
        (with_cell("1,5"), "Line 21 .* 8 cells"),
        (with_cell("1,5").replace(",,", ",").replace("008,", "008,,"), "Line 21 "),
        (with_cell('"1.5'), "quotation mark"),
        (text(MEDIATORS)[:-20], "Line 41 .* cut short"),
        (text(MEDIATORS.abs() + 1, sep=";", float_format="%.3f"), "thousands separator"),
        (text(MEDIATORS, header=False, index=False), "no header"),
        (text(MEDIATORS[:0]), "no rows"),
        (text(MEDIATORS).encode("utf-16-le"), "encoding"),
        ("", "empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_unclear_files_are_refused(content, message, tmp_path, blocks):
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(SAMPLES, write(tmp_path / "m.csv", content))


def test_options_settle_what_is_unclear(tmp_path):
    mediators = (MEDIATORS.abs() + 1).round(3).rename(columns={"é": "ж"})
    content = text(mediators, sep=";", decimal=",", float_format="%.3f").encode("cp1251")
    study = from_tables(SAMPLES, write(tmp_path / "m.csv", content), decimal=",", encoding="cp1251")
    assert_same_study(study, from_tables(SAMPLES, mediators))


def test_a_point_among_decimal_commas_is_not_guessed(tmp_path, blocks):
    content = text(MEDIATORS, sep=";", decimal=",").rsplit(";", 1)[0] + ";1.234\n"
    with pytest.raises(jaxmed.InputError, match=r"row 40.*'1\.234' is not a number"):
        from_tables(SAMPLES, write(tmp_path / "m.csv", content))


def test_a_file_that_cannot_fit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    path = write(
        tmp_path / "m.csv", "id" + ",a" * 100 + "\n" + ("s1" + ",1.5" * 100 + "\n") * 50_000
    )
    with path.open("ab") as file:
        file.truncate(11 * 10**9)
    monkeypatch.setattr(memory, "available_memory", lambda: 4e9)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5e9))
    with pytest.raises(jaxmed.InputError, match=r"need 2\d\.\d GB.*neither the memory nor"):
        delimited.read_delimited(path, None, ReadOptions())


NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=8).map(
    lambda name: f"m{name}".strip()
)


@settings(
    max_examples=150, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.data(),
    st.lists(NAMES, min_size=1, max_size=6, unique=True),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ",")]),
    st.sampled_from(["", "NA", "NaN", "."]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
@pytest.mark.slow
def test_any_table_comes_back_exactly(
    tmp_path, blocks, data, names, marks, missing, end, encoding, transpose
):
    values = data.draw(arrays(np.float64, (12, len(names)), elements=st.floats()))
    values[0, 0] = 0.25  # settles the decimal mark
    frame = pd.DataFrame(values, [f"{number:03d}" for number in range(12)], names)
    frame = frame.T if transpose else frame
    content = frame.to_csv(
        sep=marks[0], decimal=marks[1], na_rep=missing, lineterminator=end, index_label="id"
    )
    table = delimited.read_delimited(
        write(tmp_path / "m.csv", content.encode(encoding)), None, ReadOptions()
    )
    assert table.names == ["id", *frame.columns]
    assert table.column(0).tolist() == frame.index.tolist()
    np.testing.assert_array_equal(table.numbers(range(1, len(table.names))), frame)
