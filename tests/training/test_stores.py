"""A store is a part: the trainer takes one that weighs its rows and listens to the TD errors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fnrl
from fnrl.replay.store import Sample
from fnrl.runs import plan
from tests.running import assert_same_state, replay, rows, saved, tiny, train
from tests.training.test_programs import PENDULUM

CAPACITY = 40
BATCH = 3


class NewestState(NamedTuple):
    rows: dict
    size: jax.Array
    feedbacks: jax.Array
    cursor: jax.Array


@dataclass(frozen=True)
class Newest:
    """Keeps rewards and priorities. It gives the newest rows, and a row's weight is its priority."""

    example = fnrl.Transition(*[None] * 6)
    on_policy = False
    time_axis = 1

    def init(self):
        rows = {"reward": jnp.zeros((1, CAPACITY)), "priority": jnp.ones((1, CAPACITY))}
        return NewestState(rows, jnp.int32(0), jnp.int32(0), jnp.int32(0))

    def add(self, state, transition):
        rewards = state.rows["reward"].at[:, state.size].set(transition.reward)
        return state._replace(rows=state.rows | {"reward": rewards}, size=state.size + 1)

    def draw(self, state, key):
        index = state.size - 1 - jnp.arange(BATCH)
        batch = fnrl.Transition(None, None, state.rows["reward"][0, index], None, None, None)
        return Sample(batch, state.rows["priority"][0, index], index)

    def feedback(self, state, index, td_error):
        priorities = state.rows["priority"].at[0, index].set(td_error)
        return state._replace(rows=state.rows | {"priority": priorities}, feedbacks=state.feedbacks + 1)

    def end_episodes(self, state, copies):
        return state

    def to_arrays(self, state, start, length):
        return {
            name: jax.lax.dynamic_slice_in_dim(rows, start, length, 1) for name, rows in state.rows.items()
        }

    def from_arrays(self, state, start, arrays):
        write = jax.lax.dynamic_update_slice_in_dim
        return state._replace(rows={name: write(state.rows[name], arrays[name], start, 1) for name in arrays})


def adding_one(observation_space, action_space, silent=False):
    """Its TD error is the weight plus one, so a priority counts the updates that have drawn its row."""

    def update(state, batch, key, *, weight):
        return state, {"weight": weight.sum()} | ({} if silent else {"td_error": weight + 1})

    def act(state, observation, carry, key=None, **_):
        return jnp.zeros((*observation.shape[:-1], 1)), carry

    return fnrl.Agent(lambda key: {"unused": jnp.zeros(1)}, act, update)


@pytest.fixture
def newest(monkeypatch):
    monkeypatch.setattr(plan.Stores, "own", lambda *_: Newest())


def config_for(env, **kwargs):
    agent = {"name": "custom", "factory": adding_one, "kwargs": kwargs}
    config = tiny(env, agent, train={"steps": CAPACITY, "updates_per_step": 2})
    del config["network"]
    return config


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize(("env", "seeds"), [("Walk", 1), (PENDULUM, 2)], ids=["host", "scan"])
def test_each_update_sees_the_feedback_of_the_one_before_and_a_resume_keeps_it(env, seeds):
    config = config_for(env) | {"seeds": seeds}
    train(config, out="unbroken")
    priorities = np.ones(CAPACITY)
    weights = []
    for size in np.repeat(range(11, CAPACITY + 1), 2):
        weights.append(priorities[size - BATCH : size].sum())
        priorities[size - BATCH : size] += 1
    np.testing.assert_array_equal(replay("unbroken")["priority"][0], priorities)
    assert saved("unbroken")["replay.feedbacks"].tolist() == [60] * seeds
    assert rows("unbroken")[0]["weight"] == pytest.approx(np.mean(weights[:20]))
    assert "td_error" not in rows("unbroken")[0]

    train(config, callbacks=[lambda report: True])
    train(config)
    assert_same_state("run", "unbroken")


@pytest.mark.usefixtures("newest")
def test_an_agent_that_gives_no_td_error_is_named():
    with pytest.raises(fnrl.ConfigError, match=r"`td_error` of shape \(3,\)"):
        train(config_for("Walk", silent=True))


def test_ppo_on_the_scan_driver_acts_once_in_a_step(monkeypatch):
    build = plan.build_agent
    calls = []

    def counting(*arguments):
        agent = build(*arguments)

        def act(*arguments, **options):
            jax.debug.callback(lambda: calls.append(1))
            return agent.act(*arguments, **options)

        return replace(agent, act=act)

    monkeypatch.setattr(plan, "build_agent", counting)
    config = tiny(PENDULUM, {"name": "ppo", "rollout_length": 8, "epochs": 1}, eval={"episodes": 0})
    assert train(config, {"train.steps": 20}).summary["updates"] == 2
    jax.effects_barrier()
    assert len(calls) == 1 + 20
