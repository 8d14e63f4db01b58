"""The `Store` of an on-policy agent: a plain `[time, env]` rollout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.trees import by_names, named_leaves, take, widen, zero_where
from fnrl.core.types import Array, Key, Transition, Tree
from fnrl.replay.places import Filling, draw_uniformly, window_ages
from fnrl.replay.store import Sample


class RolloutState(NamedTuple):
    rows: Transition
    cursor: Array
    size: Array
    memory: Tree = None


@dataclass(frozen=True, eq=False)
class Rollout:
    example: Transition
    length: int
    env_count: int
    memory_shapes: Tree = None  # of what one update hands on to the next

    on_policy = True
    time_axis = 0

    def init(self) -> RolloutState:
        shape = (self.length, self.env_count)
        rows = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), self.example)
        memory = jax.tree.map(jnp.zeros_like, self.memory_shapes)
        return RolloutState(rows, jnp.zeros((), jnp.int32), jnp.full((), self.length, jnp.int32), memory)

    def add(self, state: RolloutState, transition: Transition) -> RolloutState:
        rows = jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, state.cursor, 0),
            state.rows,
            transition,
        )
        return state._replace(rows=rows, cursor=(state.cursor + 1) % self.length)

    def draw(self, state: RolloutState, key: Key) -> Sample:
        """The whole rollout. It is in time order just when it is full, which is when updates fall."""
        return Sample(state.rows, memory=state.memory)

    def look(self, state: RolloutState, key: Key, count: int, window: int | None, steps: Array) -> Transition:
        """From the newest `length` steps."""
        filled = jnp.minimum(steps, self.length)
        env, first = draw_uniformly(key, count, self.env_count, filled, window)
        age = window_ages(first.astype(jnp.int32), window)
        return take(state.rows, (Filling(self.length, state.cursor, filled).index_of(age), env))

    def feedback(self, state: RolloutState, index: Tree, result: Tree) -> RolloutState:
        return state._replace(memory=result)

    def end_episodes(self, state: RolloutState, copies: Array) -> RolloutState:
        flags = state.rows.truncated
        flags = flags.at[(state.cursor - 1) % self.length].max(widen(copies, flags[0]))
        memory = zero_where(state.memory, copies & (state.cursor == 0))  # that row's update is already made
        return state._replace(rows=state.rows._replace(truncated=flags), memory=memory)

    def to_arrays(self, state: RolloutState, start: Array, length: int) -> dict[str, Array]:
        rows = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, start, length), state.rows)
        return named_leaves(rows)

    def from_arrays(self, state: RolloutState, start: Array, arrays: Mapping[str, Array]) -> RolloutState:
        rows = jax.tree.map(
            lambda rows, piece: jax.lax.dynamic_update_slice_in_dim(rows, piece, start, 0),
            state.rows,
            by_names(self.example, arrays),
        )
        return state._replace(rows=rows)
