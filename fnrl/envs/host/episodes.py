"""Keeps a pool's episodes going, and remembers enough of each to play it again after a restart.

Pickling loses the state of many envs. So every episode starts from a seed of its own, and is
restored by replaying its actions, or from the env's own snapshot.
"""

import logging
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import TRAINING, Outcome, SteppedEnv, cut_short, episode_seed
from fnrl.envs.host.action_log import LONGEST_REPLAY, ActionLog
from fnrl.envs.host.batches import write_rows
from fnrl.envs.host.pool import LocalPool, Request, WorkerPool
from fnrl.errors import EnvError
from fnrl.spaces.tasks import Task, Team


class PooledCopy:
    """One copy of a pool, as an env of its own."""

    def __init__(self, pool: LocalPool | WorkerPool, task: Task, example: Outcome, copy: int) -> None:
        self.task = task
        self.example = example
        self._pool = pool
        self._copy = copy

    def reset(self, seed: int) -> Tree:
        return self._pool.call("reset", [(self._copy, (seed,))])[0]

    def next_episode(self, seed: int) -> tuple[Tree, bool]:
        return self._pool.call("next_episode", [(self._copy, (seed,))])[0]

    def step(self, action: Tree) -> Outcome:
        return self._pool.call("step", [(self._copy, (action,))])[0]


