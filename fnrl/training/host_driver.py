"""Steps envs in Python. The next action is chosen first, so the update runs while the envs step."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.backend import host_loop
from fnrl.backend.compiling import Program, compile_together, compile_with_callback, scratch_bytes
from fnrl.core.packing import Packer
from fnrl.core.trees import named_leaves, take
from fnrl.core.types import Tree
from fnrl.envs.host.episodes import Episodes
from fnrl.envs.host.vector_episodes import VectorEpisodes
from fnrl.training.driver import Driver, RunSpec, given_fields
from fnrl.training.iteration import Iteration, RunState
from fnrl.training.schedule import Schedule


class _Phase(NamedTuple):
    """A compiled call, and the names of the packed arrays that it replaces."""

    call: Callable[..., Tree]
    writes: list[str]


def _finite(actions: Tree) -> Tree:
    """A diverged run goes on stepping beside the others, but its env must never see NaN."""
    return jax.tree.map(lambda action: jnp.where(jnp.isnan(action), 0, action), actions)


def _written(phase: Callable[..., RunState], state: RunState, *arguments: Tree) -> list[bool]:
    """For each leaf of the state, whether `phase` replaces it. The shapes have a leading axis of runs."""
    flags: list[bool] = []

    def probe(state: RunState, *arguments: Tree) -> None:
        pairs = zip(jax.tree.leaves(state), jax.tree.leaves(phase(state, *arguments)), strict=True)
        flags.extend(old is not new for old, new in pairs)

    jax.eval_shape(
        probe, *jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (state, *arguments))
    )
    return flags


class HostDriver(Driver):
    """The state stays packed between calls, and each call returns only the arrays that it changes."""

    def __init__(
        self,
        iteration: Iteration,
        schedule: Schedule,
        runs: Sequence[RunSpec],
        deterministic: bool,
        one_thread: bool,
        episodes: Episodes | VectorEpisodes,
    ) -> None:
        super().__init__(iteration, schedule, runs, deterministic, one_thread)
        self.episodes = episodes
        placement = self.placement
        self._copies = list(np.ndindex(placement.runs, iteration.copies))
        self._count = functools.cache(lambda count: jax.device_put(np.int32(count), placement.everywhere))
        self._fetches_early = jax.default_backend() != "cpu"
        self._polls = host_loop.has_a_spare_core(iteration.on_policy or one_thread)
        self._packed: dict[str, Tree] = {}

        # What the host hands over at each step: every copy's outcome, and whether to act at random.
        example = episodes.example
        outcomes = jax.tree.map(
            lambda x: np.broadcast_to(x, (placement.slots, iteration.copies, *x.shape)), example
        )
        step_inputs = (outcomes, np.zeros(placement.slots, bool))
        step_shapes, unpack_step = self._lay_out_steps(step_inputs)

        starting = jax.jit(placement.over_runs(self._first_state))
        start_shapes = (placement.shapes((self._identities(), outcomes.observation)), None)
        self.shapes = starting.eval_shape(*start_shapes)
        by_interact = _written(iteration.interact, self.shapes, *step_inputs)
        data = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), self._data_shapes)
        by_learn = _written(iteration.learn, self.shapes, np.zeros(1, np.int32), data)
        writers = list(zip(by_interact, by_learn, strict=True))
        if placement.split:  # leaves that lie differently on the devices cannot share an array
            self._packer = Packer(self.shapes, largest=-1)
        else:
            self._packer = Packer(
                self.shapes, host_loop.small_leaf_size(), placement.per_device == 1, writers
            )
        shardings = jax.tree.leaves(placement.of_state(self.shapes, iteration.store.time_axis))
        self._shardings = {name: own for (name, _), own in zip(self._packer.places, shardings, strict=True)}
        self._interact_writes = self._packed_names(by_interact)
        self._learn_writes = self._packed_names(by_learn)

        def start(inputs: Tree, _: None) -> Tree:
            return self._packed_with_action(starting(inputs, None))

        def interact(state: RunState, buffer: Tree) -> RunState:
            each_run = placement.over_runs(lambda inputs, _: iteration.interact(inputs[0], *inputs[1]))
            return each_run((state, unpack_step(buffer)), None)

        learn = placement.over_runs(lambda state, shared: iteration.learn(state, *shared))
        shared = (placement.shapes(np.int32(0), placement.everywhere), self._data_shapes)
        self.start_program = jax.jit(start, out_shardings=(self._shardings, placement.by_env)), start_shapes
        self.programs = [
            self._program(interact, self._interact_writes, placement.shapes(step_shapes), chooses=True),
            self._program(learn, self._learn_writes, shared, iteration.on_policy),
        ]

    def _lay_out_steps(self, example: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
        """An example of what `_step_envs` returns, and the function that makes it like `example` again."""
        packer = Packer(example)
        self._step_buffer, (*fields, self._random) = packer.buffers()
        self._fields = [field[: self.placement.runs] for field in fields]  # spare slots have no envs
        return self._step_buffer, packer.unpack

    def _step_envs(self, random: bool) -> Tree:
        outcomes = self.episodes.step(self._actions)
        for field, values in zip(self._fields, jax.tree.leaves(outcomes), strict=True):
            field[...] = values.reshape(field.shape)
        self._random[:] = random
        return self._step_buffer

    def _first_state(self, inputs: Tree, _: None) -> RunState:
        (seed, numbers), observation = inputs
        return self.iteration.start(seed, numbers, {}, observation, self.schedule.is_random(0))

    def _packed_names(self, leaves: Sequence[bool]) -> list[str]:
        return sorted({name for (name, _), chosen in zip(self._packer.places, leaves, strict=True) if chosen})

    def _packed_with_action(self, state: RunState) -> tuple[dict[str, Tree], Tree]:
        return self._packer.pack(state), _finite(state.action)

    def _program(
        self, phase: Callable[[RunState, Tree], RunState], writes: list[str], argument: Tree, chooses: bool
    ) -> Program:
        """`phase` over packed arrays. It replaces those that it `writes`, and may return an action."""

        def call(changing: list[Tree], fixed: dict[str, Tree], argument: Tree) -> Tree:
            state = self._packer.unpack(fixed | dict(zip(writes, changing, strict=True)))
            arrays, action = self._packed_with_action(phase(state, argument))
            return [arrays[name] for name in writes], action if chooses else None

        packed = jax.eval_shape(self._packer.pack, self.shapes)
        fixed = jax.tree.map(self.placement.shapes, packed, self._shardings)
        changing = [fixed.pop(name) for name in writes]
        shardings = ([self._shardings[name] for name in writes], self.placement.by_env)
        return jax.jit(call, donate_argnums=0, out_shardings=shardings), (changing, fixed, argument)

    def compile(self, fresh: bool) -> None:
        interact, learn = self.programs
        start = self.start_program if fresh else None
        if self.iteration.calls_python:
            self._start, (interacting,) = compile_together(start, [interact], self.deterministic)
            learning, scratch = compile_with_callback(learn, self.deterministic)
        else:  # the update takes longest to compile, so it goes first
            self._start, (learning, interacting) = compile_together(
                start, [learn, interact], self.deterministic
            )
            scratch = scratch_bytes(learning)
        self.scratch_bytes = max(scratch, scratch_bytes(interacting))
        self._interact = _Phase(interacting, self._interact_writes)
        self._learn = _Phase(learning, self._learn_writes)

    def start(self) -> None:
        inputs = (self._identities(), self.placement.pad(self._stack(self.episodes.start())))
        self._packed, action = self._start(jax.device_put(inputs, self.placement.by_run), None)
        self._hold(action)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        deadline = time.perf_counter() + seconds
        while self.done < until:
            updates, random = self.schedule.step_plan(self.done + 1)
            action = self._call(self._interact, self._step_envs(random))
            if self._fetches_early:
                jax.copy_to_host_async(action)  # so that it travels while the update is being launched
            if updates:
                again = self._call(self._learn, (self._count(updates), self._data))
                action = action if again is None else again
            self.done += 1
            if self._polls:
                host_loop.poll(jax.tree.leaves(action)[0])
            self._hold(action)  # waits for `interact`, so the step buffer is free to be overwritten
            if interrupted() or time.perf_counter() > deadline:
                return

    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        def leaf(index: int) -> np.ndarray:
            array = np.asarray(self._packed[self._packer.places[index][0]])
            return self._packer.leaf(array, index)[: self.placement.runs]

        return jax.tree.map(leaf, part(self._packer.structure.unflatten(range(len(self._packer.leaves)))))

    def write(self, state: RunState) -> None:
        packer = self._packer
        changes = self.placement.pad(given_fields(state))
        if state.action is not None:
            self._hold(jax.tree.map(np.nan_to_num, state.action))
        if self._packed:  # small leaves share arrays, so all of them are packed again
            small = {name: np.array(self._packed[name]) for name in packer.widths}
            places = enumerate(packer.places)
            state = packer.structure.unflatten(
                packer.leaf(small[n], i) if n in small else None for i, (n, _) in places
            )
        for name, array in packer.pack(state._replace(**changes), np).items():
            self._packed[name] = self.placement.to_device(array, self._shardings[name])

    def env_record(self, runs: slice, with_episodes: bool = True) -> dict[str, np.ndarray]:
        if not with_episodes:
            return self.episodes.record_without_episodes(self._copies_of(runs))
        # XLA may compute the env's action apart from the state's, and the two then differ in the last bit.
        pending = named_leaves({"pending": take(self._by_run(self._actions), runs)})
        return self.episodes.record(self._copies_of(runs)) | pending

    def restore_envs(self, records: Sequence[tuple[slice, Mapping[str, np.ndarray]]]) -> list[int]:
        observations = self.read(lambda state: state.observation)
        actions = {"pending": self._by_run(self._actions)}
        starts: dict[int, Tree] = {}
        for runs, record in records:
            for name, pending in named_leaves(actions).items():
                pending[runs] = record.get(name, pending[runs])  # or else the state's own
            wanted = jax.tree.map(lambda x, r=runs: x[r].reshape(-1, *x.shape[2:]), observations)
            starts |= self.episodes.restore(self._copies_of(runs), record, wanted)
        self._hold(actions["pending"])
        if starts:
            rows = [starts.get(index, take(observations, copy)) for index, copy in enumerate(self._copies)]
            lost = self._stack([np.array(index in starts) for index in range(len(rows))])
            self.restart(lost, self._stack(rows))
        return [self._copies[index][0] for index in starts]

    @property
    def own_episodes(self) -> Episodes:
        """For what a vector env is refused or spared, since it needs one copy to be reset by itself."""
        assert isinstance(self.episodes, Episodes)
        return self.episodes

    @property
    def between_episodes(self) -> bool:
        return not any(self.own_episodes.steps)

    def take_env_back(self) -> None:
        """After `episodes.lend`, between two episodes. Training is unchanged if the env repeats its start."""
        observation = self._stack([self.own_episodes.take_back()])
        expected = self.read(lambda state: state.observation)
        if not jax.tree.all(jax.tree.map(np.array_equal, observation, expected)):
            self.restart(np.ones((1, 1), bool), observation)

    def close(self) -> None:
        self.episodes.close()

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
        """Keeps a copy of the next actions, with one leading axis over the copies of all runs."""
        runs = self.placement.runs
        self._actions = jax.tree.map(lambda leaf: np.array(leaf)[:runs].reshape(-1, *leaf.shape[2:]), action)

    def _by_run(self, tree: Tree) -> Tree:
        lead = (self.placement.runs, self.iteration.copies)
        return jax.tree.map(lambda leaf: np.array(leaf).reshape(*lead, *leaf.shape[1:]), tree)

    def _stack(self, rows: Sequence[Tree]) -> Tree:
        lead = (self.placement.runs, self.iteration.copies)
        return jax.tree.map(lambda *leaves: np.stack(leaves).reshape(*lead, *leaves[0].shape), *rows)

    def _copies_of(self, runs: slice) -> range:
        return range(runs.start * self.iteration.copies, runs.stop * self.iteration.copies)
