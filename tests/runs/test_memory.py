"""What is refused before anything is allocated, and what `fnrl check` says of the peak."""

from pathlib import Path

import jax
import pytest

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from fnrl.runs import memory
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
from fnrl.training.scan_driver import ScanDriver
from tests.running import tiny, train
from tests.stored_runs import FIXTURES
from tests.training.test_programs import PENDULUM

GIB = 2**30


def plan_for(overrides):
    return Plan(load_config(tiny(PENDULUM, "sac"), overrides))


def with_replay_of(gib):
    return {"replay.capacity": gib * GIB // 40}  # a row of the pendulum is ten floats


@pytest.mark.parametrize("override", ["replay.batch_size=1e9", "env.count=1e7", "eval.episodes=1e9"])
@pytest.mark.parametrize("command", ["check", "train"])
def test_an_absurd_size_is_refused_before_an_env_is_built(command, override, monkeypatch, capsys):
    monkeypatch.setattr("fnrl.runs.run_envs.make_env", lambda *_: pytest.fail("it built an env"))
    assert main([command, "sac-pendulum", override]) == 2
    assert f"`{override.partition('=')[0]}` should be at most" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_evaluate_refuses_an_absurd_number_of_episodes():
    with pytest.raises(fnrl.ConfigError, match="at most 1,000,000"):
        fnrl.evaluate(FIXTURES / "ppo", episodes=10**9, trust=True)


def test_a_batch_that_cannot_fit_is_refused_and_one_that_may_not_is_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(memory, "host_memory_limit", lambda: GIB // 4)
    with pytest.raises(fnrl.ConfigError, match=r"replay\.batch_size"):
        plan_for({"replay.batch_size": 10**7})
    for size, warnings in ((256, 0), (10**6, 1)):
        estimate = plan_for({"replay.batch_size": size, "network.hidden": [256]}).memory
        estimate.warn_of_peak(estimate.scratch_of_updates())
        assert caplog.text.count("At its peak this run may need") == warnings


@pytest.fixture
def four_cards_of_60_gib(monkeypatch):
    class Four(memory.Placement):
        def __init__(self, runs, shards):
            super().__init__(1)
            self.split, self.devices_per_run = shards > 1, shards
            self.per_device = -(-runs // 4)
            self.devices = self.devices[:1] * (shards if self.split else -(-runs // self.per_device))
            self.slots = 1 if self.split else self.per_device * len(self.devices)

    monkeypatch.setattr(memory, "Placement", Four)
    monkeypatch.setattr(memory, "accelerator_limit", lambda: 60 * GIB)
    monkeypatch.setattr(memory, "host_memory_limit", lambda: 64 * GIB)


@pytest.mark.usefixtures("four_cards_of_60_gib")
def test_a_seed_has_to_fit_one_device_unless_it_is_split():
    with pytest.raises(fnrl.ConfigError, match=r"hold 1 seed\(s\), which need 7\d\.\d GiB, but there is 60"):
        plan_for(with_replay_of(75))
    with pytest.raises(fnrl.ConfigError, match=r"hold 2 seed\(s\)"):
        plan_for(with_replay_of(40) | {"seeds": 5})
    assert 40 * GIB < plan_for(with_replay_of(40) | {"seeds": 4}).memory.peak(0).device < 45 * GIB
    split = plan_for(with_replay_of(75) | {"train.data_parallel": 4, "env.count": 4})
    assert 75 * GIB / 4 < split.memory.peak(0).device < 21 * GIB


@pytest.mark.usefixtures("four_cards_of_60_gib")
def test_the_host_is_checked_beside_an_accelerator(monkeypatch, caplog):
    monkeypatch.setattr(memory, "host_memory_limit", lambda: GIB)
    plan_for(with_replay_of(40) | {"replay.save": False}).memory.warn_of_peak(0)
    assert not caplog.text
    estimate = plan_for(with_replay_of(40)).memory
    estimate.warn_of_peak(0)
    assert "on a device and" in estimate.describe(0)
    assert "on the host, which has 1.0 GiB" in caplog.text


def test_the_estimate_covers_what_the_compiled_program_takes():
    plan = plan_for({"replay.batch_size": 4096, "network.hidden": [256, 256], "replay.capacity": 10**5})
    driver = plan.make_driver([RunSpec(0, plan.config.agent.numbers())])
    driver.compile(fresh=False)
    compiled = driver._chunk.memory_analysis()
    taken = compiled.argument_size_in_bytes + compiled.temp_size_in_bytes
    assert plan.memory.peak(driver.scratch_bytes).device == pytest.approx(taken, rel=0.05)
    assert plan.memory.peak(plan.memory.scratch_of_updates()).device == pytest.approx(taken, rel=0.2)


def test_a_device_that_runs_out_of_memory_is_named(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(ScanDriver, "compile", exhausted)
    with pytest.raises(fnrl.TrainingError, match=r"ran out of memory.*replay\.batch_size"):
        train(tiny(PENDULUM))
