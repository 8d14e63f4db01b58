"""A dense layer's product, with the kernel's gradient in the form that XLA runs fastest on a CPU.

That gradient is `inputs.T @ slopes`. XLA gives a product with a transposed left side to a slower library,
which is many times slower still for a narrow result, such as a policy's head.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from fnrl.core.types import Array

_FEWEST_ROWS = 128  # below this, the plain form costs next to nothing


def dot_general(inputs: Array, kernel: Array, *others: Any, **options: Any) -> Array:
    """As `nn.Dense` calls it."""
    if jax.default_backend() == "cpu" and math.prod(inputs.shape[:-1]) >= _FEWEST_ROWS:
        return _product(inputs, kernel)
    return jax.lax.dot_general(inputs, kernel, *others, **options)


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
