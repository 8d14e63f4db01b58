"""A layer's product and its ReLU, in forms that equal the plain ones and that XLA runs faster on a CPU.

A kernel's gradient is `inputs.T @ slopes`. XLA gives a product with a transposed left side to a slower
library, which is many times slower still for a narrow result, such as a policy's head.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from fnrl.core.types import Array

_FEWEST_ROWS = 128  # below this, the plain forms cost next to nothing
_NARROW = 32  # inputs


def pay_off(inputs: Array) -> bool:
    return jax.default_backend() == "cpu" and inputs.size > 0 and math.prod(inputs.shape[:-1]) >= _FEWEST_ROWS


def is_sharded() -> bool:
    """To cut the batch, or to join it with another axis, would then undo its sharding."""
    return not jax.sharding.get_abstract_mesh().empty


def dot_general(inputs: Array, kernel: Array, *others: Any, **options: Any) -> Array:
    """As `nn.Dense` calls it."""
    return (
        matmul(inputs, kernel) if pay_off(inputs) else jax.lax.dot_general(inputs, kernel, *others, **options)
    )


def matmul(inputs: Array, kernel: Array) -> Array:
    if not pay_off(inputs):
        return inputs @ kernel
    rows = inputs if is_sharded() else inputs.reshape(-1, len(kernel))
    rows = for_each_member(rows, kernel[0, 0]) if len(kernel) <= _NARROW else rows
    return _product(rows, kernel).reshape(*inputs.shape[:-1], -1)


def for_each_member(inputs: Array, weight: Array) -> Array:
    """Adds a zero that comes from a weight, so that under an ensemble's `vmap` each member has its inputs.

    With shared inputs, `vmap` joins the members' products into one, and pays more to transpose the result.
    """
    return inputs + 0 * jax.lax.stop_gradient(weight)


@jax.custom_jvp
def _product(inputs: Array, kernel: Array) -> Array:
    return inputs @ kernel


def _tangent_by_kernel(tangent: Array, _: Array, inputs: Array, kernel: Array) -> Array:
    """Its transpose is the gradient. The barriers make XLA transpose the narrower operand in memory first."""
    if 2 * kernel.shape[1] < kernel.shape[0]:
        flipped = jnp.tensordot(optimization_barrier(tangent.T), inputs, (1, -1))
        return jnp.moveaxis(optimization_barrier(flipped), 0, -1)
    return jnp.tensordot(optimization_barrier(jnp.moveaxis(inputs, -1, 0)), tangent, (0, 0))


_product.defjvps(lambda tangent, _, inputs, kernel: tangent @ kernel, _tangent_by_kernel)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """A selection is faster than a maximum. The gradient needs only the result, so `x` is not kept."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))
