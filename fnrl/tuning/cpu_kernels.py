"""Forms of a layer's operations that equal the plain ones, and that XLA runs faster on a CPU."""

import jax
import jax.numpy as jnp
from jax.lax import dot_general, optimization_barrier

from fnrl.core.types import Array, Features, Tree

_NARROW = 32  # features


def are_faster(x: Array) -> bool:
    """They pay on a plain batch of rows, but not on sequences."""
    return x.ndim == 2 and jax.default_backend() == "cpu"


def ensemble_inputs(params: Tree, features: Features, inputs: Tree) -> tuple[Tree, int | None]:
    """`inputs` for a `vmap` over an ensemble's `params`, and the axis to map them over.

    On CPU, copying narrow inputs for each member costs less than transposing one wide first layer's result.
    """
    if features.images or features.vector.shape[-1] > _NARROW or not are_faster(features.vector):
        return inputs, None
    members = len(jax.tree.leaves(params)[0])
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (members, *x.shape)), inputs), 0


def for_each_member(x: Array, bias: Array) -> Array:
    """Adds a zero that comes from a parameter, so that under an ensemble's `vmap` each member has a copy.

    With a shared operand, `vmap` joins the members' products into one, and pays more to transpose for it.
    """
    return x + 0 * jax.lax.stop_gradient(bias[0])


@jax.custom_jvp
def product(x: Array, kernel: Array) -> Array:
    return x @ kernel


@product.defjvp
def _product_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The usual rule, but its gradient for the kernel first transposes the narrower operand.

    XLA's fast product cannot read a transposed left operand, and the barriers stop XLA from folding
    the transposition back into a slow one. Unlike a custom VJP, this keeps forward mode.
    Counting the kernel's own transposition too is 9% faster at 400x300, but rounds unlike released runs.
    """
    (x, kernel), (x_dot, kernel_dot) = primals, tangents
    inputs, outputs = kernel.shape
    if outputs < inputs:
        flipped = dot_general(optimization_barrier(kernel_dot.T), x, (((1,), (1,)), ((), ())))
        from_kernel = optimization_barrier(flipped).T
    else:
        from_kernel = dot_general(optimization_barrier(x.T), kernel_dot, (((0,), (0,)), ((), ())))
    return x @ kernel, x_dot @ kernel + from_kernel


@jax.custom_jvp
def relu(x: Array) -> Array:
    """A selection is faster than a maximum, and the gradient needs only the result."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))
