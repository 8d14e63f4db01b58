"""Steps envs in Python, with one compiled call between steps."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree, float_dtype
from fnrl.envs.base import Outcome
from fnrl.envs.episodes import Episodes
from fnrl.training.driver import Driver, Member, given_fields
from fnrl.training.iteration import Iteration, RunState, purpose_keys
from fnrl.training.packing import Packer
from fnrl.training.placement import compile_together
from fnrl.training.schedule import Schedule

_SMALL_LEAF = 600  # entries; copying one costs less than passing it by itself


class _Orders(NamedTuple):
    updates: Any
    random: Any


def _without_rows(state: RunState) -> RunState:
    return state._replace(replay=state.replay._replace(rows=None))  # type: ignore[arg-type]


def _finite(actions: Tree) -> Tree:
    """A diverged run goes on stepping beside the others, but its env must never see NaN."""
    return jax.tree.map(lambda action: jnp.where(jnp.isnan(action), 0, action), actions)


class HostDriver(Driver):
    """Replay stays a pytree. The rest of the state crosses the call boundary packed."""

    def __init__(
        self, iteration: Iteration, schedule: Schedule, members: Sequence[Member], episodes: Episodes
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
        inbox = Packer((outcomes, np.zeros((placement.slots, 2), float_dtype())))
        self._inbox = inbox.buffers()
        *self._fields, self._orders = inbox.views(self._inbox)
        self._copies = list(np.ndindex(placement.runs, iteration.copies))

        def start(own: Tree, _: None) -> RunState:
            (seed, numbers), observation = own
            return iteration.start(purpose_keys(seed), numbers, {}, observation, schedule.is_random(0))

        self._start_arguments = (placement.shapes((self._identities(), outcomes.observation)), None)
        starting = jax.jit(over_runs(start))
        self.shapes = starting.eval_shape(*self._start_arguments)
        self._packer = packer = Packer(_without_rows(self.shapes), _SMALL_LEAF)

        def pack(state: RunState) -> Tree:
            return (packer.pack(_without_rows(state)), state.replay.rows), _finite(state.action)

        def advance(own: Tree, _: None) -> RunState:
            state, outcome, orders = own
            return iteration.advance(state, outcome, orders.updates.astype(jnp.int32), orders.random > 0)

        def step(packed: Tree, news: Tree) -> Tree:
            outcome, orders = inbox.unpack(news)
            return pack(over_runs(advance)((self._unpack(packed), outcome, _Orders(*orders.T)), None))

        self.start_program = jax.jit(
            lambda *arguments: pack(starting(*arguments)), out_shardings=placement.by_run
        )
        self.program = jax.jit(step, donate_argnums=0, out_shardings=placement.by_run)
        packed = self.start_program.eval_shape(*self._start_arguments)[0]
        self.arguments = placement.shapes((packed, self._inbox))

    def compile(self, fresh: bool) -> None:
        starting = [(self.start_program, self._start_arguments)] if fresh else []
        *self._start, self._step = compile_together([*starting, (self.program, self.arguments)])

    def start(self) -> None:
        own = (self._identities(), self.placement.pad(self._stack(self.episodes.start())))
        self._packed, action = self._start[0](jax.device_put(own, self.placement.by_run), None)
        self._hold(action)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        deadline = time.perf_counter() + seconds
        while self.done < until:
            outcomes = self.episodes.step(self._actions)
            for copy, outcome in zip(self._copies, outcomes, strict=True):
                for field, value in zip(self._fields, jax.tree.leaves(outcome), strict=True):
                    field[copy] = value
            self._orders[:] = self.schedule.orders(self.done + 1)
            self._packed, action = self._step(self._packed, self._inbox)
            self.done += 1
            self._hold(action)  # waits for the call, so the inbox is free to be overwritten
            if interrupted() or time.perf_counter() > deadline:
                return

    def read(self, part: Callable[[RunState], Tree]) -> Tree:
        small, rows = self._packed
        small = small | {name: np.array(small[name]) for name in self._packer.widths}
        return self.placement.fetch(part(self._unpack((small, rows))))

    def write(self, state: RunState) -> None:
        fields = self.placement.pad(given_fields(state))
        if hasattr(self, "_packed"):
            state = self._unpack((jax.tree.map(np.array, self._packed[0]), self._packed[1]))
        state = state._replace(**fields)
        packed = (self._packer.pack(_without_rows(state), np), state.replay.rows)
        self._packed = jax.tree.map(self.placement.own, packed)
        self._hold(jax.tree.map(np.nan_to_num, state.action))

    def env_record(self, runs: slice) -> dict[str, np.ndarray]:
        return self.episodes.record(self._copies_of(runs))

    def restore_envs(self, records: Sequence[tuple[slice, Mapping[str, np.ndarray]]]) -> list[int]:
        observations = self.read(lambda state: state.observation)
        starts: dict[int, Tree] = {}
        for runs, record in records:
            wanted = jax.tree.map(lambda x, r=runs: x[r].reshape(-1, *x.shape[2:]), observations)
            starts |= self.episodes.restore(self._copies_of(runs), record, wanted)
        if starts:
            rows = [starts.get(index, take(observations, copy)) for index, copy in enumerate(self._copies)]
            lost = self._stack([np.array(index in starts) for index in range(len(rows))])
            own = self.placement.put((self.read(lambda state: state), lost, self._stack(rows)))
            restart = self.placement.over_runs(lambda own, random: self.iteration.restart(*own, random))
            self.write(self.placement.fetch(jax.jit(restart)(own, self.schedule.is_random(self.done))))
        return [self._copies[index][0] for index in starts]

    def close(self) -> None:
        self.episodes.pool.close()

    def _hold(self, action: Tree) -> None:
        leaves, structure = jax.tree.flatten(action)
        leaves = [np.array(leaf) for leaf in leaves]
        self._actions = [structure.unflatten([leaf[copy] for leaf in leaves]) for copy in self._copies]

    def _unpack(self, packed: Tree) -> RunState:
        state = self._packer.unpack(packed[0])
        return state._replace(replay=state.replay._replace(rows=packed[1]))

    def _stack(self, rows: Sequence[Tree]) -> Tree:
        lead = (self.placement.runs, self.iteration.copies)
        return jax.tree.map(lambda *leaves: np.stack(leaves).reshape(*lead, *leaves[0].shape), *rows)

    def _copies_of(self, runs: slice) -> range:
        return range(runs.start * self.iteration.copies, runs.stop * self.iteration.copies)
