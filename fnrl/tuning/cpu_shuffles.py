"""`jax.random.permutation` from sorts of single arrays, which a CPU runs faster than sorts of pairs."""

import math

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key

_PLACE_BITS = 16


def permutation(key: Key, size: int) -> Array:
    """The same order as JAX's, which sorts by fresh random words until a tie is unlikely to be left."""
    if jax.default_backend() != "cpu" or size > 2**_PLACE_BITS:
        return jax.random.permutation(key, size)
    order = jnp.arange(size)
    for _ in range(math.ceil(3 * math.log(size) / math.log(2**32 - 1))):
        key, words_key = jax.random.split(key)
        words = jax.random.bits(words_key, (size,), jnp.uint32)
        by_low_half = _argsort_halves(words << _PLACE_BITS)
        by_word = by_low_half[_argsort_halves(words[by_low_half] >> _PLACE_BITS << _PLACE_BITS)]
        order = order[by_word]
    return order


def _argsort_halves(words: Array) -> Array:
    """For words whose low half is zero. Each carries its place there, which also makes the sort stable."""
    places = jnp.arange(len(words), dtype=jnp.uint32)
    return jax.lax.sort(words | places, is_stable=False) & (2**_PLACE_BITS - 1)
