"""Envs written in JAX: the protocol, and the adapter that steps copies of one."""

from functools import cached_property
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from fnrl.core.trees import select
from fnrl.core.types import Key, Tree, float_dtype
from fnrl.envs.base import Outcome, bounded
from fnrl.errors import ConfigError
from fnrl.spaces.observations import Observations, map_parts
from fnrl.spaces.tasks import Solo, Task, Team, TeamObservation


class JaxEnv(Protocol):
    """One copy, as pure functions. For a team, spaces and values are dicts by agent name."""

    observation_space: Any
    action_space: Any

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        """Returns the state and the observation."""

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, Tree, Any, Any, Any]:
        """Returns the state, observation, reward, terminated and truncated. It never resets."""


def _cast(codec: Observations, observation: Tree) -> Tree:
    def cast(part: Any, example: Any, value: Any) -> Any:
        if jnp.size(value) != example.size:
            raise ConfigError(f"an observation of shape {jnp.shape(value)} does not fit the space {part}")
        return jnp.asarray(value, example.dtype).reshape(example.shape)

    return map_parts(cast, codec.space, codec.example, observation)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


class PackedJaxEnv:
    """A `JaxEnv` speaking in a task's packed arrays. A team's state holds who is still present."""

    task: Task

    def __init__(self, env: JaxEnv, action_bounds: tuple[float, float] | None, with_state: bool) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise ConfigError(f"a JAX env needs `{name}`, which {type(env).__name__} does not have")
        self.env: Any = env  # `state` and `render` are optional
        if isinstance(env.observation_space, dict):
            actions = {name: bounded(space, action_bounds) for name, space in env.action_space.items()}
            self.task = Team(
                env.observation_space, actions, getattr(env, "state_space", None) if with_state else None
            )
        else:
            self.task = Solo(env.observation_space, bounded(env.action_space, action_bounds))

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        inner, observation = self.env.reset(key)
        present = jnp.ones(self.task.reward_shape, bool)
        return {"inner": self._to_arrays(inner), "present": present}, self._pack(inner, observation, present)

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, Outcome]:
        """Never resets."""
        task, present = self.task, state["present"]
        action = task.unstack(action) if isinstance(task, Team) else action
        inner, observation, *results = self.env.step(key, self._from_arrays(state["inner"]), action)
        if isinstance(task, Team):
            results = [jnp.stack([jnp.reshape(each[name], ()) for name in task.names]) for each in results]
        reward, terminated, truncated = (
            jnp.where(present, jnp.reshape(x, task.reward_shape), 0) for x in results
        )
        reward, terminated, truncated = reward.astype(float_dtype()), terminated > 0, truncated > 0
        staying = present & ~terminated & ~truncated
        following, current = (
            self._pack(inner, observation, here) for here in (present & ~terminated, staying)
        )
        outcome = Outcome(following, reward, terminated, truncated, ~staying.any(), current)
        return {"inner": self._to_arrays(inner), "present": staying}, outcome

    def reset_copies(self, key: Key, count: int) -> tuple[Tree, Tree]:
        return jax.vmap(self.reset)(jax.random.split(key, count))

    def step_copies(self, key: Key, states: Tree, actions: Tree) -> tuple[Tree, Outcome]:
        """Steps every copy, and draws a new start for each whose episode is over."""
        count = len(states["present"])
        keys = jax.random.split(key, count + 1)
        states, outcome = jax.vmap(self.step)(keys[1:], states, actions)
        going = (states, outcome.observation)
        states, observation = jax.lax.cond(
            outcome.over.any(),
            lambda: select(outcome.over, self.reset_copies(keys[0], count), going),
            lambda: going,
        )
        return states, outcome._replace(observation=observation)

    def close(self) -> None:
        pass

    @cached_property
    def _state_types(self) -> Tree:
        return jax.eval_shape(lambda: self.env.reset(jax.random.key(0))[0])

    def _to_arrays(self, inner: Tree) -> Tree:
        """Plain arrays that a checkpoint can hold, in the same dtypes after `reset` and `step`."""

        def plain(leaf: Any, like: Any) -> Any:
            return jax.random.key_data(leaf) if _is_key(like) else jnp.array(leaf, like.dtype)

        return jax.tree.map(plain, inner, self._state_types)

    def _from_arrays(self, arrays: Tree) -> Tree:
        def typed(leaf: Any, like: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

        return jax.tree.map(typed, arrays, self._state_types)

    def _pack(self, inner: Tree, observation: Tree, present: Any) -> Tree:
        task = self.task
        if isinstance(task, Solo):
            return _cast(task.observations, observation)
        agents = task.stack(lambda group, name: _cast(group.observations, observation[name]), xp=jnp)
        state = None if task.state is None else _cast(task.state, self.env.state(inner))
        return TeamObservation(agents, present, state)


class SteppedJaxEnv:
    """One copy of a JAX env, stepped from Python like a host env. A seed gives evaluation's episode."""

    def __init__(self, packed: PackedJaxEnv) -> None:
        self.task, self.env = packed.task, packed.env
        self._reset, self._step = jax.jit(packed.reset), jax.jit(packed.step)

    def reset(self, seed: int) -> Tree:
        self._seed, self._steps = seed, 0
        self._state, observation = self._reset(episode_key(seed, 0))
        return jax.device_get(observation)

    def step(self, action: Tree) -> Outcome:
        self._steps += 1
        self._state, outcome = self._step(episode_key(self._seed, self._steps), self._state, action)
        return jax.device_get(outcome)

    def render(self) -> Any:
        return self.env.render(jax.device_get(self._state["inner"]))

    def close(self) -> None:
        pass


def episode_key(seed: Any, step: Any) -> Key:
    """Step 0 is the reset."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step)
