"""gymnax's and JaxMARL's spaces as Gymnasium's."""

from typing import Any

import numpy as np
from gymnasium import spaces


def to_gymnasium(space: Any) -> spaces.Space:
    match type(space).__name__:
        case "Box":
            shape = tuple(int(side) for side in np.atleast_1d(space.shape))
            # Their dtypes are not reliable: an int Box may hold floats. Only pictures keep theirs.
            dtype = np.uint8 if np.dtype(space.dtype) == np.uint8 else np.float32
            low, high = (
                np.broadcast_to(np.asarray(bound, dtype), shape) for bound in (space.low, space.high)
            )
            return spaces.Box(low, high, shape, dtype)
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.asarray(space.num_categories))
        case "Dict":
            return spaces.Dict({key: to_gymnasium(part) for key, part in space.spaces.items()})
        case "Tuple":
            return spaces.Tuple([to_gymnasium(part) for part in space.spaces])
    raise TypeError(f"a space of type {type(space).__name__} is not supported")
