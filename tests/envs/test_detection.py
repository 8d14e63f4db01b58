"""Set-ups that train, but whose numbers may mislead, are found. Harmless ones raise no alarm."""

import random
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete

from fnrl.envs.checks.detection import returns_note, space_warnings, wrapper_warnings
from fnrl.envs.checks.sharing import share_a_simulator
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from fnrl.spaces.tasks import Solo, Team
from tests import toy_envs


def wrapped(*layers):
    return make_env(EnvConfig(id="Pendulum-v1", kwargs={"render_mode": "rgb_array"}, wrappers=layers))


class Whitening(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(3)
        self.count = 0


class Shifting(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean = np.ones(3)


class Logging(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.file = open("steps.csv", "w")  # noqa: SIM115

    def close(self):
        self.file.close()


def monitor(env, filename=None):
    from stable_baselines3.common.monitor import Monitor

    return Monitor(env, filename)


def frozen_normaliser(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    ("wrapper", "name", "way_out"),
    [
        (wrappers.NormalizeObservation, "NormalizeObservation", "agent.normalize_observations"),
        (Whitening, "Whitening", "agent.normalize_observations"),
        (wrappers.NormalizeReward, "NormalizeReward", "agent.reward_scale"),
        (Logging, "Logging", "eval.env.wrappers"),
        pytest.param(
            partial(monitor, filename="log"), "Monitor", "eval.env.wrappers", marks=pytest.mark.slow
        ),
    ],
)
def test_a_wrapper_with_state_or_files_is_named_with_the_way_out(wrapper, name, way_out):
    env = wrapped(wrapper, wrappers.ClipAction)
    (warning,) = wrapper_warnings(env)
    env.close()
    assert f"`{name}`" in warning
    assert way_out in warning
    assert (returns_note(env) is not None) == (name == "NormalizeReward")


@pytest.mark.parametrize(
    "wrapper",
    [
        wrappers.RecordEpisodeStatistics,
        wrappers.TimeAwareObservation,
        partial(wrappers.FrameStackObservation, stack_size=2),
        Shifting,
        frozen_normaliser,
        pytest.param(monitor, marks=pytest.mark.slow),
    ],
)
def test_a_harmless_wrapper_raises_no_alarm(wrapper):
    env = wrapped(wrapper)
    assert (wrapper_warnings(env), returns_note(env)) == ([], None)


@pytest.mark.parametrize(
    "env", [{"suite": "builtin", "id": "Pendulum-v1"}, {"suite": "pettingzoo", "id": "simple_spread-v4"}]
)
def test_teams_and_jax_envs_raise_no_alarm(env):
    env = make_env(EnvConfig(**env))
    assert (wrapper_warnings(env), returns_note(env), space_warnings(env.task)) == ([], None, [])


@pytest.mark.parametrize(
    "wrapper",
    [
        wrappers.NormalizeReward,
        partial(wrappers.ClipReward, min_reward=-1, max_reward=1),
        partial(wrappers.TransformReward, func=np.sign),
    ],
)
def test_returns_that_a_wrapper_changes_are_noted(wrapper):
    note = returns_note(wrapped(wrapper, wrappers.ClipAction))
    assert "not the env's own" in note
    assert getattr(wrapper, "func", wrapper).__name__ in note


@pytest.mark.parametrize(
    ("space", "warned"),
    [
        (Box(0, 1, (32, 32, 3)), True),
        (Box(0, 1, (4, 84, 84), np.float64), True),
        (Box(0, 255, (64, 64), np.int64), True),
        (Dict(camera=Box(0, 1, (3, 16, 16)), speed=Box(0, 1, (2,))), True),
        (Box(0, 255, (32, 32, 3), np.uint8), False),
        (Box(0, 1, (15, 8)), False),
        (Box(0, 1, (3072,)), False),
    ],
)
def test_a_picture_that_misses_the_cnn_is_told_how_to_get_it(space, warned):
    team = Team(dict.fromkeys("ab", space), {"a": Discrete(2), "b": Discrete(3)})
    for task in (Solo(space, Discrete(2)), team):
        assert ["CNN" in text and "uint8" in text for text in space_warnings(task)] == [True] * warned


class OneWorld(gymnasium.Env):
    """Every copy moves the same position."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (1,))
    position = 0.0

    def __init__(self, noise=0.0):
        self.noise = noise
        self.sensor = random.Random(0)  # no reset seeds it

    def reset(self, *, seed=None, options=None):
        OneWorld.position = 0.0
        return np.zeros(2), {}

    def step(self, action):
        OneWorld.position += 1
        return np.array([self.position, self.noise * self.sensor.random()]), 0, False, False, {}


class TwoLevels(toy_envs.Counting):
    """Takes turns between two levels, whatever the seed."""

    def reset(self, *, seed=None, options=None):
        self.reward = -self.reward
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("factory", "shared"),
    [
        (OneWorld, True),
        (partial(OneWorld, noise=1.0), True),
        (toy_envs.Walk, False),
        (toy_envs.Unseeded, False),
        (toy_envs.GlobalWalk, False),
        (toy_envs.Snapshotting, False),
        (toy_envs.Picture, False),
        (toy_envs.ComingAndGoing, False),
        (toy_envs.OldApi, False),
        (TwoLevels, False),
        (lambda: wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1")), False),
    ],
)
def test_copies_that_drive_one_simulator_are_found(factory, shared):
    config = EnvConfig(factory=factory)
    assert share_a_simulator(make_env(config), make_env(config)) == shared
