"""Steps an env with random actions, to find its mistakes before anything compiles."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.jax.adapter import SteppedJaxEnv
from fnrl.envs.make import Env
from fnrl.envs.random_actions import random_action
from fnrl.errors import ConfigError, EnvError, describe
from fnrl.spaces.observations import map_parts
from fnrl.spaces.tasks import Solo, Task

TRIAL_STEPS = 300


@contextlib.contextmanager
def as_config_error() -> Iterator[None]:
    """An env that raises before training starts is a mistake in it, not a run that failed."""
    try:
        yield
    except EnvError as error:
        raise ConfigError(str(error)) from error


def try_one_step(env: Env) -> None:
    generator = np.random.default_rng(0)
    if isinstance(env, HostEnv):
        observation = env.reset(0)
        env.step(random_action(env.task, generator, observation))
        return
    action = random_action(env.task, generator)

    def once() -> Tree:
        key = jax.random.key(0)
        return env.step(key, env.reset(key)[0], jax.tree.map(jax.numpy.asarray, action))

    try:
        jax.eval_shape(once)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"the JAX env cannot be traced: {describe(error)}") from error


def _outside(space: spaces.Space, value: Tree) -> bool:
    """Like `not space.contains(value)`, but a dtype that merely differs is no fault: it is cast."""

    def contains(part: spaces.Space, entry: Tree) -> bool:
        return part.contains(np.asarray(entry).astype(part.dtype).reshape(part.shape or ()))

    return not jax.tree.all(map_parts(contains, space, value))


def inspect_env(env: Env, steps: int = TRIAL_STEPS) -> list[str]:
    """Warnings about what the env did. A mistake that would stop training raises `ConfigError`."""
    generator = np.random.default_rng(0)
    task = env.task
    stepped = env if isinstance(env, HostEnv) else SteppedJaxEnv(env)
    reset = stepped.reset
    warnings: dict[str, str] = {}
    start = reset(0)
    episodes = 0
    if not jax.tree.all(jax.tree.map(lambda a, b: np.array_equal(a, b, equal_nan=True), start, reset(0))):
        warnings["seed"] = "two resets with one seed differ, so runs will not repeat or resume exactly"
    observation = start
    for index in range(steps):
        outcome = stepped.step(random_action(task, generator, observation))
        _check_finite("observation", (observation, outcome.next_observation), index + 1)
        _check_finite("reward", outcome.reward, index + 1)
        for seen in (observation, outcome.next_observation):
            for space, value in _present_observations(task, seen):
                if "space" not in warnings and _outside(space, value):
                    warnings["space"] = f"at step {index + 1} an observation is outside its space {space}"
        episodes += bool(outcome.over)
        observation = reset(episodes) if outcome.over else outcome.observation
    if not episodes:
        warnings["end"] = f"no episode ended in {steps} random steps; evaluation stops at `eval.max_steps`"
    return list(warnings.values())


def _check_finite(name: str, value: Tree, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(value)):
        raise ConfigError(f"the env returned a NaN or infinite {name} at step {step}")


def _present_observations(task: Task, observation: Tree) -> list[tuple[spaces.Space, Tree]]:
    if isinstance(task, Solo):
        return [(task.observations.space, observation)]
    return [
        (group.observations.space, jax.tree.map(lambda leaf, i=index: leaf[i], stacked))
        for group, stacked in zip(task.groups, observation.agents, strict=True)
        for index in np.flatnonzero(observation.present[group.members])
    ]
