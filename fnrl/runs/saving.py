"""From a driver's state to checkpoints and policy files."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from fnrl.agents.agent import update_counters
from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Tree
from fnrl.runs.group import Run, RunGroup
from fnrl.runs.writer import RunWriter
from fnrl.storage.checkpoints import RowSaver
from fnrl.storage.progress import RunProgress
from fnrl.storage.replay_files import save_rows
from fnrl.storage.stored_state import EPISODES, without_rows
from fnrl.training import distributed
from fnrl.training.driver import Driver
from fnrl.training.iteration import RunState


def current_policies(driver: Driver) -> list[Tree]:
    """Each run's policy state, as a copy."""
    stacked = driver.read(lambda state: driver.iteration.agent.policy_state(state.agent))
    return [take(stacked, slot) for slot in range(len(driver.runs))]


class _Sound(NamedTuple):
    """A copy of the state from before any fault, without the replay buffer, and each folder's progress."""

    iteration: int
    state: RunState
    progress: list[RunProgress]


class Saver:
    """Knows whether the newest checkpoint is current, and whether the state is fit to be saved."""

    def __init__(self, driver: Driver, group: RunGroup, with_replay: bool) -> None:
        self._driver = driver
        self._group = group
        self._with_replay = with_replay or driver.iteration.on_policy  # a rollout cannot be refilled
        self._is_current = group.writers[0].resumes
        self.saved_step = group.progress.step if group.writers[0].resumes else None
        self._saved_updates = group.progress.updates
        self.half_written = False
        self.saved_at = time.perf_counter()
        self._sound: _Sound | None = None
        self._next_copy_at = 0.0
        # By slot, the last sound agent of a seed that has failed, which its checkpoints go on holding.
        failed = [run.slot for run in group.runs if run.progress.sound_step is not None]
        agents = driver.read(lambda state: state.agent) if failed else None
        self._kept_agents = {slot: take(agents, slot) for slot in failed}

    def note_sound_state(self) -> None:
        """Copies it when the run has grown by an eighth, or as often as takes a hundredth of the time."""
        driver, began = self._driver, time.perf_counter()
        has_grown = self._sound is None or driver.done > self._sound.iteration * 9 / 8
        if not distributed.all_max(has_grown or began > self._next_copy_at)[0]:
            return
        progress = [writer.copy_of_progress() for writer in self._group.writers]
        self._sound = _Sound(driver.done, driver.read(without_rows), progress)
        self._next_copy_at = began + 100 * (time.perf_counter() - began)

    def note_changed(self) -> None:
        self._is_current = False

    def keep_agent_of(self, run: Run) -> None:
        """For a seed that is about to be marked as failed."""
        if self._sound is not None:
            self._kept_agents[run.slot] = take(self._sound.state.agent, run.slot)
            run.progress.sound_step = self._sound.progress[0].step

    def rescue(self) -> bool:
        """Saves the last sound state, if it holds updates that no checkpoint has. Progress stays as it is."""
        sound = self._sound
        if sound is None or sound.progress[0].updates <= self._saved_updates:
            return False
        for (writer, slots), progress in zip(self._group.folders(), sound.progress, strict=True):
            now, writer.progress = writer.progress, progress
            progress.rescued = True
            try:
                self._write_checkpoint(
                    writer, slots, sound.state, self._driver.env_record(slots, with_episodes=False), None
                )
            finally:
                writer.progress = now
        self.saved_step = sound.progress[0].step
        return True

    @contextlib.contextmanager
    def changing_folders(self) -> Iterator[None]:
        """After an exception in this block the folders are ahead of the state, which must not be saved."""
        self.half_written = True
        self._is_current = False
        yield
        self.half_written = False

    def save(self) -> None:
        step = self._group.progress.step
        updates = self._group.progress.updates  # offline ones move no step
        if self._is_current and (self.saved_step, self._saved_updates) == (step, updates):
            return
        # The envs are asked first: if one fails here, no folder has changed and the state can still be saved.
        episodes = [self._driver.env_record(slots) for _, slots in self._group.folders()]
        with self.changing_folders():
            self._write_checkpoints(episodes)
        self.saved_step = step
        self._saved_updates = updates
        self._is_current = True
        self.saved_at = time.perf_counter()

    def save_policies(self) -> None:
        policies = self._policies(self._driver.peek(lambda state: state.agent))
        for writer, slots in self._group.folders():
            writer.save_policies(self._driver.iteration.task, policies[slots])

    def _stored_part(self, state: RunState) -> RunState:
        return without_rows(state) if self._with_replay else state._replace(replay=None)

    def _write_checkpoints(self, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
        driver = self._driver
        state = driver.peek(self._stored_part)
        for (writer, slots), record in zip(self._group.folders(), episodes, strict=True):
            rows = partial(save_rows, driver, slots) if self._with_replay else None
            self._write_checkpoint(writer, slots, state, record, rows)

    def _write_checkpoint(
        self,
        writer: RunWriter,
        slots: slice,
        state: RunState,
        episodes: Mapping[str, np.ndarray],
        rows: RowSaver | None,
    ) -> None:
        iteration = self._driver.iteration
        state = state._replace(agent=self._with_kept_agents(state.agent), watch=None)
        arrays = named_leaves(take(state, slots)) | {
            EPISODES + name: array for name, array in episodes.items()
        }
        writer.progress.imported = False
        writer.progress.metric_names = iteration.metric_names
        writer.progress.info_keys = list(iteration.info_keys)
        writer.save(arrays, iteration.task, self._policies(state.agent)[slots], rows)

    def _with_kept_agents(self, agents: Tree) -> Tree:
        if not self._kept_agents:
            return agents
        each = [self._kept_agents.get(slot, take(agents, slot)) for slot in range(len(self._group.runs))]
        # The count of updates is one for all the seeds of a program, so each holds the newest.
        counters = set(map(id, update_counters(agents)))
        return jax.tree.map(
            lambda now, *leaves: now if id(now) in counters else np.stack(leaves), agents, *each
        )

    def _policies(self, agents: Tree) -> list[Tree]:
        stacked = self._driver.iteration.agent.policy_state(self._with_kept_agents(agents))
        return [take(stacked, slot) for slot in range(len(self._group.runs))]
