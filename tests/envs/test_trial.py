"""Envs that would give wrong results if they were taken as they are. Each is fixed or refused."""

from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fnrl
from fnrl.cli import main
from fnrl.config.sources import load_config
from tests.edge_envs import Reach
from tests.running import replay, rows, tiny, train


def on(factory, agent="ddpg", **env):
    return tiny({"factory": factory, **env}, agent, train={"steps": 42})


class Lives(gymnasium.Wrapper):
    """Ends an episode after every second step, and only then goes on with the same game."""

    game_over = True

    def reset(self, **options):
        if self.game_over:
            self.seen = self.env.reset(**options)
        return self.seen

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.seen, self.game_over = (observation, info), terminated or truncated
        return observation, reward, terminated or self.unwrapped.time % 2 == 0, truncated, info


@pytest.mark.parametrize(
    "wrapper",
    [wrappers.NormalizeReward, lambda env: wrappers.TransformReward(env, np.sign), Lives],
    ids=["normalised", "clipped", "lives"],
)
def test_returns_are_the_envs_own_over_whole_games(wrapper):
    result = train(on(Reach, kwargs={"pay": 3.0}, wrappers=[wrapper]))
    assert result.returns[0] == rows("run")[-1]["episode_return"] == 21
    assert (replay("run")["reward"] == 3).all() == (wrapper is Lives), "the agent learns from the wrapper's"


def test_gymnasiums_normaliser_moves_into_the_policy():
    policy = train(on(Reach, wrappers=[wrappers.NormalizeObservation])).policy()
    assert load_config("run").agent.normalize_observations
    seen = replay("run")["observation"].ravel()
    np.testing.assert_allclose(np.diff(seen[:7]), replay("run")["action"].ravel()[:6], atol=1e-5)
    assert abs(policy.params.normalizer.mean[0, 0] - seen.mean()) < 0.3


class Centring(gymnasium.ObservationWrapper):
    level = 0.0

    def observation(self, observation):
        self.level += 0.1 * (observation - self.level)
        return observation - self.level


def test_a_wrapper_with_statistics_of_its_own_is_refused_by_what_it_does():
    with pytest.raises(fnrl.ConfigError, match=r"`Centring` changes observations.*env\.trial=false"):
        train(on(Reach, wrappers=[Centring]))


@pytest.mark.parametrize(
    "wrapper",
    [
        wrappers.RecordEpisodeStatistics,
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.TransformObservation(env, lambda seen: seen + np.random.normal(), None),
    ],
)
def test_a_harmless_wrapper_is_left_alone(wrapper):
    assert train(on(Reach, wrappers=[wrapper])).summary["record"]["changes"] == {}


class SelfSeeded(Reach):
    def __init__(self, seed=7):
        super().__init__()
        self.generator = np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.generator.integers(2**31)))


def test_an_env_that_seeds_itself_gets_a_seed_for_each_copy_or_is_refused():
    train(on(SelfSeeded, count=2))
    first, second = replay("run")["observation"][:, 0, 0]
    assert first != second
    with pytest.raises(fnrl.ConfigError, match="ignores the seed"):
        train(on(lambda: SelfSeeded()), out="fixed")


def test_a_vector_env_that_names_no_mode_keeps_whole_episodes():
    def undeclared():
        env = SyncVectorEnv([Reach] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
        env.metadata = {}
        return env

    assert train(on(undeclared, count=3)).returns[0] == 7
    assert {row["episode_length"] for row in rows("run") if "episodes" in row} == {7}


class Parts(gymnasium.Env):
    """Each part of the action has one legal choice, and each legal choice pays 1."""

    observation_space, action_space = Box(0, 1, (1,)), MultiDiscrete([3, 3])

    def __init__(self, form):
        self.form = form

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def show(self):
        self.legal = self.np_random.integers(3, size=2)
        return np.float32([0]), {"action_mask": self.form(np.eye(3, dtype=np.int8)[self.legal])}

    def step(self, action):
        reward, self.time = float((action == self.legal).sum()), self.time + 1
        observation, info = self.show()
        return observation, reward, False, self.time == 4, info


@pytest.mark.parametrize(
    ("factory", "count"),
    [
        (lambda: Parts(tuple), 1),
        (lambda: Parts(np.array), 1),
        (lambda: SyncVectorEnv([lambda: Parts(np.ravel)] * 2), 2),
    ],
    ids=["by part", "as a matrix", "from a vector env"],
)
def test_masks_are_obeyed_in_every_form(factory, count):
    assert train(on(factory, "sac", count=count)).returns[0] == rows("run")[0]["episode_return"] == 8


class Logging(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.file = open("steps.txt", "w", buffering=1)  # noqa: SIM115

    def step(self, action):
        self.file.write("step\n")
        return self.env.step(action)

    def close(self):
        self.file.close()


def test_only_training_writes_the_envs_files():
    config = on(Reach, wrappers=["tests.envs.test_trial:Logging"]) | {"eval": {"every": 10}}
    for use in (lambda: train(config), lambda: fnrl.evaluate("run"), lambda: main(["check", "run"])):
        use()
        assert Path("steps.txt").read_text().count("step") == 42
    assert [path.name for path in Path().glob("steps*")] == ["steps.txt"]


class Slider:
    """A JAX env whose position starts as an integer."""

    observation_space, action_space = Box(0, 9, (2, 3)), Discrete(2)

    def __init__(self, shape=(2, 3), reward=0.25):
        self.shape, self.reward = shape, reward

    def reset(self, key):
        return 0, jnp.zeros(self.shape)

    def step(self, key, position, action):
        return position + 0.5, jnp.zeros(self.shape), self.reward, False, position >= 2.5


def test_a_jax_envs_state_and_rewards_are_not_rounded():
    assert train(on(Slider, suite="jax")).returns[0] == 6 * 0.25
    config = on(lambda: Slider(reward=jnp.uint8(200)), suite="jax", action_repeat=3)
    assert train(config, out="repeated").returns[0] == 6 * 200


def test_a_jax_envs_observation_is_not_reshaped():
    with pytest.raises(fnrl.ConfigError, match=r"\(3, 2\)"):
        train(on(lambda: Slider((3, 2)), suite="jax"))
