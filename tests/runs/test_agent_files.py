"""`load_agent`, `save_policy`, and `train.init_from` for an agent that wraps a built-in one."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fnrl
from fnrl.cli import main
from fnrl.core.trees import named_leaves
from fnrl.interop import fnrl_policy
from tests.batches import ACTIONS, OBSERVATIONS, TEAM_ACTIONS, TEAM_OBSERVATIONS, batch_for
from tests.own_code import linen
from tests.running import saved, tiny, train
from tests.stored_runs import FIXTURES

KEY = jax.random.key(0)
SEEN = np.float32([0.3, -1, 2])


@pytest.mark.parametrize(("name", "seed"), [("two-seeds", 1), ("ppo", None), ("host-team", None)])
def test_load_agent_gives_the_checkpoints_whole_state(name, seed):
    _, state = fnrl.load_agent(FIXTURES / name, seed=seed)
    stored = {
        key: array[seed or 0] for key, array in saved(FIXTURES / name).items() if key.startswith("agent.")
    }
    assert isinstance(state, fnrl.AgentState)
    chex.assert_trees_all_equal(
        {key: leaf for key, leaf in named_leaves({"agent": state}).items() if key in stored}, stored
    )


def test_a_loaded_agent_acts_as_the_policy_learns_on_and_can_be_saved():
    agent, state = fnrl.load_agent(FIXTURES / "two-seeds")
    expected = fnrl.load_policy(FIXTURES / "two-seeds").act(SEEN, {})[0]
    np.testing.assert_allclose(agent.act(state, SEEN, {})[0], expected, atol=1e-6)
    batch = fnrl.Transition(SEEN[None], np.ones((1, 1)), np.ones(1), SEEN[None], *np.zeros((2, 1), bool))
    state, _ = jax.jit(agent.update)(state, batch, KEY)
    assert state.updates == 21
    fnrl.save_policy(agent, state, "mine")
    chex.assert_trees_all_equal(fnrl.load_policy("mine").params.actor, state.actor)


def test_load_agent_names_what_is_wrong():
    with pytest.raises(fnrl.ConfigError, match="no seed 7, only 0, 1"):
        fnrl.load_agent(FIXTURES / "two-seeds", seed=7)
    with pytest.raises(fnrl.ConfigError, match="holds no checkpoint"):
        fnrl.load_agent("nowhere")
    with pytest.raises(fnrl.ConfigError, match="trust=True"):
        fnrl.load_agent(FIXTURES / "custom-network")


def test_code_that_only_training_needs_takes_trust_for_the_agent_and_not_for_the_policy():
    train(tiny(network={"critic": "tests.own_code:linen"}), {"train.steps": 1})
    fnrl.load_policy("run", trust=False)
    with pytest.raises(fnrl.ConfigError, match=r"tests\.own_code:linen"):
        fnrl.load_agent("run", trust=False)
    assert fnrl.load_agent("run", trust=True)[1].updates == 0


def test_a_saved_policy_loads_and_exports():
    agent = fnrl.sac(OBSERVATIONS, ACTIONS, hidden=[4], normalize_observations=True)
    state = agent.observe(jax.jit(agent.init)(KEY), batch_for(agent, OBSERVATIONS, ACTIONS).observation)
    expected = agent.act(state, SEEN, {})[0]
    fnrl.save_policy(agent, jax.tree.map(jnp.zeros_like, state), "deep/mine")
    fnrl.save_policy(agent, state, "deep/mine")
    assert [path.name for path in Path("deep/mine").rglob("*.*")] == ["final-seed0.safetensors"]
    np.testing.assert_allclose(fnrl.load_policy("deep/mine").act(SEEN, {})[0], expected, atol=1e-6)
    assert main(["export", "deep/mine", "--format", "numpy", "--out", "p.safetensors"]) == 0
    np.testing.assert_allclose(fnrl_policy.Policy("p.safetensors").act(SEEN, {})[0], expected, atol=1e-5)


def test_a_saved_team_acts_by_name():
    agent = fnrl.maddpg(TEAM_OBSERVATIONS, TEAM_ACTIONS, hidden=[4])
    state = jax.jit(agent.init)(KEY)
    seen = {name: np.ones(space.shape, np.float32) for name, space in TEAM_OBSERVATIONS.items()}
    fnrl.save_policy(agent, state, "team")
    policy = fnrl.load_policy("team")
    expected = jax.jit(agent.act)(state, seen, agent.initial_carry())[0]
    chex.assert_trees_all_close(policy.act(seen, policy.initial_carry())[0], expected, atol=1e-6)


def test_save_policy_names_what_it_cannot_save():
    agent = fnrl.td3(OBSERVATIONS, ACTIONS, hidden=[4])
    state = jax.jit(agent.init)(KEY)
    local = fnrl.td3(OBSERVATIONS, ACTIONS, actor=lambda *arguments: linen(*arguments))
    for given, its_state, folder, message in [
        (agent, state, FIXTURES / "ppo", "is a run folder"),
        (fnrl.Agent(agent.init, agent.act, agent.update), state, "mine", "an agent that fnrl built"),
        (replace(agent, act=lambda *_: None), state, "mine", "its own `act`"),
        (agent, jax.tree.map(lambda leaf: leaf[None], state), "mine", "has shape"),
        (agent, {"inner": state}, "mine", "should be this agent's state"),
        (local, state, "mine", "top level of a module"),
    ]:
        with pytest.raises(fnrl.ConfigError, match=message):
            fnrl.save_policy(given, its_state, folder)
    assert not Path("mine").exists()


class Curious(NamedTuple):
    inner: fnrl.AgentState
    model: Any
    moments: Any
    bonus: Any


def curious(observation_space, action_space):
    """DDPG with a bonus for what a linear model of the next observation gets wrong."""
    inner = fnrl.ddpg(observation_space, action_space, hidden=[8])
    adam = optax.adam(0.01)

    def init(key, bonus):
        model = {"kernel": jax.random.normal(key, observation_space.shape * 2)}
        return Curious(inner.init(key), model, adam.init(model), jnp.float32(bonus))

    def update(state, batch, key):
        def errors(model):
            return jnp.square(batch.observation @ model["kernel"] - batch.next_observation).mean(-1)

        steps, moments = adam.update(jax.grad(lambda model: errors(model).mean())(state.model), state.moments)
        batch = batch._replace(reward=batch.reward + state.bonus * errors(state.model))
        learnt, metrics = inner.update(state.inner, batch, key)
        return Curious(learnt, optax.apply_updates(state.model, steps), moments, state.bonus), metrics

    def act(state, *arguments, **options):
        return inner.act(state.inner, *arguments, **options)

    return fnrl.Agent(init, act, update)


def test_init_from_carries_a_wrapped_agents_networks_and_the_wrappers_own(caplog):
    wrapped = tiny(agent={"name": "custom", "factory": curious, "extra": {"bonus": 0.5}})
    del wrapped["network"]
    again = {"train.steps": 1, "seed": 7}
    first = saved(train(wrapped, {"train.steps": 20}, "first").out)
    second = saved(train(wrapped, again | {"train.init_from": "first", "agent.extra.bonus": 2}, "second").out)
    for name in ("inner.actor.head.kernel", "inner.target_critic.head.kernel", "model.kernel"):
        np.testing.assert_array_equal(second[f"agent.{name}"], first[f"agent.{name}"])
    assert first["agent.moments.0.mu.kernel"].any()
    assert not second["agent.moments.0.mu.kernel"].any()
    assert (second["agent.bonus"], second["agent.inner.updates"]) == (2, 0)

    plain = saved(train(tiny(), again | {"train.init_from": "first"}, "plain").out)
    np.testing.assert_array_equal(plain["agent.critic.head.kernel"], first["agent.inner.critic.head.kernel"])
    third = saved(train(wrapped, again | {"train.init_from": "plain"}, "third").out)
    np.testing.assert_array_equal(third["agent.inner.actor.head.kernel"], plain["agent.actor.head.kernel"])
    assert "does not hold model.kernel" in caplog.text
    assert isinstance(fnrl.load_agent("first", trust=True)[1], Curious)
