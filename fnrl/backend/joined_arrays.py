"""Joins a network's small arrays, because a GPU runs an optimiser as one kernel for each array."""

from collections.abc import Callable, Sequence

import jax
from jax.flatten_util import ravel_pytree

from fnrl.core.types import Array, Tree

_SMALL = 2048  # entries. Adam's moments are stored as they are joined, so this is part of the format


def join(params: Tree) -> tuple[tuple[Array, ...], Callable[[Sequence[Array]], Tree]]:
    """The small leaves as one vector, then each large leaf, which is not worth a copy; and the way back."""
    leaves, structure = jax.tree.flatten(params)
    small = [leaf.size <= _SMALL for leaf in leaves]
    vector, unravel = ravel_pytree([leaf for leaf, joined in zip(leaves, small, strict=True) if joined])

    def split(arrays: Sequence[Array]) -> Tree:
        sources = {True: iter(unravel(arrays[0])), False: iter(arrays[1:])}
        return jax.tree.unflatten(structure, [next(sources[joined]) for joined in small])

    large = [leaf for leaf, joined in zip(leaves, small, strict=True) if not joined]
    return (vector.astype(leaves[0].dtype), *large), split
