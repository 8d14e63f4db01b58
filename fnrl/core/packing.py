"""Joins many small arrays into a few. Each costs microseconds to pass to `jit`, and a cache miss to read."""

import math
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Tree, float_dtype


class Packer:
    """Packs trees like `example`, whose leaves share a leading axis, into one `[lead, n]` array a dtype.

    Without `fold`, the trees may have any leading axes in its place.
    Flags travel as floats. Leaves of different `kinds` never share an array.
    A leaf with more than `largest` entries in a row stays by itself. With
    `fold`, its leading axis is merged into the next: a program that only drops that axis then holds
    no reshape, and XLA would copy the whole of replay around one.
    """

    def __init__(
        self, example: Tree, largest: float = math.inf, fold: bool = False, kinds: Sequence[object] = ()
    ) -> None:
        self.leaves = jax.tree.leaves(example)
        self.structure: Tree = jax.tree.structure(example)
        self.fold = fold
        self.widths: dict[str, int] = {}
        self.places: list[tuple[str, slice | None]] = []
        for index, leaf in enumerate(self.leaves):
            size = math.prod(leaf.shape[1:])
            if size > largest:
                self.places.append((f"leaf_{index}", None))
                continue
            name = (float_dtype() if leaf.dtype == bool else np.dtype(leaf.dtype)).name
            name += f" {kinds[index]}" if kinds else ""
            start = self.widths.get(name, 0)
            self.widths[name] = start + size
            self.places.append((name, slice(start, start + size)))

    def pack(self, tree: Tree, xp: ModuleType = jnp) -> dict[str, Tree]:
        packed: dict[str, Tree] = {}
        parts: dict[str, list[Tree]] = {name: [] for name in self.widths}
        leaves = self.structure.flatten_up_to(tree)
        for leaf, like, (name, columns) in zip(leaves, self.leaves, self.places, strict=True):
            if columns is not None:
                lead = leaf.shape[: leaf.ndim - like.ndim + 1]
                parts[name].append(leaf.reshape(*lead, columns.stop - columns.start).astype(name.split()[0]))
            elif leaf is not None:
                packed[name] = leaf.reshape(-1, *leaf.shape[2:]) if self.fold else leaf
        return packed | {name: xp.concatenate(joined, -1) for name, joined in parts.items()}

    def unpack(self, packed: dict[str, Tree]) -> Tree:
        return self.structure.unflatten(self.leaf(packed[name], i) for i, (name, _) in enumerate(self.places))

    def leaf(self, array: Tree, index: int) -> Tree:
        """Leaf number `index`, from the packed array that holds it."""
        view = self.view(array, index)
        dtype = self.leaves[index].dtype
        return view if view.dtype == dtype else view.astype(dtype)

    def view(self, array: Tree, index: int) -> Tree:
        """For a NumPy array, writing to the result writes to `array`."""
        _, columns = self.places[index]
        shape = self.leaves[index].shape
        if columns is None:
            return array.reshape(shape) if self.fold else array
        return array[..., columns].reshape(array.shape[:-1] + shape[1:])

    def buffers(self) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        """Zeroed NumPy arrays in packed form, and a writable view of each leaf."""
        lead = self.leaves[0].shape[0]
        packed = {name: np.zeros((lead, width), name.split()[0]) for name, width in self.widths.items()}
        return packed, [self.view(packed[name], index) for index, (name, _) in enumerate(self.places)]
