"""Critic heads: what a critic's output means, and how it is regressed."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.agents.config import OffPolicyConfig
from fnrl.core import losses, return_distributions
from fnrl.core.types import Array, Tree, float_dtype

Combine = Callable[[Array], Array]  # the critics' values, `[K, ...]`, as one: `[...]`
CLIPPED = "clipped_targets"  # the metric: the share of the targets' mass that a categorical range cuts off
MOSTLY = 0.5  # above this share, the values are wrong


class Atoms(NamedTuple):
    """A categorical target, and the share of it that lay beyond the range."""

    probabilities: Array
    clipped: Array


class CriticHead(NamedTuple):
    """`output` is that of all `K` critics, `[K, ..., outputs]`.

    value(output) -> [K, ...]
        Each critic's expected return.
    target(next_output, reward, discount, bonus) -> target
        What the critics are regressed on, with no gradient. `bonus` is added to the next value.
    loss(output, target) -> [K, ...]
        Each critic's error on each row.
    target_value(target) -> [...]
        The return that a target expects.
    """

    outputs: int
    value: Callable[[Array], Array]
    target: Callable[[Array, Array, Array, Array | float], Tree]
    loss: Callable[[Array, Tree], Array]
    target_value: Callable[[Tree], Array] = lambda target: target


def scalar_head(combine: Combine = losses.lowest, huber: bool = False) -> CriticHead:
    """One number, the expected return. Its loss is the squared error, or the Huber loss with threshold 1."""

    def value(output: Array) -> Array:
        return output[..., 0]

    def target(next_output: Array, reward: Array, discount: Array, bonus: Array | float) -> Array:
        return losses.td_target(reward, discount, combine(value(next_output)) + bonus)

    def loss(output: Array, target: Array) -> Array:
        return losses.squared_error(value(output), target)

    def huber_loss(output: Array, target: Array) -> Array:
        chex.assert_equal_shape([value(output)[0], target])
        return optax.huber_loss(value(output) - target)

    return CriticHead(1, value, target, huber_loss if huber else loss)


def quantile_head(quantiles: int, dropped: int) -> CriticHead:
    """Quantiles of the return, as in TQC (Kuznetsov et al., 2020).

    The target pools every critic's quantiles, and drops the largest: `dropped` for each critic.
    """

    def mean(output: Array) -> Array:
        return output.mean(-1)

    def target(next_output: Array, reward: Array, discount: Array, bonus: Array | float) -> Array:
        kept = return_distributions.truncated_pool(jax.lax.stop_gradient(next_output), dropped)
        return return_distributions.bellman_shift(kept, reward, discount, bonus)

    return CriticHead(quantiles, mean, target, return_distributions.quantile_huber_loss, mean)


def categorical_head(atoms: int, low: float, high: float, take_lowest: bool = True) -> CriticHead:
    """Logits of `atoms` evenly spaced returns (Bellemare et al., 2017). Its loss is the cross-entropy.

    Each row's target is the whole distribution of the critic whose mean is lowest, or else their mixture.
    """

    def support() -> Array:
        return jnp.asarray(np.linspace(low, high, atoms), float_dtype())

    def mean(probabilities: Array) -> Array:
        return jnp.matmul(probabilities, support(), precision="highest")

    def value(logits: Array) -> Array:
        return mean(jax.nn.softmax(logits))

    def target(next_logits: Array, reward: Array, discount: Array, bonus: Array | float) -> Atoms:
        each = jax.nn.softmax(jax.lax.stop_gradient(next_logits))
        chosen = return_distributions.of_lowest_mean(each, mean(each)) if take_lowest else each.mean(0)
        returns = return_distributions.bellman_shift(support(), reward, discount, bonus)
        # An excess repeats at every step of the bootstrap. It counts if it adds up to 5% of the range.
        margin = 0.05 * (high - low) * (1 - discount[..., None])
        clipped = (chosen * ((returns < low - margin) | (returns > high + margin))).sum(-1)
        return Atoms(return_distributions.project(returns, chosen, low, high), clipped)

    def loss(logits: Array, target: Atoms) -> Array:
        return return_distributions.cross_entropy(logits, target.probabilities)

    return CriticHead(atoms, value, target, loss, lambda target: mean(target.probabilities))


def combine_by(name: str) -> Combine:
    """For `agent.target_q` and `agent.actor_q`. A subset, or the first critic, was picked before."""
    return (lambda q: q.mean(0)) if name == "mean" else losses.lowest


def make_head(config: OffPolicyConfig) -> CriticHead:
    if config.critic_head == "quantile":
        return quantile_head(config.quantiles, config.dropped_quantiles)
    if config.critic_head == "categorical":
        return categorical_head(config.atoms, config.value_min, config.value_max, config.target_q != "mean")
    return scalar_head(combine_by(config.target_q), config.huber_loss)
