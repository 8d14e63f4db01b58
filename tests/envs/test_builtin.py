import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from numpy.testing import assert_allclose

from fnrl.envs.builtin.cue import Cue
from fnrl.envs.builtin.pendulum import Pendulum, PendulumState
from fnrl.envs.builtin.spread import SimpleSpread, SpreadState
from fnrl.envs.jax.adapter import PackedJaxEnv
from fnrl.envs.jax.parallel import ParallelJaxEnvs

KEY = jax.random.key(0)


@pytest.mark.usefixtures("float64")
def test_pendulum_follows_gymnasiums_for_whole_episodes():
    theirs, ours = gymnasium.make("Pendulum-v1"), Pendulum()
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    step, generator = jax.jit(ours.step), np.random.default_rng(0)
    for seed in range(3):
        theirs.reset(seed=seed)
        state = PendulumState(*theirs.unwrapped.state, 0)
        for action in generator.normal(seed, 2, (200, 1)):
            state, *found = step(KEY, state, action)
            for value, expected in zip(found, theirs.step(action)[:4], strict=True):
                assert_allclose(value, expected, atol=1e-6)
        assert (found[2], found[3]) == (False, True)


def test_pendulum_starts_as_gymnasiums_does():
    state, _ = jax.vmap(Pendulum().reset)(jax.random.split(KEY, 5000))
    assert_allclose(
        np.quantile([state.angle / np.pi, state.speed], [0, 0.25, 0.5, 1], 1).T,
        [[-1, -0.5, 0, 1]] * 2,
        atol=0.05,
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("options", [{"continuous_actions": True}, {"N": 4, "local_ratio": 0.3}])
def test_spread_follows_mpe2s_for_whole_episodes(options):
    theirs, ours = simple_spread_v4.parallel_env(**options), SimpleSpread(**options)
    assert ours.action_space == {name: theirs.action_space(name) for name in theirs.possible_agents}
    assert ours.observation_space == {name: theirs.observation_space(name) for name in theirs.possible_agents}
    step, collisions = jax.jit(ours.step), 0
    theirs.action_space("agent_0").seed(0)
    for seed in range(12):
        theirs.reset(seed=seed)
        world = theirs.unwrapped.world
        position, landmarks = (
            np.array([each.state.p_pos for each in own]) for own in (world.agents, world.landmarks)
        )
        state = SpreadState(position, 0 * position, landmarks, 0)
        while theirs.agents:
            actions = {name: theirs.action_space("agent_0").sample() for name in theirs.agents}
            state, *found = step(KEY, state, actions)
            for values, expected in zip(found, theirs.step(actions)[:4], strict=True):
                assert_allclose(
                    [values[name] for name in actions], [expected[name] for name in actions], atol=1e-4
                )
            collisions += len(set(map(float, found[1].values()))) > 1
        assert_allclose(ours.state(state), theirs.state(), atol=1e-4)
    assert collisions > 3


def test_a_jax_env_keeps_its_last_observation_and_draws_a_new_start_for_each_episode():
    env = PackedJaxEnv(Pendulum(max_episode_steps=1), None, False)
    envs = ParallelJaxEnvs(env, 1)
    states, start = envs.reset(KEY)
    step = lambda states, key: envs.step(key, states, jnp.zeros((1, 1)))  # noqa: E731
    outcomes = jax.lax.scan(step, states, jax.random.split(KEY, 3))[1]
    assert outcomes.truncated.all()
    assert not outcomes.terminated.any()
    assert len(np.unique(outcomes.observation[:, 0, 0])) == 3
    assert_allclose(outcomes.next_observation[0, 0, :2], start[0, :2], atol=0.1)


def test_the_cue_is_shown_once_and_paid_after_the_delay():
    env = Cue(delay=2)
    state, first = env.reset(KEY)
    seen = []
    for _ in range(3):
        state, observation, reward, terminated, _ = env.step(KEY, state, first[:1])
        seen.append((*observation.tolist(), float(reward), bool(terminated)))
    assert seen == [(0, 0, 0, False), (0, 1, 0, False), (0, 0, 1, True)]
