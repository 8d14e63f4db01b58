"""How a transition lies in the replay buffer's arrays."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.core.packing import Packer
from fnrl.core.trees import widen
from fnrl.core.types import Array, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Task

_SMALL_FIELD = 128  # entries


def example_transition(task: Task) -> Transition:
    observation = task.example_observation
    flag = np.zeros(task.reward_shape, bool)
    reward = np.zeros(task.reward_shape, float_dtype())
    return Transition(observation, task.example_action, reward, observation, flag, flag)


class TransitionPacker:
    """Its small fields lie side by side, so that drawing a transition is one cache miss."""

    def __init__(self, example: Transition) -> None:
        self._example = example
        self._packer = Packer(jax.tree.map(lambda leaf: np.ravel(leaf)[None], example), _SMALL_FIELD)

    def pack(self, transitions: Transition, xp: ModuleType = jnp) -> Tree:
        """Every field becomes one axis. A TPU pads a last axis, such as an image's colours, to 128."""

        def flat(like: Array, leaf: Array) -> Array:
            return leaf.reshape(*leaf.shape[: leaf.ndim - np.ndim(like)], np.size(like))

        return self._packer.pack(jax.tree.map(flat, self._example, transitions), xp)

    def unpack(self, rows: Tree) -> Transition:
        flat = self._packer.unpack(rows)
        return jax.tree.map(
            lambda like, leaf: leaf.reshape(leaf.shape[:-1] + np.shape(like)), self._example, flat
        )


def as_column(example: Transition, transition: Transition, env_count: int | None) -> Transition:
    """One step of every env as `[env, 1]` arrays in the example's dtypes. It refuses what would not fit."""
    batch = () if env_count is None else (env_count,)
    if transition.valid is None:
        transition = transition._replace(valid=jax.tree.map(lambda _: np.ones(batch, bool), example.valid))
    elif example.valid is not None and not isinstance(example.valid, dict):
        # No return and no recurrent state may run across a step that was no transition.
        invalid = ~jnp.asarray(transition.valid, bool)
        truncated = jnp.asarray(transition.truncated, bool)
        transition = transition._replace(truncated=truncated | widen(invalid, truncated))

    def column(like: Array, value: Tree) -> Array:
        given = jnp.result_type(jnp.asarray(value))
        if jnp.issubdtype(given, jnp.floating) and jnp.issubdtype(like.dtype, jnp.integer):
            raise ConfigError(f"the replay buffer holds {like.dtype} there, which would round {given} values")
        value = jnp.asarray(value, like.dtype)
        if value.shape != batch + like.shape:
            raise ConfigError(f"the replay buffer expects shape {batch + like.shape}, but got {value.shape}")
        return value.reshape(env_count or 1, 1, *like.shape)

    return jax.tree.map(column, example, transition)
