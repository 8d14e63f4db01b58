"""Layers that build.py puts in place of the plain ones on a CPU. They have the same parameters."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.backend import cpu_convolutions, cpu_patches, cpu_products
from fnrl.core.types import Array, Key
from fnrl.networks.images import ImageEncoder, Window


class _Convolutions(ImageEncoder):
    takes_patches: bool = False

    @nn.compact
    def __call__(self, images: Array) -> Array:
        return self.convolve(images)

    def relu(self, x: Array) -> Array:
        return cpu_products.relu(x)

    def convolution(self, name: str, x: Array, width: int, window: Window) -> Array:
        layer, x = optax.tree.cast((self.get_variable("params", name), x), self.dtype)
        if self.config.conv_style != "strided":
            return cpu_convolutions.convolve(layer, x, window.stride, window.padding)
        if name != "conv_0":
            return cpu_patches.convolve(layer, cpu_patches.cut(x))
        patches = x if self.takes_patches else cpu_patches.cut(x)
        return cpu_patches.convolve(layer, cpu_products.for_each_member(patches, layer["bias"][0]))


class PiecewiseEncoder(ImageEncoder):
    """For a batch. One image keeps the plain layers, which is what exports hold."""

    def convolve(self, x: Array) -> Array:
        if x.ndim == 3 or self.is_initializing():
            return super().convolve(x)
        layers = {
            name: own for name, own in self.variables.get("params", {}).items() if name.startswith("conv")
        }
        size = cpu_convolutions.piece_size(x)
        cuts_now = self.config.conv_style == "strided" and bool(layers) and cpu_patches.fit_in_memory(x)
        inputs = jax.lax.optimization_barrier(cpu_patches.cut(x)) if cuts_now else x
        module: Any = _Convolutions(self.config, self.dtype, cuts_now, parent=None)
        return cpu_convolutions.in_pieces(
            lambda own, x: module.apply({"params": own}, x), layers, inputs, size
        )


def _scramble(x: Array) -> Array:
    """MurmurHash3's last step: each bit of the input flips each bit of the output half of the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def kept_units(key: Key, shape: tuple[int, ...], rate: float) -> Array:
    """True with probability `1 - rate`, from a hash of each unit's index and two random words."""
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _scramble(_scramble(index ^ first) ^ second) >= np.uint32(rate * 2**32)


class HashedDropout(nn.Dropout):
    """`nn.Dropout` runs a whole cipher for each unit."""

    def __call__(self, inputs: Array, deterministic: bool | None = None, rng: Key | None = None) -> Array:
        assert rng is not None
        return jnp.where(kept_units(rng, inputs.shape, self.rate), inputs / (1 - self.rate), 0)
