"""`env.action_repeat` and `env.frame_stack` for a JAX env."""

import jax
import jax.numpy as jnp

from fnrl.core.trees import select
from fnrl.core.types import Key, Tree
from fnrl.envs.info import as_mapping, is_number
from fnrl.envs.jax.adapter import JaxEnv, cast_observation
from fnrl.envs.jax.suite import Adapter, Step, step_of
from fnrl.spaces.frames import first_stack, pushed, stacked_space
from fnrl.spaces.observations import Observations


class ActionRepeat(Adapter):
    """Sums the rewards of `count` steps, or of fewer if the episode ends."""

    def __init__(self, env: JaxEnv, count: int) -> None:
        self.env = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._count = count

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        return self.env.reset(key)

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        def once(key: Key, state: Tree) -> Step:
            step = step_of(self.env, key, state, action)
            return step._replace(info={k: v for k, v in as_mapping(step.info).items() if is_number(v)})

        first_key, *later_keys = jax.random.split(key, self._count)
        step = once(first_key, state)
        for later_key in later_keys:
            later = once(later_key, step.state)
            ended = jnp.logical_or(step.terminated, step.truncated).reshape(())
            step = select(ended, step, later._replace(reward=step.reward + later.reward))
        return step

    def render(self, state: Tree) -> object:
        return self.env.render(state)  # type: ignore[attr-defined]


class FrameStack(Adapter):
    def __init__(self, env: JaxEnv, depth: int) -> None:
        self.env = env
        self.observation_space = stacked_space(env.observation_space, depth)
        self.action_space = env.action_space
        self._frames = Observations(env.observation_space)
        self._depth = depth

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        state, frame = self.env.reset(key)
        stack = first_stack(cast_observation(self._frames, frame), self._depth, jnp)
        return {"env": state, "stack": stack}, stack

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        step = step_of(self.env, key, state["env"], action)
        stack = pushed(state["stack"], cast_observation(self._frames, step.observation), jnp)
        return step._replace(state={"env": step.state, "stack": stack}, observation=stack)

    def render(self, state: Tree) -> object:
        return self.env.render(state["env"])  # type: ignore[attr-defined]
