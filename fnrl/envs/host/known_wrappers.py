"""What fnrl reads from Gymnasium's own wrappers, or changes in them."""

import functools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import vector, wrappers

from fnrl.envs.host.own_rewards import inner_copies
from fnrl.envs.layers import layers_of

# Where Gymnasium, PettingZoo, and fnrl's own envs and adapters declare an episode's length.
_LIMITS = ("_max_episode_steps", "max_episode_steps", "max_cycles")


def _stacks(env: object) -> list[list[Any]]:
    """The layers from the outside in. A vector env has one such stack for each copy."""
    outer = list(layers_of(env))
    return [[*outer, *layers_of(inner)] for inner in inner_copies(env)] or [outer]


def time_limit(env: object, action_repeat: int = 1) -> int | None:
    """The shortest limit that some layer declares, in steps of the agent."""
    layers = _stacks(env)[0]
    layers += [layers[-1].aec_env.unwrapped] if "aec_env" in getattr(layers[-1], "__dict__", {}) else []
    holders = [*layers, vars(layers[-1]).get("spec") if hasattr(layers[-1], "__dict__") else None]
    declared = [getattr(holder, "__dict__", {}).get(name) for holder in holders for name in _LIMITS]
    declared += [getattr(type(layers[-1]), name, None) for name in _LIMITS]
    limits = [int(limit) for limit in declared if isinstance(limit, int | np.integer) and 0 < limit < 2**30]
    return math.ceil(min(limits) / action_repeat) if limits else None


def without_normalizer(env: object) -> bool:
    """Makes `NormalizeObservation` hand on raw observations, and tells whether there was one.

    The agent then normalises them itself, so that checkpoints and policies have the statistics. One beneath
    another wrapper of observations is left alone, since that wrapper may rely on the scale.
    """
    kinds = gymnasium.ObservationWrapper | vector.VectorObservationWrapper
    found = False
    for stack in _stacks(env):
        outermost: Any = next((layer for layer in stack if isinstance(layer, kinds)), None)
        is_single = isinstance(outermost, wrappers.NormalizeObservation)
        is_normalizer = is_single or isinstance(outermost, wrappers.vector.NormalizeObservation)
        if is_normalizer and outermost.update_running_mean:
            unchanged = functools.partial(np.asarray, dtype=np.float32)
            setattr(outermost, "observation" if is_single else "observations", unchanged)
            found = True
    return found


def _never(number: int) -> bool:
    return False


def without_videos(env: object) -> None:
    """`RecordVideo` numbers its files from 0 in each copy, and another program writes them."""
    for layer in (layer for stack in _stacks(env) for layer in stack):
        if isinstance(layer, wrappers.RecordVideo | wrappers.vector.RecordVideo):
            layer.episode_trigger = layer.step_trigger = _never
