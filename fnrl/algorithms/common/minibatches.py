"""Gradient steps over shuffled minibatches, as one scan."""

import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.parts import Parts
from fnrl.algorithms.common.rollout_memory import sequence_length_of
from fnrl.backend import cpu_random
from fnrl.core.losses import weighted_mean
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree
from fnrl.errors import ConfigError


def shuffled_orders(key: Key, rows: int, epochs: int, shards: int = 1) -> Array:
    """`[epochs, rows]`: for each epoch, a permutation of each shard's own rows, end to end."""
    keys = jax.random.split(key, epochs * shards).reshape(epochs, shards)
    shuffle = jax.vmap(jax.vmap(lambda key: cpu_random.permutation(key, rows // shards)))
    return shuffle(keys).reshape(epochs, rows)


def draw_orders(parts: Parts[Any], key: Key, rows: tuple[int, ...]) -> Array:
    """An update's randomness: for each epoch, a permutation of the `T * B` rows, or of the sequences."""
    config = parts.config
    if rows[-1] % config.shards:
        raise ConfigError(f"{rows[-1]} parallel envs do not divide into `agent.shards`, {config.shards}")
    count = math.prod(rows) // (sequence_length_of(parts, rows[0]) or 1)
    return shuffled_orders(key, count, config.epochs, config.shards)


def with_padding_masked(batch: Batch, real: Array | None) -> Batch:
    mask = batch.mask
    if real is not None:
        mask = jnp.broadcast_to(real, batch.reward.shape) if mask is None else real * mask
    return batch._replace(mask=mask, weight=mask)


def scan_minibatches(
    step: Callable[[Tree, Tree, Array | None, Array], tuple[Tree, Tree]],
    state: Tree,
    data: Tree,
    orders: Array,
    size: int,
) -> tuple[Tree, Tree]:
    """Calls `step(state, minibatch, real, number)` on each minibatch of each epoch.

    `data` is `[shards, rows, ...]`, and each shard gives an equal part of a minibatch. So a device reads only
    its own rows. If the last minibatch has to be padded, `real` says which rows count.
    """
    shards, rows = jax.tree.leaves(data)[0].shape[:2]
    epochs = len(orders)
    size = min(-(-size // shards), rows)
    padding = -rows % size
    indices = jnp.pad(orders.reshape(epochs, shards, rows), ((0, 0), (0, 0), (0, padding)))
    indices = indices.swapaxes(0, 1).reshape(shards, -1, size).swapaxes(0, 1)
    real = jnp.tile(jnp.arange(rows + padding) < rows, epochs).reshape(-1, size) if padding else None

    def step_on_rows(state: Tree, minibatch: tuple[Array, Array | None, Array]) -> tuple[Tree, Tree]:
        indices, real, number = minibatch
        if shards == 1:
            return step(state, take(take(data, 0), indices[0]), real, number)
        picked = jax.tree.map(
            lambda leaf: leaf.reshape(shards * size, *leaf.shape[2:]), jax.vmap(take)(data, indices)
        )
        return step(state, picked, None if real is None else jnp.tile(real, shards), number)

    return jax.lax.scan(step_on_rows, state, (indices, real, jnp.arange(len(indices))))


def scan_rollout(
    step: Callable[[Tree, Tree, Array | None, Array], tuple[Tree, Tree]],
    state: Tree,
    rollout: Tree,
    orders: Array,
    size: int,
    length: int | None,
    shards: int,
) -> tuple[Tree, Tree]:
    """The same, over a `[T, B]` rollout. A minibatch is `[size]`, or sequences: `[length, size / length]`."""

    def as_rows(leaf: Array) -> Array:
        steps, envs, *rest = leaf.shape
        pieces = leaf.reshape(steps // (length or 1), length or 1, shards, envs // shards, *rest)
        rows = jnp.moveaxis(pieces, (2, 0, 3, 1), (0, 1, 2, 3))
        return rows.reshape(shards, rows.shape[1] * rows.shape[2], *[length] * bool(length), *rest)

    def time_first(state: Tree, minibatch: Tree, *more: Tree) -> tuple[Tree, Tree]:
        return step(state, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), minibatch), *more)

    data = jax.tree.map(as_rows, rollout)
    return scan_minibatches(
        time_first if length else step, state, data, orders, max(size // (length or 1), 1)
    )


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
    """Fit a value function by squared error, in shuffled minibatches.

    Each minibatch is predicted by the parameters that the one before it left.

    Args:
        apply: A function from the parameters and a minibatch of inputs to values, `[B]`.
        optimizer: Any optax optimiser.
        params: The first parameters.
        optimizer_state: The optimiser's first state.
        inputs: A pytree of arrays, each `[N, ...]`.
        targets: `[N]`.
        key: A JAX key, for the shuffles.
        minibatch_size: The samples in a step. The last of an epoch may have fewer.
        epochs: How many times each sample is used.

    Returns:
        The parameters, the optimiser's state, and every minibatch's loss.

    Examples:
        >>> import optax
        >>> sgd, x, key = optax.sgd(0.5), jnp.linspace(-1, 1, 64), jax.random.key(0)
        >>> slope, _, _ = fnrl.fit_value(jnp.multiply, sgd, 0.0, sgd.init(0.0), x, 3 * x, key, epochs=20)
        >>> round(float(slope), 2)
        3.0
    """
    chex.assert_rank(targets, 1)
    chex.assert_tree_shape_prefix(inputs, targets.shape)

    def step(state: Tree, minibatch: Tree, real: Array | None, number: Array) -> tuple[Tree, Array]:
        params, optimizer_state = state
        x, target = minibatch
        loss, grads = jax.value_and_grad(lambda p: _value_loss(apply(p, x), target, real))(params)
        changes, optimizer_state = optimizer.update(grads, optimizer_state, params)
        return (optax.apply_updates(params, changes), optimizer_state), loss

    data = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (inputs, targets))
    orders = shuffled_orders(key, len(targets), epochs)
    fitted, losses = scan_minibatches(step, (params, optimizer_state), data, orders, minibatch_size)
    return *fitted, losses
