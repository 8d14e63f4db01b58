import json
import re
import subprocess
import sys
from unittest import mock

import pytest

from benchmarks import compile_report
from benchmarks.gpu import PARTS, run
from tests.running import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_each_part_runs_through_at_small_sizes(part, tmp_path):
    out = tmp_path / "figures.md"
    command = [sys.executable, "-m", "benchmarks.gpu", "--small", "--parts", part, "--out", out]
    subprocess.run(command, cwd=ROOT, check=True)
    assert re.search(r"\d+ passed" if part == "tests" else r"\| [1-9][\d,.]* \|", out.read_text())
    assert "failed" not in out.read_text()


def test_a_part_that_fails_in_any_way_does_not_cost_the_next(tmp_path):
    parts = {"first": lambda small: [][0], "second": lambda small: ["a table"]}
    with mock.patch.dict(PARTS, parts), mock.patch("benchmarks.gpu.in_a_child", return_value="a machine"):
        assert run(list(parts), tmp_path / "figures.md", small=True) == ["first"]
    assert "a table" in (tmp_path / "figures.md").read_text()


@pytest.mark.slow
def test_no_figure_of_the_compile_report_has_grown_by_a_tenth():
    assert json.loads(compile_report.RECORD.read_text()).keys() == compile_report.JOBS.keys()
    subprocess.run([sys.executable, "-m", "benchmarks.compile_report"], cwd=ROOT, check=True)
