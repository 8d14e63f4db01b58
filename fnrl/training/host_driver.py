"""Steps envs in Python. The next action is chosen first, so the update runs while the envs step."""

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.packing import Packer
from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Tree, float_dtype
from fnrl.envs.base import Outcome
from fnrl.envs.episodes import Episodes
from fnrl.training.driver import Driver, RunSpec, given_fields
from fnrl.training.iteration import Iteration, RunState, purpose_keys
from fnrl.training.schedule import Schedule
from fnrl.tuning.compiling import Program, compile_together

# Entries. Copying a leaf of this size costs less than passing it by itself.
_SMALL_LEAF, _SMALL_ON_ACCELERATOR = 600, 2**18
_LONGEST_POLL = 0.002  # seconds


def _has_a_spare_core() -> bool:
    on_one_thread = os.environ.get("PJRT_NPROC") == "1" and jax.device_count() == 1
    return on_one_thread and hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1


def _poll(array: Any) -> None:
    """Staying awake keeps XLA's threads off this core. Waking an idle one takes up to half an update."""
    deadline = time.perf_counter() + _LONGEST_POLL
    while not array.is_ready() and time.perf_counter() < deadline:
        os.sched_yield()


class _Phase(NamedTuple):
    """A compiled call, and the names of the packed arrays that it replaces."""

    call: Any
    writes: list[str]


def _finite(actions: Tree) -> Tree:
    """A diverged run goes on stepping beside the others, but its env must never see NaN."""
    return jax.tree.map(lambda action: jnp.where(jnp.isnan(action), 0, action), actions)


def _written(phase: Callable[..., RunState], state: RunState, *arguments: Any) -> list[bool]:
    """For each leaf of the state, whether `phase` replaces it. The shapes have a leading axis of runs."""
    flags: list[bool] = []

    def probe(state: RunState, *arguments: Any) -> None:
        pairs = zip(jax.tree.leaves(state), jax.tree.leaves(phase(state, *arguments)), strict=True)
        flags.extend(old is not new for old, new in pairs)

    jax.eval_shape(
        probe, *jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (state, *arguments))
    )
    return flags


