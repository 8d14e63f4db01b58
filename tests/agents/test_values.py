"""`agent.q` and `agent.value`, and what a team's own loop must hand over."""

import chex
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import fnrl
from fnrl.core.trees import take
from tests.agents.tools import KEY, mlp, start
from tests.batches import ACTIONS, CHOICES, MIXED_ACTIONS, OBSERVATIONS, TEAM_OBSERVATIONS, batch_for

SOLO = OBSERVATIONS, ACTIONS
PAIR = dict.fromkeys("ab", OBSERVATIONS), dict.fromkeys("ab", ACTIONS)


def normalised(action):
    return 2 * (action - ACTIONS.low) / (ACTIONS.high - ACTIONS.low) - 1


def test_q_is_each_critics_output_in_the_envs_reward_units():
    agent = fnrl.sac(*SOLO, hidden=[4], reward_scale=5, critics=3)
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    by_hand = [
        mlp(take(state.critic, k), batch.observation, normalised(batch.action))[:, 0] / 5 for k in range(3)
    ]
    assert_allclose(jax.jit(agent.q)(state, batch.observation, batch.action), by_hand, atol=1e-6)
    assert_allclose(agent.q(state, batch.observation[0], batch.action[0]), np.array(by_hand)[:, 0], atol=1e-6)
    with pytest.raises(fnrl.ConfigError, match="batch axes"):
        agent.q(state, batch.observation, batch.action[0])
    with pytest.raises(fnrl.ConfigError, match=r"agent\.q"):
        agent.value(state, batch.observation)


def test_q_of_a_discrete_sac_picks_the_given_action():
    agent = fnrl.sac(OBSERVATIONS, CHOICES, hidden=[4])
    state = start(agent)
    batch = batch_for(agent, OBSERVATIONS, CHOICES)
    every = mlp(take(state.critic, 1), batch.observation)
    chosen = every[np.arange(8), batch.action - CHOICES.start]
    assert_allclose(agent.q(state, batch.observation, batch.action)[1], chosen, atol=1e-6)


def test_value_is_ppos_critic_in_the_envs_reward_units():
    agent = fnrl.ppo(*SOLO, hidden=[4], activation="relu", reward_scale=0.1)
    state = start(agent)
    observation = batch_for(agent, *SOLO).observation
    assert_allclose(agent.value(state, observation), 10 * mlp(state.critic, observation)[..., 0], atol=1e-4)
    with pytest.raises(fnrl.ConfigError, match=r"agent\.value"):
        agent.q(state, observation, None)


def test_q_with_memory_step_by_step_equals_the_updates():
    settings = {"hidden": [4], "memory": "lstm", "memory_size": 3, "encoder": [3], "action_layer": 0}
    settings |= {"sequence_length": 4, "burn_in": 0, "previous_reward": True}
    agent = fnrl.td3(*SOLO, **settings)
    state = start(agent)
    batch = batch_for(agent, *SOLO)
    ended = batch.terminated | batch.truncated

    def step(held, row):
        carry, reward = held
        action, following = agent.act(state, row[0], carry, KEY, reward=reward)
        q = agent.q(state, row[0], action, carry=carry, reward=reward)
        return (agent.reset_carry(following, row[2]), row[1] * ~row[2]), (action, q)

    first = (agent.initial_carry(8, critics=True), np.zeros(8, np.float32))
    (carry, _), (action, q) = jax.lax.scan(step, first, (batch.observation, batch.reward, ended))
    assert_allclose(
        q.mean(), jax.jit(agent.update)(state, batch._replace(action=action), KEY)[1]["q"], atol=1e-6
    )

    del carry["critic_memory"]
    with pytest.raises(fnrl.ConfigError, match=r"initial_carry\(critics=True\)"):
        agent.q(state, batch.observation[0], action[0], carry=carry, reward=0)


