"""Stacked observations, with each frame kept once.

A row holds only the newest frame of its observation. The older ones are those of the rows before it, and the
next observation's is that of the row after it. No row follows an episode's last one, so a second, shorter
ring keeps the last frame of each episode, in the slot that the episode's number gives.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from fnrl.core.trees import byte_size, select, take
from fnrl.core.types import Array, Transition, Tree
from fnrl.spaces.frames import pushed

_SMALL_FRAME = 1024  # bytes. Every row can afford a slot for one of these
_ROWS_PER_SLOT = 16


def slots_for(frame: Tree, rows: int) -> int:
    """How many episodes' last frames a ring of `rows` keeps."""
    return rows if byte_size(frame) <= _SMALL_FRAME else min(rows // _ROWS_PER_SLOT + 2, rows)


def newest_frames(stacks: Tree) -> Tree:
    """Of `[B, depth, ...]` arrays."""
    return take(stacks, (slice(None), -1))


@dataclass(frozen=True)
class Frames:
    depth: int
    slots: int
    history: int  # the oldest rows of a full ring, which are never drawn: they only complete others' stacks

    def init(self, frame: Tree, copies: int) -> Tree:
        """The ring of last frames. They are flat, as every field of replay is."""
        return jax.tree.map(lambda leaf: jnp.zeros((copies, self.slots, leaf.size), leaf.dtype), frame)

    def put(self, last_frames: Tree, slot: Array, frames: Tree) -> Tree:
        """`slot` is `[env, n]`, and one past the end writes nothing."""
        env = jnp.arange(len(slot))[:, None]

        def put(ring: Array, frame: Array) -> Array:
            return ring.at[env, slot].set(frame.reshape(*slot.shape, -1).astype(ring.dtype), mode="drop")

        return jax.tree.map(put, last_frames, frames)

    def get(self, last_frames: Tree, env: Array, episode: Array, like: Tree) -> Tree:
        slot = episode % self.slots
        return jax.tree.map(lambda ring, frame: ring[env, slot].reshape(frame.shape), last_frames, like)

    def ages_of_stack(self, age: Array, step: Array) -> Array:
        """`[..., depth]`, oldest first. An episode's first frame stands in for those before it."""
        back = jnp.arange(self.depth - 1, -1, -1, dtype=age.dtype)
        return age[..., None] - jnp.minimum(back, step[..., None])

    def assemble(self, rows: Transition, stack: Tree, next_frame: Tree, lost: Array | None) -> Transition:
        """`lost` marks the rows that end an episode whose slot a later one has taken.

        After a termination nothing reads that frame. After a truncation the row cannot be learnt from.
        """
        valid = rows.valid
        if lost is not None:
            next_frame = select(lost, rows.observation, next_frame)
            valid = rows.terminated | ~lost
        next_stack = pushed(stack, next_frame, jnp, axis=rows.reward.ndim)
        return rows._replace(observation=stack, next_observation=next_stack, valid=valid)
