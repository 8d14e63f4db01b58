"""examples/nested_state.py: a factory that wraps a built-in one, with a network of its own."""

import chex
import jax
import numpy as np
import pytest

import fnrl
from fnrl.config.sources import load_config
from tests.running import assert_same_state, rows, tiny, train

CONFIG = {"env": {"id": "Pendulum-v1"}, "agent": {"factory": "examples.nested_state:curious_sac"}}
SHORT = {
    "agent.kwargs.hidden": [8],
    "replay": {"capacity": 100, "batch_size": 8},
    "train": {"steps": 80, "warmup": 10},
    "log.every": 20,
    "eval.episodes": 0,
}


def test_it_learns_its_own_network_resumes_and_starts_another_run():
    train(CONFIG, SHORT, out="whole")
    train(CONFIG, SHORT | {"train.steps": 40})
    train(CONFIG, SHORT)
    assert_same_state("run", "whole")
    assert rows("run")[-1]["surprise"] < rows("run")[0]["surprise"]

    train(CONFIG, SHORT | {"train.init_from": "run", "train.steps": 5, "seed": 1}, out="next")
    agent, source = fnrl.load_agent("run", trust=True)
    started = fnrl.load_agent("next", trust=True)[1]
    chex.assert_trees_all_equal((started.model, started.inner[:5]), (source.model, source.inner[:5]))
    assert agent.q(source, np.zeros(3), np.zeros(1)).shape == (2,)
    assert not any(leaf.any() for leaf in jax.tree.leaves(started.model_optimizer))
    with pytest.raises(fnrl.ConfigError, match="trust"):
        fnrl.load_agent("run", trust=False)


def test_it_starts_from_a_run_of_the_agent_that_it_wraps(caplog):
    train(tiny({"id": "Pendulum-v1"}, "sac"), {"eval.episodes": 0}, out="plain")
    train(CONFIG, SHORT | {"train.init_from": "plain", "train.steps": 5})
    chex.assert_trees_all_equal(
        fnrl.load_agent("run", trust=True)[1].inner[:5], fnrl.load_agent("plain")[1][:5]
    )
    assert "afresh" in caplog.text


def test_a_stored_config_finds_it_under_its_earlier_name():
    stored = {"format_version": 1, **CONFIG, "agent": {"factory": "examples.curiosity:curious_sac"}}
    assert load_config(stored) == load_config(CONFIG)
