"""Checks that need eight devices, and so a process of their own. It takes a function and a case."""

import re
import sys
from unittest import mock

import jax
import numpy as np

import fnrl
from fnrl.config.sources import load_config
from fnrl.runs.plan import Plan
from fnrl.training.driver import RunSpec
from tests.collectives import racing_collectives
from tests.running import rows, saved, tiny, train

PENDULUM = {"suite": "builtin", "id": "Pendulum-v1", "count": 8, "kwargs": {"max_episode_steps": 2}}
SPREAD = {"suite": "builtin", "id": "simple_spread-v4", "count": 8}
REACH = PENDULUM | {"id": "Reach-v0"}
ROLLOUT = {"rollout_length": 4, "epochs": 2, "minibatch_size": 24}
REPLAY = {"replay": {"batch_size": 16}, "train": {"warmup": 16, "updates_per_step": 0.125}}
# With a tiny epsilon, a step would blow up the rounding of a gradient that is 0.
CASES = {
    "sac": tiny(PENDULUM, {"name": "sac", "normalize_observations": True}, **REPLAY),
    "crossq": tiny(PENDULUM, {"name": "crossq", "adam_epsilon": 1e-3}, **REPLAY),
    "ppo": tiny(PENDULUM | {"stagger": True}, ROLLOUT | {"name": "ppo", "adaptive_kl": 0.01}),
    "mappo": tiny(SPREAD, ROLLOUT | {"name": "mappo"}),
    "gymnasium": tiny(PENDULUM | {"suite": "gymnasium"}, "sac", **REPLAY),
    "hindsight": tiny(REACH, "sac", replay={"batch_size": 16, "hindsight": "future"}, train=REPLAY["train"]),
    "priorities and data": tiny(
        PENDULUM, "sac", replay={"batch_size": 16, "priority": "per", "data": "data"}, train=REPLAY["train"]
    ),
    "two seeds": tiny(PENDULUM, ROLLOUT | {"name": "ppo"}, seeds=2),
}


def on_one_device():
    return mock.patch("jax.devices", return_value=jax.devices()[:1])


def equal_to_one_device(name):
    """Both draw the same batches and noise. Each then goes on with the other's count of devices."""
    settings = {"train.data_parallel": 4 if name == "two seeds" else 8, "train.steps": 32, "eval.episodes": 0}
    if "data" in name:
        fnrl.record(train(CASES["sac"], {"train.steps": 8}, "source").out, episodes=4, out="data", noise=0.3)
    plan = Plan(load_config(CASES[name], settings))
    assert (
        len(plan.make_driver([RunSpec(0, plan.config.agent.numbers())] * plan.config.seeds).placement.devices)
        == 8
    )
    train(CASES[name], settings, "eight")
    with on_one_device():
        train(CASES[name], settings, "one")
        train("eight", {"train.steps": 64}, None)
    train("one", {"train.steps": 64}, None)
    ours, theirs = saved("eight"), saved("one")
    assert ours.keys() == theirs.keys()
    for key in ours:
        scale = np.abs(theirs[key].astype(float)).max()  # a running sum lies beside its own rounding error
        np.testing.assert_allclose(ours[key], theirs[key], rtol=2e-3, atol=2e-5 + 1e-6 * scale, err_msg=key)
    for row, other in zip(rows("eight"), rows("one"), strict=True):
        assert row.keys() == other.keys()
        np.testing.assert_allclose(list(row.values()), list(other.values()), rtol=1e-3, atol=1e-5)


def no_whole_minibatch(name):
    size, envs = 8 * 61, 8 * 61
    env = CASES[name]["env"] | {"count": envs}
    settings = {
        "train.data_parallel": 8,
        "agent.minibatch_size": 2 * size,
        "network.hidden": [5],
        "agent.epochs": 3,
    }
    config = load_config(CASES[name] | {"env": env}, settings)
    driver = Plan(config).make_driver([RunSpec(0, config.agent.numbers())])
    driver.compile(fresh=False)
    text = driver._chunk.as_text()
    assert set(re.findall(r" (all-gather|all-to-all|all-reduce|collective-permute)[a-z-]*\(", text)) == {
        "all-reduce"
    }
    assert not racing_collectives(text)
    shapes = {tuple(map(int, axes.split(","))) for axes in re.findall(r"\w\[([\d,]+)\]", text)}
    assert any(2 * 61 in shape for shape in shapes)
    whole = [shape for shape in shapes if 2 * size in shape or {8, 2 * 61} <= set(shape)]
    assert not whole, whole


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
