"""`Episodes` for vector envs, which start their own episodes and so cannot play one again."""

import contextlib
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import TRAINING, Outcome, episode_seed
from fnrl.envs.host.batched import BatchedEnv


class VectorEpisodes:
    """`envs[run]` holds all the copies of the run with `seeds[run]`."""

    def __init__(self, envs: Sequence[BatchedEnv], seeds: Sequence[int]) -> None:
        self.envs = envs
        self._seeds = seeds
        self._count = envs[0].count
        self.steps = 0
        self.example = envs[0].example

    def start(self) -> list[Tree]:
        return [row for run in range(len(self.envs)) for row in self._reset(run)]

    def step(self, actions: Tree) -> Outcome:
        """`actions` and the result have a leading axis over the copies of all runs."""
        each = [
            env.step_all(take(actions, slice(run * self._count, (run + 1) * self._count)))
            for run, env in enumerate(self.envs)
        ]
        self.steps += 1
        return each[0] if len(each) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *each)

    def record(self, copies: range) -> dict[str, np.ndarray]:
        return {"vector_steps": np.array([self.steps])}

    record_without_episodes = record

    def restore(self, copies: range, record: Mapping[str, np.ndarray], observations: Tree) -> dict[int, Tree]:
        """Returns a new episode's start for each of `copies`. Its seed depends on the step."""
        self.steps = int(record["vector_steps"][0])
        runs = range(copies.start // self._count, copies.stop // self._count)
        return dict(zip(copies, [row for run in runs for row in self._reset(run)], strict=True))

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for env in self.envs:
                stack.callback(env.close)

    def _reset(self, run: int) -> list[Tree]:
        seed = episode_seed(self._seeds[run], TRAINING, 0, self.steps)
        observations = self.envs[run].reset_all([seed])
        return [take(observations, copy) for copy in range(self._count)]
