"""The replay buffer: a ring of `[env, time]` arrays, with any of frames, priorities and hindsight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import by_names, named_leaves, select, take, widen
from fnrl.core.types import Array, Key, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.replay.frames import Frames, newest_frames
from fnrl.replay.hindsight import Endings, Hindsight
from fnrl.replay.places import Filling, draw_uniformly, window_ages
from fnrl.replay.priorities import Priorities, SumTree, build_tree, leaves_of, set_leaves
from fnrl.replay.store import Sample
from fnrl.replay.transitions import TransitionPacker, as_column


class Position(NamedTuple):
    """A row's place in its parallel env's life."""

    episode: Array
    step: Array  # within the episode

    def after(self, ended: Array) -> "Position":
        return Position(self.episode + ended, jnp.where(ended, 0, self.step + 1))


class Rows(NamedTuple):
    """What a part does not need is `None`."""

    transitions: Tree
    position: Position | None = None  # `[env, time]`
    last_frames: Tree = None
    priorities: SumTree | None = None  # leaf `time * copies + env`


class ReplayState(NamedTuple):
    """`size` counts the filled steps of each env. The rest is private: its layout may change."""

    rows: Rows
    cursor: Array
    size: Array
    position: Position | None = None  # `[env]`, of the next row
    largest_priority: Array | None = None
    feedbacks: Array | None = None
    endings: Endings | None = None


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Pure functions over a `ReplayState`. To insert without a copy, donate the state in your `jit`."""

    example: Transition  # with `frames`, it holds one frame and no next observation
    length: int
    env_count: int | None
    batch_size: int = 1
    window: int | None = None
    shards: int = 1  # each gives an equal share of a batch from its own envs
    frames: Frames | None = None
    priorities: Priorities | None = None
    hindsight: Hindsight | None = None

    on_policy = False
    time_axis = 1

    def init(self) -> ReplayState:
        row = self.packer.pack(jax.tree.map(np.asarray, self.example), np)
        transitions = jax.tree.map(
            lambda leaf: jnp.zeros((self._copies, self.length, *leaf.shape), leaf.dtype), row
        )
        state = ReplayState(Rows(transitions), jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))
        if self.frames or self.hindsight:
            state = _with_rows(state, position=_zero_positions(self._copies, self.length))
            state = state._replace(position=_zero_positions(self._copies))
        if self.hindsight:
            state = state._replace(endings=jax.tree.map(jnp.asarray, Endings()))
        if self.frames:
            state = _with_rows(state, last_frames=self.frames.init(self._frame, self._copies))
        if self.priorities:
            tree = build_tree(jnp.zeros(self._copies * self.length, float_dtype()))
            state = _with_rows(state, priorities=tree)
            state = state._replace(largest_priority=jnp.ones((), float_dtype()), feedbacks=jnp.int32(0))
        return state

    def add(self, state: ReplayState, transition: Transition) -> ReplayState:
        """Store one step of every parallel env."""
        if self.priorities:
            state = self._open_newest_window(state)
        if state.endings:
            state = state._replace(endings=state.endings.having_seen(transition))
        if self.frames and state.position:
            # Until its episode goes on, every step's next frame is that episode's last.
            slot = state.position.episode[:, None] % self.frames.slots
            frames = newest_frames(transition.next_observation)
            state = _with_rows(state, last_frames=self.frames.put(state.rows.last_frames, slot, frames))
            transition = transition._replace(
                observation=newest_frames(transition.observation), next_observation=None
            )
        if position := state.position:
            column = take(position, (slice(None), None))
            state = _with_rows(state, position=_write(state.rows.position, column, state.cursor))
            state = state._replace(position=position.after(transition.terminated | transition.truncated))
        state = self._write(state, state.cursor, as_column(self.example, transition, self.env_count))
        return state._replace(
            cursor=(state.cursor + 1) % self.length, size=jnp.minimum(state.size + 1, self.length)
        )

    def sample(self, state: ReplayState, key: Key, batch_size: int, window: int | None = None) -> Transition:
        """`[B]` transitions, or `[window, B]` consecutive ones; pass `agent.window`.

        No window crosses the write head. While the buffer is shorter than the window, the missing
        steps are marked in `valid`.
        """
        if (window or 1) > self.length:
            raise ConfigError(
                f"a window of {window} steps does not fit a replay of {self.length} for each env"
            )
        return replace(self, batch_size=batch_size, window=window).draw(state, key).rows

    def look(
        self, state: ReplayState, key: Key, count: int, window: int | None, steps: Array | None = None
    ) -> Transition:
        plain = replace(self, priorities=None, hindsight=None)
        batch = plain.sample(state, key, count + -count % self.shards, window)
        return take(batch, np.s_[:, :count] if window else np.s_[:count])

    def draw(self, state: ReplayState, key: Key) -> Sample:
        key, goal_key = jax.random.split(key) if self.hindsight else (key, key)
        filling = self._filling(state)
        leaf = weight = None
        if self.priorities:
            assert state.rows.priorities and state.feedbacks is not None
            leaf, weight = self.priorities.draw(state.rows.priorities, key, self.batch_size, state.feedbacks)
            env = leaf % self._copies
            first = filling.age_of(leaf // self._copies)
        else:
            hidden = jnp.maximum(state.size - (self.length - self._history), 0)
            env, first = draw_uniformly(
                key, self.batch_size, self._copies // self.shards, state.size - hidden, self.window
            )
            first = first.astype(jnp.int32) + hidden

        age = window_ages(first, self.window)
        rows = self.read(state, env, age)
        if self.hindsight and state.rows.position and state.endings:
            steps = state.rows.position.step
            goal_age = self.hindsight.goal_ages(filling, steps, env, age, goal_key)
            goal = self.read(state, env, goal_age).next_observation["achieved_goal"]
            rows = self.hindsight.relabel(rows, goal, state.endings)
        if self.window:
            written = age < state.size
            rows = rows._replace(
                valid=written if rows.valid is None else jax.tree.map(written.__and__, rows.valid)
            )
        return Sample(rows, weight, leaf)

    def read(self, state: ReplayState, env: Array, age: Array) -> Transition:
        """The transitions as they were added."""
        filling = self._filling(state)

        def rows_at(env: Array, age: Array) -> Transition:
            return self.packer.unpack(
                jax.tree.map(lambda x: filling.read(x, env, age), state.rows.transitions)
            )

        rows = rows_at(env, age)
        if not self.frames:
            return rows
        episode, step = jax.tree.map(lambda ring: filling.read(ring, env, age), state.rows.position)
        stack = rows_at(env[..., None], self.frames.ages_of_stack(age, step)).observation
        is_last = rows.terminated | rows.truncated | (age == state.size - 1)
        next_frame = select(
            is_last,
            self.frames.get(state.rows.last_frames, env, episode, like=rows.observation),
            rows_at(env, jnp.minimum(age + 1, self.length - 1)).observation,
        )
        may_lose = self.frames.slots < self.length
        lost = is_last & ~self._has_its_slot(state, env, episode) if may_lose else None
        return self.frames.assemble(rows, stack, next_frame, lost)

    def feedback(self, state: ReplayState, index: Tree, td_error: Array) -> ReplayState:
        assert self.priorities and state.rows.priorities
        assert state.largest_priority is not None and state.feedbacks is not None
        priority = self.priorities.of_error(td_error)
        return _with_rows(state, priorities=set_leaves(state.rows.priorities, index, priority))._replace(
            largest_priority=jnp.maximum(state.largest_priority, priority.max()),
            feedbacks=state.feedbacks + 1,
        )

    def end_episodes(self, state: ReplayState, copies: Array) -> ReplayState:
        if position := state.position:
            begun = copies & (position.step > 0)
            state = state._replace(position=select(begun, position.after(begun), position))
        newest = (state.cursor - 1) % self.length
        row = self._read(state, newest, 1)
        truncated = jax.tree.map(lambda flag: flag | widen(copies, flag), row.truncated)
        return self._write(state, newest, row._replace(truncated=truncated))

    def to_arrays(self, state: ReplayState, start: Array, length: int) -> dict[str, Array]:
        """A transition's fields, so that the packing in memory is no part of the stored format."""
        rows = self._read(state, start, length)
        position = _columns(state.rows.position, start, length)
        extras = {"position": position}
        if self.frames:
            # Each last frame lies beside its episode's last row. The zeros elsewhere compress to nothing.
            env = jnp.arange(self._copies)[:, None]
            is_newest = start + jnp.arange(length) == (state.cursor - 1) % self.length
            is_last = rows.terminated | rows.truncated | is_newest
            has_frame = is_last & self._has_its_slot(state, env, position.episode)
            frames = self.frames.get(state.rows.last_frames, env, position.episode, like=rows.observation)
            zeros = jax.tree.map(jnp.zeros_like, frames)
            extras |= {"has_last_frame": has_frame, "last_frame": select(has_frame, frames, zeros)}
        if state.rows.priorities:
            leaves = leaves_of(state.rows.priorities)
            by_time = jax.lax.dynamic_slice_in_dim(leaves, start * self._copies, length * self._copies)
            extras["priority"] = by_time.reshape(length, self._copies).T
        return named_leaves(rows) | named_leaves(extras)

    def from_arrays(self, state: ReplayState, start: Array, arrays: Mapping[str, Array]) -> ReplayState:
        if state.rows.position:
            position = Position(arrays["position.episode"], arrays["position.step"])
            state = _with_rows(state, position=_write(state.rows.position, position, start))
        if self.frames:
            frames = by_names({"last_frame": self._frame}, arrays)["last_frame"]
            slots = self.frames.slots
            slot = jnp.where(arrays["has_last_frame"], arrays["position.episode"] % slots, slots)
            state = _with_rows(state, last_frames=self.frames.put(state.rows.last_frames, slot, frames))
        if state.rows.priorities:
            leaves = leaves_of(state.rows.priorities)
            leaves = jax.lax.dynamic_update_slice(
                leaves, arrays["priority"].T.ravel(), [start * self._copies]
            )
            state = _with_rows(state, priorities=build_tree(leaves))
        return self._write(state, start, by_names(self.example, arrays))

    @cached_property
    def packer(self) -> TransitionPacker:
        return TransitionPacker(self.example)

    def _read(self, state: ReplayState, start: Array, length: int) -> Transition:
        return self.packer.unpack(_columns(state.rows.transitions, start, length))

    def _write(self, state: ReplayState, start: Array, columns: Transition) -> ReplayState:
        return _with_rows(state, transitions=_write(state.rows.transitions, self.packer.pack(columns), start))

    @property
    def _copies(self) -> int:
        return self.env_count or 1

    @property
    def _frame(self) -> Tree:
        return self.example.observation

    @property
    def _history(self) -> int:
        return self.frames.history if self.frames else 0

    def _filling(self, state: ReplayState) -> Filling:
        return Filling(self.length, state.cursor, state.size, self.shards)

    def _has_its_slot(self, state: ReplayState, env: Array, episode: Array) -> Array:
        assert self.frames and state.position
        newest = state.position.episode - (state.position.step == 0)
        return newest[env] - episode < self.frames.slots

    def _open_newest_window(self, state: ReplayState) -> ReplayState:
        """The row about to be added completes one window, and pushes the oldest one's start out."""
        assert state.rows.priorities and state.largest_priority is not None
        rows_before = jnp.minimum((self.window or 1) - 1, state.size)
        times = jnp.stack([state.cursor + self._history, state.cursor - rows_before]) % self.length
        leaves = times[:, None] * self._copies + jnp.arange(self._copies, dtype=jnp.int32)
        priorities = jnp.repeat(jnp.arange(2) * state.largest_priority, self._copies)
        return _with_rows(state, priorities=set_leaves(state.rows.priorities, leaves.ravel(), priorities))


def _zero_positions(*shape: int) -> Position:
    return Position(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.int32))


def _write(rings: Tree, columns: Tree, start: Array) -> Tree:
    return jax.tree.map(
        lambda ring, x: jax.lax.dynamic_update_slice_in_dim(ring, x, start, 1), rings, columns
    )


def _with_rows(state: ReplayState, **changes: Tree) -> ReplayState:
    return state._replace(rows=state.rows._replace(**changes))


def _columns(rings: Tree, start: Array, length: int) -> Tree:
    return jax.tree.map(lambda ring: jax.lax.dynamic_slice_in_dim(ring, start, length, 1), rings)
