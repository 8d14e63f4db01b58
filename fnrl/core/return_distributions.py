"""Targets and losses of critics that predict the whole distribution of the return.

`K` counts critics, `N` a critic's quantiles or atoms, and `...` is `[B]` or `[T, B]`.
"""

import chex
import jax
import jax.numpy as jnp

from fnrl.core.types import Array


def bellman_shift(returns: Array, reward: Array, discount: Array, bonus: Array | float) -> Array:
    """`reward + discount * (z + bonus)` for each return z on the last axis, with no gradient."""
    chex.assert_equal_shape([reward, discount])
    offset = reward + discount * bonus
    return jax.lax.stop_gradient(offset[..., None] + discount[..., None] * returns)


def truncated_pool(quantiles: Array, dropped: int) -> Array:
    """All critics' quantiles together, without the `K * dropped` largest: `[K, ..., N]` to `[..., kept]`.

    The largest are the pool's, and may all be one critic's.
    """
    pool = jnp.concatenate(list(quantiles), -1)
    if not dropped:
        return pool
    # The rest need no order, and to sort them would take several times as long.
    count = len(quantiles) * dropped
    gaps = jnp.sort(jax.lax.top_k(pool, count)[1]) - jnp.arange(count)  # how many are kept before each
    places = jnp.arange(pool.shape[-1] - count)
    return jnp.take_along_axis(pool, places + (gaps[..., None] <= places).sum(-2), -1)


def quantile_huber_loss(quantiles: Array, target: Array) -> Array:
    """The mean over pairs of `|level - 1[u < 0]| * huber(u)`, with `u = target - quantile`, as `[K, ...]`.

    Quantile m is at the level `(m + 0.5) / N`. `target` is `[..., samples]`.
    """
    chex.assert_equal_shape([quantiles[0, ..., 0], target[..., 0]])
    count = quantiles.shape[-1]
    levels = (jnp.arange(count, dtype=quantiles.dtype) + 0.5) / count
    error = target[..., None] - quantiles[..., None, :]
    # The Huber loss, from its gradient. optax's form is slower to differentiate, over so many pairs.
    slope = jax.lax.stop_gradient(jnp.clip(error, -1, 1))
    huber = slope * (error - slope / 2)
    return (jnp.where(error < 0, 1 - levels, levels) * huber).mean(-2).mean(-1)


def of_lowest_mean(probabilities: Array, means: Array) -> Array:
    """For each row, the distribution of the critic with the lowest mean: `[K, ..., N]` to `[..., N]`."""
    chex.assert_equal_shape([probabilities[..., 0], means])
    chosen = probabilities[0]
    lowest = means[0]
    for distribution, mean in zip(probabilities[1:], means[1:], strict=True):
        chosen = jnp.where((mean < lowest)[..., None], distribution, chosen)
        lowest = jnp.minimum(mean, lowest)
    return chosen


def project(returns: Array, probabilities: Array, low: float, high: float) -> Array:
    """Moves the mass at each of `returns` onto the two nearest of `N` atoms from `low` to `high`.

    An atom's share is one minus its distance in steps, so a return that lies on an atom keeps all its mass.
    Returns beyond the ends count as the ends. All arrays are `[..., N]`.
    """
    chex.assert_equal_shape([returns, probabilities])
    count = probabilities.shape[-1]
    place = jnp.clip((returns - low) * ((count - 1) / (high - low)), 0, count - 1)
    share = jnp.maximum(1 - jnp.abs(place[..., None] - jnp.arange(count, dtype=place.dtype)), 0)
    return (probabilities[..., None] * share).sum(-2)
