"""Layers that build.py puts in place of the plain ones on a CPU. They have the same parameters."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from fnrl.backend import cpu_convolutions
from fnrl.core.types import Array, Key, float_dtype
from fnrl.networks.images import ImageEncoder


class PatchEncoder(ImageEncoder):
    """For a batch. One image keeps the convolution, which is what exports hold."""

    def convolve(self, image: Array) -> Array:
        if image.ndim == 3 or self.is_initializing():
            return super().convolve(image)
        layers: cpu_convolutions.Layers = [
            self.get_variable("params", f"conv_{index}") for index in range(len(self.strides))
        ]
        layers, image = optax.tree.cast((layers, image), self.dtype)
        strides = None if self.is_padded else self.strides
        return cpu_convolutions.encode(layers, image, strides).astype(float_dtype())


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
