"""Hindsight replay holds an env's goal functions to what real steps paid."""

from pathlib import Path

import jax
import numpy as np
import pytest

import fnrl
from fnrl.config.sources import load_config
from fnrl.runs.plan import Plan
from tests.goal_envs import NoTermination, Point
from tests.running import tiny, train


def hindsight(factory):
    return tiny({"factory": factory}, replay={"hindsight": "future"})


class Costly(Point):
    def step(self, action):
        observation, reward, *flags, _ = super().step(action)
        effort = float(np.square(action).sum())
        return observation, reward - effort, *flags, {"effort": effort}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info.get("effort", 0)


def test_compute_reward_gets_the_info_of_its_own_step():
    judge = Plan(load_config(hindsight(Costly))).envs.judge
    goals = np.zeros((2, 2), np.float32)
    assert jax.jit(judge)(goals, goals, {"effort": np.float32([0.25, 2])})[0].tolist() == [-0.25, -2]


class Dense(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1) - 3


class Blind(NoTermination):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(self.position, self.goal, info)


@pytest.mark.parametrize(("env", "message"), [(Dense, "needs them to agree"), (Blind, "from its arguments")])
def test_a_compute_reward_that_is_not_the_envs_reward_is_refused(env, message):
    with pytest.raises(fnrl.ConfigError, match=message):
        train(hindsight(env))


def test_relabelling_never_calls_trainings_env_and_its_error_loses_nothing():
    made = []

    class Watched(Point):
        steps = calls = 0

        def __init__(self):
            made.append(self)

        def step(self, action):
            self.steps += 1
            return super().step(action)

        def compute_reward(self, *arguments):
            self.calls += 1
            if made[-1].steps > 60:
                raise ValueError("out of reach")
            return super().compute_reward(*arguments)

    with pytest.raises(fnrl.TrainingError, match="out of reach"):
        train(hindsight(Watched))
    assert made[-1].calls == 0
    assert int(next(Path("run/checkpoints").iterdir()).name) >= 60
