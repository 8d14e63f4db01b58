"""Tiny runs, and ways to look inside their folders."""

import json
from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.algorithms import methods
from fnrl.storage.checkpoints import Checkpoints

ROOT = Path(__file__).parents[1]
WALL_CLOCK = ("seconds", "steps_per_second")
# Those that take Box actions, and need neither data nor images.
METHODS = [name for name in methods.METHODS if name not in ("td3bc", "drqv2", "rainbow")]


def tiny(env="Walk", agent="ddpg", **sections):
    """A config that trains in a moment. `env` is a class of toy_envs, or a whole section."""
    config = {
        "env": {"factory": f"tests.toy_envs:{env}"} if isinstance(env, str) else env,
        "agent": {"name": agent} if isinstance(agent, str) else agent,
        "network": {"hidden": [8]},
        "replay": {"capacity": 48, "batch_size": 4},
        "train": {"steps": 80, "warmup": 10},
        "eval": {"episodes": 1, "every": 0},
        "log": {"every": 20, "tensorboard": False},
    }
    if config["agent"]["name"].endswith(("ppo", "pqn", "pqn_vdn")):
        del config["replay"], config["train"]["warmup"]
    return config | {k: config.get(k, {}) | v if isinstance(v, dict) else v for k, v in sections.items()}


def train(config, overrides=None, out="run", **options):
    return fnrl.train(config, overrides, out, progress=False, **options)


def rows(folder, wall_clock=False):
    lines = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return [
        {k: v for k, v in json.loads(line).items() if wall_clock or k not in WALL_CLOCK} for line in lines
    ]


def saved(folder):
    return Checkpoints(Path(folder)).newest().arrays()


def replay(folder):
    """The first seed's stored rows, each `[env, time, ...]`."""
    return {
        n.removeprefix("replay.rows."): a[0] for n, a in saved(folder).items() if n.startswith("replay.rows.")
    }


def assert_same_state(first, second):
    ours, theirs = saved(first), saved(second)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], name, strict=True)


def assert_resumes_and_scores_the_same(config, resume_from="run"):
    """Leaves the resumed run in the folder `run`."""
    whole = train(config, out="whole")
    train(config, callbacks=[lambda report: report.metrics["step"] == 60])
    train(resume_from)
    assert_same_state("whole", "run")
    assert rows("whole") == rows("run")
    assert fnrl.evaluate("run", episodes=1)["runs"][0]["return"] == pytest.approx(whole.returns[0], rel=1e-3)
