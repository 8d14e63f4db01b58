import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete
from numpy.testing import assert_allclose

import fnrl
from fnrl.core.types import Features
from fnrl.networks.inputs import NetworkInputs, Step
from tests.agents.tools import KEY, algorithm_of, start
from tests.batches import ACTIONS, CHOICES, OBSERVATIONS

ZEROS = np.zeros((4000, 3), np.float32)


def with_zero_actor(state):
    zeros = jax.tree.map(np.zeros_like, state.actor)
    return state._replace(actor=zeros, target_actor=zeros)


def test_target_noise_is_independent_for_each_row_and_dimension_in_normalised_units():
    spaces = OBSERVATIONS, Box(np.float32([0, 0]), np.float32([1, 100]))
    td3 = algorithm_of("td3", *spaces, hidden=[], target_noise=0.1)
    inputs = NetworkInputs(Step(Features(ZEROS)), Step(Features(ZEROS)))
    state = with_zero_actor(start(fnrl.td3(*spaces, hidden=[], target_noise=0.1)))
    actions = td3.target_action(
        td3.parts, state, inputs, td3.draw_noise(td3.parts, KEY, (len(ZEROS),)).target
    )
    assert_allclose(np.cov(actions.T), 0.01 * np.eye(2), atol=1e-3)


def test_large_noise_is_clipped_and_the_memory_reads_what_was_executed():
    agent = fnrl.ddpg(OBSERVATIONS, ACTIONS, hidden=[], noise_scale=10, memory="rnn")
    action, carry = jax.jit(agent.act)(start(agent), ZEROS, agent.initial_carry(len(ZEROS)), KEY)
    assert (action.min(0).tolist(), action.max(0).tolist()) == (ACTIONS.low.tolist(), ACTIONS.high.tolist())
    assert_allclose(carry["action"], 2 * (action - ACTIONS.low) / (ACTIONS.high - ACTIONS.low) - 1, atol=1e-6)


def test_ornstein_uhlenbeck_noise_has_its_correlation_and_spread():
    agent = fnrl.ddpg(OBSERVATIONS, Box(-1, 1, (1,)), hidden=[], noise="ou", noise_scale=0.05, ou_theta=0.2)
    state = with_zero_actor(start(agent))
    step = lambda carry, key: agent.act(state, ZEROS, carry, key)[::-1]  # noqa: E731
    actions = jax.lax.scan(step, agent.initial_carry(len(ZEROS)), jax.random.split(KEY, 30))[1][..., 0]
    assert actions[-1].std() == pytest.approx(0.05 / 0.6, rel=0.05)
    assert np.corrcoef(actions[-2], actions[-1])[0, 1] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("space", [ACTIONS, CHOICES], ids=["box", "discrete"])
def test_warm_up_actions_are_uniform(space):
    agent = fnrl.sac(OBSERVATIONS, space, hidden=[])
    action = jax.jit(agent.act)(start(agent), ZEROS + 9, {}, KEY, random=True)[0]
    bins = (
        np.histogram(action[:, 0], 4, (-1, 3)) if space is ACTIONS else np.histogram(action, 4, (-1.5, 2.5))
    )
    assert_allclose(bins[0], 1000, atol=100)


def noise_over(steps, copies, ends_every=10**6, **settings):
    """The actions of an actor whose output is 0, as `[steps, copies]`."""
    agent = fnrl.ddpg(OBSERVATIONS, Box(-1, 1, (1,)), hidden=[], **settings)
    state = with_zero_actor(start(agent))

    def step(carry, index):
        action, carry = agent.act(state, ZEROS[:copies], carry, jax.random.fold_in(KEY, index))
        return agent.reset_carry(carry, ((index + 1) % ends_every == 0).repeat(copies)), action[:, 0]

    return np.asarray(jax.lax.scan(step, agent.initial_carry(copies), np.arange(steps))[1])


def test_copies_share_how_long_a_draw_is_held_but_not_the_draw_and_episodes_do_not_cut_it():
    noise = noise_over(20_000, 2, ends_every=3, noise="held")
    changes = noise[1:] != noise[:-1]
    assert (changes[:, 0] == changes[:, 1]).all()
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.08
    lengths = np.diff(np.flatnonzero(changes[:, 0]))
    assert lengths.max() == 16
    assert_allclose(np.bincount(lengths)[1:4] / len(lengths), np.array([1, 1 / 4, 1 / 9]) / 1.5843, atol=0.02)


def test_pink_noise_has_unit_variance_from_its_first_step_and_power_that_falls_as_one_over_f():
    noise = noise_over(1024, 1000, noise="pink", noise_scale=0.1) / 0.1
    assert_allclose(noise[[0, 1, -1]].std(1), 1, atol=0.08)
    power = (abs(np.fft.rfft(noise, axis=0)) ** 2).mean(1)
    frequencies = 2 ** np.arange(1, 9)
    slope = np.polyfit(np.log(frequencies), np.log(power[frequencies]), 1)[0]
    # Ten processes flatten at both ends. Their autocovariance gives -0.908 over these frequencies.
    assert slope == pytest.approx(-0.908, abs=0.04)


def test_each_copy_keeps_its_own_sigma_for_an_episode():
    noise = noise_over(1000, 300, ends_every=500, noise_scale_min=0.05, noise_scale=0.2)
    first, second = noise.reshape(2, 500, -1).std(1)
    assert_allclose(np.quantile(first, [0.1, 0.5, 0.9]), [0.065, 0.125, 0.185], atol=0.012)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_how_long_noise_is_held_says_nothing_of_its_value():
    agent = fnrl.sac(OBSERVATIONS, MultiDiscrete([2, 2, 2]), hidden=[], noise="held")
    state = with_zero_actor(start(agent))

    def step(carry, key):
        action, carry = agent.act(state, ZEROS[0], carry, key)
        return carry, action

    _, actions = jax.lax.scan(step, agent.initial_carry(), jax.random.split(KEY, 20_000))
    assert_allclose(actions.mean(0), 0.5, atol=0.04)
