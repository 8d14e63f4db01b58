"""Losses over bare arrays. `K` counts critics, and `...` is `[B]` or `[T, B]`.

Shapes are asserted, because `[B]` against `[B, 1]` would broadcast silently.
"""

import functools

import chex
import jax
import jax.numpy as jnp

from fnrl.core.types import Array


def weighted_mean(values: Array, weight: Array | None = None) -> Array:
    """The mean of the rows whose `weight` is 1, or zero if there is none."""
    if weight is None:
        return values.mean()
    chex.assert_equal_shape([values, weight])
    return jnp.where(weight > 0, values, 0).sum() / jnp.maximum(weight.sum(), 1)


def clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip`, but with torch's gradient of 1 exactly on a bound."""
    return jnp.where(values < low, low, jnp.where(values > high, high, values))


def _lower(a: Array, b: Array) -> Array:
    """The minimum. `min`'s own gradient looks for the input that equals the result, and is 0 / 0 when
    XLA has worked the inputs out twice with different rounding."""
    return jnp.where(a < b, a, jnp.where(b < a, b, (a + b) / 2))


def td_error(q: Array, reward: Array, discount: Array, next_value: Array) -> Array:
    """`q - (reward + discount * next_value)`, as `[K, ...]`. Only `q` carries gradient."""
    chex.assert_equal_shape([q[0], reward, discount, next_value])
    return q - jax.lax.stop_gradient(reward + discount * next_value)


def squared_error(error: Array, weight: Array | None = None) -> Array:
    """Each critic's mean squared error: `[K, ...]` to `[K]`."""
    return jax.vmap(weighted_mean, (0, None))(jnp.square(error), weight)


def soft_value(q: Array, log_prob: Array, alpha: Array) -> Array:
    """`min_k Q_k(s, a) - alpha * log pi(a | s)` for a sampled action (Haarnoja et al., 2018)."""
    chex.assert_equal_shape([q[0], log_prob])
    return functools.reduce(_lower, q) - alpha * log_prob


def expected_soft_value(q: Array, log_probs: Array, alpha: Array) -> Array:
    """The exact expectation of `soft_value` over a last axis of actions (Christodoulou, 2019)."""
    return (jnp.exp(log_probs) * soft_value(q, log_probs, alpha)).sum(-1)


def temperature_loss(log_alpha: Array, entropy: Array, target_entropy: Array | float) -> Array:
    """Raises alpha while the mean entropy is below its target."""
    chex.assert_rank([log_alpha, entropy], 0)
    return log_alpha * jax.lax.stop_gradient(entropy - target_entropy)


def clipped_surrogate(log_ratio: Array, advantage: Array, clip_range: Array | None) -> Array:
    """PPO's loss for each row (Schulman et al., 2017), unclipped when `clip_range` is `None`."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(log_ratio)
    if clip_range is None:
        return -ratio * advantage
    return -_lower(ratio * advantage, clamp(ratio, 1 - clip_range, 1 + clip_range) * advantage)
