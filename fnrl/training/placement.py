"""Where runs live: several vmapped on a device and shared out among devices, or one split over them."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from fnrl.core.trees import take
from fnrl.core.types import Array, Tree
from fnrl.training import distributed
from fnrl.training.iteration import RunState

_BY_COPY = (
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

    With `shards`, the one run's parallel envs are split over the devices, and all else is replicated.
    XLA then partitions the same program that one device would run, so every mean is the whole batch's.
    """

    def __init__(
        self, runs: int, shards: int = 1, counters: Callable[[RunState], list[Array]] = lambda state: []
    ) -> None:
        self._counters = counters
        devices = jax.devices()
        self.runs = runs
        self.per_device = -(-runs // len(devices))
        if shards > 1:
            used = max(count for count in range(1, len(devices) + 1) if shards % count == 0)
        else:  # no process can sit a program out
            used = len(devices) if distributed.is_multiprocess() else -(-runs // self.per_device)
        self.devices = devices[:used]
        self.split = shards > 1 and used > 1
        self.slots = 1 if self.split else self.per_device * used
        self.mesh = Mesh(np.array(self.devices), ("devices",), axis_types=(AxisType.Auto,))
        self.everywhere = self._along()
        self.by_run = self.everywhere if self.split else self._along("devices")
        self._gather = jax.jit(lambda tree: tree, out_shardings=self.everywhere)

    def over_runs(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(per_run, shared)` for each slot of `per_run`."""

        def on_device(per_run: Tree, shared: Tree) -> Tree:
            if self.per_device == 1:
                squeezed = jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[1:]), per_run)
                return jax.tree.map(lambda leaf: leaf.reshape(1, *leaf.shape), function(squeezed, shared))
            # Counters stay out of the vmap: with a batched predicate `cond` runs both branches, and with a
            # batched cursor an insert becomes a scatter.
            nodes = jax.tree.leaves(per_run, is_leaf=lambda node: isinstance(node, RunState))
            counters = {id(x) for node in nodes if isinstance(node, RunState) for x in self._counters(node)}
            axes = jax.tree.map(lambda x: None if id(x) in counters else 0, per_run)
            per_run = jax.tree.map(lambda x: x[0] if id(x) in counters else x, per_run)
            return jax.vmap(function, (axes, None))(per_run, shared)

        def over_mesh(per_run: Tree, shared: Tree) -> Tree:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                return on_device(per_run, shared)

        if self.slots == self.per_device:
            return over_mesh if self.split else on_device
        specs = (PartitionSpec("devices"), PartitionSpec())
        return jax.shard_map(on_device, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)

    def of_rows(self, time_axis: int) -> Sharding:
        """The sharding of a store's rows, and of the arrays that they are saved as."""
        if not self.split:
            return self.by_run
        return self._along(None, "devices") if time_axis == 1 else self._along(None, None, "devices")

    def of_state(self, state: RunState, time_axis: int) -> RunState:
        """The sharding of each array of `state`."""

        def fill(tree: Tree, sharding: Sharding) -> Tree:
            return jax.tree.map(lambda _: sharding, tree)

        shardings = fill(state, self.by_run)
        if not self.split:
            return shardings
        by_copy = self._along(None, "devices")
        rows = fill(state.replay.rows, self.of_rows(time_axis))
        copies = {name: fill(getattr(state, name), by_copy) for name in _BY_COPY}
        return shardings._replace(replay=shardings.replay._replace(rows=rows), **copies)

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
