"""Layers that build.py puts in place of the plain ones on a CPU. They have the same parameters."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.backend import cpu_convolutions
from fnrl.core.types import Array, Key
from fnrl.networks.images import ImageEncoder, Window


class _ProductEncoder(ImageEncoder):
    @nn.compact
    def __call__(self, images: Array) -> Array:
        return self.convolve(images)

    def relu(self, x: Array) -> Array:
        return cpu_convolutions.relu(x)

    def convolution(self, name: str, x: Array, width: int, window: Window) -> Array:
        layer, x = optax.tree.cast((self.get_variable("params", name), x), self.dtype)
        return cpu_convolutions.convolve(layer, x, window.stride, window.padding, is_first=name == "conv_0")


class PatchEncoder(ImageEncoder):
    """For a batch. One image keeps the convolution, which is what exports hold."""

    def convolve(self, x: Array) -> Array:
        if x.ndim == 3 or self.is_initializing():
            return super().convolve(x)
        layers = {
            name: own for name, own in self.variables.get("params", {}).items() if name.startswith("conv")
        }
        products: Any = _ProductEncoder(self.config, self.dtype, parent=None)
        return cpu_convolutions.in_pieces(
            lambda own, piece: products.apply({"params": own}, piece), layers, x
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
