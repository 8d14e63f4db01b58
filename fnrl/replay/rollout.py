"""The `Store` of an on-policy agent: a plain `[time, env]` rollout."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from fnrl.core.trees import by_names, named_leaves
from fnrl.core.types import Array, Key, Transition, Tree
from fnrl.replay.ring import RingState
from fnrl.replay.store import Sample


@dataclass(frozen=True, eq=False)
class Rollout:
    example: Transition
    length: int
    env_count: int

    on_policy = True
    time_axis = 0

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

    def sample(self, state: RingState, key: Key) -> Sample:
        """The whole rollout. It is in time order just when it is full, which is when updates fall."""
        return Sample(state.rows)

    def feedback(self, state: RingState, index: Tree, td_error: Array) -> RingState:
        return state

    def end_episodes(self, state: RingState, copies: Array) -> RingState:
        flags = state.rows.truncated.at[(state.cursor - 1) % self.length].max(copies)
        return state._replace(rows=state.rows._replace(truncated=flags))

    def to_arrays(self, state: RingState, start: Array, length: int) -> dict[str, Array]:
        rows = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, start, length), state.rows)
        return named_leaves(rows)

    def from_arrays(self, state: RingState, start: Array, arrays: Mapping[str, Array]) -> RingState:
        rows = jax.tree.map(
            lambda rows, piece: jax.lax.dynamic_update_slice_in_dim(rows, piece, start, 0),
            state.rows,
            by_names(self.example, arrays),
        )
        return state._replace(rows=rows)
