import re
import subprocess
import sys

import pytest

from benchmarks.gpu import PARTS
from tests.running import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_each_part_runs_through_at_small_sizes(part, tmp_path):
    out = tmp_path / "figures.md"
    command = [sys.executable, "-m", "benchmarks.gpu", "--small", "--parts", part, "--out", out]
    subprocess.run(command, cwd=ROOT, check=True)
    assert re.search(r"\d+ passed" if part == "tests" else r"\| [1-9][\d,.]* \|", out.read_text())
    assert "failed" not in out.read_text()
