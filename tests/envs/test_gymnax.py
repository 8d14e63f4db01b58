"""Every gymnax env, against gymnax's own `reset` and `step`."""

import jax
import numpy as np
import pytest

import fnrl
from tests.envs.playing import first_episode, play_through_fnrl, random_actions, suite_env, try_one_step

pytestmark = pytest.mark.slow

IDS = """
    CartPole-v1 Pendulum-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 Asterix-MinAtar
    Breakout-MinAtar Freeway-MinAtar SpaceInvaders-MinAtar Catch-bsuite DeepSea-bsuite MemoryChain-bsuite
    UmbrellaChain-bsuite DiscountingChain-bsuite MNISTBandit-bsuite FourRooms-misc
    MetaMaze-misc PointRobot-misc BernoulliBandit-misc GaussianBandit-misc Reacher-misc Swimmer-misc Pong-misc
""".split()  # noqa: SIM905
BROKEN = "SimpleBandit-bsuite"


@pytest.fixture(autouse=True)
def _random_digits_in_place_of_a_download(monkeypatch):
    generator = np.random.default_rng(0)
    digits = (generator.integers(0, 256, (20, 28, 28), np.uint8), generator.integers(0, 10, 20, np.uint8))
    monkeypatch.setattr("gymnax.utils.load_mnist.load_mnist", lambda: (digits, digits))


def test_the_list_is_all_of_gymnax():
    import gymnax

    assert sorted([*IDS, BROKEN]) == sorted(gymnax.registered_envs)


@pytest.mark.parametrize("id", IDS)
def test_the_return_and_length_are_gymnaxs_own(id):
    import gymnax

    env = suite_env("gymnax", id)
    own, params = gymnax.make(id)
    steps = int(params.max_steps_in_episode) + 2
    keys = jax.random.split(jax.random.key(0), steps + 1)
    actions = random_actions(env.task, steps)

    def step(state, given):
        _, state, reward, done, _ = own.step(given[0], state, given[1], params)
        return state, (reward, done)

    rewards, done = jax.lax.scan(step, own.reset(keys[0], params)[1], (keys[1:], actions))[1]
    halves = jax.vmap(jax.random.split)(keys[1:])[:, 0]  # `step` keeps the other half for its reset
    played = play_through_fnrl(env, keys[0], halves, actions)
    total, length = first_episode(played.reward, played.over)
    own_total, own_length = first_episode(rewards, done)
    assert length == own_length
    np.testing.assert_allclose(total, own_total, rtol=1e-4)


def test_the_env_that_gymnax_itself_cannot_step_is_refused():
    import gymnax

    own, params = gymnax.make(BROKEN)
    key = jax.random.key(0)
    with pytest.raises(IndexError):
        own.step(key, own.reset(key, params)[1], 0, params)
    with pytest.raises(fnrl.ConfigError, match="cannot be traced"):
        try_one_step(suite_env("gymnax", BROKEN))
