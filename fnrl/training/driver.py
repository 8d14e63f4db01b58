"""What the outer loop asks of a driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fnrl.core.types import Tree, float_dtype
from fnrl.training.iteration import Iteration, RunState
from fnrl.training.placement import Placement
from fnrl.training.schedule import Schedule
from fnrl.tuning.compiling import Program


class RunSpec(NamedTuple):
    """One run of a program: its seed, and its values of the traced settings."""

    seed: int
    numbers: Mapping[str, float]


class Driver(ABC):
    """Owns the runs' state, and donates it to each call."""

    shapes: RunState
    start_program: Program
    programs: list[Program]

    def __init__(self, iteration: Iteration, schedule: Schedule, members: Sequence[RunSpec]) -> None:
        self.iteration, self.schedule, self.members = iteration, schedule, members
        self.placement = Placement(len(members), iteration.shards)
        self.done = 0  # iterations

    @abstractmethod
    def compile(self, fresh: bool, deterministic: bool = False) -> None:
        """Compile what `run` needs, and what `start` needs if the runs are `fresh`."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        """Go on to iteration `until`, or for about `seconds` if that comes first."""

    @abstractmethod
    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        """Some fields of the state in NumPy, with a leading axis of runs. Drop them before the next `run`."""

    def read(self, part: Callable[[RunState], Tree]) -> Tree:
        """Like `peek`, but a copy that stays valid."""
        return jax.tree.map(np.array, self.peek(part))

    def to_save(self) -> RunState:
        """Like `peek` of the whole state, but replay that spans several processes stays on its devices."""
        return self.peek(lambda state: state)

    @abstractmethod
    def write(self, state: RunState) -> None:
        """Replace the state by NumPy arrays. A field that is `None` stays as it is."""

    def restart(self, copies: np.ndarray, observation: Tree) -> None:
        """The `copies` (`[runs, copies]` flags) begin an episode at `observation`, and choose again."""
        restart = self.placement.over_runs(lambda own, random: self.iteration.restart(*own, random=random))
        own = (self._on_devices(), *self.placement.put((copies, observation)))
        self._adopt(jax.jit(restart)(own, self.schedule.is_random(self.done)))

    def env_record(self, runs: slice) -> dict[str, np.ndarray]:
        """What restores the envs of `runs`, beyond the state."""
        return {}

    def restore_envs(self, records: Sequence[tuple[slice, Mapping[str, np.ndarray]]]) -> list[int]:
        """Returns the run of each env copy that had to start a new episode."""
        return []

    def close(self) -> None:  # noqa: B027
        pass

    def _on_devices(self) -> RunState:
        return self.placement.put(self.peek(lambda state: state))

    def _adopt(self, state: RunState) -> None:
        self.write(jax.tree.map(np.array, self.placement.view(state)))

    def _identities(self) -> tuple[np.ndarray, dict[str, Any]]:
        seeds = np.array([divmod(member.seed, 2**32) for member in self.members], np.uint32)
        numbers = jax.tree.map(
            lambda *each: np.array(each, float_dtype()), *(dict(m.numbers) for m in self.members)
        )
        return self.placement.pad((seeds, numbers))


def only(**fields: Tree) -> RunState:
    """A state in which every other field is `None`."""
    return RunState._make(fields.get(name) for name in RunState._fields)


def given_fields(state: RunState) -> dict[str, Tree]:
    return {name: value for name, value in state._asdict().items() if value is not None}
