"""Small envs on which the example methods show what they do."""

from typing import Any

import gymnasium
import numpy as np


class TorqueCost(gymnasium.Wrapper):
    """A step costs 1 if an action is beyond `allowed`."""

    def __init__(self, env: gymnasium.Env, allowed: float = 1.0) -> None:
        super().__init__(env)
        self._allowed = allowed

    def step(self, action: np.ndarray) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(np.abs(action).max() > self._allowed)}


class Distractors(gymnasium.ObservationWrapper):
    """Appends `count` entries of pure noise to each observation."""

    def __init__(self, env: gymnasium.Env, count: int = 50) -> None:
        super().__init__(env)
        self._count = count
        size = gymnasium.spaces.flatdim(env.observation_space) + count
        self.observation_space = gymnasium.spaces.Box(-10, 10, (size,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, self.np_random.uniform(-1, 1, self._count)], dtype=np.float32)


class MisleadingStart(gymnasium.Wrapper):
    """Its first `steps` pay only for pushing one way."""

    def __init__(self, env: gymnasium.Env, steps: int = 2_000) -> None:
        super().__init__(env)
        self._left = steps

    def step(self, action: np.ndarray) -> Any:
        observation, reward, *rest = self.env.step(action)
        self._left -= 1
        return observation, float(action[0]) if self._left >= 0 else reward, *rest


class Lock(gymnasium.Env):
    """Pays 1 for `length` right choices in a row. A wrong one goes back to the start."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length: int = 20) -> None:
        self._code = np.random.default_rng(0).integers(2, size=length)
        self.observation_space = gymnasium.spaces.Box(0, 1, (length + 1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._place = self._place + 1 if action == self._code[self._place] else 0
        self._steps += 1
        is_open = self._place == len(self._code)
        return self._observation(), float(is_open), is_open, self._steps == 2 * len(self._code), {}

    def _observation(self) -> np.ndarray:
        return np.eye(len(self._code) + 1, dtype=np.float32)[self._place]
