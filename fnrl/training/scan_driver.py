"""Runs env, replay and updates as one compiled loop."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from fnrl.core.types import Array, Tree
from fnrl.envs.jax_env import PackedJaxEnv
from fnrl.training import distributed
from fnrl.training.driver import Driver, RunSpec, given_fields
from fnrl.training.iteration import ENV, FIRST_RESET, Iteration, RunState, key_for, purpose_keys
from fnrl.training.schedule import Schedule
from fnrl.tuning.compiling import compile_together

_LONGEST_CHUNK = 2048


class ScanDriver(Driver):
    state: RunState

    def __init__(
        self, iteration: Iteration, schedule: Schedule, members: Sequence[RunSpec], env: PackedJaxEnv
    ) -> None:
        super().__init__(iteration, schedule, members)

        def start(identity: Tree, _: None) -> RunState:
            keys = purpose_keys(identity[0])
            states, observation = env.reset_copies(key_for(keys, FIRST_RESET), iteration.copies)
            return iteration.start(keys, identity[1], states, observation, schedule.is_random(0))

        def chunk(state: RunState, orders: Array) -> RunState:
            """Row 0 of `orders` holds the length, which is traced so that any length is one program."""

            def step(row: Array, state: RunState) -> RunState:
                states, outcome = env.step_copies(
                    key_for(state.keys, ENV, state.iteration), state.env, state.action
                )
                state = iteration.interact(state._replace(env=states), outcome, orders[row, 1] > 0)
                return iteration.learn(state, orders[row, 0])

            return jax.lax.fori_loop(1, orders[0, 0] + 1, step, state)

        placement = self.placement
        starting, identities = (
            jax.jit(placement.over_runs(start)),
            (placement.shapes(self._identities()), None),
        )
        shapes = starting.eval_shape(*identities)
        self._shardings = placement.of_state(shapes, iteration.on_policy)
        self.shapes = jax.tree.map(placement.shapes, shapes, self._shardings)
        self.start_program = jax.jit(starting, out_shardings=self._shardings), identities
        running = jax.jit(placement.over_runs(chunk), donate_argnums=0, out_shardings=self._shardings)
        self.programs = [(running, (self.shapes, placement.shapes(self._orders(0), placement.everywhere)))]
        self._work_per_second = 0.0

    def compile(self, fresh: bool, deterministic: bool = False) -> None:
        start = self.start_program if fresh else None
        self._start, (self._chunk,) = compile_together(start, self.programs, deterministic)

    def start(self) -> None:
        self.state = self._start(jax.tree.map(self.placement.own, self._identities()), None)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        orders = self._orders(min(until - self.done, _LONGEST_CHUNK))
        # A chunk cannot be interrupted, so it is sized by the speed of the one before.
        work = np.cumsum(orders[1 : orders[0, 0] + 1, 0] + 0.01)
        (length,) = distributed.all_max(max(int(np.searchsorted(work, self._work_per_second * seconds)), 1))
        orders[0, 0] = length
        began = time.perf_counter()
        self.state = self._chunk(self.state, self.placement.own(orders, self.placement.everywhere))
        self.state.iteration.block_until_ready()
        speed = work[length - 1] / (time.perf_counter() - began)
        self._work_per_second = min(speed, 8 * max(work[length - 1], 1) / seconds)
        self.done += length

    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        return self.placement.view(part(self.state))

    def to_save(self) -> RunState:
        if not distributed.is_multiprocess():
            return super().to_save()
        state = self.peek(lambda state: state._replace(replay=state.replay._replace(rows=None)))  # type: ignore[arg-type]
        return state._replace(replay=state.replay._replace(rows=self.state.replay.rows))

    def write(self, state: RunState) -> None:
        fields = self.placement.pad(given_fields(state))
        shardings = {name: getattr(self._shardings, name) for name in fields}
        self.state = getattr(self, "state", state)._replace(
            **jax.tree.map(self.placement.own, fields, shardings)
        )

    def _on_devices(self) -> RunState:
        return self.state

    def _adopt(self, state: RunState) -> None:
        self.state = jax.jit(lambda same: same, out_shardings=self._shardings)(state)

    def _orders(self, length: int) -> np.ndarray:
        orders = np.zeros((_LONGEST_CHUNK + 1, 2), np.int32)
        orders[: length + 1] = [
            (length, 0),
            *(self.schedule.orders(self.done + i + 1) for i in range(length)),
        ]
        return orders
