"""Several runs in one program: vmapped on a device, and shared out among devices."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fnrl.core.trees import take
from fnrl.core.types import Tree

# Equal in every run, and kept out of the vmap: with a batched predicate `cond` runs both branches,
# and with a batched cursor an insert becomes a scatter.
_COUNTERS = ("updates", "iteration", "cursor", "size")


def _is_counter(path: Any, leaf: Any) -> bool:
    return bool(path) and getattr(path[-1], "name", None) in _COUNTERS and leaf.ndim == 1


class Placement:
    """Every array of a run gets a leading axis of `slots`: the runs, then padding to fill the devices."""

    def __init__(self, runs: int, devices: Sequence[Any] | None = None) -> None:
        devices = list(devices or jax.local_devices())
        self.runs = runs
        self.per_device = -(-runs // len(devices))
        self.devices = devices[: -(-runs // self.per_device)]
        self.slots = self.per_device * len(self.devices)
        self.mesh = Mesh(np.array(self.devices), ("runs",))
        self.by_run: Any = NamedSharding(self.mesh, PartitionSpec("runs"))
        self.everywhere: Any = NamedSharding(self.mesh, PartitionSpec())
        if len(self.devices) == 1:
            self.by_run = self.everywhere = jax.sharding.SingleDeviceSharding(self.devices[0])

    def over_runs(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function(own, shared)` for each slot of `own`."""

        def on_device(own: Tree, shared: Tree) -> Tree:
            if self.per_device == 1:
                squeezed = jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[1:]), own)
                return jax.tree.map(lambda leaf: leaf.reshape(1, *leaf.shape), function(squeezed, shared))
            axes = jax.tree.map_with_path(lambda path, x: None if _is_counter(path, x) else 0, own)
            own = jax.tree.map_with_path(lambda path, x: x[0] if _is_counter(path, x) else x, own)
            return jax.vmap(function, (axes, None))(own, shared)

        if len(self.devices) == 1:
            return on_device
        specs = (PartitionSpec("runs"), PartitionSpec())
        return jax.shard_map(on_device, mesh=self.mesh, in_specs=specs, out_specs=specs[0], check_vma=False)

    def pad(self, tree: Tree) -> Tree:
        """Spare slots repeat the first run."""
        if self.slots == self.runs:
            return tree
        return take(tree, np.where(np.arange(self.slots) < self.runs, np.arange(self.slots), 0))

    def put(self, tree: Tree) -> Tree:
        return jax.tree.map(self.own, self.pad(tree))

    def own(self, array: Any) -> jax.Array:
        """On the devices, and safe to donate: on CPU it could otherwise share NumPy's memory."""
        return array if isinstance(array, jax.Array) else jax.device_put(array, self.by_run, may_alias=False)

    def fetch(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.array(leaf)[: self.runs], tree)

    def shapes(self, tree: Tree, sharding: Any = None) -> Tree:
        sharding = sharding or self.by_run
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree
        )


Program = tuple[Any, tuple[Any, ...]]  # a jitted function, and the shapes of its arguments

# On CPU. For code that runs once, compiling is the whole cost, and these cut it to a third.
_RUNS_ONCE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}
# YNNPACK's matrix products are XLA's fastest, but its reductions slow LayerNorm several times over.
_RUNS_OFTEN = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def _compile(lowered: Any, cpu_options: dict[str, Any]) -> Any:
    if jax.default_backend() == "cpu":
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # an XLA that has dropped an option
            return lowered.compile(cpu_options)
    return lowered.compile()


def release_memory() -> None:
    """glibc keeps the hundreds of megabytes that the compiler has freed, unless it is asked."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def compile_together(start: Program | None, programs: Sequence[Program]) -> tuple[Any, list[Any]]:
    """Compile each program while the next is being traced. `start` will run only once."""
    if jax.config.values["jax_disable_jit"]:
        return start and start[0], [function for function, _ in programs]
    with ThreadPoolExecutor() as threads:
        compiling = [
            threads.submit(_compile, function.lower(*shapes), _RUNS_OFTEN) for function, shapes in programs
        ]
        return start and _compile(start[0].lower(*start[1]), _RUNS_ONCE), [
            each.result() for each in compiling
        ]
