"""Loops that launch fewer kernels on a GPU, where a small kernel costs the same whatever it computes."""

from collections.abc import Callable
from itertools import compress
from typing import TypeVar

import jax
import jax.numpy as jnp

from fnrl.core.packing import Packer
from fnrl.core.trees import take
from fnrl.core.types import Array, Tree

Carry = TypeVar("Carry")
_SMALL = 4096  # entries
_UNROLLED_STEPS = 32


def on_a_gpu() -> bool:
    return jax.default_backend() == "gpu"


def unrolled_steps() -> int:
    """Of a loop over time. Unrolled, it needs no counter or slices, and XLA computes equal passes once."""
    return _UNROLLED_STEPS if on_a_gpu() else 1


def fori_loop(
    start: Array | int, stop: Array, body: Callable[[Array, Carry], Carry], carry: Carry, *, is_sharded: bool
) -> Carry:
    """`lax.fori_loop`. On a GPU its small arrays travel joined, so that one kernel writes them all.

    Integers stay apart: under `vmap`, a counter that all runs share would gain their axis.
    """
    if is_sharded or not on_a_gpu():
        return jax.lax.fori_loop(start, stop, body, carry)
    leaves, structure = jax.tree.flatten(carry)
    joined = [leaf.size <= _SMALL and not jnp.issubdtype(leaf.dtype, jnp.integer) for leaf in leaves]
    packer = Packer(take(list(compress(leaves, joined)), None))

    def pack(carry: Carry) -> Tree:
        leaves = jax.tree.leaves(carry)
        apart = [leaf for leaf, is_joined in zip(leaves, joined, strict=True) if not is_joined]
        return packer.pack(take(list(compress(leaves, joined)), None)), apart

    def unpack(packed: Tree) -> Carry:
        sources = {True: iter(take(packer.unpack(packed[0]), 0)), False: iter(packed[1])}
        return jax.tree.unflatten(structure, [next(sources[is_joined]) for is_joined in joined])

    return unpack(
        jax.lax.fori_loop(start, stop, lambda i, arrays: pack(body(i, unpack(arrays))), pack(carry))
    )
