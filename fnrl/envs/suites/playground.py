"""MuJoCo Playground. Its training wrapper starts every episode from one cached state, so it is not used."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key, Tree
from fnrl.errors import require_extra


def _seen(observation: Any) -> Any:
    """A policy must not see `privileged_state`."""
    return observation["state"] if isinstance(observation, dict) else observation


class Playground:
    """`kwargs` override the env's config, such as `episode_length`."""

    def __init__(self, id: str, **kwargs: Any) -> None:
        require_extra("`env.suite: playground`", "playground", "mujoco_playground")
        from mujoco_playground import registry

        config = registry.get_default_config(id)
        # The default, Warp, keeps state that has no axis of env copies.
        config.update_from_flattened_dict({"impl": "jax", **kwargs})
        self.env, self.limit, self.repeat = (
            registry.load(id, config),
            config.episode_length,
            config.action_repeat,
        )
        self.observation_space = spaces.Box(
            -np.inf, np.inf, tuple(np.atleast_1d(_seen(self.env.observation_size)))
        )
        self.action_space = spaces.Box(-1, 1, (self.env.action_size,))

    def reset(self, key: Key) -> tuple[Tree, Array]:
        state = self.env.reset(key)
        return (state, jnp.int32(0)), _seen(state.obs)

    def step(self, key: Key, state: Tree, action: Array) -> tuple[Any, ...]:
        (inner, time), reward, terminated = state, jnp.zeros(()), jnp.bool_(False)
        for _ in range(self.repeat):
            inner = self.env.step(inner, action)
            reward, terminated = (
                reward + jnp.where(terminated, 0, inner.reward),
                terminated | (inner.done > 0),
            )
        time += self.repeat
        return (inner, time), _seen(inner.obs), reward, terminated, time >= self.limit
