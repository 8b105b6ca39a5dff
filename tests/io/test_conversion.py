import numpy as np
import pytest

import jaxmed
from jaxmed._runtime import memory
from jaxmed._runtime.mapped import Pages, mapping_of
from tests.studies import from_tables, tables

SAMPLES, MEDIATORS = tables(p=60)


def assert_close(study, expected):
    assert study.exclusions.equals(expected.exclusions)
    assert study.sample_ids.equals(expected.sample_ids)
    np.testing.assert_allclose(study.mediators, expected.mediators, 1e-6, 1e-6)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_converted_file_gives_the_table_s_study_in_place(transposed, tmp_path):
    table = MEDIATORS.rename(columns={"m1": "β, 名"})
    (table.T if transposed else table.assign(batch="left")).to_csv(tmp_path / "m.csv")
    jaxmed.convert(tmp_path / "m.csv", tmp_path / "m.jaxmed")
    study = from_tables(SAMPLES, tmp_path / "m.jaxmed")
    assert_close(study, from_tables(SAMPLES, table))
    assert study.mediators.dtype == np.float32
    assert study.mediators.flags.f_contiguous
    assert mapping_of(study.mediators) is not None


def test_digits_that_float32_would_lose_are_kept(tmp_path):
    table = MEDIATORS.assign(m2=MEDIATORS["m2"] + 1e7)
    assert "float64" in jaxmed.convert(table, tmp_path / "m.jaxmed")[-1]
    np.testing.assert_array_equal(from_tables(SAMPLES, tmp_path / "m.jaxmed").mediators, table)


def test_what_does_not_fit_in_memory_goes_to_disk_and_the_file_stays(tmp_path, monkeypatch):
    table = MEDIATORS[::-1].assign(flat=1.0, m3=MEDIATORS["m3"].mask(SAMPLES["age"] > 76))
    expected = from_tables(SAMPLES, table)
    table.to_csv(tmp_path / "m.csv")
    monkeypatch.setattr("jaxmed._runtime.mapped.fits_in_memory", lambda _: False)
    monkeypatch.setattr("jaxmed._runtime.mapped.MOST_MAPPED_BYTES", 0)
    jaxmed.convert(tmp_path / "m.csv", tmp_path / "m.jaxmed")
    before = (tmp_path / "m.jaxmed").read_bytes()
    study = from_tables(SAMPLES, tmp_path / "m.jaxmed")
    assert mapping_of(study.mediators) is not None
    assert_close(study, expected)
    assert (tmp_path / "m.jaxmed").read_bytes() == before


def test_unsaved_changes_to_a_mapped_file_are_never_dropped(tmp_path):
    np.save(tmp_path / "m.npy", np.zeros((10, 10)))
    values = np.load(tmp_path / "m.npy", mmap_mode="c")
    values[0] = 1
    Pages(values[:5]).release()
    assert values.sum() == 10


def test_refusals(tmp_path):
    path = tmp_path / "m.jaxmed"
    jaxmed.convert(MEDIATORS, path)
    with pytest.raises(jaxmed.InputError, match="exists"):
        jaxmed.convert(MEDIATORS, path)
    with pytest.raises(jaxmed.InputError, match="must end in"):
        jaxmed.convert(MEDIATORS, tmp_path / "m.csv")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(jaxmed.InputError, match="cannot be read"):
        from_tables(SAMPLES, path)


def test_a_memory_limit(monkeypatch):
    monkeypatch.setattr(memory, "_budget", np.inf)
    jaxmed.limit_memory("0.01 gb")
    assert not memory.fits_in_memory(1e8)
    jaxmed.limit_memory(None)
    assert memory.fits_in_memory(1e8)
    with pytest.raises(jaxmed.InputError, match="such as '8GB'"):
        jaxmed.limit_memory(8)
