"""Layers that normalise over a batch, or onto the unit sphere, and the projection of weights onto it."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fnrl.backend import cpu_products
from fnrl.core.types import Array, Tree, float_dtype

RUNNING = "running"  # the flax collection of batch norm's running statistics
_MOST_RATIO = 3.0
_MOST_SHIFT = 5.0


class Counted(NamedTuple):
    """The rows whose statistics a training pass uses. Padding and absent agents have a `share` of 0."""

    share: Array  # [rows]: it sums to 1, unless no row counts
    any: Array

    @classmethod
    def of(cls, mask: Array) -> "Counted":
        count = mask.sum()
        return cls(mask / jnp.maximum(count, 1), count > 0)

    def mean(self, x: Array) -> Array:
        return jnp.matmul(self.share, x, precision="highest")


class BatchNorm(nn.Module):
    """Batch norm (Ioffe and Szegedy, 2015) of `[rows, width]`, with the biased variance.

    A pass that is given `counted` rows is a training pass, and any other uses the running statistics.
    After `renorm_after` training passes it becomes batch renormalisation (Ioffe, 2017):

        y = (x - mean) / std * r + d
        r = clip(std / running std, 1/3, 3), d = clip((mean - running mean) / running std, -5, 5)

    No gradient passes through r or d.
    """

    momentum: float
    epsilon: float
    renorm_after: int | None = None

    @nn.compact
    def __call__(self, x: Array, counted: Counted | None) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, float_dtype())
        bias = self.param("bias", nn.initializers.zeros, shape, float_dtype())
        running_mean = self.variable(RUNNING, "mean", jnp.zeros, shape, float_dtype())
        running_variance = self.variable(RUNNING, "variance", jnp.ones, shape, float_dtype())
        if self.renorm_after is not None:
            passes = self.variable(RUNNING, "passes", jnp.zeros, (), jnp.int32)
        running_std = jnp.sqrt(running_variance.value + self.epsilon)
        if counted is None:
            return (x - running_mean.value) * (scale / running_std) + bias

        if cpu_products.pay_off(x):
            counted = counted._replace(share=cpu_products.for_each_member(counted.share, scale[0]))
        mean = counted.mean(x)
        centred = x - mean
        variance = counted.mean(jnp.square(centred))
        std = jnp.sqrt(variance + self.epsilon)
        if self.renorm_after is not None:
            ratio = jnp.clip(std / running_std, 1 / _MOST_RATIO, _MOST_RATIO)
            shift = jnp.clip((mean - running_mean.value) / running_std, -_MOST_SHIFT, _MOST_SHIFT)
            warm = passes.value >= self.renorm_after
            bias = bias + scale * jax.lax.stop_gradient(jnp.where(warm, shift, 0))
            scale = scale * jax.lax.stop_gradient(jnp.where(warm, ratio, 1))
            passes.value += counted.any

        rate = counted.any.astype(x.dtype) * (1 - self.momentum)
        running_mean.value += rate * (mean - running_mean.value)
        running_variance.value += rate * (variance - running_variance.value)
        return centred * (scale / std) + bias


def to_unit_length(x: Array, axis: int = -1) -> Array:
    """`x / max(|x|, 1e-8)`. The floor is inside the root, whose gradient at 0 is not finite."""
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(axis, keepdims=True), 1e-16))


def with_unit_weights(layers: Tree, norms_too: bool) -> Tree:
    """Each unit's incoming weights rescaled to length 1. Any leading axes count networks.

    With `norms_too`, each norm's scale and bias together get the length that a new layer's have.
    """

    def project(name: str, layer: Tree) -> Tree:
        if "kernel" in layer:
            return layer | {"kernel": to_unit_length(layer["kernel"], axis=-2)}
        if not (norms_too and "norm" in name):
            return layer
        squared_length = sum(jnp.square(part).sum(-1, keepdims=True) for part in layer.values())
        factor = math.sqrt(layer["scale"].shape[-1]) * jax.lax.rsqrt(jnp.maximum(squared_length, 1e-16))
        return {key: factor * part for key, part in layer.items()}

    return {name: project(name, layer) for name, layer in layers.items()}
