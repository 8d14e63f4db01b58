import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from fnrl.cli import main
from fnrl.config.presets import presets
from fnrl.config.sources import load_config
from tests.running import ROOT, rows

QUICK = ["train.steps=300", "train.warmup=250", "network.hidden=8", "replay.batch_size=4", "eval.episodes=2"]


def test_train_then_eval(capsys):
    assert main(["train", "sac-pendulum", *QUICK[:2], "--out", "[red]run", *QUICK[2:]]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("[red]run: 300 steps")
    assert "steps/s" in printed.err
    assert {path.name for path in Path("[red]run").iterdir()} >= {"config.yaml", "checkpoints", "tensorboard"}
    assert rows("[red]run")[-1].keys() >= {
        "step",
        "seed",
        "q",
        "alpha",
        "entropy",
        "actor_loss",
        "critic_grad_norm",
    }
    summary = json.loads(Path("[red]run/summary.json").read_text())
    assert (summary["steps"], summary["updates"], summary["backend"]) == (300, 50, jax.default_backend())
    assert summary.keys() >= {"seconds", "compile_seconds", "versions", "git_commit"}

    assert main(["eval", "[red]run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return"] == summary["runs"][0]["return"]
    assert main(["eval", "[red]run", "env.suite=builtin", "--episodes", "3", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 3
    for config in (["[red]run"], ["[red]run/config.yaml", "--out", "[red]run"]):
        assert main(["train", *config]) == 0
        assert "is finished" in capsys.readouterr().err


def test_check_prints_a_config_that_loads_and_writes_nothing(capsys, tmp_path):
    (tmp_path / "afternoon_env.py").write_text(
        "from tests.toy_envs import Counting\nprint('hello')\nmake = Counting"
    )
    assert (
        main(["check", "sac-pendulum", "env.factory=afternoon_env:make", "train.updates_per_step=0.5"]) == 0
    )
    printed = capsys.readouterr().out
    assert all(fact in printed for fact in ("updates: 9,500", "actions: Box(10.0, 12.0", "MiB"))
    (tmp_path / "resolved.yaml").write_text(printed)
    assert load_config("resolved.yaml").env.factory == "afternoon_env:make"
    assert not (tmp_path / "runs").exists()


def test_list_has_a_line_for_each_preset(capsys):
    assert main(["list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(presets())
    assert all(len(line.split()) > 3 for line in lines)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "sac-pendulm"], "Did you mean `sac-pendulum`"),
        (["train", "sac-pendulum", "agent.\x1b[2J=1"], r"agent.\x1b[2J"),
        (["check", "sac-pendulum", "env.id=Nothing-v0"], "Nothing"),
        (["eval", "nowhere"], "not a run folder"),
    ],
)
def test_a_mistake_exits_with_2_and_no_traceback(words, message, capsys):
    assert main(words) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert "Traceback" not in printed.err
    assert not printed.out


@pytest.mark.parametrize(("step", "status"), [(1, 2), (5, 1)])
def test_an_envs_exception_shows_its_traceback_and_is_a_mistake_only_before_training(step, status, capsys):
    env = ["env.factory=tests.toy_envs:Walk", f"env.kwargs={{trouble: raise, at: {step}}}"]
    assert main(["train", "ddpg-pendulum", *env, *QUICK]) == status
    assert 'toy_envs.py", line' in capsys.readouterr().err


def test_importing_and_asking_for_help_start_no_backend():
    code = """
import contextlib, sys, fnrl, fnrl.cli
with contextlib.suppress(SystemExit):
    fnrl.cli.main(["--help"])
assert "jax" not in sys.modules
[getattr(fnrl, name) for name in fnrl.__all__]
import fnrl.testing, jax._src.xla_bridge
assert not jax._src.xla_bridge.backends_are_initialized()
assert not {"torch", "mujoco", "orbax", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert done.returncode == 0, done.stderr
    assert "train" in done.stdout


def test_what_an_env_prints_from_c_stays_out_of_the_result():
    Path("noisy.py").write_text(
        "import ctypes, gymnasium\n"
        "def make():\n"
        "    ctypes.CDLL(None).printf(b'from C')\n"
        "    return gymnasium.make('Pendulum-v1')\n"
    )
    words = [sys.executable, "-m", "fnrl", "check", "sac-pendulum", "env.factory=noisy:make"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
    done = subprocess.run(words, capture_output=True, text=True, env=environment, check=True)
    assert "from C" in done.stderr
    assert "from C" not in done.stdout
