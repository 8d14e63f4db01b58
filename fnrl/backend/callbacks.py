"""Calls a function of NumPy arrays from inside a compiled program."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fnrl.core.types import Tree


def call_numpy(function: Callable[..., Sequence[Tree]], results: Sequence[Tree], *arguments: Tree) -> Tree:
    """`jax.pure_callback`, which wraps each argument as a JAX array first. On a CPU, this skips that.

    Under `vmap`, every argument and result gains the leading axis.
    """
    if jax.default_backend() != "cpu":
        return jax.pure_callback(function, results, *arguments, vmap_method="broadcast_all")

    def fill(_: object, buffers: Sequence[Tree], *given: Tree) -> None:
        own = jax.tree.map(
            lambda buffer: np.asarray(buffer).copy(), given
        )  # the function may keep or change them
        for buffer, result in zip(buffers, function(*own), strict=True):
            np.asarray(buffer)[...] = result

    return buffer_callback(fill, results, vmap_method="broadcast_all")(*arguments)
