"""JaxMARL. Its `step` resets and drops the last observation, so this calls `step_env`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Key, Tree
from fnrl.envs.info import as_mapping, is_number
from fnrl.envs.jax.spaces import to_gymnasium
from fnrl.envs.jax.suite import Adapter, Step
from fnrl.errors import ConfigError, require_extra

_ENDLESS = 2**30


def _smax_scenario(name: str) -> object:
    """JaxMARL takes a scenario only as an object, which a config cannot hold."""
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

    if name not in MAP_NAME_TO_SCENARIO:
        raise ConfigError(f"SMAX has no scenario `{name}`. It has {', '.join(MAP_NAME_TO_SCENARIO)}")
    return MAP_NAME_TO_SCENARIO[name]


class JaxMARL(Adapter):
    """Episodes are JaxMARL's own, except that MPE's last `max_steps`, as mpe2's do, and not one more."""

    def __init__(self, id: str, **kwargs: object) -> None:
        require_extra("`env.suite: jaxmarl`", "jaxmarl", "jaxmarl")
        # Importing it sets both streams to the process's own, which would undo a caller's redirection.
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            import jaxmarl

        if id.endswith("SMAX") and isinstance(name := kwargs.get("scenario"), str):
            kwargs["scenario"] = _smax_scenario(name)
        self.env = jaxmarl.make(id, **kwargs)
        self.is_brax = hasattr(self.env, "episode_length")
        if self.is_brax:
            # Brax's own reset would overwrite the last observation.
            self.endless = jaxmarl.make(id, **kwargs | {"episode_length": _ENDLESS, "auto_reset": False})
            self.max_episode_steps = -(-self.env.episode_length // self.env.action_repeat)
        else:
            self.endless = jaxmarl.make(id, **kwargs)
            getattr(self.endless, "_env", self.endless).max_steps = _ENDLESS  # SMAX's enemies wrap the env
            self.max_episode_steps = getattr(self.env, "max_steps", _ENDLESS)
        self.is_smax = id.endswith("SMAX")
        if self.is_smax:
            self.max_episode_steps += 1  # it tests the limit before it counts the step
        self.fights_the_env = id == "HeuristicEnemySMAX"
        self.is_overcooked = id == "overcooked"
        # The coin game ends only on time, at a limit that no attribute holds.
        self.only_times_out = id == "coin_game"
        # An agent's own flag does not end its rewards: SMAX pays dead units, and JaxNav may share rewards.
        self.agents_leave = getattr(self.env, "evaporating", False) and self.env.rew_lambda == 1
        self.observation_space = {n: to_gymnasium(self.env.observation_space(n)) for n in self.env.agents}
        self.action_space = {n: to_gymnasium(self.env.action_space(n)) for n in self.env.agents}

    @property
    def state_space(self) -> spaces.Box | None:
        """That of its `world_state`, if it has one."""
        if not hasattr(self.env, "get_world_state"):
            return None
        shape = jax.eval_shape(lambda key: self.state(self.reset(key)[0]), jax.random.key(0)).shape
        return spaces.Box(-np.inf, np.inf, shape)

    def state(self, state: Tree) -> Tree:
        return self.env.get_world_state(state[0])

    @property
    def action_masks(self) -> Callable[[Tree], Tree] | None:
        """Hanabi's and SMAX's. JaxNav has SMAX's method too, but gives two ones whatever its actions are."""
        if hasattr(self.env, "get_legal_moves"):
            return lambda state: self.env.get_legal_moves(state[0])
        if not self.is_smax:
            return None
        return lambda state: self.env.get_avail_actions(state[0])

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        observation, state = self.env.reset(key)
        return (state, jnp.int32(0)), self._as_declared(observation)

    def _as_declared(self, observation: Tree) -> Tree:
        """Overcooked's spaces have its grid's width and height the wrong way round."""
        if not self.is_overcooked:
            return observation
        return {
            name: observation[name].reshape(space.shape) for name, space in self.observation_space.items()
        }

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        before, time = state
        # Its flags include the time limit. What is left of them without a limit is termination.
        endless = self.endless.step_env(key, before, action)
        done = endless[3]
        limited = endless if self.is_brax else self.env.step_env(key, before, action)
        observation, after, reward, _, info = limited
        agents = self.env.agents
        if self.only_times_out:
            terminated = dict.fromkeys(agents, False)
            truncated = dict.fromkeys(agents, done["__all__"])
        else:
            terminated = {name: done["__all__"] | (self.agents_leave and done[name]) for name in agents}
            truncated = dict.fromkeys(agents, time + 1 >= self.max_episode_steps)
        means = {name: self._mean_over_agents(value) for name, value in as_mapping(info).items()}
        if self.fights_the_env:
            means["success"] = self._has_won(after)
        return Step((after, time + 1), self._as_declared(observation), reward, terminated, truncated, means)

    def _has_won(self, state: Tree) -> Array:
        """SMAX counts a battle in which both sides die as a draw."""
        allies, enemies = jnp.split(state.state.unit_alive, [self.env.num_allies])
        return allies.any() & ~enemies.any()

    def _mean_over_agents(self, value: object) -> object:
        """JaxMARL puts the agents inside an entry of `info`, as a dict or as an axis."""
        agents = self.env.agents
        if isinstance(value, dict) and all(is_number(value.get(name)) for name in agents):
            return jnp.stack([jnp.reshape(value[name], ()) for name in agents]).mean()
        if isinstance(value, jax.Array) and value.shape == (len(agents),):
            return value.mean()
        return value
