"""The code in the README and the docs runs, and the config reference is the types' own."""

import re
import sys
import types
import warnings

import pytest

from benchmarks.results_page import filled
from fnrl.config.presets import presets
from fnrl.config.reference import reference_page
from tests.running import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Only how long an example trains is changed.
SHORTER = {"range(6_000)": "range(1_020)", '"train.steps": 5_000': '"train.steps": 1_010'}


def run_page(page, shorter):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    for long, short in shorter.items():
        code = code.replace(long, short)
    sys.modules["example"] = types.ModuleType("example")  # as a script's functions can be found by name
    names = vars(sys.modules["example"])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Some donated buffers were not usable")
        exec(compile(code, str(page), "exec"), names)
    return names


@pytest.mark.parametrize("name", [page.name for page in PAGES[1:] if "```python" in page.read_text()])
def test_a_pages_examples_run(name):
    assert "fnrl" in run_page(ROOT / "docs" / name, SHORTER)


@pytest.mark.slow
def test_the_readmes_loop_learns():
    returns = run_page(PAGES[0], {})["returns"]
    assert sum(returns[-5:]) / 5 > -500  # an untrained policy scores about -1,200


def test_the_readmes_loop_never_copies_replay():
    names = run_page(PAGES[0], SHORTER)
    arguments = [names[name] for name in ("state", "replay", "transition", "key", "step")]
    memory = names["learn"].lower(*arguments).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 1e6 < memory.alias_size_in_bytes


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text() == reference_page(), (
        "python -m fnrl.config.reference > docs/config.md"
    )


def test_the_tables_of_results_are_the_stored_figures():
    pages = {page.name: page.read_text() for page in PAGES}
    assert "<!-- speed" in pages["results.md"]
    stale = [name for name, text in pages.items() if filled(text) != text]
    assert stale == [], "python -m benchmarks.results_page"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_presets_exist(page):
    text = page.read_text()
    assert [
        link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()
    ] == []
    assert set(re.findall(r"fnrl (?:train|check|sweep) ([a-z0-9]+-[a-z0-9-]+)\s", text)) <= presets().keys()
