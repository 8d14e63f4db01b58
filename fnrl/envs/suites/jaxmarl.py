"""JaxMARL. Its `step` resets and drops the last observation, so this calls `step_env`."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import jax.numpy as jnp

from fnrl.core.types import Key, Tree
from fnrl.envs.suites.spaces import to_gymnasium
from fnrl.errors import require_extra

_ENDLESS = 2**30


class JaxMARL:
    """An episode lasts at most `max_steps`. JaxMARL's own MPE episodes last one step more."""

    def __init__(self, id: str, **kwargs: Any) -> None:
        require_extra("`env.suite: jaxmarl`", "jaxmarl", "jaxmarl")
        # Importing it sets both streams to the process's own, which would undo a caller's redirection.
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            import jaxmarl

        self.env = jaxmarl.make(id, **kwargs)
        self.limit = getattr(self.env, "max_steps", _ENDLESS)
        self.endless = jaxmarl.make(id, **kwargs)
        getattr(self.endless, "_env", self.endless).max_steps = _ENDLESS  # SMAX's enemies wrap the env
        self.observation_space = {n: to_gymnasium(self.env.observation_space(n)) for n in self.env.agents}
        self.action_space = {n: to_gymnasium(self.env.action_space(n)) for n in self.env.agents}

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        observation, state = self.env.reset(key)
        return (state, jnp.int32(0)), observation

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Any, ...]:
        before, time = state
        observation, after, reward, *_ = self.env.step_env(key, before, action)
        # Its flags include the time limit. What is left of them without a limit is termination.
        done = self.endless.step_env(key, before, action)[3]
        terminated = {name: done[name] | done["__all__"] for name in self.env.agents}
        truncated = dict.fromkeys(self.env.agents, time + 1 >= self.limit)
        return (after, time + 1), observation, reward, terminated, truncated
