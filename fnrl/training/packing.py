"""Joins many small arrays into a few, because each array that crosses a `jit` boundary costs microseconds."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Tree, float_dtype


class Packer:
    """Packs trees like `example`, whose leaves share a leading axis, into one `[lead, n]` array a dtype.

    Flags travel as floats. A leaf with more than `largest` entries in a row stays by itself.
    """

    def __init__(self, example: Tree, largest: float = math.inf) -> None:
        self.leaves, self.structure = jax.tree.flatten(example)
        self.widths: dict[str, int] = {}
        self.places: list[tuple[str, slice | None]] = []
        for index, leaf in enumerate(self.leaves):
            size = math.prod(leaf.shape[1:])
            if size > largest or jnp.issubdtype(leaf.dtype, jax.dtypes.extended):
                self.places.append((f"leaf_{index}", None))
                continue
            name = (float_dtype() if leaf.dtype == bool else np.dtype(leaf.dtype)).name
            start = self.widths.get(name, 0)
            self.widths[name] = start + size
            self.places.append((name, slice(start, start + size)))

    def pack(self, tree: Tree, xp: Any = jnp) -> dict[str, Tree]:
        packed: dict[str, Tree] = {}
        parts: dict[str, list[Tree]] = {name: [] for name in self.widths}
        for leaf, (name, columns) in zip(jax.tree.leaves(tree), self.places, strict=True):
            if columns is None:
                packed[name] = leaf
            else:
                parts[name].append(leaf.reshape(len(leaf), columns.stop - columns.start).astype(name))
        return packed | {name: xp.concatenate(leaves, 1) for name, leaves in parts.items()}

    def unpack(self, packed: dict[str, Tree]) -> Tree:
        """Works on NumPy arrays too."""
        views = self.views(packed)
        return self.structure.unflatten(
            view if view.dtype == leaf.dtype else view.astype(leaf.dtype)
            for view, leaf in zip(views, self.leaves, strict=True)
        )

    def buffers(self) -> dict[str, np.ndarray]:
        return {name: np.zeros((self.leaves[0].shape[0], width), name) for name, width in self.widths.items()}

    def views(self, packed: dict[str, Tree]) -> list[Tree]:
        """Each leaf's part of `packed`. For NumPy buffers, writing to a view writes to the buffer."""
        return [
            packed[name]
            if columns is None
            else packed[name][:, columns].reshape(len(packed[name]), *leaf.shape[1:])
            for leaf, (name, columns) in zip(self.leaves, self.places, strict=True)
        ]
