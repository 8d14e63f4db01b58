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
    if name == "slow":
        return Slow(make("Pendulum-v1"))
    return gymnasium.make(name, disable_env_checker=True)
