"""Envs written in JAX: the protocol, and the adapter that steps one."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from fnrl.core.trees import named_leaves, same_structure, select
from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.envs.base import Bounds, Outcome, bounded
from fnrl.envs.info import (
    MISSING,
    as_mapping,
    examples_in,
    is_number,
    kept_entries,
    team_info,
    trace_info,
)
from fnrl.envs.jax.suite import Step, step_of
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import check_ids
from fnrl.spaces.observations import Observations, map_parts, same_entries
from fnrl.spaces.tasks import Solo, Task, Team, TeamObservation

Precision = Callable[[], contextlib.AbstractContextManager[object]]


class JaxEnv(Protocol):
    """One copy, as pure functions. For a team, spaces and values are dicts by agent name.

    `state_space`, `state(state)` and `render(state)` are optional.
    """

    observation_space: Tree
    action_space: Tree

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        """Returns the state and the observation."""

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, ...]:
        """Returns the state, observation, reward, terminated, truncated and maybe info. It never resets."""


def optional(env: JaxEnv, method: str, state: Tree) -> Tree:
    return getattr(env, method)(state)


def cast_observation(codec: Observations, observation: Tree) -> Tree:
    def cast(part: spaces.Space, example: np.ndarray, value: Tree) -> Array:
        value = jnp.asarray(value)
        if not same_entries(value.shape, part, example.shape):
            raise ConfigError(f"an observation of shape {value.shape} does not fit the space {part}")
        return value.astype(example.dtype).reshape(example.shape)

    return map_parts(cast, codec.space, codec.example, observation)


def is_unfit(codec: Observations, observation: Tree) -> Array | None:
    """Whether `cast_observation` changes a value. `None` if the dtypes rule that out."""

    def changes(part: spaces.Space, example: np.ndarray, value: Tree) -> Array | None:
        value = jnp.asarray(value)
        if example.dtype.kind == "f" or np.can_cast(value.dtype, example.dtype):
            return None
        return (value.astype(example.dtype).astype(value.dtype) != value).any()

    return _any(map_parts(changes, codec.space, codec.example, observation))


def _any(flags: Tree) -> Array | None:
    return jnp.stack(jax.tree.leaves(flags)).any() if jax.tree.leaves(flags) else None


def _is_key(leaf: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _widened(first: Tree, second: Tree) -> Tree:
    """The types that hold a state both before and after a step. A position may start as the integer 0."""
    if not same_structure(first, second):
        raise ConfigError(
            f"the JAX env's state is {jax.tree.structure(first)} after `reset`, but "
            f"{jax.tree.structure(second)} after `step`. It has to keep its structure."
        )
    for (name, before), after in zip(named_leaves(first).items(), jax.tree.leaves(second), strict=True):
        if before.shape != after.shape:
            raise ConfigError(
                f"`{name or 'state'}` in the JAX env's state has shape {before.shape} after `reset`, but "
                f"{after.shape} after `step`. Give it the second from the start."
            )

    def wider(before: jax.ShapeDtypeStruct, after: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        dtype = before.dtype if _is_key(before) else jnp.promote_types(before.dtype, after.dtype)
        return jax.ShapeDtypeStruct(
            before.shape, jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
        )

    return jax.tree.map(wider, first, second)


class _Traced(NamedTuple):
    state_types: Tree
    report_keys: list[str]
    numeric_info: dict[str, np.ndarray]


class PackedJaxEnv:
    """A `JaxEnv` speaking in a task's packed arrays.

    A team's state holds who is still present. If its `info` is by agent, the state also holds `reports`,
    `[agents, keys]`: the numbers that each agent gave at its own end. It holds all of them, whether asked
    for or not, so that a run can resume with other `info_keys`.
    """

    task: Task
    time_limit: int | None = None

    def __init__(
        self, env: JaxEnv, action_bounds: Bounds | None, with_state: bool, info_keys: Sequence[str] = ()
    ) -> None:
        needed = ("observation_space", "action_space", "reset", "step")
        missing = [name for name in needed if not hasattr(env, name)]
        if missing:
            raise ConfigError(f"a JAX env needs `{missing[0]}`, which {type(env).__name__} does not have")
        if callable(env.observation_space):
            raise ConfigError(
                "a JAX env's `observation_space` and `action_space` should be spaces, or dicts of them, and "
                "not methods. An env with gymnax's interface needs `reset_env` and `step_env`."
            )
        self.env = env
        self.precision: Precision = contextlib.nullcontext  # of the env's own matrix products
        self.info_keys = tuple(info_keys)
        self.kept: Mapping[str, Tree] = {}  # examples of `Outcome.kept_info`
        if isinstance(env.observation_space, dict):
            actions = {name: bounded(space, action_bounds) for name, space in env.action_space.items()}
            self.task = Team(
                env.observation_space, actions, getattr(env, "state_space", None) if with_state else None
            )
            check_ids(self.task.names)
        else:
            self.task = Solo(env.observation_space, bounded(env.action_space, action_bounds))

    def keep(self, examples: Mapping[str, Tree]) -> None:
        self.kept = {**examples, **self.kept}

    def reset(self, key: Key) -> tuple[Tree, Tree]:
        with self.precision():
            inner, observation = self.env.reset(key)
        present = jnp.ones(self.task.reward_shape, bool)
        state = {"inner": self._to_arrays(inner), "present": present}
        if self._report_keys:
            state["reports"] = jnp.full((len(present), len(self._report_keys)), MISSING, float_dtype())
        return state, self._pack(inner, observation, present)

    def step(self, key: Key, state: Tree, action: Tree) -> tuple[Tree, Outcome]:
        """Never resets."""
        present = state["present"]
        step = self._step_env(key, self._from_arrays(state["inner"]), action)
        reward = self._column(step.reward, present).astype(float_dtype())
        terminated = self._column(step.terminated, present) > 0
        truncated = self._column(step.truncated, present) > 0
        staying = present & ~terminated & ~truncated
        next_state = {"inner": self._to_arrays(step.state), "present": staying}
        if self._report_keys:
            next_state["reports"] = select(present, self._reports(step.info), state["reports"])
        return next_state, Outcome(
            next_observation=self._pack(step.state, step.observation, present & ~terminated),
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            over=~staying.any(),
            observation=self._pack(step.state, step.observation, staying),
            info=self._info(step.info, next_state.get("reports")),
            diverged=jnp.asarray(step.diverged, bool),
            own_reward=None
            if step.own_reward is None
            else self._column(step.own_reward, present).astype(reward.dtype),
            kept_info=kept_entries(step.info, self.kept, jnp, self.task.names),
            unfit=_any([step.unfit, self._is_unfit(step.observation)]),
        )

    def close(self) -> None:
        pass

    def _step_env(self, key: Key, inner: Tree, action: Tree) -> Step:
        action = self.task.to_jax_env(action)
        with self.precision():
            return step_of(self.env, key, inner, action)

    def _column(self, values: Tree, present: Array) -> Array:
        """One number for each agent, and zero for the absent ones."""
        numbers = [values[name] for name in self.task.names] or [values]
        if shapes := [jnp.shape(number) for number in numbers if jnp.size(number) != 1]:
            raise ConfigError(
                f"a JAX env's reward and flags should each be one number, not shape {shapes[0]}"
            )
        column = jnp.stack([jnp.reshape(number, ()) for number in numbers])
        return jnp.where(present, column.reshape(self.task.reward_shape), 0)

    def _by_agent(self, info: object) -> list[Mapping[object, object]]:
        return [as_mapping(as_mapping(info).get(name)) for name in self.task.names]

    @cached_property
    def _report_keys(self) -> list[str]:
        """The keys under which some agent's `info` holds a number."""
        return self._traced.report_keys

    def _reports(self, info: object) -> Array:
        numbers = [{k: v for k, v in report.items() if is_number(v)} for report in self._by_agent(info)]
        return jnp.stack([trace_info(report, self._report_keys)[1:] for report in numbers])

    def _info(self, info: object, reports: Array | None) -> Array:
        agents = set(self.task.names)
        top_level = {key: value for key, value in as_mapping(info).items() if key not in agents}
        entries = trace_info(top_level, self.info_keys)
        if reports is None:
            return entries
        by_agent = []
        for row, given in zip(reports, self._by_agent(info), strict=True):
            kept = {key: value for key, value in zip(self._report_keys, row, strict=True) if key in given}
            by_agent.append(trace_info(kept, self.info_keys))
        return team_info(jnp.stack(by_agent), entries, jnp)

    @cached_property
    def _traced(self) -> _Traced:
        """Traces a reset and steps, until the state's dtypes hold what both give."""
        reports: set[str] = set()
        entries: dict[str, np.ndarray] = {}

        def step(inner: Tree, action: Tree) -> Tree:
            step = self._step_env(jax.random.key(0), inner, action)
            entries.update(examples_in(step.info, self.task.names))
            for report in self._by_agent(step.info):
                trace_info(report, self.info_keys)  # refuses what is not a number
                reports.update(name for name in report if isinstance(name, str) and is_number(report[name]))
            return step.state

        types = jax.eval_shape(lambda: self.env.reset(jax.random.key(0))[0])
        types = _widened(types, types)
        while True:
            wider = _widened(types, jax.eval_shape(step, types, self.task.example_action))
            if jax.tree.leaves(wider) == jax.tree.leaves(types):
                return _Traced(types, sorted(reports), entries)
            types = wider

    @property
    def numeric_info(self) -> dict[str, np.ndarray]:
        return self._traced.numeric_info

    @property
    def _state_types(self) -> Tree:
        return self._traced.state_types

    def _is_unfit(self, observation: Tree) -> Tree:
        if isinstance(self.task, Solo):
            return is_unfit(self.task.observations, observation)
        return [
            is_unfit(group.observations, observation[name])
            for group in self.task.groups
            for name in group.names
        ]

    def _to_arrays(self, inner: Tree) -> Tree:
        """Plain arrays that a checkpoint can hold, in the same dtypes after `reset` and `step`."""

        def plain(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
            return jax.random.key_data(leaf) if _is_key(like) else jnp.array(leaf, like.dtype)

        return jax.tree.map(plain, inner, self._state_types)

    def _from_arrays(self, arrays: Tree) -> Tree:
        def typed(leaf: Array, like: jax.ShapeDtypeStruct) -> Array:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

        return jax.tree.map(typed, arrays, self._state_types)

    def _pack(self, inner: Tree, observation: Tree, present: Array) -> Tree:
        task = self.task
        if isinstance(task, Solo):
            return cast_observation(task.observations, observation)
        agents = task.stack(
            lambda group, name: cast_observation(group.observations, observation[name]), xp=jnp
        )
        state = (
            None if task.state is None else cast_observation(task.state, optional(self.env, "state", inner))
        )
        return TeamObservation(agents, present, state)


def unfit_observation(task: Task) -> str:
    codecs = [group.observations for group in task.groups]
    dtypes = {str(part.dtype) for codec in codecs for part in codec.parts if np.dtype(part.dtype).kind != "f"}
    return f"the env's observation has values that its space's {' or '.join(sorted(dtypes))} cannot hold"


def episode_key(seed: ArrayLike, step: ArrayLike) -> Key:
    """Step 0 is the reset."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step)
