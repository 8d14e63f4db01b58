"""`env.score`, `env.action_repeat` and `env.frame_stack` for a JAX env."""

from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp

from fnrl.core.trees import same_structure, select
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.envs.info import as_mapping, is_number
from fnrl.envs.jax.adapter import JaxEnv, cast_observation, is_unfit
from fnrl.envs.jax.suite import Adapter, Step, step_of
from fnrl.envs.layers import layers_of
from fnrl.spaces.frames import first_stack, pushed, stacked_space
from fnrl.spaces.observations import Observations


class OwnRewards(Adapter):
    """Reports what the env beneath a user's wrappers paid, if they step it once for each of their steps.

    Wrappers that step it more often, or inside a loop, decide themselves which of those rewards count.
    """

    def __init__(self, env: JaxEnv, beneath: Any) -> None:
        self.env = env
        self._beneath = beneath

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    @classmethod
    def if_wrapped(cls, env: Any) -> Any:
        layers = [layer for layer in layers_of(env) if hasattr(layer, "step") and hasattr(layer, "__dict__")]
        beneath = next(
            (layer for layer in layers if isinstance(layer, Adapter)), layers[-1] if layers else env
        )
        is_an_env = not callable(getattr(beneath, "observation_space", callable))  # and not gymnax's
        return cls(env, beneath) if beneath is not env and is_an_env else env

    def full_step(self, key: Key, state: Tree, action: Tree) -> Step:
        step_beneath = self._beneath.step
        level = jax.extend.core.get_opaque_trace_state()
        paid = []

        def noting(*arguments: Tree, **keywords: Tree) -> Tree:
            values = step_beneath(*arguments, **keywords)
            is_usable = jax.extend.core.get_opaque_trace_state() == level and len(values) in (5, 6)
            paid.append(jax.tree.map(lambda reward: reward, values[2]) if is_usable else None)
            return values

        attributes = vars(self._beneath)
        before = dict(attributes)
        attributes["step"] = noting
        try:
            step = step_of(self.env, key, state, action)
        finally:
            del attributes["step"]
            attributes.update({"step": before["step"]} if "step" in before else {})
        is_alike = len(paid) == 1 and same_structure(paid[0], step.reward)
        return step._replace(own_reward=paid[0]) if is_alike else step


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
            numbers = {key: value for key, value in as_mapping(step.info).items() if is_number(value)}
            # Sums of flags or of small integers would saturate or wrap around.
            reward, own = jax.tree.map(
                lambda x: jnp.asarray(x, float_dtype()), (step.reward, step.own_reward)
            )
            return step._replace(info=numbers, reward=reward, own_reward=own)

        first_key, *later_keys = jax.random.split(key, self._count)
        step = once(first_key, state)
        for later_key in later_keys:
            later = once(later_key, step.state)
            ended = jnp.logical_or(step.terminated, step.truncated).reshape(())
            own = jax.tree.map(jnp.add, step.own_reward, later.own_reward)
            step = select(ended, step, later._replace(reward=step.reward + later.reward, own_reward=own))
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
        unfit = is_unfit(self._frames, step.observation)
        return step._replace(state={"env": step.state, "stack": stack}, observation=stack, unfit=unfit)

    def render(self, state: Tree) -> object:
        return self.env.render(state["env"])  # type: ignore[attr-defined]
