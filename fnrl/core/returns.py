"""Returns over time-major arrays."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import widen
from fnrl.core.types import Array


def n_step_returns(
    reward: Array, terminated: Array, cut: Array, gamma: Array | float, n: int
) -> tuple[Array, Array, Array]:
    """Sum up to `n` rewards from each of the first `T - n + 1` rows.

    `reward` and `terminated` are `[T, B]`, or `[T, B, agents]`. No sum runs past a row where `cut`
    (`[T, B]`) is set. Returns the sum, the discount of the bootstrap value, and the row whose next
    observation gives that value.
    """
    chex.assert_equal_shape([reward, terminated])
    chex.assert_shape(cut, reward.shape[:2])
    starts = np.arange(reward.shape[0] - n + 1)
    rows = np.arange(n)[:, None] + starts
    cuts = cut[rows].astype(jnp.int32)
    counted = jnp.cumsum(cuts, 0) == cuts
    discounts = gamma ** jnp.arange(n, dtype=reward.dtype)
    rewards = jnp.where(widen(counted, reward[rows]), reward[rows], 0)
    total = (widen(discounts, rewards) * rewards).sum(0)
    length = counted.sum(0)
    last_row = length - 1 + starts[:, None]
    ended = jnp.take_along_axis(terminated, widen(last_row, terminated), 0)
    return total, jnp.where(ended, 0, widen(gamma * discounts[length - 1], total)), last_row


def advantages(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    truncated: Array,
    gamma: Array | float,
    gae_lambda: Array | float,
) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016). Every array is `[T, B]`."""
    chex.assert_rank(reward, 2)
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    td_error = reward + gamma * jnp.where(terminated, 0, next_value) - value

    def earlier(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        error, ended = row
        advantage = error + gamma * gae_lambda * jnp.where(ended, 0, later)
        return advantage, advantage

    rows = (td_error, terminated | truncated)
    return jax.lax.scan(earlier, jnp.zeros_like(td_error[0]), rows, reverse=True)[1]


def lambda_returns(
    reward: Array, discount: Array, next_value: Array, ended: Array, td_lambda: Array
) -> Array:
    """`G_t = r_t + discount_t * ((1 - lambda) * V_t+1 + lambda * G_t+1)`, all `[T, ...]`, with no gradient.

    Where an episode has `ended`, and on the last step, `next_value` stands in for `G_t+1`.
    """
    chex.assert_equal_shape([reward, discount, next_value, ended])

    def earlier(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, next_value, ended = row
        total = reward + discount * jnp.where(
            ended, next_value, (1 - td_lambda) * next_value + td_lambda * later
        )
        return total, total

    rows = jax.lax.stop_gradient((reward, discount, next_value, ended))
    return jax.lax.scan(earlier, rows[2][-1], rows, reverse=True)[1]
