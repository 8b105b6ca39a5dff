import bz2
import gzip
import lzma
import sys
import zipfile

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
import scipy.sparse

import jaxmed
from jaxmed._io import compressed
from jaxmed._runtime import memory
from tests.studies import assert_same_study, from_tables, noted, tables
from tests.support import REAL_DATA, REFERENCE, needs_real_data

SAMPLES, MEDIATORS = tables()
MEDIATORS.iloc[3, 2] = np.nan
WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
    "rds": lambda frame, path: rdata.write_rds(path, with_python_strings(frame)),
    "tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t"),
}


def with_python_strings(frame):
    """The writers of RDS and h5ad do not take every string type of pandas 3."""
    for name in frame.select_dtypes(exclude="number"):
        levels = pd.Index(sorted(set(frame[name])), dtype=object)
        frame = frame.assign(**{name: pd.Categorical(frame[name], levels)})
    return frame.set_axis(frame.index.astype(object)).set_axis(frame.columns.astype(object), axis=1)


@pytest.fixture(scope="module")
def clean():
    return from_tables(SAMPLES, MEDIATORS)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_file_formats(suffix, transpose, clean, tmp_path):
    paths = tmp_path / f"s.{suffix}", tmp_path / f"m.{suffix}"
    WRITERS[suffix](SAMPLES, paths[0])
    WRITERS[suffix](MEDIATORS[::-1].T if transpose else MEDIATORS[::-1], paths[1])
    assert_same_study(from_tables(*paths), clean)


@pytest.mark.parametrize(
    ("samples", "mediators"),
    [
        ("samples", "counts"),
        ("samples", "levels"),
        ("samples", "no_ids"),
        ("samples_no_ids", "no_ids"),
    ],
)
def test_data_frames_and_matrices_saved_by_r(samples, mediators):
    folder = REFERENCE / "rds"
    roles = {"covariates": "age,site,treated", "reference": "never"}
    counts = pd.read_csv(folder / "counts.csv", index_col=0)
    expected = from_tables(
        folder / "samples.csv", counts if mediators == "counts" else counts / 8, **roles
    )
    study = from_tables(folder / f"{samples}.rds", folder / f"{mediators}.rds", **roles)
    assert study.mediator_names.tolist() == ["a-3", "G&S", "é"] and study.n_samples == 10
    assert_same_study(study, expected)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_stream_is_sized_from_its_beginning(compress, tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "SAMPLE_BYTES", 2**20)
    piece = np.random.default_rng(0).normal(size=2**15).round(4).astype(">f8").tobytes()
    (tmp_path / "m.rds").write_bytes(40 * compress(piece))
    size = compressed.unpacked_size(tmp_path / "m.rds")
    assert size == pytest.approx(40 * len(piece), rel=0.35)


def test_a_workbook_or_rds_file_that_cannot_fit_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "m.rds").open("wb") as file:
        file.truncate(40 * 10**6)
    with zipfile.ZipFile(tmp_path / "m.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(34 * 10**6))
    monkeypatch.setattr(memory, "available_memory", lambda: 1e8)
    for name in ("m.rds", "m.xlsx"):
        with pytest.raises(jaxmed.InputError, match=rf"{name} needs about 0\.2 GB.*0\.1 GB"):
            from_tables(SAMPLES, tmp_path / name)


def test_npy(clean, tmp_path):
    np.save(tmp_path / "m.npy", MEDIATORS.to_numpy())
    study = from_tables(SAMPLES, tmp_path / "m.npy")
    assert_same_study(study, clean)
    assert noted(study, "m.npy", "row order")


def test_sheets(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.Series(["Cohort 3"]).to_excel(book, sheet_name="cover", index=False)
        SAMPLES.to_excel(book, sheet_name="people")
        MEDIATORS.to_excel(book, sheet_name="assay")
    study = from_tables(path, f"{path}::assay")
    assert_same_study(study, clean)
    assert noted(study, "sheet 'people'")
    with pytest.raises(jaxmed.InputError, match="no sheet 'x'"):
        from_tables(path, f"{path}::x")


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_matrix])
def test_anndata(store, clean, tmp_path):
    data = anndata.AnnData(
        store(MEDIATORS.to_numpy()),
        obs=with_python_strings(SAMPLES),
        var=pd.DataFrame(index=MEDIATORS.columns.astype(object)),
        layers={"doubled": 2 * MEDIATORS.to_numpy()},
    )
    path = tmp_path / "study.h5ad"
    data.write_h5ad(path)
    for samples, mediators in [(data, None), (None, data), (path, "m*"), (SAMPLES[::-1], path)]:
        assert_same_study(from_tables(samples, mediators), clean)
    assert_same_study(from_tables(f"{path}::doubled", None), from_tables(SAMPLES, 2 * MEDIATORS))


