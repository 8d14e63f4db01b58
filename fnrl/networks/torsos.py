"""A network's second stage: the MLP, and other hidden layers and heads as their papers' code has them.

A torso maps `[rows, inputs]` to `[rows, outputs]`, and a critic's inputs end with the action. Layer names
are the names of stored parameters.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.networks.config import NetworkConfig
from fnrl.networks.layers import Linear, activate, joined, layer_norm
from fnrl.networks.norms import BatchNorm, Counted, to_unit_length

_EXPANSION = 4  # how much wider a residual block is inside


class MLP(nn.Module):
    """Linear, DroQ's dropout (Hiraoka et al., 2022) and LayerNorm if asked for, and the activation."""

    config: NetworkConfig
    outputs: int
    head_gain: float
    action_layer: int  # the one that the action joins, of which the head is the last
    dropout_rate: float
    dropout: type[nn.Dropout]
    noisy_sigma: float | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Array, action: Array | None, key: Key | None, noise: Tree = None) -> Array:
        """`noise` has that of each noisy layer, by its name."""
        config, noise = self.config, noise or {}

        def inputs_of(layer: int, x: Array) -> Array:
            return joined(x, action if layer == self.action_layer else None)

        for index, width in enumerate(config.hidden):
            layer = Linear(
                width, config.init, None, self.dtype, True, self.noisy_sigma, name=f"hidden_{index}"
            )
            x = layer(inputs_of(index, x), noise.get(layer.name))
            if self.dropout_rate and key is not None:
                x = self.dropout(self.dropout_rate)(x, False, jax.random.fold_in(key, index))
            if config.layer_norm:
                x = layer_norm(name=f"hidden_norm_{index}")(x)
            x = activate(config.activation, x)
        head = Linear(self.outputs, config.init, self.head_gain, noisy_sigma=self.noisy_sigma, name="head")
        return head(inputs_of(len(config.hidden), x), noise.get(head.name))


class Torso(nn.Module):
    """What the torsos share. Each is called with a training pass's `Counted` rows."""

    config: NetworkConfig
    outputs: int
    heads: int = 1  # the output's equal parts: 2 for a mean and a log standard deviation
    dtype: DTypeLike | None = None

    def linear(self, name: str, width: int, x: Array, init: str, bias: bool = True) -> Array:
        return Linear(width, init, dtype=self.dtype, use_bias=bias, name=name)(x)

    def batch_norm(self, name: str, epsilon: float, renorm_after: int | None = None) -> BatchNorm:
        return BatchNorm(self.config.batch_norm_momentum, epsilon, renorm_after, name=name)

    def activate(self, x: Array) -> Array:
        return activate(self.config.activation, x)


class BatchNormMLP(Torso):
    """XQC's (Palenicek et al., 2025): batch norm of the input, and before each activation."""

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        x = self.batch_norm("input_norm", 1e-3)(x, counted)
        for index, width in enumerate(self.config.hidden):
            x = self.linear(f"hidden_{index}", width, x, "unit_orthogonal", bias=False)
            x = self.batch_norm(f"hidden_norm_{index}", 1e-3)(x, counted)
            x = self.activate(x)
        return Linear(self.outputs, "unit_orthogonal", name="head")(x)


class BatchRenormMLP(Torso):
    """CrossQ's (Bhatt et al., 2024): batch renormalisation of the input, and after each activation."""

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        warmup = self.config.renorm_warmup
        x = self.batch_norm("input_norm", 1e-3, warmup)(x, counted)
        for index, width in enumerate(self.config.hidden):
            x = self.activate(self.linear(f"hidden_{index}", width, x, "lecun"))
            x = self.batch_norm(f"hidden_norm_{index}", 1e-3, warmup)(x, counted)
        return Linear(self.outputs, "lecun", name="head")(x)


class Residual(Torso):
    """Simba's (Lee et al., 2024). Each block is `x + linear(activation(linear(LayerNorm(x))))`."""

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        for index, width in enumerate(self.config.hidden):
            if index == 0 or width != x.shape[-1]:
                x = self.linear(f"embed_{index}", width, x, "unit_orthogonal")
            y = layer_norm(1e-6, f"block_norm_{index}")(x)
            y = self.activate(self.linear(f"widen_{index}", _EXPANSION * width, y, "he"))
            x = x + self.linear(f"narrow_{index}", width, y, "he")
        x = layer_norm(1e-6, "output_norm")(x)
        return Linear(self.outputs, "unit_orthogonal", name="head")(x)


class ResidualBatchNorm(Torso):
    """FlashSAC's (Kim et al., 2026). Each block adds two rounds of linear, batch norm and activation."""

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        x = self.batch_norm("input_norm", 1e-5)(x, counted)
        for index, width in enumerate(self.config.hidden):
            if index == 0 or width != x.shape[-1]:
                x = self.linear(f"embed_{index}", width, x, "unit_orthogonal", bias=False)
            y = self.linear(f"widen_{index}", _EXPANSION * width, x, "unit_orthogonal", bias=False)
            y = self.activate(self.batch_norm(f"widen_norm_{index}", 1e-5)(y, counted))
            y = self.linear(f"narrow_{index}", width, y, "unit_orthogonal", bias=False)
            x = x + self.activate(self.batch_norm(f"narrow_norm_{index}", 1e-5)(y, counted))
        x = nn.RMSNorm(1e-6, param_dtype=float_dtype(), name="output_norm")(x)
        return Linear(self.outputs, "unit_orthogonal", name="head")(x)


class Scaler(nn.Module):
    """A learned factor for each feature, which acts as `start` at first.

    It is stored as `size`, and the smaller that is, the more one of Adam's steps changes it.
    """

    start: float
    size: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.constant(self.size), x.shape[-1:], float_dtype())
        return x * (scale * (self.start / self.size))


class Hyperspherical(Torso):
    """SimbaV2's (Lee et al., 2025). Features have length 1, and each block moves them along the sphere."""

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        # The constant keeps the input's length, which the division would lose.
        x = to_unit_length(jnp.concatenate([x, jnp.full_like(x[:, :1], 3.0)], -1))
        for index, width in enumerate(self.config.hidden):
            if index == 0 or width != x.shape[-1]:
                x = to_unit_length(self._scaled(f"embed_{index}", width, x, math.sqrt(2 / width)))
            inner = _EXPANSION * width
            y = self.activate(self._scaled(f"widen_{index}", inner, x, math.sqrt(2 / inner))) + 1e-8
            y = to_unit_length(self.linear(f"narrow_{index}", width, y, "unit_orthogonal", bias=False))
            step = Scaler(1 / (len(self.config.hidden) + 1), width**-0.5, name=f"step_{index}")
            x = to_unit_length(x + step(y - x))
        parts = []
        for index in range(self.heads):
            y = self._scaled(f"neck_{index}", x.shape[-1], x, 1.0)
            parts.append(Linear(self.outputs // self.heads, "unit_orthogonal", name=f"head_{index}")(y))
        return jnp.concatenate(parts, -1)

    def _scaled(self, name: str, width: int, x: Array, scale: float) -> Array:
        x = self.linear(name, width, x, "unit_orthogonal", bias=False)
        return Scaler(scale, scale, name=f"{name}_scaler")(x)


TORSOS: dict[str, type[Torso]] = {
    "batch_norm": BatchNormMLP,
    "batch_renorm": BatchRenormMLP,
    "residual": Residual,
    "residual_batch_norm": ResidualBatchNorm,
    "hyperspherical": Hyperspherical,
}
