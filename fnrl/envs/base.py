"""What both kinds of env have in common."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.spaces.actions import unbounded_from

TRAINING, EVALUATION, HELD_OUT = range(3)


class Outcome(NamedTuple):
    """What one step gave. `observation` is the one to act on next: a new episode's when `over`."""

    next_observation: Tree
    reward: Any
    terminated: Any
    truncated: Any
    over: Any
    observation: Tree


def episode_seed(seed: int, purpose: int, copy: int, episode: int) -> int:
    """A 31-bit seed. Its remainder by 4 is the purpose, so training never meets an evaluation episode."""
    drawn = np.random.SeedSequence(seed, spawn_key=(purpose, copy, episode)).generate_state(1)[0]
    return int(drawn) >> 3 << 2 | purpose


def bounded(space: Any, bounds: tuple[float, float] | None) -> Any:
    """`space` with `bounds` on its unbounded dimensions."""
    if bounds is None or not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        return space
    limit = unbounded_from(space)
    low = np.where(space.low.astype(float) <= -limit, np.minimum(bounds[0], space.high), space.low)
    high = np.where(space.high.astype(float) >= limit, np.maximum(bounds[1], low), space.high)
    return spaces.Box(low.astype(space.dtype), high.astype(space.dtype), space.shape, space.dtype.type)
