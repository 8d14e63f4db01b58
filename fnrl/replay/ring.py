"""A replay buffer that keeps time order: a ring of `[env, time]` arrays."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.packing import Packer
from fnrl.core.trees import widen
from fnrl.core.types import Array, Key, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.replay.places import Filling, draw_uniformly, gather, window_ages
from fnrl.spaces.tasks import Solo, Task, Team

_SMALL_FIELD = 128  # entries


class RingState(NamedTuple):
    """`rows` is private: its layout may change. `size` counts the filled rows of each env copy."""

    rows: Tree
    cursor: Array
    size: Array


def example_transition(task: Task) -> Transition:
    observation = task.example_observation
    flag = np.zeros(task.reward_shape, bool)
    reward = np.zeros(task.reward_shape, float_dtype())
    return Transition(observation, task.example_action, reward, observation, flag, flag)


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Pure functions over a `RingState`. To insert without a copy, donate the state in your `jit`."""

    example: Transition
    length: int
    env_count: int | None
    shards: int = 1  # each gives an equal share of a batch from its own env copies

    @cached_property
    def _packer(self) -> Packer:
        """A row's small fields lie side by side, so that drawing it is one cache miss."""
        return Packer(jax.tree.map(lambda leaf: np.ravel(leaf)[None], self.example), _SMALL_FIELD)

    def _pack(self, transitions: Transition, xp: ModuleType = jnp) -> Tree:
        """Every field becomes one axis. A TPU pads a last axis, such as an image's colours, to 128."""

        def flat(like: Array, leaf: Array) -> Array:
            return leaf.reshape(*leaf.shape[: leaf.ndim - np.ndim(like)], np.size(like))

        return self._packer.pack(jax.tree.map(flat, self.example, transitions), xp)

    def _unpack(self, rows: Tree) -> Transition:
        flat = self._packer.unpack(rows)
        return jax.tree.map(
            lambda like, leaf: leaf.reshape(leaf.shape[:-1] + np.shape(like)), self.example, flat
        )

    def init(self) -> RingState:
        shape = (self.env_count or 1, self.length)
        row = self._pack(jax.tree.map(np.asarray, self.example), np)
        rows = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), row)
        return RingState(rows, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def add(self, state: RingState, transition: Transition) -> RingState:
        """Store one step of every env copy."""
        batch = () if self.env_count is None else (self.env_count,)
        if transition.valid is None:
            transition = transition._replace(
                valid=jax.tree.map(lambda _: np.ones(batch, bool), self.example.valid)
            )
        elif self.example.valid is not None and not isinstance(self.example.valid, dict):
            # No return and no recurrent state may run across a step that was no transition.
            invalid = ~jnp.asarray(transition.valid, bool)
            truncated = jnp.asarray(transition.truncated, bool)
            transition = transition._replace(truncated=truncated | widen(invalid, truncated))

        def column(like: Array, value: Tree) -> Array:
            given = jnp.result_type(jnp.asarray(value))
            if jnp.issubdtype(given, jnp.floating) and jnp.issubdtype(like.dtype, jnp.integer):
                raise ConfigError(
                    f"the replay buffer holds {like.dtype} there, which would round {given} values"
                )
            value = jnp.asarray(value, like.dtype)
            if value.shape != batch + like.shape:
                raise ConfigError(
                    f"the replay buffer expects shape {batch + like.shape}, but got {value.shape}"
                )
            return value.reshape(self.env_count or 1, 1, *like.shape)

        rows = self._write(state, state.cursor, jax.tree.map(column, self.example, transition)).rows
        return RingState(rows, (state.cursor + 1) % self.length, jnp.minimum(state.size + 1, self.length))

    def sample(self, state: RingState, key: Key, batch_size: int, window: int | None = None) -> Transition:
        """`[B]` transitions, or `[window, B]` consecutive ones; pass `agent.window`.

        No window crosses the write head. While the ring is shorter than the window, the missing
        rows are marked in `valid`.
        """
        if (window or 1) > self.length:
            raise ConfigError(
                f"a window of {window} steps does not fit a replay of {self.length} for each env"
            )
        env, first = draw_uniformly(key, batch_size, (self.env_count or 1) // self.shards, state.size, window)
        age = window_ages(first, window)
        time = Filling(self.length, state.cursor, state.size).index_of(age)

        def read(ring: Array) -> Array:
            if self.shards == 1:
                return gather(ring, env, time)
            # With the shard as a batch axis of the gather, no device reads another's rows.
            axis, rings = time.ndim - 1, ring.reshape(self.shards, -1, *ring.shape[1:])
            places = (index.reshape(*index.shape[:-1], self.shards, -1) for index in (env, time))
            return jax.vmap(gather, (0, 0, axis), axis)(rings, *places).reshape(time.shape + ring.shape[2:])

        batch = self._unpack(jax.tree.map(read, state.rows))
        return batch if window is None else mark_unwritten(batch, age < state.size.astype(jnp.uint32))

    def end_episodes(self, state: RingState, copies: Array) -> RingState:
        """Mark the newest row of `copies` as truncated, so that no window runs on past it."""
        newest = (state.cursor - 1) % self.length
        row = self._read(state, newest, 1)
        truncated = jax.tree.map(lambda flag: flag | widen(copies, flag), row.truncated)
        return self._write(state, newest, row._replace(truncated=truncated))

    def _read(self, state: RingState, start: Array, length: int) -> Transition:
        """`[env, length]` transitions, from index `start` of the ring."""
        columns = jax.tree.map(lambda ring: jax.lax.dynamic_slice_in_dim(ring, start, length, 1), state.rows)
        return self._unpack(columns)

    def _write(self, state: RingState, start: Array, transitions: Transition) -> RingState:
        rows = jax.tree.map(
            lambda ring, columns: jax.lax.dynamic_update_slice_in_dim(ring, columns, start, 1),
            state.rows,
            self._pack(transitions),
        )
        return state._replace(rows=rows)


def mark_unwritten(batch: Transition, written: Array) -> Transition:
    valid = written if batch.valid is None else jax.tree.map(lambda flag: flag & written, batch.valid)
    return batch._replace(valid=valid)


def replay_buffer(
    observation_space: spaces.Space | dict[str, spaces.Space],
    action_space: spaces.Space | dict[str, spaces.Space],
    capacity: int,
    *,
    env_count: int | None = None,
    state_space: spaces.Space | None = None,
    agents_join: bool = False,
) -> ReplayBuffer:
    """A buffer of `capacity` transitions. With `env_count`, `add` takes that many at a time.

    Add a step that is no transition, such as a vector env's reset, with `valid` false. A batch has that flag
    too, and it is false for what was never added.

    For a team, give dicts of spaces. Each field of a transition is then a dict over all agents,
    and `valid` says which of them took part in the step. If `agents_join` in mid-episode, `next_observation`
    also holds `present`, a flag for each agent that is there after the step.
    """
    if capacity < (env_count or 1) or (env_count is not None and env_count < 1):
        raise ConfigError(f"a capacity of {capacity} cannot hold a step of {env_count or 1} env copies")
    if isinstance(observation_space, dict) and isinstance(action_space, dict):
        team = Team(observation_space, action_space, state_space)
        each = {n: example_transition(Solo(observation_space[n], action_space[n])) for n in team.names}
        example = Transition._make(
            {name: getattr(row, field) for name, row in each.items()} for field in Transition._fields
        )
        example = example._replace(valid={name: np.zeros((), bool) for name in team.names}, info=None)
        if team.state is not None:
            example.observation["state"] = example.next_observation["state"] = team.state.example
        if agents_join:
            example.next_observation["present"] = dict(example.valid)
    else:
        example = example_transition(Solo(observation_space, action_space))  # type: ignore[arg-type]
        example = example._replace(valid=np.zeros((), bool))
    return ReplayBuffer(example, int(capacity) // (env_count or 1), env_count)
