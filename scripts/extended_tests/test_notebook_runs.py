"""Each notebook executes without an error."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.test_notebooks import NOTEBOOKS

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_at_a_reduced_size_and_shows_a_plot(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMED_SMALL_NOTEBOOKS", "1")
    notebook = nbformat.read(path, 4)
    assert "data here are simulated" in notebook.cells[0].source
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
