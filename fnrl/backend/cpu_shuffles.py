"""A random permutation from one sort of a single array, which a CPU runs faster than JAX's sorts of pairs."""

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key

_LARGEST = 2**16  # beyond this, a word keeps too few random bits beside its index


def permutation(key: Key, size: int) -> Array:
    """Each index lies in the low bits of a random word. The few whose high bits tie stay in order."""
    if jax.default_backend() != "cpu" or size > _LARGEST:
        return jax.random.permutation(key, size)
    low_bits = jnp.uint32(2 ** (size - 1).bit_length() - 1)
    words = jax.random.bits(key, (size,), jnp.uint32) & ~low_bits | jnp.arange(size, dtype=jnp.uint32)
    return (jax.lax.sort(words, is_stable=False) & low_bits).astype(jnp.int32)
