"""Envs that drive one simulator are found, and independent ones raise no alarm."""

import random
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box

from fnrl.envs.checks.sharing import share_a_simulator
from fnrl.envs.config import EnvConfig
from fnrl.envs.make import make_env
from tests import toy_envs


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
