"""Files as R, Stata, SPSS, SAS, Excel, GEO and instruments write them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import jaxmed
from tests.studies import assert_same_study, from_tables, noted, tables
from tests.support import REFERENCE

SAMPLES, MEDIATORS = tables()
R = REFERENCE / "rds"
LEVELS = ["never", "former", "light", "heavy"]
ROLES = {"exposure": "smoking", "outcome": "y", "covariates": "age,bmi"}


@pytest.fixture(scope="module")
def clean():
    return from_tables(SAMPLES, MEDIATORS)


@pytest.mark.parametrize(
    ("samples", "mediators"),
    [
        ("labelled.rds", "assay.rds"),
        ("both.RData::people", "both.RData::assay"),
        ("one.rda", "assay.rds"),
        ("labelled.sav", "assay.rds"),
        ("labelled.dta", "assay.rds"),
    ],
)
def test_labels_missing_codes_long_integers_and_repeated_names(samples, mediators):
    plain = pd.read_csv(R / "classes.csv", index_col="id")
    plain["smoking"] = pd.Categorical.from_codes(plain["smoking"] - 1, LEVELS)
    plain["bmi"] -= 25
    assay = plain[["reads", "a1", "b", "a2"]].set_axis(["reads", "A", "B", "A"], axis=1)
    study = from_tables(R / samples, R / mediators, **ROLES)
    assert_same_study(study, from_tables(plain, assay, **ROLES))
    assert [one.name for one in study.exposures] == [f"smoking[{level}]" for level in LEVELS[1:]]
    assert study.n_samples == 37 and study.n_mediators == 4


def test_a_labelled_column_can_be_named_by_its_codes_or_used_as_numbers():
    given = R / "labelled.rds", R / "assay.rds"
    assert noted(from_tables(*given, **ROLES, reference=2), "reference level 'former'")
    assert len(from_tables(*given, **ROLES, contrast=(1, 2)).exposures) == 1
    as_outcome = from_tables(*given, exposure="y", outcome="smoking", covariates=None)
    assert set(as_outcome.outcome) == {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("name", "message"),
    [("unknown_class.rds", "'y'.*R class 'packed'"), ("both.RData", "'people', 'assay'.*::name")],
)
def test_what_an_r_file_leaves_unclear_is_refused(name, message):
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(R / name, R / "assay.rds", **ROLES)


def in_zip(content, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("study/table.csv", content)
        archive.writestr("__MACOSX/study/._table.csv", "resource fork")


def in_blocks(content):
    return b"".join(gzip.compress(content[at : at + 500]) for at in range(0, len(content), 500))


def as_text(compress):
    return lambda frame, path: path.write_bytes(compress(frame.to_csv(index=False).encode()))


WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "xpt": pyreadstat.write_xport,
    "feather": pd.DataFrame.to_feather,
    "csv.bz2": as_text(bz2.compress),
    "csv.xz": as_text(lzma.compress),
    "csv.bgz": as_text(in_blocks),
    "unpacked by a browser.csv.gz": as_text(bytes),
    "text.xls": as_text(bytes),
    "zip": lambda frame, path: in_zip(frame.to_csv(index=False), path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_formats(suffix, clean, tmp_path):
    paths = tmp_path / f"s.{suffix}", tmp_path / f"m.{suffix}"
    for frame, path in zip((SAMPLES, MEDIATORS[::-1]), paths, strict=True):
        WRITERS[suffix](frame.reset_index(), path)
    assert_same_study(from_tables(*paths), clean)


def test_an_old_workbook_and_an_archive_of_both_tables(clean, tmp_path):
    assert_same_study(from_tables(REFERENCE / "book.xls", f"{REFERENCE}/book.xls::assay"), clean)
    path = tmp_path / "study.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("s.csv", SAMPLES.to_csv())
        archive.writestr("m.csv", MEDIATORS.to_csv())
    assert_same_study(from_tables(f"{path}::s.csv", f"{path}::m.csv"), clean)
    with pytest.raises(jaxmed.InputError, match=r"'s\.csv', 'm\.csv'"):
        from_tables(path, MEDIATORS)


def test_a_hidden_sheet_is_passed_over(clean, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        SAMPLES.assign(y=0.0).to_excel(book, sheet_name="draft")
        SAMPLES.to_excel(book, sheet_name="final")
        book.sheets["draft"].sheet_state = "hidden"
    assert_same_study(from_tables(tmp_path / "book.xlsx", MEDIATORS), clean)


def test_a_stray_cell_far_below_a_table(clean, tmp_path):
    for width, path in ((6, tmp_path / "narrow.xlsx"), (300, tmp_path / "wide.xlsx")):
        tables(p=width)[1].to_excel(path)
        book = openpyxl.load_workbook(path)
        book.active["A1048576"] = " "
        book.save(path)
    assert_same_study(from_tables(SAMPLES, tmp_path / "narrow.xlsx"), clean)
    with pytest.raises(jaxmed.InputError, match="down to A1048576"):
        from_tables(SAMPLES, tmp_path / "wide.xlsx")


def test_a_series_matrix_holds_a_whole_study(clean, tmp_path):
    def line(key, cells):
        return "\t".join([key, *(f'"{cell}"' for cell in cells)]) + "\n"

    ids = [f"GSM{number}" for number in SAMPLES.index]
    traits = [[f"{key}: {value}" for key, value in row.items()] for _, row in SAMPLES.iterrows()]
    traits[5].reverse()
    text = line("!Series_title", ["A study"]) + "\n" + line("!Sample_geo_accession", ids)
    text += "".join(line("!Sample_characteristics_ch1", row) for row in zip(*traits, strict=True))
    table = MEDIATORS.set_axis(ids).T.rename_axis("ID_REF").to_csv(sep="\t", quoting=2)
    text += f"!series_matrix_table_begin\n{table}!series_matrix_table_end\n"
    path = tmp_path / "GSE1_series_matrix.txt.gz"
    path.write_bytes(gzip.compress(text.encode()))
    assert_same_study(from_tables(path, None), clean)
    assert_same_study(from_tables(SAMPLES.set_axis(ids)[::-1], path, mediators_in="rows"), clean)


@pytest.mark.parametrize(
    "titles",
    [("{}", "Detection Pval"), ("{}.AVG_Beta", "{}.Detection Pval"), ("{}", "{}_detection_p")],
)
def test_detection_p_values_are_no_samples(titles, clean, tmp_path):
    columns = [
        column.rename(title.format(id_))
        for id_, values in MEDIATORS.iterrows()
        for title, column in zip(titles, (values, values.abs() / 1000), strict=True)
    ]
    pd.concat(columns, axis=1).rename_axis("TargetID").to_csv(tmp_path / "m.txt", sep="\t")
    assert_same_study(from_tables(SAMPLES, tmp_path / "m.txt"), clean)
    jaxmed.convert(tmp_path / "m.txt", tmp_path / "m.jaxmed")
    np.testing.assert_allclose(
        from_tables(SAMPLES, tmp_path / "m.jaxmed").mediators, MEDIATORS, 1e-6
    )


LONG = MEDIATORS.melt(ignore_index=False, var_name="analyte").reset_index()


@pytest.mark.parametrize("order", [["id", "analyte", "value"], ["analyte", "id", "value"]])
@pytest.mark.parametrize("id_name", ["id", "tube"])
def test_a_long_table_of_three_columns_needs_no_option(order, id_name, tmp_path):
    shuffled = LONG.drop(index=45).sample(frac=1, random_state=0)
    shuffled[order].rename(columns={"id": id_name}).to_csv(tmp_path / "m.csv", index=False)
    expected = from_tables(SAMPLES, MEDIATORS.mask(LONG["value"][45] == MEDIATORS))
    assert_same_study(from_tables(SAMPLES, tmp_path / "m.csv"), expected)


def test_a_long_table_with_more_columns(clean):
    assert_same_study(from_tables(SAMPLES, LONG.assign(unit="mg/l")), clean)
    more = LONG.assign(lod=np.arange(len(LONG)) / 7)
    with pytest.raises(jaxmed.InputError, match="long="):
        from_tables(SAMPLES, more)
    assert_same_study(from_tables(SAMPLES, more, long="analyte,value"), clean)
    assert_same_study(from_tables(more.join(SAMPLES, on="id"), None, long="analyte,value"), clean)
    with pytest.raises(jaxmed.InputError, match="second value of 'm1' for '001'"):
        from_tables(SAMPLES, pd.concat([LONG, LONG[:1]]))
