"""The right answers for DDPG with an RNN cell. Those about saving are in tests/runs/."""

import chex
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import fnrl
from fnrl.core.trees import take
from tests.agents.tools import KEY, start
from tests.batches import OBSERVATIONS, batch_for

ACTIONS = Box(np.float32([-1, 0, -5]), np.float32([1, 10, -2]))
SYSTEM = {
    "memory": "rnn",
    "memory_size": 8,
    "encoder": [8, 8],
    "hidden": [],
    "action_layer": 1,
    "layer_norm": True,
}
SYSTEM |= {"bypass": False, "previous_action": False, "noise": "ou", "sequence_length": 4, "burn_in": 0}


@pytest.fixture(scope="module")
def case():
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, **SYSTEM)
    return (
        agent,
        start(agent),
        batch_for(agent, OBSERVATIONS, ACTIONS),
        jax.jit(agent.act),
        jax.jit(agent.update),
    )


def test_the_acting_carry_starts_at_zero_and_an_update_leaves_it_untouched(case):
    agent, state, batch, act, update = case
    assert not any(leaf.any() for leaf in jax.tree.leaves(agent.initial_carry(8)))
    carry = act(state, batch.observation[0], agent.initial_carry(8), KEY)[1]
    before = jax.tree.map(np.array, act(state, batch.observation[1], carry, KEY))
    update(state, batch, KEY)
    chex.assert_trees_all_equal(act(state, batch.observation[1], carry, KEY), before)


def test_each_copy_is_reset_at_its_own_episodes_end(case):
    agent, state, batch, act, _ = case
    carry, done = act(state, batch.observation[0], agent.initial_carry(8), KEY)[1], np.arange(8) == 2
    reset = agent.reset_carry(carry, done)
    assert all(carry[name][2].all() and not reset[name][2].any() for name in ("memory", "noise"))
    chex.assert_trees_all_equal(take(reset, ~done), take(carry, ~done))


def test_the_gradient_reaches_the_cues_step_but_not_an_earlier_episode(case):
    agent, state, batch, _, _ = case
    ended, only_last = np.zeros((4, 8), bool), np.broadcast_to(np.arange(4)[:, None] == 3, (4, 8))
    ended[0, 0] = True
    batch = batch._replace(terminated=ended, truncated=ended, valid=only_last)
    loss = lambda seen: agent.update(state, batch._replace(observation=seen), KEY)[1]["critic_loss"]  # noqa: E731
    at_first_step = jax.jit(jax.grad(loss))(batch.observation)[0]
    assert at_first_step.any(-1).tolist() == [False] + [True] * 7


def test_permuting_rows_permutes_outputs_and_an_earlier_batch_has_no_effect(case):
    agent, state, batch, act, update = case
    order, first = np.random.default_rng(0).permutation(8), update(state, batch, KEY)
    update(state, batch_for(agent, OBSERVATIONS, ACTIONS, seed=1), KEY)
    chex.assert_trees_all_equal(update(state, batch, KEY), first)
    chex.assert_trees_all_close(update(state, take(batch, np.s_[:, order]), KEY)[1], first[1], rtol=1e-4)
    carry = act(state, batch.observation[0], agent.initial_carry(8))[1]
    permuted = act(state, batch.observation[1][order], take(carry, order))
    chex.assert_trees_all_close(permuted, take(act(state, batch.observation[1], carry), order), atol=1e-6)


def test_every_dimension_reaches_both_of_its_own_bounds(case):
    agent, state, batch, act, _ = case
    for bias, expected in ((-50, ACTIONS.low), (0, [0, 5, -3.5]), (50, ACTIONS.high)):
        head = {"kernel": np.zeros((8, 3), np.float32), "bias": np.full(3, bias, np.float32)}
        action = act(
            state._replace(actor=state.actor | {"head": head}), batch.observation[0], agent.initial_carry(8)
        )[0]
        assert (action == np.array(expected)).all()
