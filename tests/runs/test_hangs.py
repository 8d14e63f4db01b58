"""Nothing that hangs can stop a signal from saving the run."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest

import fnrl
from fnrl.runs import signals
from fnrl.storage.checkpoints import Checkpoints
from tests.edge_envs import Stuck
from tests.marks import slow_unless
from tests.running import ROOT, assert_same_state, tiny, train

CONFIG = tiny({"factory": "tests.edge_envs:Stuck"}, eval={"episodes": 0})
SCRIPT = """
import json, os, sys
import fnrl
from fnrl.runs import signals
if __name__ == "__main__":
    signals.GRACE, signals.PATIENCE = 0.3, 3
    os.environ["TRAINER"] = str(os.getpid())
    fnrl.train(json.loads(sys.argv[1]), out="run", progress=False)
"""


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(signals, "GRACE", 0.1)
    monkeypatch.setattr(signals, "PATIENCE", 1000)  # so that the watchdog never ends pytest itself
    monkeypatch.setenv("TRAINER", str(os.getpid()))


def assert_goes_on_exactly_from(step, status="interrupted"):
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["steps"]) == (status, step)
    assert train(CONFIG).summary["inexact_resumes"] == []
    train(CONFIG, out="twin")
    assert_same_state("run", "twin")


def test_an_env_that_sleeps_for_good_is_left_and_the_run_is_saved(short_grace, monkeypatch):
    monkeypatch.setenv("HOW", "asleep")
    with pytest.raises(SystemExit, match="143"):
        train(CONFIG)
    monkeypatch.delenv("HOW")
    assert_goes_on_exactly_from(30)


def stuck_vector_env():
    return gymnasium.vector.SyncVectorEnv([Stuck])


def test_so_is_a_vector_env(short_grace, monkeypatch):
    monkeypatch.setenv("HOW", "asleep")
    with pytest.raises(SystemExit, match="143"):
        train(CONFIG, {"env.factory": stuck_vector_env})
    assert json.loads(Path("run/summary.json").read_text())["status"] == "interrupted"


def test_a_callback_that_hangs_is_left_and_the_run_is_saved(short_grace):
    def logger(report):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1000)

    with pytest.raises(SystemExit, match="143"):
        train(CONFIG, callbacks=[logger])
    assert_goes_on_exactly_from(20)


def test_an_env_that_calls_exit_fails_the_run_after_saving_it(monkeypatch):
    monkeypatch.setenv("HOW", "exit")
    with pytest.raises(fnrl.TrainingError, match=r"called sys\.exit\(0\)"):
        train(CONFIG)
    monkeypatch.delenv("HOW")
    assert_goes_on_exactly_from(30, "failed")


def test_a_worker_that_dies_as_a_save_begins_fails_the_run_after_saving_it():
    env = {"factory": "tests.edge_envs:DiesInASave", "workers": 1}
    config = tiny(env, eval={"episodes": 0}, train={"checkpoint_every": 40})
    Path("doomed").touch()
    with pytest.raises(fnrl.TrainingError, match="killed by SIGKILL"):
        train(config)
    assert Checkpoints(Path("run")).steps() == [40]
    Path("doomed").unlink()
    assert train(config, {"env.workers": 0}).summary["inexact_resumes"] == []
    train(config, {"env.workers": 0}, out="twin")
    assert_same_state("run", "twin")


CASES = {"in C": ("in C", 0), "swallowing": ("swallowing", 0), "in C in a worker": ("in C", 1)}


@pytest.mark.parametrize("case", slow_unless(["in C"], CASES))
def test_an_env_that_no_exception_can_leave_does_not_keep_the_process(case):
    how, workers = CASES[case]
    Path("script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", json.dumps(CONFIG | {"env.workers": workers})]
    done = subprocess.run(command, env=os.environ | {"HOW": how, "PYTHONPATH": str(ROOT)}, timeout=300)
    assert done.returncode == 143
    assert_goes_on_exactly_from(30)


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_process_forked_during_training_still_dies_of_sigterm():
    with signals.StopRequest() as stop:
        stop.listen()
        child = os.fork()
        if not child:
            os.kill(os.getpid(), signal.SIGTERM)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
        assert not stop.made()
