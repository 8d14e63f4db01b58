"""What the outer loop asks of a driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from fnrl.backend.compiling import Executable, Program, compile_together, jit
from fnrl.core.types import Array, Transition, Tree, float_dtype
from fnrl.training.iteration import Iteration, RunState, seed_words
from fnrl.training.placement import Placement
from fnrl.training.schedule import Schedule


class RunSpec(NamedTuple):
    """One run of a program: its seed, and its values of the traced settings."""

    seed: int
    numbers: Mapping[str, float]


class Driver(ABC):
    """Owns the runs' state, and donates it to each call."""

    shapes: RunState
    start_program: Program
    programs: list[Program]
    scratch_bytes = 0  # the most that a compiled program takes on a device, beside the state

    def __init__(
        self,
        iteration: Iteration,
        schedule: Schedule,
        runs: Sequence[RunSpec],
        deterministic: bool,
        one_thread: bool,
    ) -> None:
        self.deterministic = deterministic  # whether a GPU may use only kernels that repeat bit for bit
        self.iteration = iteration
        self.schedule = schedule
        self.runs = runs
        self.placement = Placement(len(runs), iteration.shards, iteration.counters, one_thread)
        self.done = 0  # iterations
        self._packed: Tree = None  # the state on the devices, as `_pack` lays it out
        self._shardings: Tree = self.placement.by_run  # of `_packed`
        self._offline: Executable | None = None
        # An argument of the programs: as a constant, XLA would compile it in, and copy it.
        data = None if iteration.data is None else iteration.data.state
        self._data = jax.tree.map(lambda array: jax.device_put(array, self.placement.everywhere), data)
        self._data_shapes = self.placement.shapes(data, self.placement.everywhere)
        self._look = jax.jit(self._looked_at, static_argnums=(3, 4))
        self._read_rows = jax.jit(
            self._rows_of, static_argnums=2, out_shardings=self.placement.of_rows(iteration.store.time_axis)
        )

    @abstractmethod
    def compile(self, fresh: bool) -> None:
        """Compile what `run` needs, and what `start` needs if the runs are `fresh`."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        """Go on to iteration `until`, or for about `seconds` if that comes first."""

    def compile_offline(self) -> None:
        placement = self.placement
        each_run = placement.over_runs(lambda state, shared: self.iteration.learn_offline(state, *shared))

        def learn(packed: Tree, shared: Tree) -> Tree:
            return self._pack(each_run(self._unpack(packed), shared))

        numbers = placement.shapes((np.int32(0), np.False_), placement.everywhere)
        shapes = (placement.shapes(jax.eval_shape(self._pack, self.shapes)), (*numbers, self._data_shapes))
        program = jax.jit(learn, donate_argnums=0, out_shardings=self._shardings)
        _, (self._offline,) = compile_together(None, [(program, shapes)], self.deterministic)

    def learn_offline(self, count: int) -> None:
        """`count` updates on the data alone. Call `compile_offline` first."""
        assert self._offline is not None
        numbers = (np.int32(count), np.bool_(self.schedule.is_random(0)))
        shared = (*jax.device_put(numbers, self.placement.everywhere), self._data)
        self._packed = self._offline(self._packed, shared)
        self.write(only(action=self.read(lambda state: state.action)))  # a host driver keeps a copy

    @abstractmethod
    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        """Some fields of the state in NumPy, with a leading axis of runs. Drop them before the next `run`."""

    def read(self, part: Callable[[RunState], Tree]) -> Tree:
        """Like `peek`, but a copy that stays valid."""
        return jax.tree.map(np.array, self.peek(part))

    @abstractmethod
    def write(self, state: RunState) -> None:
        """Replace the state by NumPy arrays. A field that is `None` stays as it is."""

    def resume(self, state: RunState) -> None:
        """In place of `start`. `state` has no `replay.rows`: they begin empty, for `rows_writer` to fill."""

        def with_empty_rows(state: RunState, _: None) -> RunState:
            return state._replace(replay=state.replay._replace(rows=self.iteration.store.init().rows))

        def packed(state: RunState) -> Tree:
            return self._pack(self.placement.over_runs(with_empty_rows)(state, None))

        self._packed = jax.jit(packed, out_shardings=self._shardings)(self.placement.put(state))
        self.write(only(action=state.action))

    def read_rows(self, start: int, length: int) -> dict[str, Array]:
        """The store's `to_arrays` for every slot, still on the devices."""
        return self._read_rows(self._packed, np.int32(start), length)

    def look(self, number: int, count: int, window: int | None) -> Transition:
        """Each run's `number`th sample at this step, in NumPy."""
        data = self.iteration.data
        shared = self._data if data and (data.fills_batches or not self.done) else None
        return self.placement.view(self._look(self._packed, shared, np.int32(number), count, window))

    def _looked_at(
        self, packed: Tree, data: Tree, number: Array, count: int, window: int | None
    ) -> Transition:
        each_run = self.placement.over_runs(
            lambda state, shared: self.iteration.look(state, shared[0], shared[1], count, window)
        )
        return each_run(self._unpack(packed), (data, number))

    def rows_writer(self) -> Callable[[int, Mapping[str, Array]], None]:
        """The inverse of `read_rows`, as a function of `start` and the arrays. It writes in place."""

        def write(state: RunState, arrays: dict[str, Array], start: Array) -> RunState:
            return state._replace(replay=self.iteration.store.from_arrays(state.replay, start, arrays))

        change = self._in_place(write)
        return lambda start, arrays: change(arrays, np.int32(start))

    def restart(self, copies: np.ndarray, observation: Tree) -> None:
        """The `copies` (`[runs, copies]` flags) begin an episode at `observation`, and choose again."""

        def restart(state: RunState, starts: Tree, random: Array) -> RunState:
            return self.iteration.restart(state, *starts, random=random)

        self._in_place(restart)(self.placement.put((copies, observation)), self.schedule.is_random(self.done))
        self.write(only(action=self.read(lambda state: state.action)))  # a host driver keeps a copy

    def env_record(self, runs: slice, with_episodes: bool = True) -> dict[str, np.ndarray]:
        """What restores the envs of `runs`, beyond the state. Without episodes, they start new ones."""
        return {}

    def restore_envs(self, records: Sequence[tuple[slice, Mapping[str, np.ndarray]]]) -> list[int]:
        """Returns the run of each parallel env that had to start a new episode."""
        return []

    def close(self) -> None:  # noqa: B027
        pass

    def _pack(self, state: RunState) -> Tree:
        return state

    def _unpack(self, packed: Tree) -> RunState:
        return packed

    def _rows_of(self, packed: Tree, start: Array, length: int) -> dict[str, Array]:
        def read(state: RunState, start: Array) -> dict[str, Array]:
            return self.iteration.store.to_arrays(state.replay, start, length)

        return self.placement.over_runs(read)(self._unpack(packed), start)

    def _in_place(self, change: Callable[[RunState, Tree, Array], RunState]) -> Callable[[Tree, Tree], None]:
        """Applies `change(state, per_run, shared)` to each run, and copies no replay."""
        each_run = self.placement.over_runs(lambda pair, shared: change(pair[0], pair[1], shared))

        def changed(packed: Tree, per_run: Tree, shared: Array) -> Tree:
            return self._pack(each_run((self._unpack(packed), per_run), shared))

        program = jit(changed, self.deterministic, donate_argnums=0, out_shardings=self._shardings)

        def apply(per_run: Tree, shared: Tree) -> None:
            self._packed = jax.block_until_ready(program(self._packed, per_run, shared))

        return apply

    def _identities(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.placement.pad(identities(self.runs))


def identities(runs: Sequence[RunSpec]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The runs' seeds and traced settings, each with a leading axis of runs."""
    numbers = {name: np.array([run.numbers[name] for run in runs], float_dtype()) for name in runs[0].numbers}
    return seed_words([run.seed for run in runs]), numbers


def only(**fields: Tree) -> RunState:
    """A state in which every other field is `None`."""
    return RunState._make(fields.get(name) for name in RunState._fields)


def given_fields(state: RunState) -> dict[str, Tree]:
    return {name: value for name, value in state._asdict().items() if value is not None}
