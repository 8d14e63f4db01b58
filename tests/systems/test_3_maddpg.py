"""The right answers for MADDPG. Those about stepping an env are in tests/training/test_alignment.py."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree

import fnrl
from fnrl.core.trees import take
from tests.agents.tools import KEY, mlp, repeat_updates, start
from tests.batches import batch_for

SPACES = {"a": Box(-9, 9, (3,)), "b": Box(-9, 9, (11,))}, {"a": Box(-1, 1, (3,)), "b": Box(-1, 1, (5,))}


@pytest.fixture(scope="module")
def case():
    """One update with opposed rewards, in which only agent `a` terminates."""
    agent = fnrl.maddpg(
        *SPACES, hidden=[8], other_actions="policy", actor_lr=0.01, critic_lr=0.01, gamma=0.95
    )
    batch = batch_for(agent, *SPACES)
    batch.reward["b"][:] = -batch.reward["a"]
    batch.terminated["a"][:], batch.terminated["b"][:] = True, False
    state, update = start(agent), jax.jit(agent.update)
    return agent, update, batch, state, update(state, batch, KEY)[0]


def own(params, index):
    return take(params[index], 0)


def assert_first_gradient(optimizer, index, expected):
    chex.assert_trees_all_close(
        optimizer[index].mu[0][0] / 0.1, ravel_pytree(expected)[0], rtol=1e-4, atol=1e-6
    )


def test_only_the_ended_agents_target_is_its_reward(case):
    _, _, batch, state, after = case
    next_action = jnp.tanh(mlp(own(state.target_actor, 1), batch.next_observation["b"]))
    following = (
        0 * batch.next_observation["a"],
        batch.next_observation["b"],
        0 * batch.action["a"],
        next_action,
    )
    targets = (
        batch.reward["a"],
        batch.reward["b"] + 0.95 * mlp(take(own(state.target_critic, 1), 0), *following)[:, 0],
    )

    def loss(critic, target):
        return jnp.square(
            mlp(critic, *batch.observation.values(), *batch.action.values())[:, 0] - target
        ).mean()

    for index, target in enumerate(targets):
        assert_first_gradient(
            after.critic_optimizer, index, jax.grad(loss)(take(own(state.critic, index), 0), target)
        )


def test_with_opposed_rewards_each_actors_step_is_the_one_computed_for_it_alone(case):
    _, _, batch, state, after = case

    def loss(actors, index):
        actions = [
            jnp.tanh(mlp(actor, seen)) for actor, seen in zip(actors, batch.observation.values(), strict=True)
        ]
        return -mlp(take(own(after.critic, index), 0), *batch.observation.values(), *actions).mean()

    for index in (0, 1):
        gradients = jax.grad(loss)([own(state.actor, 0), own(state.actor, 1)], index)
        assert_first_gradient(after.actor_optimizer, index, gradients[index])


def test_the_actor_loss_does_not_move_the_critic(case):
    _, update, batch, state, after = case
    other_actors = state._replace(actor=jax.tree.map(lambda x: -x, state.actor))
    chex.assert_trees_all_equal(update(other_actors, batch, KEY)[0].critic, after.critic)
    assert [int(optimizer.count[0]) for optimizer in after.critic_optimizer] == [1, 1]


def test_zero_rewards_keep_q_near_0(case):
    agent, _, batch, state, _ = case
    ended = jax.tree.map(np.ones_like, batch.terminated)
    batch = batch._replace(reward=jax.tree.map(np.zeros_like, batch.reward), terminated=ended)
    assert abs(repeat_updates(agent, state, batch, 300)[1]["q"]) < 0.01


def test_unequal_agents_train_in_one_compilation_with_float64_mixed_in(case):
    agent, _, batch, state, _ = case
    update = jax.jit(chex.assert_max_traces(lambda *arguments: agent.update(*arguments), 1))
    for rows in (batch, batch_for(agent, *SPACES, dtype=np.float64)):
        state = update(state, rows, KEY)[0]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state)} == {"float32", "int32"}


def test_evaluation_has_no_noise(case):
    agent, _, batch, state, _ = case
    plain, noisy = (jax.jit(agent.act)(state, batch.observation, {}, key)[0] for key in (None, KEY))
    chex.assert_trees_all_close(
        plain["b"], jnp.tanh(mlp(own(state.actor, 1), batch.observation["b"])), atol=1e-6
    )
    assert (plain["b"] != noisy["b"]).any()
