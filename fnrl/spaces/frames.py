"""A stack of observations. Each array of it gains an axis of frames, oldest first, after any batch axes."""

from types import ModuleType

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.spaces.observations import map_space


def stacked_space(space: spaces.Space, depth: int) -> spaces.Space:
    def repeated(values: Tree) -> np.ndarray:
        return np.stack([values] * depth)

    def stacked(part: spaces.Space) -> spaces.Space:
        if isinstance(part, spaces.Box):
            return spaces.Box(repeated(part.low), repeated(part.high), dtype=part.low.dtype.type)
        if isinstance(part, spaces.Discrete):
            return spaces.MultiDiscrete(repeated(part.n), start=repeated(part.start))
        if isinstance(part, spaces.MultiDiscrete):
            return spaces.MultiDiscrete(repeated(part.nvec), start=repeated(part.start))
        return spaces.MultiBinary((depth, *(part.shape or ())))

    return map_space(stacked, space)


def frame_space(space: spaces.Space) -> spaces.Space:
    """The inverse of `stacked_space`."""

    def frame(part: spaces.Space) -> spaces.Space:
        if isinstance(part, spaces.Box):
            return spaces.Box(part.low[0, ...], part.high[0, ...], dtype=part.low.dtype.type)
        if isinstance(part, spaces.MultiDiscrete):
            if part.nvec.ndim == 1:
                return spaces.Discrete(part.nvec[0], start=part.start[0])
            return spaces.MultiDiscrete(part.nvec[0], start=part.start[0])
        shape = (part.shape or ())[1:]
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)

    return map_space(frame, space)


def first_stack(frame: Tree, depth: int, xp: ModuleType, axis: int = 0) -> Tree:
    """An episode's first frame stands in for those before it."""
    return jax.tree.map(lambda leaf: xp.concatenate([xp.expand_dims(leaf, axis)] * depth, axis), frame)


def pushed(stack: Tree, frame: Tree, xp: ModuleType, axis: int = 0) -> Tree:
    def push(frames: Tree, newest: Tree) -> Tree:
        older = frames[(*[slice(None)] * axis, slice(1, None))]
        return xp.concatenate([older, xp.expand_dims(newest, axis)], axis)

    return jax.tree.map(push, stack, frame)
