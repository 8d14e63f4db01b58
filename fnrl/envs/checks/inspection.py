"""The longer play of `fnrl check`, which describes the env."""

import jax
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Tree
from fnrl.envs.checks.playing import play
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.jax.stepped import SteppedJaxEnv
from fnrl.envs.make import Env
from fnrl.errors import ConfigError
from fnrl.spaces.observations import map_parts
from fnrl.spaces.tasks import Solo, Task

TRIAL_STEPS = 300


def _outside(space: spaces.Space, value: Tree) -> bool:
    """Like `not space.contains(value)`, but a dtype that merely differs is no fault: it is cast."""

    def contains(part: spaces.Space, entry: Tree) -> bool:
        return part.contains(np.asarray(entry).astype(part.dtype).reshape(part.shape or ()))

    return not jax.tree.all(map_parts(contains, space, value))


def inspect_env(env: Env, steps: int = TRIAL_STEPS) -> list[str]:
    """Warnings about what the env did. A mistake that would stop training raises `ConfigError`."""
    task = env.task
    stepped = env if isinstance(env, HostEnv) else SteppedJaxEnv(env)
    warnings: dict[str, str] = {}
    episodes = 0
    starts = stepped.reset(0), stepped.reset(0)
    if not jax.tree.all(jax.tree.map(lambda a, b: np.array_equal(a, b, equal_nan=True), *starts)):
        warnings["seed"] = "two resets with one seed differ, so runs will not repeat or resume exactly"
    for index, (observation, outcome, _) in enumerate(play(stepped, 0, steps)):
        if not isinstance(task, Solo):
            _check_finite("global state", (observation.state, outcome.next_observation.state), index + 1)
        _check_finite("observation", (observation, outcome.next_observation), index + 1)
        _check_finite("reward", outcome.reward, index + 1)
        for seen in (observation, outcome.next_observation):
            for space, value in _present_observations(task, seen):
                if "space" not in warnings and _outside(space, value):
                    warnings["space"] = f"at step {index + 1} an observation is outside its space {space}"
        episodes += bool(outcome.over)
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
