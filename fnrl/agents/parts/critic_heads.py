"""Critic heads: what a critic's output means, and how it is regressed."""

from collections.abc import Callable
from typing import NamedTuple

from fnrl.core import losses
from fnrl.core.types import Array


class CriticHead(NamedTuple):
    """`output` is that of all `K` critics, `[K, ..., outputs]`.

    value(output) -> [K, ...]
        Each critic's expected return.
    target(next_output, reward, discount, bonus) -> target
        What the critics are regressed on, with no gradient. `bonus` is added to the next value.
    loss(output, target) -> [K, ...]
        Each critic's error on each row.
    """

    outputs: int
    value: Callable[[Array], Array]
    target: Callable[[Array, Array, Array, Array | float], Array]
    loss: Callable[[Array, Array], Array]


def scalar_head() -> CriticHead:
    """One number, the expected return. Its target takes the lowest critic, and its loss is the square."""

    def value(output: Array) -> Array:
        return output[..., 0]

    def target(next_output: Array, reward: Array, discount: Array, bonus: Array | float) -> Array:
        return losses.td_target(reward, discount, losses.lowest(value(next_output)) + bonus)

    def loss(output: Array, target: Array) -> Array:
        return losses.squared_error(value(output), target)

    return CriticHead(1, value, target, loss)
