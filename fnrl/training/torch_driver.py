"""The host driver for one run on a torch simulator. Python makes the calls, but holds none of the arrays."""

from collections.abc import Callable
from typing import cast

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.host.torch_vector import TorchVector
from fnrl.envs.host.vector_episodes import VectorEpisodes
from fnrl.training.host_driver import HostDriver


class TorchDriver(HostDriver):
    episodes: VectorEpisodes

    def _lay_out_steps(self, example: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
        self._fetches_early = self._polls = False
        return take(example, 0), lambda step: jax.tree.map(lambda leaf: leaf[None], step)

    def _step_envs(self, random: bool) -> Tree:
        outcomes = cast(TorchVector, self.episodes.envs[0]).step_on_device(self._actions)
        self.episodes.steps += 1
        return outcomes, np.bool_(random)

    def _hold(self, action: Tree) -> None:
        self._actions = take(action, 0)