@pytest.mark.parametrize("settings", [{}, {"share_parameters": True}, {"critic_input": "own"}], ids=str)
def test_a_teams_q_is_what_its_update_regresses(settings):
    agent = fnrl.masac(TEAM_OBSERVATIONS, MIXED_ACTIONS, hidden=[4], **settings)
    state = start(agent)
    batch = batch_for(agent, TEAM_OBSERVATIONS, MIXED_ACTIONS)
    q = jax.jit(agent.q)(state, batch.observation, batch.action)
    assert {name: value.shape for name, value in q.items()} == dict.fromkeys("abc", (2, 8))
    assert_allclose(np.mean(list(q.values())), jax.jit(agent.update)(state, batch, KEY)[1]["q"], atol=1e-6)


def team_with_a_state(**settings):
    agent = fnrl.maddpg(*PAIR, state_space=Box(-9, 9, (2,)), critic_input="state", hidden=[4], **settings)
    batch = batch_for(agent, *PAIR)
    batch.observation["state"], batch.next_observation["state"] = np.random.default_rng(1).normal(
        size=(2, 8, 2)
    )
    return agent, start(agent), batch


def test_a_critic_of_the_state_reads_the_state_and_all_the_actions():
    agent, state, batch = team_with_a_state(gamma=0.5)
    actions = [normalised(batch.action[name]) for name in "ab"]
    following = [np.tanh(mlp(take(state.actor[0], i), batch.next_observation[n])) for i, n in enumerate("ab")]
    following = [action * ~batch.terminated[n][:, None] for action, n in zip(following, "ab", strict=True)]
    losses = []
    for index, name in enumerate("ab"):
        critic = take(state.critic[0], (index, 0))
        next_q = mlp(critic, batch.next_observation["state"], *following)[:, 0]
        target = batch.reward[name] + 0.5 * ~batch.terminated[name] * next_q
        losses.append(np.mean((mlp(critic, batch.observation["state"], *actions)[:, 0] - target) ** 2))
    assert_allclose(jax.jit(agent.update)(state, batch, KEY)[1]["critic_loss"], np.mean(losses), rtol=1e-5)


def test_a_state_that_is_left_out_is_an_error_and_not_zeros():
    agent, state, batch = team_with_a_state(normalize_observations=True)
    del batch.next_observation["state"]
    with pytest.raises(fnrl.ConfigError, match="`next_observation` needs a `state` entry"):
        agent.update(state, batch, KEY)
    with pytest.raises(fnrl.ConfigError, match="`observe` gets needs a `state` entry"):
        agent.observe(state, batch.next_observation)
    assert agent.act(state, batch.next_observation, {})[0].keys() == {"a", "b"}


def test_a_replay_buffer_keeps_who_joins():
    buffer = fnrl.replay_buffer(*PAIR, capacity=1, agents_join=True)
    row = take(batch_for(fnrl.maddpg(*PAIR), *PAIR), 0)
    row.next_observation["present"] = {"a": False, "b": True}
    sampled = buffer.sample(buffer.add(buffer.init(), row), KEY, 1)
    assert sampled.next_observation["present"] == {"a": False, "b": True}


def test_an_agent_that_joins_is_in_the_others_targets():
    agent = fnrl.maddpg(*PAIR, hidden=[16], gamma=0.5)
    state = start(agent)
    batch = batch_for(agent, *PAIR)._replace(terminated=dict.fromkeys("ab", np.zeros(8, bool)))
    seen = [batch.next_observation[name] for name in "ab"]
    following = [np.tanh(mlp(take(state.actor[0], index), seen[index])) for index in range(2)]
    critic = take(state.critic[0], (0, 0))
    target = batch.reward["a"] + 0.5 * mlp(critic, *seen, *following)[:, 0]
    q = mlp(critic, batch.observation["a"], np.zeros((8, 3)), normalised(batch.action["a"]), np.zeros((8, 2)))
    update = jax.jit(lambda batch: agent.update(state, batch, KEY)[1]["critic_loss"])

    by_its_key = batch._replace(observation={"a": batch.observation["a"]}, valid=None)
    by_flags = batch._replace(
        valid={"a": np.ones(8, bool), "b": np.zeros(8, bool)},
        next_observation=batch.next_observation | {"present": dict.fromkeys("ab", np.ones(8, bool))},
    )
    chex.assert_trees_all_close(
        update(by_its_key), update(by_flags), np.mean((q[:, 0] - target) ** 2) / 2, rtol=1e-5
    )
