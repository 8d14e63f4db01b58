"""Critics that predict the whole distribution of returns, and their forms of the TD error.

Each `*_td_error` stands in for an algorithm's `squared_td_error`. `q` and `next_q` are `[K, ..., outputs]`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import HeadConfig
from fnrl.core import return_distributions
from fnrl.core.types import Array, float_dtype

CLIPPED = "clipped_targets"  # the metric: the share of the targets' mass that a categorical range cuts off
MOSTLY = 0.5  # above this share, the values are wrong


class Head(NamedTuple):
    """A critic has so many `outputs` for an action, and their `value` is the expected return."""

    outputs: int = 1
    value: Callable[[Array], Array] = lambda output: output[..., 0]


class TDError(NamedTuple):
    loss: Array  # of each critic on each transition: [K, ...]
    q: Array  # the return that each critic expects: [K, ...]
    target: Array  # the return that the target expects: [...]
    clipped: Array | None = None  # the share of a categorical target that lay beyond the range
    priority: Array | None = None  # of each transition, if that is not its largest error: [...]


def quantile_td_error(
    q: Array, next_q: Array, batch: Batch, bonus: Array | float = 0.0, *, dropped: int
) -> TDError:
    """TQC (Kuznetsov et al., 2020) pools all critics' quantiles, and drops the largest `dropped` of each."""
    kept = return_distributions.truncated_pool(jax.lax.stop_gradient(next_q), dropped)
    target = return_distributions.bellman_shift(kept, batch.reward, batch.discount, bonus)
    return TDError(return_distributions.quantile_huber_loss(q, target), q.mean(-1), target.mean(-1))


def _atoms(count: int, low: float, high: float) -> Array:
    return jnp.asarray(np.linspace(low, high, count), float_dtype())


def _mean(probabilities: Array, low: float, high: float) -> Array:
    return jnp.matmul(probabilities, _atoms(probabilities.shape[-1], low, high), precision="highest")


def categorical_td_error(
    q: Array,
    next_q: Array,
    batch: Batch,
    bonus: Array | float = 0.0,
    *,
    low: float,
    high: float,
    mix: bool = False,
) -> TDError:
    """The cross-entropy over logits of evenly spaced returns (Bellemare et al., 2017).

    The target is the whole distribution of the critic whose mean is lowest, or with `mix` their mixture.
    """
    mean = partial(_mean, low=low, high=high)
    next_probs = jax.nn.softmax(jax.lax.stop_gradient(next_q))
    chosen = next_probs.mean(0) if mix else return_distributions.of_lowest_mean(next_probs, mean(next_probs))
    returns = return_distributions.bellman_shift(
        _atoms(q.shape[-1], low, high), batch.reward, batch.discount, bonus
    )
    target = return_distributions.project(returns, chosen, low, high)
    # An excess repeats at every step of the bootstrap. It counts if it adds up to 5% of the range.
    margin = 0.05 * (high - low) * (1 - batch.discount[..., None])
    clipped = (chosen * ((returns < low - margin) | (returns > high + margin))).sum(-1)
    return TDError(optax.softmax_cross_entropy(q, target), mean(jax.nn.softmax(q)), mean(target), clipped)


def make_head(config: HeadConfig) -> Head:
    if config.critic_head == "quantile":
        return Head(config.quantiles, lambda quantiles: quantiles.mean(-1))
    if config.critic_head == "categorical":
        return Head(
            config.atoms, lambda logits: _mean(jax.nn.softmax(logits), config.value_min, config.value_max)
        )
    return Head()
