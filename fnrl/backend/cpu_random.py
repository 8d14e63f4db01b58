"""Random numbers in forms that a CPU draws faster."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from fnrl.backend.cpu_products import is_sharded
from fnrl.core.types import Array, Key, float_dtype

_LARGEST = 2**16  # beyond this, a word keeps too few random bits beside its index


def permutation(key: Key, size: int) -> Array:
    """From one sort of a single array, which is faster than JAX's sorts of pairs.

    Each index lies in the low bits of a random word. The few whose high bits tie stay in order.
    """
    if jax.default_backend() != "cpu" or size > _LARGEST:
        return jax.random.permutation(key, size)
    low_bits = jnp.uint32(2 ** (size - 1).bit_length() - 1)
    words = jax.random.bits(key, (size,), jnp.uint32) & ~low_bits | jnp.arange(size, dtype=jnp.uint32)
    return (jax.lax.sort(words, is_stable=False) & low_bits).astype(jnp.int32)


def draw(distribution: Callable[..., Array], key: Key, shape: tuple[int, ...]) -> Array:
    """The same numbers as `distribution` gives for that shape. XLA vectorises only along the last axis."""
    if jax.default_backend() != "cpu" or is_sharded():
        return distribution(key, shape, float_dtype())
    return distribution(key, (math.prod(shape),), float_dtype()).reshape(shape)
