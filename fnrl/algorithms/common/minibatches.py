"""Gradient steps over shuffled minibatches, as one scan."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax

from fnrl.backend import cpu_shuffles
from fnrl.core.losses import weighted_mean
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree


def shuffled_orders(key: Key, rows: int, epochs: int) -> Array:
    """`[epochs, rows]`: a permutation for each epoch."""
    return jax.vmap(lambda key: cpu_shuffles.permutation(key, rows))(jax.random.split(key, epochs))


def scan_minibatches(
    step: Callable[[Tree, Tree, Array, Array], tuple[Tree, Tree]],
    state: Tree,
    data: Tree,
    orders: Array,
    size: int,
) -> tuple[Tree, Tree]:
    """Calls `step(state, minibatch, real, number)` on each minibatch of each epoch. Padding is not `real`."""
    epochs, rows = orders.shape
    size = min(size, rows)
    padding = -rows % size
    indices = jnp.pad(orders, ((0, 0), (0, padding))).reshape(-1, size)
    real = jnp.tile(jnp.arange(rows + padding) < rows, epochs).reshape(-1, size)

    def step_on_rows(state: Tree, minibatch: tuple[Array, Array, Array]) -> tuple[Tree, Tree]:
        indices, real, number = minibatch
        return step(state, take(data, indices), real, number)

    return jax.lax.scan(step_on_rows, state, (indices, real, jnp.arange(len(indices))))


def _value_loss(value: Array, target: Array, weight: Array | None) -> Array:
    chex.assert_equal_shape([value, target])
    return weighted_mean(jnp.square(value - jax.lax.stop_gradient(target)), weight)


def fit_value(
    apply: Callable[[Tree, Tree], Array],
    optimizer: optax.GradientTransformation,
    params: Tree,
    optimizer_state: Tree,
    inputs: Tree,
    targets: Array,
    key: Key,
    *,
    minibatch_size: int = 32,
    epochs: int = 1,
) -> tuple[Tree, Tree, Array]:
    """Fit `apply(params, inputs)`, which gives `[B]`, to `targets` (`[N]`) by squared error.

    Each minibatch is predicted by the parameters that the one before it left, and each sample is
    used once an epoch. Returns the parameters, the optimiser's state and every minibatch's loss.
    """
    chex.assert_rank(targets, 1)
    chex.assert_tree_shape_prefix(inputs, targets.shape)

    def step(state: Tree, minibatch: Tree, real: Array, number: Array) -> tuple[Tree, Array]:
        params, optimizer_state = state
        x, target = minibatch
        loss, grads = jax.value_and_grad(lambda p: _value_loss(apply(p, x), target, real))(params)
        changes, optimizer_state = optimizer.update(grads, optimizer_state, params)
        return (optax.apply_updates(params, changes), optimizer_state), loss

    data = jax.tree.map(jnp.asarray, (inputs, targets))
    orders = shuffled_orders(key, len(targets), epochs)
    fitted, losses = scan_minibatches(step, (params, optimizer_state), data, orders, minibatch_size)
    return *fitted, losses
