"""Losses over bare arrays. `K` counts critics, and `...` is `[B]` or `[T, B]`.

Shapes are asserted, because `[B]` against `[B, 1]` would broadcast silently.
"""

import functools

import chex
import jax
import jax.numpy as jnp

from fnrl.core.types import Array


def weighted_mean(values: Array, weight: Array | None = None) -> Array:
    """The mean of `weight * values` over the rows whose weight is above 0, or 0 if there is none.

    A weight of 0 takes a row out, whatever it holds. Importance weights scale the others.
    """
    if weight is None:
        return values.mean()
    chex.assert_equal_shape([values, weight])
    counted = weight > 0
    weighted = values if weight.dtype == bool else weight * values
    return jnp.where(counted, weighted, 0).sum() / jnp.maximum(counted.sum(dtype=values.dtype), 1)


def mean_of_each(errors: Array, weight: Array | None = None) -> Array:
    """Each critic's `weighted_mean`: `[K, ...]` to `[K]`."""
    return jax.vmap(weighted_mean, (0, None))(errors, weight)


def clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, but with torch's gradient of 1 exactly on a bound."""
    return jnp.where(values < low, low, jnp.where(values > high, high, values))


def minimum(a: Array, b: Array) -> Array:
    # The gradient of `jnp.minimum` looks for the input that equals the result. That is 0 / 0 when XLA
    # has worked the inputs out twice with different rounding.
    return jnp.where(a < b, a, jnp.where(b < a, b, (a + b) / 2))


def lowest(q: Array) -> Array:
    """`min_k Q_k`: `[K, ...]` to `[...]`."""
    return functools.reduce(minimum, q)


def zero_if_illegal(log_probs: Array) -> Array:
    """Replaces the `-inf` of an action that has no probability, so that `p * log p` is 0 and not NaN."""
    return jnp.where(log_probs == -jnp.inf, 0, log_probs)
