"""What a network reads: one step while acting, and stored rows while learning."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.core.types import Array, Features, float_dtype
from fnrl.networks.config import NetworkConfig


class Step(NamedTuple):
    """An observation, and the previous action and reward as far as the memory reads them."""

    features: Features
    previous: Array | None = None


class NetworkInputs(NamedTuple):
    """Stored rows as one network sees them. Without memory each array is `[B]`, and the last three `None`.

    With memory, `steps`, `action` and `first` span the whole window, `[W, B]`. `next_steps` and
    `bootstrap_row` have an entry for each trained row, `[T, B]`.
    """

    steps: Step
    next_steps: Step  # where each trained row's target bootstraps
    action: Array | None = None  # the stored action, which only a critic reads
    first: Array | None = None  # true where the memory starts from zero
    bootstrap_row: Array | None = None  # the row that `next_steps` follows, if not the trained row itself
    memory: Array | None = None  # its first row is the memory that the window starts from, if not zero


class Encoded(NamedTuple):
    """What a network's first stage hands to its second."""

    vector: Array
    action: Array | None = None  # if the second stage reads one
    action_mask: Array | None = None


def memory_inputs(config: NetworkConfig, action: Array | None, reward: Array | None) -> Array | None:
    """What the memory reads of a step, once that step is the previous one."""
    parts = []
    if config.recurrent and config.previous_action and action is not None:
        parts.append(action)
    if config.reads_reward and reward is not None:
        parts.append(reward[..., None])
    return jnp.concatenate(parts, -1) if parts else None


def step_shapes(config: NetworkConfig, features: Features, action_size: int) -> Step:
    """The shapes of one row, for a network whose memory reads actions of `action_size`."""
    action = jax.ShapeDtypeStruct((action_size,), float_dtype())
    reward = jax.ShapeDtypeStruct((), float_dtype())
    return Step(features, jax.eval_shape(lambda a, r: memory_inputs(config, a, r), action, reward))
