import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.backend import compiling
from fnrl.cli import main
from fnrl.config.yaml_text import dump_yaml
from tests.running import ROOT, saved, tiny, train

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1"}


@pytest.fixture
def compilations(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "fnrl.training.scan_driver.compile_together",
        lambda *a: calls.append(a) or compiling.compile_together(*a),
    )
    return calls


def test_four_learning_rates_by_four_seeds_compile_once_and_each_point_is_an_ordinary_run(
    compilations, capsys
):
    Path("c.yaml").write_text(dump_yaml(tiny(PENDULUM, seeds=4)))
    command = ["sweep", "c.yaml", "agent.critic_lr=1e-4,1e-3,1e-2,1e30", "--out", "grid"]
    assert main(command) == 0
    table = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(compilations) == 1
    assert table[-1] == ["agent.critic_lr=1e+30", "-", "4", "4"]
    scores = [float(row[1].replace(",", "")) for row in table[:3]]
    assert scores == sorted(scores, reverse=True)

    assert main(command) == 0
    assert len(compilations) == 1, "a finished sweep does nothing"
    alone = train(tiny(PENDULUM, seed=2), {"agent.critic_lr": 1e-2}).out
    name = "agent.critic.head.kernel"
    np.testing.assert_allclose(saved("grid/agent.critic_lr=0.01")[name][2], saved(alone)[name][0], atol=1e-4)


@pytest.mark.slow
def test_shards_cover_the_grid_once_and_batches_fit_the_memory(compilations, monkeypatch):
    monkeypatch.setattr("fnrl.runs.together.memory_limit", lambda: 1)
    grid = {"agent.gamma": [0.8, 0.9, 0.95], "train.steps": [12], "eval.episodes": [0]}
    shares = [fnrl.sweep(tiny(PENDULUM), grid, out="grid", shard=(i, 2), progress=False) for i in (0, 1)]
    assert [[result.out.name[-3:] for result in share] for share in shares] == [["0.8"], ["0.9", ".95"]]
    assert len(compilations) == 3


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"agent.gamma": [0.9, 2]}, "at most 1"),
        ({"seed": [1, 1]}, "no repeats"),
        ({"env.id": ["Pendulum-v1", "Z"]}, "`Z`"),
    ],
)
def test_a_mistake_in_any_point_is_named_before_training(grid, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        fnrl.sweep(tiny(PENDULUM), grid, out="grid")
    assert not Path("grid").exists()


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Walk", PENDULUM], ids=["host", "scan"])
def test_three_seeds_on_two_devices_resume_and_equal_one_devices(env):
    Path("c.yaml").write_text(dump_yaml(tiny(env, seeds=3)))
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": str(ROOT)}
    for steps in (40, 80):
        subprocess.run(
            [sys.executable, "-m", "fnrl", "train", "c.yaml", f"train.steps={steps}", "--out", "two"],
            env=environment,
            check=True,
        )
    one, two = saved(train("c.yaml").out), saved("two")
    assert json.loads(Path("two/summary.json").read_text())["inexact_resumes"] == []
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-3, rtol=1e-3, err_msg=name)
