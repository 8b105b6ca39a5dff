"""What version 0.1.0 saved still opens, whole."""

import json

import pandas as pd
import pytest

import jaxmed
from jaxmed._report import render
from tests.support import REFERENCE

RELEASED = REFERENCE / "released"


@pytest.mark.parametrize("name", ["levels", "comparison/single", "comparison/bslmm"])
def test_a_result_is_saved_again_as_it_was(name, tmp_path):
    result = jaxmed.load(RELEASED / name)
    assert result.rules == {} and "naïve" in result.summary() and "ve, m2" in render(result)
    result.save(tmp_path)
    old, new = (
        json.loads((folder / "result.json").read_text(encoding="utf-8"))
        for folder in (RELEASED / name, tmp_path)
    )
    # The checksums of the tables are among the entries.
    for key in ("files", "method", "p_value", "study", "settings", "versions", "notes", "warnings"):
        assert new[key] == old[key]


def test_a_comparison_keeps_its_results_and_refusals():
    found = jaxmed.load_comparison(RELEASED / "comparison")
    assert list(found.results) == ["single", "bslmm"] and list(found.refusals) == ["pathway_lasso"]
    saved = pd.read_csv(RELEASED / "comparison" / "effects.csv", index_col=0)
    assert found.effects["indirect"].tolist() == pytest.approx(
        saved["indirect"].tolist(), nan_ok=True
    )
