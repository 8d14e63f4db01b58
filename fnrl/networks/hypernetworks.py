"""The networks that give QMIX's mixer its weights, from the global state. qmix.py has the mixer itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.networks.config import NetworkConfig
from fnrl.networks.layers import Linear


class Hypernetworks(NamedTuple):
    """`apply` gives W1 `[..., agents, M]`, b1 `[..., M]`, w2 `[..., M]` and b2 `[..., 1]`."""

    init: Callable[[Key], Tree]
    apply: Callable[[Tree, Array], Any]


class _Layers(nn.Module):
    agents: int
    width: int
    hidden: int

    @nn.compact
    def __call__(self, state: Array) -> tuple[Array, ...]:
        def two_layers(name: str, hidden: int, outputs: int) -> Array:
            return Linear(outputs, "torch", name=name)(
                nn.relu(Linear(hidden, "torch", name=f"{name}_hidden")(state))
            )

        w1 = two_layers("w1", self.hidden, self.agents * self.width)
        return (
            w1.reshape(*state.shape[:-1], self.agents, self.width),
            Linear(self.width, "torch", name="b1")(state),
            two_layers("w2", self.hidden, self.width),
            two_layers("b2", self.width, 1),
        )


def hypernetworks(
    config: NetworkConfig, state_size: int, agents: int, width: int, hidden: int
) -> Hypernetworks:
    layers = _Layers(agents, width, hidden)

    def apply(params: Tree, state: Array) -> Any:
        with config.precision():
            return layers.apply({"params": params}, state)

    return Hypernetworks(lambda key: layers.init(key, jnp.zeros(state_size, float_dtype()))["params"], apply)
