import nbformat
import pytest
from nbclient import NotebookClient

from tests.running import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def figures(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs(notebook))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_figures_that_it_is_committed_with(path, tmp_path, monkeypatch):
    monkeypatch.setenv("FNRL_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)  # importing EnvPool sets it, and then no figure shows
    notebook = nbformat.read(path, 4)
    committed = figures(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert figures(notebook) == committed > 0
    if path.stem == "porting":
        printed = "".join(output.get("text", "") for output in outputs(notebook))
        assert (printed.count("graph a second time"), printed.count("modified by an inplace")) == (3, 2)
        assert "float64: equal within 1e-09" in printed
        assert "differs first at step 1" in printed
