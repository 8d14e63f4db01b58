"""Holds a Stable-Baselines3 model's spaces against an env's, and finds where each of its inputs went."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fnrl.errors import ConfigError
from fnrl.interop.pickles import Stub, as_array, as_dtype
from fnrl.spaces.masks import envs_own_space
from fnrl.spaces.observations import categories, image_layout
from fnrl.spaces.tasks import Solo


def space_of(stub: Stub) -> spaces.Space:
    """From the pickle of one of Gymnasium's spaces, or of the old Gym's."""
    state: dict[str, Any] = stub.state
    match stub.kind:
        case "Box":
            return spaces.Box(
                as_array(state["low"]), as_array(state["high"]), dtype=as_dtype(state["dtype"]).type
            )
        case "Discrete":
            return spaces.Discrete(int(as_array(state["n"])), start=int(as_array(state.get("start", 0))))
        case "MultiDiscrete":
            counts = as_array(state["nvec"])
            return spaces.MultiDiscrete(counts, start=as_array(state["start"]) if "start" in state else None)
        case "MultiBinary":
            return spaces.MultiBinary([int(as_array(side)) for side in state.get("_shape") or state["shape"]])
        case "Dict":
            return spaces.Dict([(key, space_of(part)) for key, part in state["spaces"].items()])
    raise ConfigError(f"the model has a {stub.kind} space, which cannot be imported")


def parts_of(space: spaces.Space) -> dict[str | None, spaces.Space]:
    """A Dict's in the order in which they are flattened. Any other space is its own one part."""
    return dict(space.spaces.items() if isinstance(space, spaces.Dict) else [(None, space)])


def _refuse_frame_stack(theirs: spaces.Space, task: Solo) -> None:
    single = envs_own_space(task.unstacked.observations)
    if (
        not (isinstance(theirs, spaces.Box) and isinstance(single, spaces.Box))
        or theirs.shape == envs_own_space(task.observations).shape
    ):
        return
    frames, rest = divmod(theirs.low.size, single.low.size)
    if frames > 1 and not rest and np.array_equal(theirs.high, np.repeat(single.high, frames, -1)):
        raise ConfigError(
            f"the model reads a stack of {frames} observations, as `VecFrameStack` makes. Its episodes start "
            "with zeros, where `env.frame_stack` repeats the first frame. Give the env a wrapper that stacks "
            "them in the same way, such as `FrameStackObservation` with `padding_type: zero` and then "
            "`FlattenObservation`."
        )


def _check_same(what: str, theirs: spaces.Space, ours: spaces.Space) -> None:
    same = isinstance(ours, type(theirs)) and theirs.shape == ours.shape
    if not same or not np.array_equal(categories(theirs) or (), categories(ours) or ()):
        raise ConfigError(f"the model's {what} is {theirs}, but the env's is {ours}")
    if (found := categories(ours)) and found[0].any():
        raise ConfigError(
            f"the {what}, {ours}, does not start at 0, and Stable-Baselines3 ignores its `start`"
        )


def _is_their_image(part: spaces.Space) -> bool:
    is_bytes = isinstance(part, spaces.Box) and part.dtype == np.uint8 and len(part.shape) == 3
    return is_bytes and not part.low.any() and bool((part.high == 255).all())  # type: ignore[attr-defined]


def _check_image(theirs: spaces.Space, task: Solo) -> None:
    """The model's has its channels first, with any stack of frames among them."""
    ours = envs_own_space(task.observations)
    sides = dict(zip(image_layout(ours) or "", ours.shape or (), strict=False))
    shape = (sides.get("s", 1) * sides.get("c", 1), sides.get("h"), sides.get("w"))
    if shape != theirs.shape or not _is_their_image(theirs) or np.max(getattr(ours, "high", 0)) != 255:
        raise ConfigError(
            f"the model's CNN reads {theirs}, with the channels first, but the env's observation is {ours}. "
            "If the model saw a stack of frames, set `env.frame_stack`."
        )


def _check_flattened(observations: spaces.Space, task: Solo) -> None:
    theirs = parts_of(observations)
    ours = parts_of(envs_own_space(task.observations))
    _refuse_frame_stack(observations, task)
    if theirs.keys() != ours.keys():
        raise ConfigError(
            f"the model's observation is {observations}, but the env's is {envs_own_space(task.observations)}"
        )
    for key, part in ours.items():
        if image_layout(part) or _is_their_image(theirs[key]):
            raise ConfigError(
                f"a model that flattens images, {part}, cannot be imported: fnrl gives them to a CNN"
            )
        _check_same("observation" if key is None else f"observation `{key}`", theirs[key], part)


def check_spaces(observations: spaces.Space, actions: spaces.Space, task: Solo, has_cnn: bool) -> None:
    (_check_image if has_cnn else _check_flattened)(observations, task)
    own = task.actions.space
    _check_same("action", actions, own)
    if isinstance(actions, spaces.Box) and isinstance(own, spaces.Box):
        their_bounds, our_bounds = (np.array([each.low, each.high], float) for each in (actions, own))
        if not np.allclose(their_bounds, our_bounds, rtol=1e-6, atol=0):
            raise ConfigError(
                f"the model's actions have the bounds of {actions}, but the env's those of {own}"
            )


def input_order(observations: spaces.Space, task: Solo) -> np.ndarray:
    """For each of fnrl's features, the model's input that it is. Equal Dicts may differ in order."""
    theirs = parts_of(observations)
    widths = [spaces.flatdim(part) for part in theirs.values()]
    inputs = dict(zip(theirs, np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]), strict=True))
    return np.concatenate([inputs[key] for key in parts_of(envs_own_space(task.observations))])
