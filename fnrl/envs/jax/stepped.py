"""A JAX env that is stepped from Python, for the trial, videos and recordings."""

import copy
from functools import cached_property

import jax
import numpy as np

from fnrl.core.types import Tree
from fnrl.envs.base import Outcome
from fnrl.envs.jax.adapter import PackedJaxEnv, episode_key, optional, unfit_observation
from fnrl.errors import ConfigError


class SteppedJaxEnv:
    """One copy of a JAX env, stepped from Python like a host env. A seed gives evaluation's episode."""

    def __init__(self, packed: PackedJaxEnv) -> None:
        self.task = packed.task
        self.env = packed.env
        self.time_limit = packed.time_limit
        self.last_info: object = None  # the numbers in the newest step's `info`
        with_info = copy.copy(packed)
        with_info.keep(packed.numeric_info)
        self._reset = jax.jit(packed.reset)
        self._step = jax.jit(with_info.step)

    @cached_property
    def example(self) -> Outcome:
        self.reset(0)
        return jax.tree.map(np.zeros_like, self.step(self.task.example_action))

    def next_episode(self, seed: int) -> tuple[Tree, bool]:
        return self.reset(seed), True

    def reset(self, seed: int) -> Tree:
        self._seed = seed
        self._steps = 0
        self._state, observation = self._reset(episode_key(seed, 0))
        return jax.device_get(observation)

    def step(self, action: Tree) -> Outcome:
        self._steps += 1
        self._state, outcome = self._step(episode_key(self._seed, self._steps), self._state, action)
        outcome = jax.device_get(outcome)
        if outcome.unfit:
            raise ConfigError(unfit_observation(self.task))
        self.last_info = outcome.kept_info
        return outcome._replace(kept_info=None)

    def render(self) -> object:
        return optional(self.env, "render", jax.device_get(self._state["inner"]))

    def close(self) -> None:
        pass
