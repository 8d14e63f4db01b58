"""Where runs live: several vmapped on a device and shared out among devices, or each split over several."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from fnrl.backend.cpu_threads import devices_with_one_thread
from fnrl.core.trees import take
from fnrl.core.types import Array, Tree
from fnrl.replay.buffer import Rows
from fnrl.training import distributed
from fnrl.training.iteration import RunState
from fnrl.training.tally import OF_ENVS

_RUNS, _SHARDS = "runs", "shards"
_BY_ENV = (
    "fault",
    "env",
    "observation",
    "action",
    "carry",
    "episode",
    "returns",
    "before_action",
    "action_info",
    "info_sums",
)


class Placement:
    """Every array of a run gets a leading axis of `slots`: the runs, then padding to fill the devices.

    With `shards`, each run's parallel envs are split over `devices_per_run` devices, and all else is
    replicated there. XLA then partitions the same program that one device would run, so every mean is the
    whole batch's, in a user's code too.
    """

    def __init__(
        self,
        runs: int,
        shards: int = 1,
        counters: Callable[[RunState], list[Array]] = lambda state: [],
        one_thread: bool = False,
    ) -> None:
        self._counters = counters
        devices = devices_with_one_thread() if one_thread else jax.devices()
        self.runs = runs
        self.devices_per_run = max(count for count in range(1, len(devices) + 1) if shards % count == 0)
        self.split = self.devices_per_run > 1
        groups = len(devices) // self.devices_per_run
        if not distributed.is_multiprocess():  # where no process can sit a program out
            groups = -(-runs // -(-runs // groups))
        self.per_device = -(-runs // groups)
        self.slots = self.per_device * groups
        self.devices = devices[: groups * self.devices_per_run]
        self.mesh = Mesh(
            np.reshape(np.array(self.devices), (groups, -1)),
            (_RUNS, _SHARDS),
            axis_types=(AxisType.Auto,) * 2,
        )
        self.everywhere = self._along()
        self.by_run = self._along(_RUNS)
        self.by_env = self._along(_RUNS, _SHARDS) if self.split else self.by_run
        self._gather = jax.jit(lambda tree: tree, out_shardings=self.everywhere)

    def over_runs(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(per_run, shared)` for each slot of `per_run`."""

        def on_device(per_run: Tree, shared: Tree) -> Tree:
            if (self.slots if self.split else self.per_device) == 1:
                squeezed = jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[1:]), per_run)
                return jax.tree.map(lambda leaf: leaf.reshape(1, *leaf.shape), function(squeezed, shared))
            # Counters stay out of the vmap: with a batched predicate `cond` runs both branches, and with a
            # batched cursor an insert becomes a scatter.
            nodes = jax.tree.leaves(per_run, is_leaf=lambda node: isinstance(node, RunState))
            counters = {id(x) for node in nodes if isinstance(node, RunState) for x in self._counters(node)}
            axes = jax.tree.map(lambda x: None if id(x) in counters else 0, per_run)
            per_run = jax.tree.map(lambda x: x[0] if id(x) in counters else x, per_run)
            return jax.vmap(function, (axes, None), spmd_axis_name=_RUNS if self.split else None)(
                per_run, shared
            )

        def over_mesh(per_run: Tree, shared: Tree) -> Tree:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                return on_device(per_run, shared)

        if self.split or self.slots == self.per_device:
            return over_mesh if self.split else on_device
        specs = (PartitionSpec(_RUNS), PartitionSpec())
        return jax.shard_map(on_device, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)

    def on_each_device(self, function: Callable[[Tree, Tree], Tree]) -> Callable[[Tree, Tree], Tree]:
        """Within a run: `function(per_env, shared)` sees only one device's parallel envs at a time."""
        if not self.split:
            return function
        specs = (PartitionSpec(_SHARDS), PartitionSpec())
        return jax.shard_map(function, in_specs=specs, out_specs=specs[0], check_vma=False)

    def of_rows(self, time_axis: int) -> Sharding:
        """The sharding of a store's rows, and of the arrays that they are saved as."""
        if not self.split:
            return self.by_run
        return self.by_env if time_axis == 1 else self._along(_RUNS, None, _SHARDS)

    def of_state(self, state: RunState, time_axis: int) -> RunState:
        """The sharding of each array of `state`."""

        def fill(tree: Tree, sharding: Sharding) -> Tree:
            return jax.tree.map(lambda _: sharding, tree)

        shardings = fill(state, self.by_run)
        if not self.split:
            return shardings
        rows = fill(state.replay.rows, self.of_rows(time_axis))
        if isinstance(rows, Rows):  # each device draws from the whole tree of priorities
            rows = rows._replace(priorities=fill(rows.priorities, self.by_run))
        return shardings._replace(
            replay=shardings.replay._replace(rows=rows),
            tally=shardings.tally._replace(
                **{name: fill(getattr(state.tally, name), self.by_env) for name in OF_ENVS}
            ),
            **{name: fill(getattr(state, name), self.by_env) for name in _BY_ENV},
        )

    def pad(self, tree: Tree) -> Tree:
        """Spare slots repeat the first run."""
        if self.slots == self.runs:
            return tree
        return take(tree, np.where(np.arange(self.slots) < self.runs, np.arange(self.slots), 0))

    def put(self, tree: Tree) -> Tree:
        return jax.tree.map(self.to_device, self.pad(tree))

    def to_device(self, array: np.ndarray | Array, sharding: Sharding | None = None) -> jax.Array:
        """On the devices, and safe to donate: on CPU it could otherwise share NumPy's memory."""
        if isinstance(array, jax.Array):
            return array
        sharding = sharding or self.by_run
        places = sharding.addressable_devices_indices_map(array.shape)
        parts = [jax.device_put(array[index], device, may_alias=False) for device, index in places.items()]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)

    def view(self, tree: Tree) -> Tree:
        """The runs' arrays in NumPy, from whichever process holds them. On CPU they may not be copies."""
        tree = self._gather(tree) if distributed.is_multiprocess() else tree
        return jax.tree.map(lambda leaf: leaf[: self.runs], jax.device_get(tree))

    def shapes(self, tree: Tree, sharding: Sharding | None = None) -> Tree:
        sharding = sharding or self.by_run
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree
        )

    def _along(self, *axes: str | None) -> Sharding:
        if len(self.devices) == 1:
            newer = getattr(jax.sharding, "make_single_device_sharding", None)  # it deprecates the class
            return (newer or jax.sharding.SingleDeviceSharding)(self.devices[0])
        return NamedSharding(self.mesh, PartitionSpec(*axes))
