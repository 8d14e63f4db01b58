"""The command line with none of the tests' settings: XLA's own optimisation, threads, devices and polling."""

import os
import subprocess
import sys

import pytest

from tests.marks import slow_unless
from tests.running import ROOT, assert_same_state, rows

SETTINGS_OF_THE_TESTS = ("XLA_FLAGS", "PJRT_NPROC", "OMP_NUM_THREADS")


@pytest.mark.parametrize("seeds", slow_unless([2], [1, 2]))
def test_an_optimised_run_trains_and_resumes_exactly(seeds):
    environment = {key: value for key, value in os.environ.items() if key not in SETTINGS_OF_THE_TESTS}

    def train(out, steps):
        words = ["sac-pendulum", f"seeds={seeds}", f"train.steps={steps}", "eval.episodes=1", "log.every=100"]
        command = [
            sys.executable,
            "-m",
            "fnrl",
            "train",
            *words,
            "network.hidden=[32]",
            "--compilation-cache",
            "cache",
            "--out",
            out,
        ]
        subprocess.run(command, env=environment | {"PYTHONPATH": str(ROOT)}, check=True)

    train("whole", 1300)
    train("resumed", 1100)
    train("resumed", 1300)
    assert_same_state("whole", "resumed")
    assert rows("whole")[-seeds:] == rows("resumed")[-seeds:]
    assert rows("whole")[-1]["updates"] == 300
