"""The envs of the speed benchmark. The peers import this too, so it needs only Gymnasium."""

import time
from typing import Any

import gymnasium
import numpy as np


class Images(gymnasium.Env):
    """Shows random 84x84 colour images at almost no cost, so that a race on it times the networks."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self) -> None:
        self._images = np.random.default_rng(0).integers(256, size=(101, 84, 84, 3), dtype=np.uint8)
        self._time = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._time = 0
        return self._images[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._time += 1
        return self._images[self._time], -float(np.square(action).sum()), False, self._time == 100, {}


class Goal(gymnasium.Env):
    """A point that has 50 steps to reach a goal, and is paid only there."""

    _place = gymnasium.spaces.Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), _place)
    )
    action_space = _place

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.1).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._point = np.clip(self._point + 0.1 * action, -1, 1)
        return self._observation(), float(self.compute_reward(self._point, self._goal, {})), False, False, {}

    def _observation(self) -> dict[str, np.ndarray]:
        return {"observation": self._point, "achieved_goal": self._point, "desired_goal": self._goal}


class Slow(gymnasium.Wrapper):
    """Keeps a core busy for a millisecond at each step, as a simulator would."""

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return self.env.step(action)


def make(name: str) -> gymnasium.Env:
    if name == "images":
        return Images()
    if name == "goal":
        return gymnasium.wrappers.TimeLimit(Goal(), 50)
    if name == "slow":
        return Slow(make("Pendulum-v1"))
    return gymnasium.make(name, disable_env_checker=True)
