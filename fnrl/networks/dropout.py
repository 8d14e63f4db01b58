"""Dropout for a critic that is asked many times for each env step."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.types import Array, Key


def _scramble(x: Array) -> Array:
    """MurmurHash3's last step: each bit of the input flips each bit of the output half of the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def kept_units(key: Key, shape: tuple[int, ...], rate: float) -> Array:
    """True with probability `1 - rate`, from a hash of each unit's place and two random words.

    `jax.random.bernoulli` runs a whole cipher for each unit, which is over half of DroQ's update on a CPU.
    """
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    place = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _scramble(_scramble(place ^ first) ^ second) >= np.uint32(rate * 2**32)


def dropout(key: Key, x: Array, rate: float) -> Array:
    return jnp.where(kept_units(key, x.shape, rate), x / (1 - rate), 0)