class Episodes:
    """Copy `run * count + i` of the pool is copy `i` of the run with `seeds[run]`."""

    def __init__(
        self,
        pool: LocalPool | WorkerPool,
        like: SteppedEnv,
        seeds: Sequence[int],
        count: int,
        stagger_up_to: int | None = None,
    ) -> None:
        """`like` is any env of the kind that the pool holds. `stagger_up_to` is the longest first episode."""
        self.pool = pool
        self.task = task = like.task
        self.example = self._example_of_a_copy = like.example
        self.streams = [(seed, copy) for seed in seeds for copy in range(count)]
        self.numbers = [0] * len(self.streams)
        self.steps = np.zeros(len(self.streams), int)
        self._first_lengths: np.ndarray | None = None
        if stagger_up_to:
            draws = [np.random.default_rng(seed).integers(stagger_up_to, size=count) for seed in seeds]
            self._first_lengths = 1 + np.concatenate(draws)
            self.example = self.example._replace(was_cut_short=np.zeros((), bool))
        self._log = ActionLog()
        self.returns = np.zeros((len(self.streams), *task.reward_shape))
        self.consistent = True  # false while some copies may be a step ahead of the record
        self._record_when_lent: dict[str, np.ndarray] | None = None

    def lend(self) -> PooledCopy:
        """The pool's one copy, to evaluate on. Until `take_back`, checkpoints hold its episode as it is."""
        self._record_when_lent = self.record(range(1))
        return PooledCopy(self.pool, self.task, self._example_of_a_copy, 0)

    def take_back(self) -> Tree:
        """Begins again the episode that had only just begun, and returns its first observation."""
        (observation,) = self.start()
        self._record_when_lent = None
        return observation

    def start(self) -> list[Tree]:
        return self._call("reset", [(copy, (self._seed(copy),)) for copy in range(len(self.streams))])

    def step(self, actions: Tree) -> Outcome:
        """`actions` and the result have a leading axis of copies. The next call may overwrite the result."""
        self.consistent = False
        outcomes = self.pool.step(actions)
        if self._first_lengths is not None:
            is_first = np.equal(self.numbers, 0)
            outcomes = cut_short(outcomes, is_first & (self.steps + 1 == self._first_lengths))
        over = outcomes.over.nonzero()[0].tolist()
        if over:
            starts = self.pool.call("next_episode", [(copy, (self._seed(copy, 1),)) for copy in over])
            for copy, (observation, is_new_game) in zip(over, starts, strict=True):
                write_rows(outcomes.observation, copy, observation)
                if outcomes.game_over is not None:
                    outcomes.game_over[copy] = is_new_game
        self._log.note(actions)
        self.steps += 1
        self.returns += outcomes.reward
        for copy in over:
            self._next_episode(copy)
        if over:
            self._log.keep_last(self.steps.max())
        self.consistent = True
        return outcomes

    def close(self) -> None:
        self.pool.close()

    def _actions_of(self, copy: int) -> list[Tree]:
        return self._log.of_episode(copy, int(self.steps[copy]))

    def record(self, copies: range) -> dict[str, np.ndarray]:
        if self._record_when_lent is not None:
            return self._record_when_lent
        snapshots = self._call("snapshot", [(copy, ()) for copy in copies]) if self.consistent else []
        logged = [jax.tree.leaves(action) for copy in copies for action in self._actions_of(copy)]
        arrays = {
            f"actions_{index}": np.stack(column) for index, column in enumerate(zip(*logged, strict=True))
        }
        for index, snapshot in enumerate(snapshots):
            if snapshot is not None:  # one byte more, because an empty array cannot be stored
                arrays[f"snapshot_{index}"] = np.frombuffer(snapshot + b"\0", np.uint8)
                if isinstance(self.task, Team) and (reports := self._one(copies[index], "reports")):
                    arrays[f"reports_{index}"] = np.frombuffer(reports, np.uint8)
        return arrays | {
            "numbers": np.array([self.numbers[copy] for copy in copies]),
            "returns": self.returns[copies].copy(),
            "steps": self.steps[copies].copy(),
        }

    def record_without_episodes(self, copies: range) -> dict[str, np.ndarray]:
        """For a state from some time ago. Each copy will start an episode that it has not played yet."""
        return {"numbers": np.array([self.numbers[copy] for copy in copies])}

    def restore(self, copies: range, record: Mapping[str, np.ndarray], observations: Tree) -> dict[int, Tree]:
        """Bring `copies` back to `observations`. Returns a new episode's start for each that would not."""
        leaves, structure = jax.tree.flatten(self.task.example_action)
        columns = [record.get(f"actions_{index}") for index in range(len(leaves))]
        logged = jax.tree.unflatten(structure, columns)
        lost = {}
        offset = 0
        for index, copy in enumerate(copies):
            self.numbers[copy] = int(record["numbers"][index])
            if "steps" not in record:
                lost[copy] = self._start_anew(copy)
                continue
            steps = self.steps[copy] = int(record["steps"][index])
            length = min(steps, LONGEST_REPLAY)
            wanted = take(observations, index)
            self._log.restore(copy, steps, [take(logged, offset + step) for step in range(length)])
            offset += length
            self.returns[copy] = record["returns"][index]
            if not self._try_restore(copy, wanted, record.get(f"snapshot_{index}")):
                lost[copy] = self._start_anew(copy)
            elif f"reports_{index}" in record:
                self._one(copy, "restore_reports", record[f"reports_{index}"].tobytes())
        self.consistent = True  # a copy that raised has begun a new episode
        return lost

    def _start_anew(self, copy: int) -> Tree:
        self._next_episode(copy)
        return self._one(copy, "reset", self._seed(copy))

    def _try_restore(self, copy: int, wanted: Tree, snapshot: np.ndarray | None) -> bool:
        steps = int(self.steps[copy])
        try:
            if snapshot is None:
                return steps <= LONGEST_REPLAY and self._replays_to(copy, wanted)
            self._one(copy, "restore", self._seed(copy), snapshot.tobytes()[:-1], steps, wanted)
        except EnvError as error:
            logging.getLogger("fnrl").warning("While restoring it, %s", error)
            return False
        return True

    def _replays_to(self, copy: int, wanted: Tree) -> bool:
        observation = self._one(copy, "reset", self._seed(copy))
        total = np.zeros_like(self.returns[copy])
        for action in self._actions_of(copy):
            outcome = self._one(copy, "step", action)
            if outcome.over:
                return False
            observation = outcome.observation
            total = total + outcome.reward
        return jax.tree.all(jax.tree.map(np.array_equal, (observation, total), (wanted, self.returns[copy])))

    def _one(self, copy: int, method: str, *arguments: object) -> Tree:
        return self._call(method, [(copy, arguments)])[0]

    def _call(self, method: str, requests: Sequence[Request]) -> list[Tree]:
        """After a call that was abandoned or failed, `record` asks nothing more of the envs."""
        before = self.consistent
        self.consistent = False
        results = self.pool.call(method, requests)
        self.consistent = before
        return results

    def _next_episode(self, copy: int) -> None:
        self.numbers[copy] += 1
        self.steps[copy] = 0
        self.returns[copy] = 0
        self._log.end_episode(copy)

    def _seed(self, copy: int, ahead: int = 0) -> int:
        seed, index = self.streams[copy]
        return episode_seed(seed, TRAINING, index, self.numbers[copy] + ahead)
