"""An agent in a loop of the user's own is right without the calls that the trainer makes around it."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy.stats import norm

import fnrl
from fnrl.algorithms.common.distributions import clipped_gaussian
from fnrl.spaces.products import actions_of

UNIT = Box(-1, 1, (1,))
NO = np.zeros(8, bool)


def updated(agent, batch, count, state=None):
    state = agent.init(jax.random.key(0)) if state is None else state
    update = jax.jit(agent.update)
    for step in range(count):
        state, metrics = update(state, batch, jax.random.key(step))
    return state, metrics


def test_update_feeds_the_observation_normaliser_until_observe_does():
    agent = fnrl.td3(Box(0, 1e4, (1,)), UNIT, hidden=[4], normalize_observations=True)
    seen = np.float32([[200], [600]] * 4)
    batch = fnrl.Transition(seen, 0 * seen, np.zeros(8), seen, NO, NO)
    state, _ = updated(agent, batch, 3)
    assert (state.normalizer.seen[0], state.normalizer.mean[0]) == (24, 400)
    state, _ = updated(agent, batch, 2, agent.observe(state, seen[:1]))
    assert state.normalizer.seen[0] == 25


@pytest.mark.parametrize(("terminated", "value"), [(True, -300), (False, -600)])
def test_a_categorical_critic_learns_a_value_far_beyond_its_default_range(terminated, value):
    agent = fnrl.ddpg(UNIT, UNIT, hidden=[8], critic_head="categorical", gamma=0.5, tau=0.5, critic_lr=0.02)
    zeros = np.zeros((8, 1), np.float32)
    batch = fnrl.Transition(zeros, zeros, np.full(8, -300.0), zeros, NO | terminated, NO)
    state, _ = updated(agent, batch, 300)
    np.testing.assert_allclose(agent.q(state, zeros, zeros), value, rtol=0.05)


def test_the_range_widens_for_a_value_that_no_episode_is_long_enough_to_show():
    agent = fnrl.ddpg(UNIT, UNIT, hidden=[8], critic_head="categorical", gamma=0.8, tau=0.5, critic_lr=0.02)
    zeros = np.zeros((8, 1), np.float32)
    batch = fnrl.Transition(zeros, zeros, np.full(8, 40.0), zeros, NO, ~NO)
    state, _ = agent.observe_rewards(agent.init(jax.random.key(0)), np.zeros(8), batch.reward, ~NO)
    state, _ = updated(agent, batch, 600, state)
    np.testing.assert_allclose(agent.q(state, zeros, zeros), 200, rtol=0.1)


@pytest.mark.parametrize("make", [fnrl.td3, fnrl.ppo])
def test_actions_of_an_integer_box_are_in_the_space(make):
    space = Dict(gear=Box(-2, 5, (2,), np.int8), push=UNIT)
    agent = make(UNIT, space, hidden=[4])
    state, key = agent.init(jax.random.key(0)), jax.random.key(1)
    actions, _ = jax.device_get(agent.act(state, np.zeros((200, 1)), {}, key, random=True))
    assert all(space.contains(jax.tree.map(lambda leaf, i=i: leaf[i], actions)) for i in range(200))
    assert set(actions["gear"].ravel()) == set(range(-2, 6))


def test_ppo_gives_an_integer_all_the_mass_that_rounds_to_it():
    policy = clipped_gaussian(actions_of(Box(0, 3, (1,), np.int64)))
    output = (np.full((4, 1), 0.3, np.float32), np.full((4, 1), -0.5, np.float32))
    edges = norm.cdf([-np.inf, -0.5, 0, 0.5, np.inf], 0.3, np.exp(-0.5))
    for executed in ([0, 1, 2, 3], [-0.4, 1.3, 1.6, 3.5]):
        mass = np.exp(policy.log_prob(output, np.float32(executed)[:, None]))
        np.testing.assert_allclose(mass, np.diff(edges), rtol=1e-4)


def test_the_replay_buffer_marks_what_is_no_transition():
    buffer = fnrl.replay_buffer(UNIT, Discrete(2), 10)
    assert not buffer.sample(buffer.init(), jax.random.key(0), 5).valid.any()
    state = buffer.init()
    for reward, valid in ((1.0, None), (7.0, False)):
        state = buffer.add(state, fnrl.Transition([0.0], 1, reward, [0.0], False, False, valid))
    batch = buffer.sample(state, jax.random.key(0), 50)
    np.testing.assert_array_equal(batch.valid, batch.reward == 1)
    np.testing.assert_array_equal(batch.truncated, batch.reward == 7)


def test_an_image_of_floats_is_refused_and_not_rounded():
    space, image = Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), 0.6, np.float32)
    buffer, agent = fnrl.replay_buffer(space, UNIT, 4), fnrl.td3(space, UNIT, hidden=[4])
    with pytest.raises(fnrl.ConfigError, match="uint8"):
        buffer.add(buffer.init(), fnrl.Transition(image, [0.0], 0.0, image, False, False))
    with pytest.raises(fnrl.ConfigError, match="uint8"):
        jax.eval_shape(lambda key: agent.act(agent.init(key), image, {}), jax.random.key(0))


@pytest.mark.parametrize("make", [fnrl.td3, fnrl.ppo])
def test_many_action_parts_make_no_larger_program_than_a_few(make):
    def operations(count):
        actions = Tuple([MultiDiscrete([2, 5, 3] * count), UNIT, MultiBinary(count)])
        seen = Dict(action_mask=MultiBinary(12 * count), x=UNIT)
        agent, buffer = make(seen, actions, hidden=[4]), fnrl.replay_buffer(seen, actions, 300)

        def step(key):
            state, batch = agent.init(key), buffer.sample(buffer.init(), key, 2, agent.window)
            return agent.update(state, batch, key), agent.act(state, batch.observation, {}, key)

        return jax.jit(step).lower(jax.random.key(0)).as_text().count("\n")

    assert operations(40) < 1.1 * operations(2)


def test_a_number_of_ones_own_cannot_reach_the_temperatures_optimiser():
    zeros = np.zeros((8, 1), np.float32)
    batch = fnrl.Transition(zeros, zeros, np.zeros(8), zeros, NO, NO)
    agents = (fnrl.sac(UNIT, UNIT, hidden=[4], extra={name: 9}) for name in ("alpha_weight_decay", "mine"))
    first, second = (updated(agent, batch, 1)[0].log_alpha for agent in agents)
    assert first == second
