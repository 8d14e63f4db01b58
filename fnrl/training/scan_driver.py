"""Runs env, replay and updates as one compiled loop."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from fnrl.core.types import Array, Tree
from fnrl.envs.jax_env import PackedJaxEnv
from fnrl.training.driver import Driver, Member, given_fields
from fnrl.training.iteration import ENV, FIRST_RESET, Iteration, RunState, key_for, purpose_keys
from fnrl.training.placement import compile_together
from fnrl.training.schedule import Schedule

_LONGEST_CHUNK = 2048


class ScanDriver(Driver):
    state: RunState

    def __init__(
        self, iteration: Iteration, schedule: Schedule, members: Sequence[Member], env: PackedJaxEnv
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

        by_run = self.placement.by_run
        starting = jax.jit(self.placement.over_runs(start), out_shardings=by_run)
        self.start_program = starting, (self.placement.shapes(self._identities()), None)
        self.shapes = self.placement.shapes(starting.eval_shape(*self.start_program[1]))
        shapes = (self.shapes, self.placement.shapes(self._orders(0), self.placement.everywhere))
        self.programs = [
            (jax.jit(self.placement.over_runs(chunk), donate_argnums=0, out_shardings=by_run), shapes)
        ]
        self._work_per_second = 0.0

    def compile(self, fresh: bool) -> None:
        self._start, (self._chunk,) = compile_together(self.start_program if fresh else None, self.programs)

    def start(self) -> None:
        self.state = self._start(jax.device_put(self._identities(), self.placement.by_run), None)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        orders = self._orders(min(until - self.done, _LONGEST_CHUNK))
        # A chunk cannot be interrupted, so it is sized by the speed of the one before.
        work = np.cumsum(orders[1 : orders[0, 0] + 1, 0] + 0.01)
        orders[0, 0] = length = max(int(np.searchsorted(work, self._work_per_second * seconds)), 1)
        began = time.perf_counter()
        self.state = self._chunk(self.state, jax.device_put(orders, self.placement.everywhere))
        self.state.iteration.block_until_ready()
        speed = work[length - 1] / (time.perf_counter() - began)
        self._work_per_second = min(speed, 8 * max(work[length - 1], 1) / seconds)
        self.done += length

    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: self.placement.runs], part(self.state))

    def write(self, state: RunState) -> None:
        fields = self.placement.put(given_fields(state))
        self.state = getattr(self, "state", state)._replace(**fields)

    def _orders(self, length: int) -> np.ndarray:
        orders = np.zeros((_LONGEST_CHUNK + 1, 2), np.int32)
        orders[: length + 1] = [
            (length, 0),
            *(self.schedule.orders(self.done + i + 1) for i in range(length)),
        ]
        return orders
