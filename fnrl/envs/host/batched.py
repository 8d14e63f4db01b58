"""An env that steps all its parallel envs in one call, and starts their episodes itself."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import Outcome
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.batches import write_rows
from fnrl.envs.random_actions import random_action
from fnrl.spaces.tasks import Solo

# Where an env that was reset within the step has its last observation: in Gymnasium, and before version 1.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class BatchedEnv(HostEnv[Any]):
    """`reset_all` and `step_all` drive every env. `reset` and `step` show the first as an env of its own."""

    task: Solo
    count: int
    _shown: Tree  # the observations to act on next

    @property
    def spends_steps_on_resets(self) -> bool:
        return False

    @abstractmethod
    def reset_all(self, seeds: Sequence[int]) -> Tree:
        """An env that takes one seed for all uses the first."""

    @abstractmethod
    def step_all(self, actions: Tree, playing: np.ndarray | None = None) -> Outcome:
        """Steps every env, whether it is `playing` or not. An episode that ends is followed by a new one."""

    @abstractmethod
    def _step_info(self, index: int) -> Mapping[object, object]:
        """One env's part of the newest step's info."""

    def for_evaluation(self, count: int) -> "BatchedEnv":
        """On which to play `count` episodes at a time."""
        return self

    def next_episode(self, seed: int) -> tuple[Tree, bool]:
        return take(self.reset_all([seed]), 0), True

    def step(self, action: Tree) -> Outcome:
        actions = jax.tree.map(lambda leaf: np.stack([leaf] * self.count), action)
        for index in range(1, self.count) if self.task.has_masks else ():  # each has a mask of its own
            legal = random_action(self.task, np.random.default_rng(0), take(self._shown, index))
            write_rows(actions, index, legal)
        outcome = self.step_all(actions)
        self.last_info = self._step_info(0)
        return take(outcome, 0)

    def render(self) -> object:
        frames: Tree = super().render()
        has_axis_of_envs = isinstance(frames, tuple | list) or np.ndim(frames) == 4
        return frames[0] if has_axis_of_envs else frames
