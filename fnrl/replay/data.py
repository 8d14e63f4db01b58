"""A fixed dataset beside replay. It fills a share of each batch, as in RLPD (Ball et al., 2023), or all."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Transition, Tree
from fnrl.replay.buffer import Position, ReplayBuffer, ReplayState
from fnrl.replay.hindsight import Endings
from fnrl.replay.store import Sample

_ALIGNMENT = 64  # bytes. JAX on a CPU uses such an array where it lies, and copies any other


@dataclass(frozen=True, eq=False)
class Data:
    """`state` is in NumPy. A driver puts one copy on each device, and hands that to all the runs there."""

    store: ReplayBuffer
    state: ReplayState
    checksum: str
    rows_per_batch: int  # once the env is stepped

    @property
    def fills_batches(self) -> bool:
        return self.rows_per_batch == self.store.batch_size

    def sample_alone(self, state: ReplayState, key: Key) -> Sample:
        return self.store.draw(state, key)

    def mix_into(self, own: Sample, state: ReplayState, key: Key) -> Sample:
        """The run's `own` rows, and then the data's. Those are drawn uniformly, and weigh 1."""
        if not self.rows_per_batch:
            return own
        store = replace(self.store, batch_size=self.rows_per_batch)
        both = [own.rows, store.draw(state, key).rows]
        if any(rows.valid is not None for rows in both):
            both = [rows._replace(valid=_valid(rows.valid, rows.reward)) for rows in both]
        batch_axis = own.rows.reward.ndim - 1
        rows = jax.tree.map(lambda *parts: jnp.concatenate(parts, batch_axis), *both)
        weight = (
            None if own.weight is None else jnp.pad(own.weight, (0, self.rows_per_batch), constant_values=1)
        )
        return Sample(rows, weight, own.index)


def _valid(valid: Array | None, reward: Array) -> Array:
    return jnp.ones(reward.shape, bool) if valid is None else valid


def _allocated(like: jax.ShapeDtypeStruct) -> np.ndarray:
    size = math.prod(like.shape) * like.dtype.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(like.dtype).reshape(like.shape)


def filled(store: ReplayBuffer, episodes: Iterable[Transition]) -> ReplayState:
    """The state of a ring that `episodes` fill exactly, in NumPy. Only one of them is held at a time."""
    state = jax.tree.map(_allocated, jax.eval_shape(store.init))
    highest = np.full(2, -np.inf, np.float32)
    start = number = 0

    def put(rings: Tree, place: int | slice, values: Tree) -> None:
        for ring, value in zip(jax.tree.leaves(rings), jax.tree.leaves(values), strict=True):
            ring[0, place] = value

    for steps in episodes:
        ended = steps.terminated | steps.truncated  # it may be set before the last step too
        places = slice(start, start + len(ended))
        within = np.cumsum(ended) - ended
        firsts = np.concatenate([[0], ended.nonzero()[0] + 1])
        if state.rows.position:
            put(
                state.rows.position, places, Position(number + within, np.arange(len(ended)) - firsts[within])
            )
        if store.frames:
            last = jax.tree.map(lambda leaf: leaf.reshape(len(leaf), -1), take(steps.next_observation, ended))
            put(state.rows.last_frames, slice(number, number + ended.sum()), last)
            steps = steps._replace(next_observation=None)
        put(state.rows.transitions, places, store.packer.pack(steps, np))
        highest = np.maximum(
            highest, [steps.reward[steps.terminated == flag].max(initial=-np.inf) for flag in (True, False)]
        )
        start, number = places.stop, number + int(ended.sum())
    if state.position:
        state.position.episode[:] = number
    return state._replace(
        size=np.int32(start), endings=state.endings and Endings(*np.asarray(highest, np.float32))
    )
