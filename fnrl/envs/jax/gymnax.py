"""gymnax. Its `step` resets and drops the last observation, so this calls `step_env`."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from fnrl.core.types import Key, Tree
from fnrl.envs.jax.spaces import to_gymnasium
from fnrl.envs.jax.suite import Adapter, Step
from fnrl.errors import require_extra


def from_gymnax(id: str, **kwargs: object) -> "Gymnax":
    """`kwargs` set the env's parameters. Those that are not parameters go to its constructor."""
    require_extra("`env.suite: gymnax`", "gymnax", "gymnax")
    import gymnax

    names = {field.name for field in dataclasses.fields(gymnax.make(id)[1])}
    env, params = gymnax.make(id, **{k: v for k, v in kwargs.items() if k not in names})
    return Gymnax(env, params.replace(**{k: v for k, v in kwargs.items() if k in names}))


def adapted_if_gymnax(made: Any) -> Any:
    """A factory may return an env with gymnax's interface, alone or with its parameters."""
    env, *params = made if isinstance(made, tuple) and len(made) == 2 else (made,)
    if not (hasattr(env, "step_env") and callable(getattr(env, "observation_space", None))):
        return made
    return Gymnax(env, params[0] if params else getattr(env, "default_params", None))


class Gymnax(Adapter):
    def __init__(self, env: Any, params: Any) -> None:
        self.env = env
        self.params = params
        self.max_episode_steps = getattr(params, "max_steps_in_episode", None)
        self.observation_space = to_gymnasium(self.env.observation_space(self.params))
        self.action_space = to_gymnasium(self.env.action_space(self.params))

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        observation, state = self.env.reset_env(key, self.params)
        return (state, jnp.int32(0)), observation

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        before, time = state
        observation, after, reward, done, info = self.env.step_env(key, before, action, self.params)
        if self.max_episode_steps is None:
            return Step((after, time + 1), observation, reward, done, False, info)
        # `done` may include the time limit. What is left of it without a limit is termination.
        endless = self.params.replace(max_steps_in_episode=2**30)
        terminated = self.env.step_env(key, before, action, endless)[3]
        truncated = (time + 1 >= self.max_episode_steps) | jnp.greater(done, terminated)
        return Step((after, time + 1), observation, reward, terminated, truncated, info)
