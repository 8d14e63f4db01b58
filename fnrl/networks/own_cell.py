"""A user's recurrent cell: a flax `RNNCellBase`, whose state may be any pytree and need not start at zero.

fnrl holds a recurrent state as one array that is zero at an episode's start. Here that array is the cell's
last output, a flag that it has begun, and its own state end to end.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from fnrl.core.types import Array, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.settings.user_code import resolve

Reference = str | Callable[..., object]


def _made(reference: Reference, size: int) -> tuple[nn.RNNCellBase, Array, Callable[[Array], Tree]]:
    """The cell, its first state as a vector, and the way back from such a vector."""
    cell = resolve(reference, "network.memory")(size)
    if not isinstance(cell, nn.RNNCellBase):
        raise ConfigError(
            f"`network.memory` should return a flax.linen.RNNCellBase, not {type(cell).__name__}"
        )
    first, unravel = ravel_pytree(cell.initialize_carry(jax.random.key(0), (size,)))
    return cell, first, unravel


def own_memory_width(reference: Reference, size: int) -> int:
    return size + 1 + jax.eval_shape(lambda: _made(reference, size)[1]).size


class OwnCell(nn.Module):
    reference: Reference
    size: int

    @nn.compact
    def __call__(self, memory: Array, x: Array) -> Array:
        cell, first, unravel = _made(self.reference, self.size)
        rows = memory.reshape(-1, memory.shape[-1])
        has_begun, stored = rows[:, self.size : self.size + 1], rows[:, self.size + 1 :]
        state = jax.vmap(unravel)(jnp.where(has_begun > 0, stored, first).astype(first.dtype))
        state, output = cell(state, x.reshape(-1, x.shape[-1]))
        if output.shape != (len(rows), self.size):
            raise ConfigError(
                f"the cell of `network.memory` should give `network.memory_size` outputs, {self.size}, "
                f"but gives shape {output.shape[1:]}"
            )
        stored = jax.vmap(lambda state: ravel_pytree(state)[0])(state)
        return jnp.concatenate([output, jnp.ones_like(has_begun), stored], -1, float_dtype()).reshape(
            memory.shape
        )

    def unroll(self, memory: Array, x: Array, first: Array) -> Array:
        def step(cell: "OwnCell", memory: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            x, first = inputs
            memory = cell(jnp.where(first[:, None], 0, memory), x)
            return memory, memory

        return nn.scan(step, variable_broadcast="params", split_rngs={"params": False})(
            self, memory, (x, first)
        )[1]
