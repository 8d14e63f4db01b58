"""One run split over devices, and jobs of several processes. Each needs processes of its own."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml
from fnrl.runs.plan import Plan
from fnrl.runs.threads import wants_one_thread
from fnrl.training.driver import RunSpec
from tests.collectives import racing_collectives
from tests.loopback import finish, start_job
from tests.running import METHODS, ROOT, assert_same_state, rows, saved, tiny, train
from tests.training.eight_devices import CASES

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1", "count": 4}
SPREAD = {"suite": "builtin", "id": "simple_spread-v4", "count": 4}
# With n-step windows and a normaliser, so that masked means and statistics span the shards too.
AGENT = {"name": "sac", "n_step": 2, "normalize_observations": True}
ONE_UPDATE = {"data_parallel": 2, "steps": 24, "warmup": 20, "updates_per_step": 0.25}
PROGRAM_TEXT = """
from fnrl.config.sources import load_config
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
config = load_config("c.yaml")
driver = Plan(config).make_driver([RunSpec(0, config.agent.numbers())])
driver.compile(fresh=False)
print(driver._chunk.as_text())
"""


def on_devices(count, *words):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(count),
        "PYTHONPATH": str(ROOT),
    }
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_job(*words, **options):
    for status, output in finish(start_job(words, **options)):
        assert status == 0, output


def assert_same_raw_gradients(first, second):
    """After one step, Adam's first moment is a tenth of the gradient."""
    ours, theirs = saved(first), saved(second)
    assert ours["agent.critic_optimizer.count"] == 1
    names = [name for name in ours if "_optimizer.mu" in name]
    assert len(names) >= 2
    for name in names:
        # The temperature's is a small difference of two numbers near 1, and has their rounding.
        assert np.linalg.norm(ours[name] - theirs[name]) < 1e-5 * np.linalg.norm(theirs[name]) + 1e-7 * (
            "alpha" in name
        ), name


def wait_for(path, job):
    while not path.exists():
        assert all(process.poll() is None for process in job), finish(job)
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", *METHODS])
def test_on_two_devices_the_raw_gradients_are_one_devices(name):
    # With a tiny epsilon, the critics' step would blow up the rounding of a gradient that is 0.
    agent = AGENT | {"name": name, "policy_delay": 1, "adam_epsilon": 1e-4}
    Path("c.yaml").write_text(dump_yaml(tiny(PENDULUM, agent, train=ONE_UPDATE)))
    on_devices(2, "-m", "fnrl", "train", "c.yaml", "--out", "two")
    assert_same_raw_gradients("two", train("c.yaml").out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "agent", "memory"),
    [(PENDULUM, AGENT, "none"), (PENDULUM, "td3", "gru"), (SPREAD, "maddpg", "none")],
)
def test_each_device_holds_half_of_replay_and_only_sums_cross_one_at_a_time(env, agent, memory):
    config = tiny(
        env,
        agent,
        train=ONE_UPDATE,
        replay={"capacity": 4 * 9973, "batch_size": 14},
        network={"memory": memory},
    )
    Path("c.yaml").write_text(dump_yaml(config))
    text = on_devices(2, "-c", PROGRAM_TEXT)
    assert "[1,2,9973" in text
    assert "4,9973" not in text
    assert not [line for line in text.splitlines() if "9973" in line and " copy(" in line]
    assert set(re.findall(r" (all-gather|all-to-all|all-reduce)[a-z-]*\(", text)) == {"all-reduce"}
    assert not racing_collectives(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_eight_devices_learn_what_one_does_and_each_resumes_the_others_run(name):
    on_devices(8, "-m", "tests.training.eight_devices", "equal_to_one_device", name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "mappo"])
def test_no_device_holds_a_whole_minibatch(name):
    on_devices(8, "-m", "tests.training.eight_devices", "no_whole_minibatch", name)


