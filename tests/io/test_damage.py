"""A damaged or outsized file gives the right result or one clear message."""

import contextlib
import gzip
import json
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxmed
from jaxmed._io.formats import as_table
from jaxmed._io.layout import ReadOptions
from jaxmed._runtime.checkpoint import begin_analysis
from tests.io.test_formats import with_python_strings
from tests.studies import arrays, assert_same_study, from_tables, tables
from tests.support import REFERENCE

SAMPLES, MEDIATORS = tables()
FUZZ = settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def with_flipped_bits(path, count):
    """Damages the file anew in each round."""
    sound, rng = path.read_bytes(), np.random.default_rng(0)
    for place in rng.choice(np.flatnonzero(np.frombuffer(sound, np.uint8)), count):
        content = bytearray(sound)
        content[place] ^= 1 << rng.integers(8)
        path.write_bytes(content)
        yield


def test_a_checkpoint_returns_only_what_was_written(tmp_path):
    path, work = tmp_path / "run", {index: np.full(5, index + 0.1) for index in range(8)}
    begin_analysis(path, lambda: {"seed": 1}).write(work)
    n_refused = 0
    for _ in with_flipped_bits(path, 600):
        try:
            kept = begin_analysis(path, lambda: {"seed": 1}).read()
        except jaxmed.InputError:
            n_refused += 1
        else:
            assert all(np.array_equal(values, work[index]) for index, values in kept.items())
    assert n_refused > 300


def test_a_converted_file_is_never_read_with_damage(tmp_path):
    path = tmp_path / "m.jaxmed"
    jaxmed.convert(MEDIATORS, path)
    for _ in with_flipped_bits(path, 300):
        with pytest.raises(jaxmed.InputError, match=r"m\.jaxmed"):
            from_tables(SAMPLES, path)


def test_a_converted_file_of_version_1_opens():
    study = from_tables(SAMPLES, REFERENCE / "released" / "matrix.jaxmed")
    np.testing.assert_array_equal(study.mediators, MEDIATORS.astype(np.float32))
    assert study.mediator_names.tolist() == list(MEDIATORS)


def test_a_saved_result_is_never_read_with_damage(tmp_path):
    saved = jaxmed.load(REFERENCE / "saved-result-v1")
    saved.save(tmp_path)
    for _ in with_flipped_bits(tmp_path / "result.json", 300):
        with contextlib.suppress(jaxmed.InputError):
            loaded = jaxmed.load(tmp_path)
            assert (loaded.summary(), loaded.settings) == (saved.summary(), saved.settings)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("wrong", [None, 3, "text", [1], {"$float": []}])
@pytest.mark.slow
def test_wrong_types_in_a_manifest_without_a_checksum(wrong, tmp_path):
    shutil.copytree(REFERENCE / "saved-result-v1", tmp_path, dirs_exist_ok=True)
    text = (tmp_path / "result.json").read_text(encoding="utf-8")
    for *parents, last in filter(None, places(json.loads(text))):
        entry = manifest = json.loads(text)
        for key in parents:
            entry = entry[key]
        entry[last] = wrong
        (tmp_path / "result.json").write_text(json.dumps(manifest))
        with contextlib.suppress(jaxmed.InputError):
            assert "Mediators selected" in jaxmed.load(tmp_path).summary()


CELLS = st.sampled_from(
    [
        "",
        " ",
        "NA",
        "1",
        "0",
        "-999",
        "1,5",
        '"',
        "yes",
        "id",
        "x",
        "1e999",
        "01.02.2020",
        "\n",
        "²",
    ]
)


@FUZZ
@given(
    edits=st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 11), CELLS), max_size=8),
    n_lines=st.sampled_from([1, 2, 3, 13, 13, 13, 13]),
    form=st.sampled_from(["whole", "mediators", "rows", "long"]),
)
@pytest.mark.slow
def test_any_edited_text_gives_a_study_or_a_message(edits, n_lines, form, tmp_path):
    mediators = MEDIATORS[:12]
    frame = {
        "whole": SAMPLES.join(mediators, how="inner"),
        "mediators": mediators,
        "rows": mediators.T,
        "long": mediators.melt(ignore_index=False),
    }[form]
    rows = [line.split(",") for line in frame.to_csv().splitlines()][: n_lines * 6 - 5]
    for row, column, cell in edits:
        rows[row % len(rows)][column % len(rows[0])] = cell
    path = tmp_path / "table.csv"
    path.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    with contextlib.suppress(jaxmed.InputError):
        study = from_tables(*((path, "m*") if form == "whole" else (SAMPLES, path)))
        assert np.isfinite(study.mediators).all()


@pytest.mark.parametrize("name", ["labelled.rds", "assay.rds", "both.RData"])
def test_a_damaged_r_file_gives_a_table_or_a_message(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(gzip.decompress((REFERENCE / "rds" / name).read_bytes()))
    for _ in with_flipped_bits(path, 100):
        with contextlib.suppress(jaxmed.InputError):
            assert len(as_table(f"{path}::assay", "data", ReadOptions()).frame)


@pytest.mark.parametrize(
    ("piece", "message"), [(b"1,", "4,000,000 cells"), (b"1", "characters"), (b"\n", "lines")]
)
def test_gigabytes_in_a_small_gzip_file_are_refused(piece, message, tmp_path):
    (tmp_path / "m.csv.gz").write_bytes(gzip.compress(piece * 2**20) * 1000)
    with pytest.raises(jaxmed.InputError, match=message):
        from_tables(SAMPLES, tmp_path / "m.csv.gz")


def test_only_the_chosen_layer_of_an_h5ad_file_is_read(tmp_path):
    names = pd.DataFrame(index=MEDIATORS.columns.astype(object))
    path = tmp_path / "study.h5ad"
    anndata.AnnData(MEDIATORS.to_numpy(), with_python_strings(SAMPLES), names).write_h5ad(path)
    with h5py.File(path, "a") as file:
        layer = file.require_group("layers").create_dataset(
            "vast", (10**6, 10**6), "f8", chunks=True
        )
        layer.attrs.update(file["X"].attrs)
    assert_same_study(from_tables(path, None), from_tables(SAMPLES, MEDIATORS))
    with pytest.raises(jaxmed.InputError, match=r"needs about 8,000\.0 GB"):
        from_tables(f"{path}::vast", None)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("ps5", "n_splits", 10**9),
        ("pathway_lasso", "n_splits", 10**9),
        ("ps5", "n_draws", 5 * 10**7),
        ("huang_pan", "n_draws", 5 * 10**7),
        ("bslmm", "n_chains", 10**6),
        ("gmm", "n_chains", 10**6),
    ],
)
def test_absurd_counts_are_refused(method, option, value):
    with pytest.raises(jaxmed.InputError, match=f"{option} can be at most"):
        getattr(jaxmed, method)(**arrays(), **{option: value})
