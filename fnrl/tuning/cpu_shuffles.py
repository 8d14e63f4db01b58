"""`jax.random.permutation` from sorts of single arrays, which a CPU runs faster than sorts of pairs."""

import math

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key

_LARGEST = 2**16  # beyond this, a word keeps too few of its own bits beside its place


def permutation(key: Key, size: int) -> Array:
    """The same order as JAX's, which sorts by fresh random words until a tie is unlikely to be left."""
    if jax.default_backend() != "cpu" or size > _LARGEST:
        return jax.random.permutation(key, size)
    order = jnp.arange(size)
    for _ in range(math.ceil(3 * math.log(size) / math.log(2**32 - 1))):
        key, words_key = jax.random.split(key)
        order = order[_argsort(jax.random.bits(words_key, (size,), jnp.uint32))]
    return order


def _argsort(words: Array) -> Array:
    """A stable one, for random words.

    Each word is sorted with its place in its low bits. The few that their high bits do not tell apart
    end up side by side, and swap places until they are in order.
    """
    places = jnp.arange(len(words), dtype=jnp.uint32)
    low_bits = jnp.uint32(2 ** (len(words) - 1).bit_length() - 1)

    def above_the_next(order: Array) -> Array:
        ranked = words[order]
        return jnp.append(ranked[:-1] > ranked[1:], False)

    def swap_neighbours(order: Array) -> Array:
        for parity in (0, 1):
            rises = above_the_next(order) & (places % 2 == parity)
            falls = jnp.roll(rises, 1)
            order = jnp.select([rises, falls], [jnp.roll(order, -1), jnp.roll(order, 1)], order)
        return order

    nearly = jax.lax.sort(words & ~low_bits | places, is_stable=False) & low_bits
    return jax.lax.while_loop(lambda order: above_the_next(order).any(), swap_neighbours, nearly)