@pytest.mark.slow
def test_in_two_processes_the_raw_gradients_are_one_devices_and_each_saves_its_shard():
    Path("c.yaml").write_text(dump_yaml(tiny(PENDULUM, AGENT, train=ONE_UPDATE)))
    run_job("c.yaml", "--out", "two")
    assert_same_raw_gradients("two", train("c.yaml").out)
    assert rows("two")[0].keys() == rows("run")[0].keys()
    assert len(rows("two")) == len(rows("run"))
    shards = {path.name.split(".")[1] for path in Path("two/checkpoints/24/replay/reward").glob("0.*")}
    assert shards == {"0", "1"}
    np.testing.assert_allclose(saved("two")["replay.rows.reward"], saved("run")["replay.rows.reward"], 1e-4)
    run_job("c.yaml", "train.steps=32", "--out", "two")
    assert json.loads(Path("two/summary.json").read_text())["updates"] == 3
    assert train("two", {"train.steps": 40}).summary["updates"] == 5, "it goes on in one process"


@pytest.mark.slow
def test_three_seeds_in_two_processes_stop_together_on_a_signal_to_one_and_resume():
    config = tiny(PENDULUM, seeds=3, train={"steps": 10**8, "warmup": 10**8, "checkpoint_every": 400})
    Path("c.yaml").write_text(dump_yaml(config | {"log": {"every": 400, "tensorboard": False}}))
    job = start_job(["c.yaml", "--out", "two"])
    wait_for(Path("two/policies/final-seed2.safetensors"), job)
    job[1].send_signal(signal.SIGTERM)
    assert [status for status, _ in finish(job)] == [143, 143]
    steps = json.loads(Path("two/summary.json").read_text())["steps"] + 40
    run_job("c.yaml", f"train.steps={steps}", "--out", "two")
    one, two = saved(train("c.yaml", {"train.steps": steps}).out), saved("two")
    for name in ("replay.rows.action", "agent.actor.head.kernel", "iteration"):
        np.testing.assert_allclose(two[name], one[name], atol=1e-5, strict=True)


@pytest.mark.slow
def test_a_job_learns_pendulum_loses_a_process_and_ends_as_its_twin():
    words = ["sac-pendulum", "env.suite=builtin", "env.count=4", "train.data_parallel=2", "train.steps=6000"]
    words += ["train.checkpoint_every=2000", "--compilation-cache", "compiled", "--out"]
    run_job(*words, "twin")
    job = start_job([*words, "run"])
    wait_for(Path("run/checkpoints/4000"), job)
    job[1].kill()
    assert finish(job)[0][0] == 1
    run_job(*words, "run")
    assert_same_state("twin", "run")
    assert rows("twin") == rows("run")
    assert fnrl.evaluate("run", {"env.suite": "gymnasium"}, episodes=20)["return"] > -300


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["env.suite=builtin", "train.data_parallel=2"], "`env.count` should be a multiple"),
        (["--processes", "2"], "all of --coordinator"),
        (["--cluster", "--processes", "2"], "either --cluster"),
        (["--coordinator", "127.0.0.1", "--processes", "2", "--process-id", "0"], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", "2", "--process-id", "2"], "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_and_no_job_is_joined(words, message, capsys):
    with mock.patch.object(jax.distributed, "initialize") as initialize:
        assert main(["train", "sac-pendulum", *words]) == 2
    assert message in capsys.readouterr().err
    initialize.assert_not_called()


@pytest.mark.parametrize(
    ("overrides", "is_small"),
    [
        ({}, True),
        ({"env.suite": "builtin"}, True),
        ({"network.critic_hidden": [256, 256]}, False),
        ({"env.factory": "tests.toy_envs:Counting", "env.kwargs.width": 5_000}, False),
        ({"network.memory": "gru"}, False),
        (
            {
                "env.factory": "benchmarks.envs:Images",
                "network.hidden": [],
                "replay": {"batch_size": 8, "capacity": 99},
            },
            False,
        ),
    ],
)
def test_only_small_updates_get_one_thread_and_a_users_choice_holds(overrides, is_small, monkeypatch):
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    config = load_config("sac-pendulum", overrides)
    with closing(Plan(config)) as plan:
        with closing(plan.make_driver([RunSpec(0, config.agent.numbers())])) as driver:
            assert (driver.placement.devices[0] not in jax.devices()) == (
                is_small and jax.default_backend() == "cpu"
            )
        assert "PJRT_NPROC" not in os.environ
        monkeypatch.setenv("PJRT_NPROC", "7")
        assert not wants_one_thread(config, plan.task)
