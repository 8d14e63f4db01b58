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


def _minimum(a: Array, b: Array) -> Array:
    # The gradient of `jnp.minimum` looks for the input that equals the result. That is 0 / 0 when XLA
    # has worked the inputs out twice with different rounding.
    return jnp.where(a < b, a, jnp.where(b < a, b, (a + b) / 2))


def lowest(q: Array) -> Array:
    """`min_k Q_k`: `[K, ...]` to `[...]`."""
    return functools.reduce(_minimum, q)


def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """`reward + discount * next_value`, as a constant: no gradient passes through a target."""
    chex.assert_equal_shape([reward, discount, next_value])
    return jax.lax.stop_gradient(reward + discount * next_value)


def squared_error(q: Array, target: Array) -> Array:
    """`(Q_k - y)^2` for each critic and row, as `[K, ...]`."""
    chex.assert_equal_shape([q[0], target])
    return jnp.square(q - target)


def zero_if_barred(log_probs: Array) -> Array:
    """Replaces the `-inf` of an action that has no probability, so that `p * log p` is 0 and not NaN."""
    return jnp.where(log_probs == -jnp.inf, 0, log_probs)


def expected_soft_value(q: Array, log_probs: Array, alpha: Array) -> Array:
    """`sum_a pi(a) * (Q(a) - alpha * log pi(a))`, over a last axis of actions (Christodoulou, 2019)."""
    chex.assert_equal_shape([q, log_probs])
    return (jnp.exp(log_probs) * (q - alpha * zero_if_barred(log_probs))).sum(-1)


def temperature_loss(factor: Array, entropy: Array, target_entropy: Array | float) -> Array:
    """Alpha, or its log, times `entropy - target`. It raises alpha while the entropy is below its target."""
    chex.assert_rank([factor, entropy], 0)
    return factor * jax.lax.stop_gradient(entropy - target_entropy)


def clipped_surrogate(log_ratio: Array, advantage: Array, clip_range: Array | None) -> Array:
    """PPO's loss for each row (Schulman et al., 2017), unclipped when `clip_range` is `None`."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(log_ratio)
    if clip_range is None:
        return -ratio * advantage
    return -_minimum(ratio * advantage, clamp(ratio, 1 - clip_range, 1 + clip_range) * advantage)
