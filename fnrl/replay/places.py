"""Where a ring's rows are. A row's age counts from the oldest one, so that ages are in time order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key


class Filling(NamedTuple):
    """How far a ring of `length` time steps is filled. All of its parallel envs share this."""

    length: int
    cursor: Array  # the index of the next row to be written
    size: Array
    shards: int = 1

    def index_of(self, age: Array) -> Array:
        index = age + jnp.where(self.size < self.length, 0, self.cursor).astype(age.dtype)
        return jnp.where(index < self.length, index, index - self.length)

    def age_of(self, index: Array) -> Array:
        return (index - jnp.where(self.size < self.length, 0, self.cursor)) % self.length

    def read(self, ring: Array, env: Array, age: Array) -> Array:
        """Entries of an `[env, time, ...]` array. With shards, `env` counts within each sample's shard."""
        time = self.index_of(age)
        if self.shards == 1:
            return _gather(ring, env, time)
        # With the shard as a batch axis of the gather, no device reads another's transitions.
        axis, rings = time.ndim - 1, ring.reshape(self.shards, -1, *ring.shape[1:])
        places = (index.reshape(*index.shape[:-1], self.shards, -1) for index in (env, time))
        return jax.vmap(_gather, (0, 0, axis), axis)(rings, *places).reshape(time.shape + ring.shape[2:])


def _gather(ring: Array, env: Array, index: Array) -> Array:
    if len(ring) == 1:  # one index is a cheaper gather than two
        return ring[0].at[index].get(mode="promise_in_bounds")
    return ring.at[env, index].get(mode="promise_in_bounds")


def draw_uniformly(key: Key, count: int, envs: int, rows: Array, window: int | None) -> tuple[Array, Array]:
    """The parallel env and the first age of `count` windows, each of which ends within `rows` rows."""
    # One draw and a remainder: `randint` costs twice as much, to remove a bias below rows / 2^32.
    bits = jax.random.bits(key, (2, count), jnp.uint32)
    starts = jnp.maximum(rows - (window or 1) + 1, 1)
    return bits[0] % envs, bits[1] % starts.astype(jnp.uint32)


def window_ages(first: Array, window: int | None) -> Array:
    """`[window, B]`, or `[B]` if samples have no time axis."""
    return first if window is None else first + jnp.arange(window, dtype=first.dtype)[:, None]
