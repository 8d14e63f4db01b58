"""Small runs that really learn."""

import pytest

from tests.running import train

FAST = {
    "actor_lr": 5e-3,
    "critic_lr": 5e-3,
    "tau": 0.1,
    "sequence_length": 6,
    "burn_in": 0,
    "pre_tanh_penalty": 0.01,
}


def cue(agent, memory, env=None):
    return {
        "env": (env or {"suite": "builtin", "id": "Cue-v0"}) | {"kwargs": {"delay": 2}},
        "agent": {"name": agent, **FAST},
        "network": {"hidden": [16], "memory": memory, "memory_size": 8, "encoder": [8]},
        "replay": {"batch_size": 8},
        "train": {"steps": 900, "warmup": 400},
        "eval": {"episodes": 400},
        "log": {"tensorboard": False},
    }


@pytest.mark.parametrize(
    ("agent", "memory"),
    [
        ("sac", "gru"),
        *(pytest.param(*pair, marks=pytest.mark.slow) for pair in [("ddpg", "rnn"), ("td3", "lstm")]),
    ],
)
def test_a_cue_shown_once_is_recalled(agent, memory):
    assert train(cue(agent, memory)).returns[0] > 0.8


def test_without_memory_the_cue_stays_at_chance():
    assert abs(train(cue("ddpg", "gru"), {"network.memory": "none"}).returns[0]) < 0.2


@pytest.mark.slow
def test_a_team_with_memory_recalls_each_agents_cue():
    result = train(cue("maddpg", "gru", {"suite": "jax", "factory": "tests.toy_envs:TeamCue"}))
    assert min(result.summary["runs"][0]["agent_returns"].values()) > 0.8


def test_ppo_learns_to_balance():
    assert (
        train("ppo-cartpole", {"train.steps": 8192, "agent.epochs": 5, "eval.episodes": 3}).returns[0] > 100
    )
