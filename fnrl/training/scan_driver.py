"""Runs env, replay and updates as one compiled loop."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from fnrl.backend import gpu_loops
from fnrl.backend.compiling import compile_together, scratch_bytes
from fnrl.core.types import Array, Tree
from fnrl.envs.jax.parallel import ParallelJaxEnvs
from fnrl.training import distributed
from fnrl.training.driver import Driver, RunSpec, given_fields
from fnrl.training.iteration import ENV, FIRST_RESET, Iteration, RunState, key_for
from fnrl.training.schedule import Schedule

_LONGEST_CHUNK = 2048


class ScanDriver(Driver):
    def __init__(
        self,
        iteration: Iteration,
        schedule: Schedule,
        runs: Sequence[RunSpec],
        deterministic: bool,
        one_thread: bool,
        envs: ParallelJaxEnvs,
    ) -> None:
        super().__init__(iteration, schedule, runs, deterministic, one_thread)

        def start(identity: Tree, _: None) -> RunState:
            seed, numbers = identity
            states, observation = envs.reset(key_for(seed, FIRST_RESET))
            return iteration.start(seed, numbers, states, observation, schedule.is_random(0))

        def chunk(state: RunState, shared: Tree) -> RunState:
            """Row 0 of `step_plan` holds the length, which is traced so that any length is one program."""
            step_plan, data = shared

            def step(row: Array, state: RunState) -> RunState:
                key = key_for(state.seed, ENV, state.iteration)
                states, outcome = envs.step(key, state.env, state.action, self.placement.on_each_device)
                updates, random = step_plan[row]
                return iteration.step(state._replace(env=states), outcome, random > 0, updates, data)

            return gpu_loops.fori_loop(1, step_plan[0, 0] + 1, step, state, is_sharded=iteration.shards > 1)

        placement = self.placement
        starting = jax.jit(placement.over_runs(start))
        identities = (placement.shapes(self._identities()), None)
        shapes = starting.eval_shape(*identities)
        self._shardings = placement.of_state(shapes, iteration.store.time_axis)
        self.shapes = jax.tree.map(placement.shapes, shapes, self._shardings)
        self.start_program = jax.jit(starting, out_shardings=self._shardings), identities
        running = jax.jit(placement.over_runs(chunk), donate_argnums=0, out_shardings=self._shardings)
        shared = (placement.shapes(self._step_plan(0), placement.everywhere), self._data_shapes)
        self.programs = [(running, (self.shapes, shared))]
        self._work_per_second = 0.0

    def compile(self, fresh: bool) -> None:
        start = self.start_program if fresh else None
        self._start, (self._chunk,) = compile_together(start, self.programs, self.deterministic)
        self.scratch_bytes = scratch_bytes(self._chunk)

    def start(self) -> None:
        self._packed = self._start(jax.tree.map(self.placement.to_device, self._identities()), None)

    def run(self, until: int, seconds: float, interrupted: Callable[[], bool]) -> None:
        step_plan = self._step_plan(min(until - self.done, _LONGEST_CHUNK))
        # A chunk cannot be interrupted, so it is sized by the speed of the one before.
        work = np.cumsum(step_plan[1 : step_plan[0, 0] + 1, 0] + 0.01)
        (length,) = distributed.all_max(max(int(np.searchsorted(work, self._work_per_second * seconds)), 1))
        step_plan[0, 0] = length
        began = time.perf_counter()
        shared = (self.placement.to_device(step_plan, self.placement.everywhere), self._data)
        self._packed = self._chunk(self._packed, shared)
        self._packed.iteration.block_until_ready()
        speed = work[length - 1] / (time.perf_counter() - began)
        self._work_per_second = min(speed, 8 * max(work[length - 1], 1) / seconds)
        self.done += length

    def peek(self, part: Callable[[RunState], Tree]) -> Tree:
        return self.placement.view(part(self._packed))

    def write(self, state: RunState) -> None:
        fields = self.placement.pad(given_fields(state))
        shardings = {name: getattr(self._shardings, name) for name in fields}
        self._packed = self._packed._replace(**jax.tree.map(self.placement.to_device, fields, shardings))

    def _step_plan(self, length: int) -> np.ndarray:
        """After row 0, each iteration's count of updates, and whether its action is random."""
        step_plan = np.zeros((_LONGEST_CHUNK + 1, 2), np.int32)
        step_plan[: length + 1] = [
            (length, 0),
            *(self.schedule.step_plan(self.done + i + 1) for i in range(length)),
        ]
        return step_plan
