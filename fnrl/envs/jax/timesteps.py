"""Jumanji and NAVIX, whose envs return a timestep. Their observations become Boxes of floats."""

import copy
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.trees import named_leaves
from fnrl.core.types import Array, Key, Tree
from fnrl.envs.jax.suite import Adapter, Step
from fnrl.errors import ConfigError, require_extra
from fnrl.settings.base import suggestion

_MASK = "action_mask"
_ENDLESS = 2**30


def _box(like: jax.ShapeDtypeStruct) -> spaces.Box:
    low, high = (0, 1) if like.dtype == bool else (-np.inf, np.inf)
    return spaces.Box(low, high, like.shape or (1,))


class Jumanji(Adapter):
    """`kwargs` go to the env's constructor. An env of several agents is played as one, on their mean reward.

    Where a mask has an entry for each combination of an action's parts, the action is one choice of those.
    """

    def __init__(self, id: str, **kwargs: object) -> None:
        require_extra("`env.suite: jumanji`", "jumanji", "jumanji")
        import jumanji

        self.env = jumanji.make(id, **kwargs)
        self.max_episode_steps = getattr(self.env, "time_limit", None)
        # Most of its envs report their time limit as termination. What is left of that without one is real.
        self._endless = copy.copy(self.env)
        self._endless.time_limit = _ENDLESS
        parts = named_leaves(jax.eval_shape(self.env.reset, jax.random.PRNGKey(0))[1].observation)
        mask, spec = parts.pop(_MASK, None), self.env.action_spec
        self.observation_space = spaces.Dict({name: _box(like) for name, like in parts.items()})
        self._combined: tuple[int, ...] | None = None
        self._has_mask = mask is not None
        self.action_space: spaces.Space
        if not hasattr(spec, "num_values"):
            low, high = (
                np.broadcast_to(np.float32(bound), spec.shape) for bound in (spec.minimum, spec.maximum)
            )
            self.action_space = spaces.Box(low, high)
        elif spec.shape == ():
            self.action_space = spaces.Discrete(int(spec.num_values))
        elif mask is not None and mask.shape == tuple(np.ravel(spec.num_values)):
            self._combined, self.action_space = mask.shape, spaces.Discrete(math.prod(mask.shape))
        else:
            self.action_space = spaces.MultiDiscrete(np.asarray(spec.num_values))

    @property
    def action_masks(self) -> Any:
        return (lambda state: state[1]) if self._has_mask else None

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        state, timestep = self.env.reset(jax.random.key_data(key))
        return self._shown(state, timestep, jnp.int32(0))

    def full_step(self, key: Key, state: Tree, action: Array) -> Step:
        before, _, time = state
        if self._combined:
            action = jnp.stack(jnp.unravel_index(action, self._combined))
        action = action.astype(self.env.action_spec.dtype)
        after, timestep = self.env.step(before, action)
        unlimited = self._endless.step(before, action)[1] if self.max_episode_steps else timestep
        terminated = unlimited.last() & (jnp.max(unlimited.discount) == 0)
        next_state, observation = self._shown(after, timestep, time + 1)
        reward, truncated = jnp.mean(timestep.reward), timestep.last() & ~terminated
        return Step(next_state, observation, reward, terminated, truncated, timestep.extras)

    def _shown(self, state: Tree, timestep: Any, time: Array) -> tuple[Tree, Tree]:
        parts = named_leaves(timestep.observation)
        mask = parts.pop(_MASK, None)
        return (state, mask, time), {name: jnp.asarray(part, jnp.float32) for name, part in parts.items()}


class Navix(Adapter):
    """`kwargs` go to `navix.make`, and `observation_fn` is the name of a function in `navix.observations`."""

    def __init__(self, id: str, **kwargs: Any) -> None:
        require_extra("`env.suite: navix`", "navix", "navix")
        import navix

        if isinstance(name := kwargs.get("observation_fn"), str):
            if not name.startswith(("symbolic", "categorical", "rgb")) or not hasattr(
                navix.observations, name
            ):
                hint = suggestion(name, dir(navix.observations))
                raise ConfigError(f"NAVIX has no observation function `{name}`.{hint}")
            kwargs["observation_fn"] = getattr(navix.observations, name)
        self.env = navix.make(id, **kwargs)
        self.max_episode_steps = self.env.max_steps
        seen = jax.eval_shape(self.env.reset, jax.random.PRNGKey(0)).observation
        is_rgb = self.env.observation_fn.__name__.startswith("rgb")
        self.observation_space = spaces.Box(0, 255, seen.shape, np.uint8) if is_rgb else _box(seen)
        self.action_space = spaces.Discrete(len(self.env.action_set))

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        timestep = self.env.reset(jax.random.key_data(key))
        return timestep, timestep.observation

    def full_step(self, key: Key, state: Tree, action: Array) -> Step:
        timestep = self.env.step(state, action)
        ends = timestep.is_termination(), timestep.is_truncation()
        return Step(timestep, timestep.observation, timestep.reward, *ends, timestep.info)
