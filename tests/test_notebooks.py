import nbformat
import pytest
from nbclient import NotebookClient

from tests.running import ROOT


@pytest.mark.slow
def test_the_porting_notebook_shows_five_crashes_and_the_parity(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "porting.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert (printed.count("graph a second time"), printed.count("modified by an inplace")) == (3, 2)
    assert "float64: equal within 1e-09" in printed
    assert "differs first at step 1" in printed