class HostDriver(Driver):
    """The state stays packed between calls, and each call returns only the arrays that it changes."""

    def __init__(
        self, iteration: Iteration, schedule: Schedule, members: Sequence[RunSpec], episodes: Episodes
    ) -> None:
        super().__init__(iteration, schedule, members)
        self.episodes = episodes
        task, placement, over_runs = iteration.task, self.placement, self.placement.over_runs
        flag, reward = np.zeros(task.reward_shape, bool), np.zeros(task.reward_shape, float_dtype())
        row = Outcome(
            task.example_observation, reward, flag, flag, np.zeros((), bool), task.example_observation
        )
        outcomes = jax.tree.map(
            lambda x: np.broadcast_to(x, (placement.slots, iteration.copies, *x.shape)), row
        )
        news = (outcomes, np.zeros(placement.slots, bool))
        inbox = Packer(news)
        self._inbox, (*self._fields, self._random) = inbox.buffers()
        self._copies = list(np.ndindex(placement.runs, iteration.copies))
        self._count = functools.cache(lambda count: jax.device_put(np.int32(count), placement.everywhere))
        self._packed: dict[str, Any] = {}

        def start(own: Tree, _: None) -> RunState:
            (seed, numbers), observation = own
            return iteration.start(purpose_keys(seed), numbers, {}, observation, schedule.is_random(0))

        starting = jax.jit(over_runs(start))
        start_shapes = (placement.shapes((self._identities(), outcomes.observation)), None)
        self.shapes = starting.eval_shape(*start_shapes)
        writers = list(
            zip(
                _written(iteration.interact, self.shapes, *news),
                _written(iteration.learn, self.shapes, np.zeros(1, np.int32)),
                strict=True,
            )
        )
        self._on_accelerator, self._polls = jax.default_backend() != "cpu", _has_a_spare_core()
        small = _SMALL_ON_ACCELERATOR if self._on_accelerator else _SMALL_LEAF
        self._packer = packer = Packer(self.shapes, small, placement.per_device == 1, writers)
        self._writes = [
            sorted({name for (name, _), by in zip(packer.places, writers, strict=True) if by[i]})
            for i in (0, 1)
        ]

        def packed(state: RunState) -> Tree:
            return packer.pack(state), _finite(state.action)

        def program(index: int, phase: Callable[[RunState, Tree], RunState], argument: Tree) -> Program:
            def call(changing: list[Tree], fixed: dict[str, Tree], argument: Tree) -> Tree:
                state = packer.unpack(fixed | dict(zip(self._writes[index], changing, strict=True)))
                arrays, action = packed(phase(state, argument))
                chooses = index == 0 or iteration.on_policy
                return [arrays[name] for name in self._writes[index]], action if chooses else None

            shapes = placement.shapes(jax.eval_shape(packer.pack, self.shapes))
            changing = [shapes.pop(name) for name in self._writes[index]]
            return jax.jit(call, donate_argnums=0, out_shardings=placement.by_run), (
                changing,
                shapes,
                argument,
            )

        interact = over_runs(lambda own, _: iteration.interact(own[0], *own[1]))
        self.start_program = (
            jax.jit(lambda *own: packed(starting(*own)), out_shardings=placement.by_run),
            start_shapes,
        )
        self.programs = [
            program(
                0,
                lambda state, arrays: interact((state, inbox.unpack(arrays)), None),
                placement.shapes(self._inbox),
            ),
            program(1, over_runs(iteration.learn), placement.shapes(np.int32(0), placement.everywhere)),
        ]

    def compile(self, fresh: bool, deterministic: bool = False) -> None:
        start = self.start_program if fresh else None
        self._start, calls = compile_together(start, self.programs[::-1], deterministic)
        self._interact, self._learn = map(_Phase, calls[::-1], self._writes)

    def start(self) -> None:
        own = (self._identities(), self.placement.pad(self._stack(self.episodes.start())))
        self._packed, action = self._start(jax.device_put(own, self.placement.by_run), None)
        self._hold(action)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        deadline = time.perf_counter() + seconds
        while self.done < until:
            outcomes = self.episodes.step(self._actions)
            for copy, outcome in zip(self._copies, outcomes, strict=True):
                for field, value in zip(self._fields, jax.tree.leaves(outcome), strict=True):
                    field[copy] = value
            updates, self._random[:] = self.schedule.orders(self.done + 1)
            action = self._call(self._interact, self._inbox)
            if self._on_accelerator:
                jax.copy_to_host_async(action)  # so that it travels while the update is being launched
            if updates:
                again = self._call(self._learn, self._count(updates))
                action = action if again is None else again
            self.done += 1
            if self._polls:
                _poll(jax.tree.leaves(action)[0])
            self._hold(action)  # waits for `interact`, so the inbox is free to be overwritten
            if interrupted() or time.perf_counter() > deadline:
                return

    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        def leaf(index: int) -> np.ndarray:
            array = np.asarray(self._packed[self._packer.places[index][0]])
            return self._packer.leaf(array, index)[: self.placement.runs]

        return jax.tree.map(leaf, part(self._packer.structure.unflatten(range(len(self._packer.leaves)))))

    def write(self, state: RunState) -> None:
        packer, news = self._packer, self.placement.pad(given_fields(state))
        if state.action is not None:
            self._hold(jax.tree.map(np.nan_to_num, state.action))
        if self._packed:  # small leaves share arrays, so all of them are packed again
            small = {name: np.array(self._packed[name]) for name in packer.widths}
            places = enumerate(packer.places)
            state = packer.structure.unflatten(
                packer.leaf(small[n], i) if n in small else None for i, (n, _) in places
            )
        self._packed |= jax.tree.map(self.placement.own, packer.pack(state._replace(**news), np))

    def env_record(self, runs: slice) -> dict[str, np.ndarray]:
        # XLA may compute the env's action apart from the state's, and the two then differ in the last bit.
        pending = named_leaves({"pending": take(self._stack(self._actions), runs)})
        return self.episodes.record(self._copies_of(runs)) | pending

    def restore_envs(self, records: Sequence[tuple[slice, Mapping[str, np.ndarray]]]) -> list[int]:
        observations = self.read(lambda state: state.observation)
        actions = {"pending": self._stack(self._actions)}
        starts: dict[int, Tree] = {}
        for runs, record in records:
            for name, pending in named_leaves(actions).items():
                pending[runs] = record.get(name, pending[runs])  # format 1 has only the state's
            wanted = jax.tree.map(lambda x, r=runs: x[r].reshape(-1, *x.shape[2:]), observations)
            starts |= self.episodes.restore(self._copies_of(runs), record, wanted)
        self._hold(actions["pending"])
        if starts:
            rows = [starts.get(index, take(observations, copy)) for index, copy in enumerate(self._copies)]
            lost = self._stack([np.array(index in starts) for index in range(len(rows))])
            self.restart(lost, self._stack(rows))
        return [self._copies[index][0] for index in starts]

    def close(self) -> None:
        self.episodes.pool.close()

    def _pack(self, state: RunState) -> Tree:
        return self._packer.pack(state)

    def _unpack(self, packed: Tree) -> RunState:
        return self._packer.unpack(packed)

    def _call(self, phase: _Phase, argument: Tree) -> Tree:
        changing = [self._packed.pop(name) for name in phase.writes]
        changed, action = phase.call(changing, self._packed, argument)
        self._packed.update(zip(phase.writes, changed, strict=True))
        return action

    def _hold(self, action: Tree) -> None:
        leaves, structure = jax.tree.flatten(action)
        leaves = [np.array(leaf) for leaf in leaves]
        self._actions = [
            jax.tree.unflatten(structure, [leaf[copy] for leaf in leaves]) for copy in self._copies
        ]

    def _stack(self, rows: Sequence[Tree]) -> Tree:
        lead = (self.placement.runs, self.iteration.copies)
        return jax.tree.map(lambda *leaves: np.stack(leaves).reshape(*lead, *leaves[0].shape), *rows)

    def _copies_of(self, runs: slice) -> range:
        return range(runs.start * self.iteration.copies, runs.stop * self.iteration.copies)
