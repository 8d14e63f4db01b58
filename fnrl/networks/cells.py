"""RNN, GRU and LSTM cells with torch's gate order and its two biases.

A cell's memory is one array: `h`, or `h` and then `c` for the LSTM.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike

from fnrl.backend import cpu_products
from fnrl.backend.gpu_loops import unrolled_steps
from fnrl.core.types import Array, float_dtype
from fnrl.networks.layers import uniform
from fnrl.networks.own_cell import own_memory_width
from fnrl.settings.user_code import names_code

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}
Gates = list[Array]


def memory_width(kind: str, size: int) -> int:
    if names_code(kind):
        return own_memory_width(kind, size)
    return 2 * size if kind == "lstm" else size


def _advance(
    kind: str, memory: Array, from_input: Gates, kernel: Array, bias: Array, dtype: DTypeLike | None
) -> Array:
    h = memory[..., : kernel.shape[0]]
    product = cpu_products.matmul(*optax.tree.cast((h, kernel), dtype))
    from_memory = jnp.split(product + bias, _GATES[kind], -1)
    sums = [a + b for a, b in zip(from_input, from_memory, strict=True)]
    if kind == "rnn":
        return jnp.tanh(sums[0])
    if kind == "gru":
        reset, keep = nn.sigmoid(sums[0]), nn.sigmoid(sums[1])
        return (1 - keep) * jnp.tanh(from_input[2] + reset * from_memory[2]) + keep * h
    i, f, g, o = sums
    c = nn.sigmoid(f) * memory[..., kernel.shape[0] :] + nn.sigmoid(i) * jnp.tanh(g)
    return jnp.concatenate([nn.sigmoid(o) * jnp.tanh(c), c], -1)


class Cell(nn.Module):
    kind: str
    size: int
    dtype: DTypeLike | None = None

    def setup(self) -> None:
        width = _GATES[self.kind] * self.size
        init = uniform(self.size**-0.5)
        dtype = float_dtype()
        self.input = nn.Dense(
            width,
            kernel_init=init,
            bias_init=init,
            dtype=self.dtype,
            param_dtype=dtype,
            dot_general=cpu_products.dot_general,
        )
        self.kernel = self.param("kernel", init, (self.size, width), dtype)
        self.bias = self.param("bias", init, (width,), dtype)

    def __call__(self, memory: Array, x: Array) -> Array:
        return _advance(self.kind, memory, self._from_input(x), self.kernel, self.bias, self.dtype)

    def unroll(self, memory: Array, x: Array, first: Array) -> Array:
        """The memory after each row of `x` (`[T, B, D]`). It is zeroed before a row that is `first`."""
        advance = partial(_advance, self.kind, kernel=self.kernel, bias=self.bias, dtype=self.dtype)

        def step(memory: Array, row: tuple[Gates, Array]) -> tuple[Array, Array]:
            from_input, first = row
            memory = advance(jnp.where(first[:, None], 0, memory), from_input)
            return memory, memory

        return jax.lax.scan(step, memory, (self._from_input(x), first), unroll=unrolled_steps())[1]

    def _from_input(self, x: Array) -> Gates:
        """Split before the loop: on CPU, a step that has to slice its row is half as fast."""
        return jnp.split(self.input(x), _GATES[self.kind], -1)
