"""MuJoCo Playground. Its training wrapper starts every episode from one cached state, so it is not used."""

import copy
import logging
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.trees import all_finite, named_leaves, select
from fnrl.core.types import Array, Key, Tree
from fnrl.envs.jax.suite import Adapter, Step
from fnrl.errors import ConfigError, require_extra

log = logging.getLogger("fnrl")


def _box(size: int | tuple[int, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, tuple(np.atleast_1d(size)))


def _with_workspace(state: Tree, workspace: Tree) -> Tree:
    """Each step of MJX works its contacts and matrices out anew, so they are not kept between steps.

    Warp's lie in one array for all parallel envs, from which no single env could be reset.
    """
    return state.replace(data=state.data.replace(_impl=workspace))


def _load(id: str, overrides: dict[str, object]) -> tuple[Any, Any]:
    """The env and its config. Playground's default physics, Warp, is made for a GPU, and slow elsewhere."""
    from mujoco_playground import registry

    def with_physics(physics: dict[str, str]) -> tuple[Any, Any]:
        config = registry.get_default_config(id)
        config.update_from_flattened_dict(physics | overrides)
        return registry.load(id, config), config

    if jax.default_backend() == "gpu" and "impl" not in overrides:
        env, config = with_physics({})
        try:
            jax.eval_shape(env.reset, jax.random.key(0))
            return env, config
        except OverflowError as error:  # MJX 4.2 hands Warp 1.20 a 64-bit mask for some pairs of shapes
            log.warning("Warp cannot step %s, so it gets the JAX physics: %s", id, error)
    return with_physics({"impl": "jax"})


class Playground(Adapter):
    """`kwargs` override the env's config, such as `episode_length`. A `privileged` env shows every key of its
    observation. With `randomize`, each episode has physics of its own, which the state holds after the time.
    """

    def __init__(self, id: str, privileged: bool = False, randomize: bool = False, **kwargs: object) -> None:
        require_extra("`env.suite: playground`", "playground", "mujoco_playground")
        from mujoco_playground import registry

        self.env, config = _load(id, kwargs)
        self._warps_workspace = None
        if self.env.mjx_model.impl.value == "warp":  # it holds constants too, and with zeros misses contacts
            self._warps_workspace = jax.device_get(jax.jit(self.env.reset)(jax.random.key(0)).data._impl)
        self._privileged = privileged
        self._randomizer = registry.get_domain_randomizer(id) if randomize else None
        if randomize and self._randomizer is None:
            raise ConfigError(f"Playground has no randomiser for {id}, so `env.randomize` should be false")
        self.limit = config.episode_length
        self.repeat = config.action_repeat
        self.max_episode_steps = -(-self.limit // self.repeat)
        sizes = self.seen(self.env.observation_size)
        self.observation_space = (
            spaces.Dict({key: _box(size) for key, size in sizes.items()})
            if isinstance(sizes, dict)
            else _box(sizes)
        )
        self.action_space = spaces.Box(-1, 1, (self.env.action_size,))

    def seen(self, observation: Tree) -> Tree:
        """A policy must not see `privileged_state`."""
        return observation["state"] if isinstance(observation, dict) and not self._privileged else observation

    def reset(self, key: Key) -> tuple[Tree, Array]:
        physics = []
        if self._randomizer is not None:
            key, physics_key = jax.random.split(key)
            model, axes = self._randomizer(self.env.mjx_model, physics_key[None])
            physics.append({name: named_leaves(model)[name][0] for name in named_leaves(axes)})
        state = self._with(*physics).reset(key)
        return (_with_workspace(state, None), jnp.int32(0), *physics), self.seen(state.obs)

    def _workspace(self) -> Tree:
        if self._warps_workspace is not None:
            return jax.tree.map(jnp.asarray, self._warps_workspace)
        return jax.tree.map(jnp.zeros_like, self._workspace_shapes)

    @cached_property
    def _workspace_shapes(self) -> Tree:
        return jax.eval_shape(self.env.reset, jax.random.key(0)).data._impl

    def _with(self, physics: dict[str, Array] | None = None) -> Any:
        """The env with those of its model's arrays replaced. Playground's own wrapper does it so too."""
        if physics is None:
            return self.env
        env = copy.copy(self.env)
        env._mjx_model = env.mjx_model.tree_replace(physics)
        return env

    def full_step(self, key: Key, state: Tree, action: Array) -> Step:
        inner, time, *physics = state
        env = self._with(*physics)
        inner = _with_workspace(inner, self._workspace())
        last_observation = self.seen(inner.obs)
        reward = jnp.zeros(())
        finite_reward = jnp.zeros(())
        terminated = jnp.bool_(False)
        for _ in range(self.repeat):
            inner = env.step(inner, action)
            paid = jnp.where(terminated, 0, inner.reward)
            reward += paid
            finite_reward += jnp.where(jnp.isfinite(paid), paid, 0)
            terminated |= inner.done > 0
        time += self.repeat
        observation = self.seen(inner.obs)
        # Playground ends an episode whose physics blew up. A NaN that does not end one is left to be found.
        diverged = terminated & ~all_finite((observation, reward, inner.data.qpos, inner.data.qvel))
        return Step(
            state=(_with_workspace(inner, None), time, *physics),
            observation=select(diverged, last_observation, observation),
            reward=jnp.where(diverged, finite_reward, reward),
            terminated=terminated,
            truncated=time >= self.limit,
            info={**inner.info, **inner.metrics},
            diverged=diverged,
        )
