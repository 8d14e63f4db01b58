"""gymnax's and JaxMARL's spaces as Gymnasium's."""

from typing import Any

import numpy as np
from gymnasium import spaces


def to_gymnasium(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Space):
        return space
    if hasattr(space, "low"):
        shape = tuple(int(side) for side in np.atleast_1d(space.shape))
        # Their dtypes are not reliable: an int Box may hold floats. Only images keep theirs.
        dtype = np.uint8 if np.dtype(space.dtype) == np.uint8 else np.float32
        low, high = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in (space.low, space.high))
        return spaces.Box(low, high, shape, dtype)
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({key: to_gymnasium(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple([to_gymnasium(part) for part in parts])
    raise TypeError(f"a space of type {type(space).__name__} is not supported")
