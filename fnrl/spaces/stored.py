"""Spaces as JSON values, for policy files and exports."""

from typing import Any

import numpy as np
from gymnasium import spaces


def _compact(array: np.ndarray) -> object:
    values = np.asarray(array)
    if not values.size:
        return "0"
    values = values.flat[0] if (values == values.flat[0]).all() else values
    return np.asarray(values).astype(str).tolist()  # as text: JSON has no infinity


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """A space as JSON values."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, describe_space(s)] for key, s in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe_space(part) for part in space.spaces]}
    common = {"shape": [int(side) for side in space.shape or ()], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": _compact(space.low), "high": _compact(space.high), **common}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **common}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), **common}
    return {"type": "MultiBinary", **common}


def restore_space(saved: dict[str, Any]) -> spaces.Space:
    if saved["type"] == "Dict":
        return spaces.Dict([(key, restore_space(part)) for key, part in saved["spaces"]])
    if saved["type"] == "Tuple":
        return spaces.Tuple([restore_space(part) for part in saved["spaces"]])
    shape = tuple(saved["shape"])
    dtype = np.dtype(saved["dtype"])
    if saved["type"] == "Box":
        texts = (np.broadcast_to(saved[bound], shape) for bound in ("low", "high"))
        low, high = (np.array(t == "True" if dtype.kind == "b" else t.astype(dtype)) for t in texts)
        return spaces.Box(low, high, shape, dtype.type)
    if saved["type"] == "Discrete":
        return spaces.Discrete(saved["n"], start=saved["start"], dtype=dtype.type)
    if saved["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(saved["n"], dtype.type, start=saved["start"])
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
