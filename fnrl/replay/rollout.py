"""The store of an on-policy agent: a plain `[time, env]` rollout, with the ring's interface."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Key, Transition
from fnrl.replay.ring import RingState


@dataclass(frozen=True, eq=False)
class Rollout:
    example: Transition
    length: int
    env_count: int

    def init(self) -> RingState:
        shape = (self.length, self.env_count)
        rows = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), self.example)
        return RingState(rows, jnp.zeros((), jnp.int32), jnp.full((), self.length, jnp.int32))

    def add(self, state: RingState, transition: Transition) -> RingState:
        rows = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, state.cursor, 0),
            state.rows,
            transition,
        )
        return state._replace(rows=rows, cursor=(state.cursor + 1) % self.length)

    def sample(self, state: RingState, key: Key, batch_size: int, window: int | None = None) -> Transition:
        """The whole rollout. It is in time order just when it is full, which is when updates fall."""
        return state.rows

    def end_episodes(self, state: RingState, copies: Array) -> RingState:
        flags = state.rows.truncated.at[(state.cursor - 1) % self.length].max(copies)
        return state._replace(rows=state.rows._replace(truncated=flags))