def test_polars_and_nullable_frames(clean):
    samples, mediators = SAMPLES.reset_index(), MEDIATORS[::-1].reset_index()
    assert_same_study(from_tables(pl.from_pandas(samples), pl.from_pandas(mediators)), clean)
    for backend in ("numpy_nullable", "pyarrow"):
        frames = (frame.convert_dtypes(dtype_backend=backend) for frame in (samples, mediators))
        assert_same_study(from_tables(*frames), clean)


@pytest.mark.parametrize(
    "suffix", ["parquet", "xlsx", "rds", "npy", "h5ad", "csv.gz", "zip", "sav"]
)
def test_a_damaged_file_is_named(suffix, tmp_path):
    (tmp_path / f"m.{suffix}").write_bytes(b"\x1f\x8b not what it says")
    with pytest.raises(jaxmed.InputError, match=f"m.{suffix} cannot be read"):
        from_tables(SAMPLES, tmp_path / f"m.{suffix}")


def test_a_misspelt_file_and_a_missing_library(tmp_path, monkeypatch):
    (tmp_path / "assay.rds").touch()
    with pytest.raises(jaxmed.InputError, match=r"Did you mean 'assay\.rds'"):
        from_tables(SAMPLES, str(tmp_path / "asay.rds"))
    monkeypatch.setitem(sys.modules, "rdata.parser", None)
    with pytest.raises(jaxmed.InputError, match="pip install rdata"):
        from_tables(SAMPLES, tmp_path / "assay.rds")


@needs_real_data
@pytest.mark.parametrize(
    ("name", "exposure", "outcome", "covariates", "n", "p"),
    [
        ("mouse_liver", "b6_dosage", "tmem68", "sex,diet", 192, 8049),
        ("aomic_brain", "sex", "neo_n", "age", 224, 637),
        ("qmdiab", "bmi", "t2d", "age,sex", 310, 1524),
        ("tcga_lusc", "pack_years", "time_years", "sex", 110, 440),
    ],
)
@pytest.mark.slow
def test_real_data_as_it_is_transposed_and_shuffled(
    name, exposure, outcome, covariates, n, p, tmp_path
):
    roles = {"exposure": exposure, "outcome": outcome, "covariates": covariates}
    paths = [REAL_DATA / name / f"{table}.csv.gz" for table in ("phenotypes", "mediators")]
    study = from_tables(*paths, **roles)
    assert (study.n_samples, len(study.exclusions)) == (n, p)

    samples, mediators = (pd.read_csv(path, index_col=0) for path in paths)
    assert_same_study(from_tables(samples, mediators, **roles), study)
    samples.sample(frac=1, random_state=0).to_csv(tmp_path / "s.csv")
    mediators = mediators.sample(frac=1, random_state=1).T.sample(frac=1, random_state=2)
    mediators.to_csv(tmp_path / "m.csv")
    assert_same_study(from_tables(tmp_path / "s.csv", tmp_path / "m.csv", **roles), study)
