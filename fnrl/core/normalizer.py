"""Running mean and variance of observations, returns or value targets."""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.core.sums import Sum
from fnrl.core.types import Array, float_dtype

CLIP = 10.0
EPSILON = 1e-8


class Normalizer(NamedTuple):
    """Each field is `[2, D]`: a running sum, and the rounding error that it has lost so far.

    A plain float32 mean stops moving once a step's share falls below its last bit.
    """

    seen: Array
    mean: Array
    squares: Array


def init_normalizer(size: int) -> Normalizer:
    return Normalizer(*(jnp.zeros((2, size), float_dtype()) for _ in range(3)))


def _add(total: Array, increment: Array) -> Array:
    return jnp.stack(Sum(*total).add(increment))


def update_normalizer(state: Normalizer, values: Array, weight: Array | None = None) -> Normalizer:
    """Absorb `values` (`[..., D]`), counting an entry only where `weight` is 1."""
    rows = tuple(range(values.ndim - 1))  # joining these axes would gather a batch that is split over devices
    weight = jnp.ones_like(values) if weight is None else weight.reshape(values.shape).astype(values.dtype)
    count = weight.sum(rows)
    origin = jnp.where(state.seen[0] > 0, state.mean[0], values[(0,) * len(rows)])
    mean = jnp.stack([origin, state.mean[1]])
    offsets = (values - mean[0] - mean[1]) * weight
    shift = offsets.sum(rows) / jnp.maximum(count, 1)
    share = count / jnp.maximum(state.seen[0] + count, 1)
    squares = (weight * jnp.square(offsets - shift)).sum(rows) + jnp.square(shift) * state.seen[0] * share
    return Normalizer(_add(state.seen, count), _add(mean, shift * share), _add(state.squares, squares))


def mean_and_scale(state: Normalizer) -> tuple[Array, Array]:
    variance = jnp.where(state.seen[0] > 1, state.squares[0] / jnp.maximum(state.seen[0], 1), 1)
    return state.mean[0], 1 / jnp.sqrt(variance + EPSILON)


def normalize(state: Normalizer, values: Array) -> Array:
    mean, scale = mean_and_scale(state)
    return jnp.clip((values - mean) * scale, -CLIP, CLIP)
