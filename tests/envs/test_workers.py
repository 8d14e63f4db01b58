"""Envs that exit, die, hang or start processes of their own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import fnrl
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.pool import make_pool
from fnrl.envs.make import make_env
from fnrl.errors import EnvError
from tests.envs import odd_envs
from tests.running import ROOT, replay, tiny, train

STEP = [(0, (np.float32([11]),))]
HANGING_TRAINER = """
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.pool import make_pool

config = EnvConfig(factory="tests.envs.odd_envs:Simulating", kwargs={"hangs_in": "step"}, workers=1)
pool = make_pool(config, False, 1)
pool.call("reset", [(0, (0,))])
pool.call("step", [(0, ([11],))])
"""
UNGUARDED_SCRIPT = """
from fnrl.envs.config import EnvConfig
from fnrl.envs.host.pool import make_pool

make_pool(EnvConfig(id="Pendulum-v1", workers=1), False, 1).call("reset", [(0, (0,))])
"""


def started_pool(**kwargs):
    pool = make_pool(EnvConfig(factory=odd_envs.Simulating, kwargs=kwargs, workers=1), False, 1)
    pool.call("reset", [(0, (0,))])
    return pool


def worker_and_simulator():
    return [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 100  # only so that a failure ends
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("trouble", "workers", "cause"),
    [
        ("sys.exit", 0, r"called sys\.exit\(0\)[\s\S]*odd_envs\.py"),
        pytest.param("sys.exit", 1, r"called sys\.exit\(0\)[\s\S]*odd_envs\.py", marks=pytest.mark.slow),
        pytest.param("os._exit", 1, "died with exit code 0", marks=pytest.mark.slow),
        pytest.param("SIGKILL", 1, "killed by SIGKILL", marks=pytest.mark.slow),
    ],
)
def test_an_env_that_exits_fails_the_run_with_its_true_cause_and_the_run_is_saved(trouble, workers, cause):
    env = {"factory": odd_envs.Troubled, "kwargs": {"trouble": trouble, "at": 16}, "workers": workers}
    with pytest.raises(fnrl.TrainingError, match=cause) as caught:
        train(tiny(env))
    assert "__main__" not in str(caught.value)
    assert replay("run")["reward"][0, :15].tolist() == [1] * 15


def test_an_exit_while_the_env_is_made_is_an_error():
    with pytest.raises(EnvError, match=r"sys\.exit\(0\)"):
        make_env(EnvConfig(factory=lambda: sys.exit(0)))


def test_a_users_own_unpacking_error_is_not_taken_for_the_old_gym_interface():
    env = make_env(EnvConfig(factory=lambda: gymnasium.wrappers.TimeLimit(odd_envs.Troubled("unpack"), 9)))
    env.reset(0)
    with pytest.raises(EnvError, match=r"odd_envs\.py[\s\S]*expected 5, got 4") as caught:
        env.step(np.float32([11]))
    assert "old Gym" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["subprocess", "fork", "spawn"])
def test_an_env_in_a_worker_can_start_and_end_a_simulator(start, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    pool = started_pool(start=start)
    processes = worker_and_simulator()
    pool.close()
    assert Path("simulator's exit code").read_text() == str(-signal.SIGTERM)
    assert Path("platforms").read_text() == "cpu"
    assert not any(map(is_alive, processes))


@pytest.mark.slow
def test_a_worker_outlasts_a_stop_signal_so_that_the_trainer_can_save():
    pool = started_pool()
    try:
        worker = worker_and_simulator()[0]
        for number in (signal.SIGTERM, signal.SIGINT):
            worker.send_signal(number)
            assert pool.call("step", STEP)[0].reward == 1
    finally:
        pool.close()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["step", "close"])
def test_a_hung_worker_does_not_block_close(method):
    pool = started_pool(hangs_in=method)
    processes = worker_and_simulator()
    if method == "step":
        pool.workers[0].send(("step", STEP))
        wait_for(Path("hanging").exists)
        with pytest.raises(EnvError, match="abandoned"):
            pool.call("snapshot", [(0, ())])
    pool.close()
    assert Path("hanging").exists()
    assert not any(map(is_alive, processes))


@pytest.mark.slow
def test_a_dead_workers_simulator_is_ended():
    pool = started_pool()
    worker, simulator = worker_and_simulator()
    worker.kill()
    with pytest.raises(EnvError, match="killed by SIGKILL"):
        pool.call("step", STEP)
    pool.close()
    assert not is_alive(simulator)


@pytest.mark.slow
def test_a_killed_trainer_leaves_no_process_behind_even_if_its_env_hangs():
    trainer = subprocess.Popen([sys.executable, "-c", HANGING_TRAINER], env=os.environ | {"PYTHONPATH": ROOT})
    try:
        wait_for(Path("hanging").exists)
        descendants = psutil.Process(trainer.pid).children(recursive=True)
    finally:
        trainer.kill()
        trainer.wait()
    assert set(worker_and_simulator()) <= set(descendants)
    wait_for(lambda: not any(map(is_alive, descendants)))


@pytest.mark.slow
def test_a_script_with_no_main_guard_is_told_so():
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    ended = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 1
    assert 'if __name__ == "__main__":' in ended.stderr.splitlines()[-1]
