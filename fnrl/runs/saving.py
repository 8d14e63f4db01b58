"""From a driver's state to checkpoints and policy files."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Tree
from fnrl.runs.group import RunGroup
from fnrl.storage.replay_files import save_rows
from fnrl.storage.stored_state import EPISODES, without_rows
from fnrl.training.driver import Driver
from fnrl.training.iteration import RunState


def current_policies(driver: Driver) -> list[Tree]:
    """Each run's policy state, as a copy."""
    stacked = driver.read(lambda state: driver.iteration.agent.policy_state(state.agent))
    return [take(stacked, slot) for slot in range(len(driver.runs))]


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

    def save_policies(self) -> None:
        policies = current_policies(self._driver)
        for writer, slots in self._group.folders():
            writer.save_policies(self._driver.iteration.task, policies[slots])

    def _stored_part(self, state: RunState) -> RunState:
        return without_rows(state) if self._with_replay else state._replace(replay=None)

    def _write_checkpoints(self, episodes: Sequence[Mapping[str, np.ndarray]]) -> None:
        driver = self._driver
        state = driver.peek(self._stored_part)
        policies = current_policies(driver)
        for (writer, slots), record in zip(self._group.folders(), episodes, strict=True):
            arrays = named_leaves(take(state, slots))
            arrays |= {EPISODES + name: array for name, array in record.items()}
            rows = partial(save_rows, driver, slots) if self._with_replay else None
            writer.progress.imported = False
            writer.progress.metric_names = driver.iteration.metric_names
            writer.progress.info_keys = list(driver.iteration.info_keys)
            writer.save(arrays, driver.iteration.task, policies[slots], rows)
