"""Finds an env's goal functions, and holds them to what real steps paid."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from fnrl.core.types import Tree, float_dtype
from fnrl.envs.checks.playing import play
from fnrl.envs.goals import GoalFunction, GoalInfo, GoalJudge, in_jax, in_numpy
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.host.own_rewards import inner_copies
from fnrl.envs.info import MISSING, as_mapping, kept_entries, numeric_entries
from fnrl.envs.layers import layers_of
from fnrl.envs.make import Env
from fnrl.errors import ConfigError, describe
from fnrl.spaces.tasks import Solo

_STEPS = 40
_KEYS = ("achieved_goal", "desired_goal")


class _Steps(NamedTuple):
    achieved: np.ndarray
    goal_before: np.ndarray
    goal_after: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    infos: Sequence[object]


class _WatchedInfo(dict[Any, Any]):
    """Adds each key that is looked up to `read`."""

    def __init__(self, info: object, read: set[Any]) -> None:
        super().__init__(as_mapping(info))
        self._read = read

    def __getitem__(self, key: Any) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self._read.add(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)


def _goal_example(env: Env) -> np.ndarray:
    assert isinstance(env.task, Solo)
    space = env.task.observations.space
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    if missing := [f"`{key}`" for key in _KEYS if key not in parts]:
        raise ConfigError(
            f"`replay.hindsight` needs a Dict observation with goals, but {' and '.join(missing)} "
            f"{'are' if len(missing) > 1 else 'is'} missing from {space}"
        )
    achieved, desired = (parts[key].shape for key in _KEYS)
    if achieved is None or achieved != desired:
        raise ConfigError(
            "`replay.hindsight` needs `achieved_goal` and `desired_goal` to be arrays of one shape, "
            f"but they are {parts['achieved_goal']} and {parts['desired_goal']}"
        )
    return env.task.example_observation["desired_goal"]


def _method(env: Env, name: str) -> Callable[..., Tree] | None:
    """That of the outermost wrapper which has one, or the env's. A vector env's first copy stands for all."""
    layers = [
        *layers_of(env.env),
        *(layer for inner in inner_copies(env.env)[:1] for layer in layers_of(inner)),
    ]
    for layer in layers:
        if callable(method := getattr(layer, name, None)):
            return method
        if name == "compute_reward" and isinstance(
            layer, gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper
        ):
            raise ConfigError(
                f"the wrapper `{type(layer).__name__}` changes rewards, so `replay.hindsight` needs it to "
                "have a `compute_reward` too. To scale rewards, use `agent.reward_scale`."
            )
    return None


def _real_steps(env: Env) -> _Steps:
    rows = [
        (
            after["achieved_goal"],
            before["desired_goal"],
            after["desired_goal"],
            outcome.reward,
            outcome.terminated,
            info,
        )
        for before, outcome, info in play(env, 0, _STEPS)
        if (after := outcome.next_observation) and (outcome.valid is None or outcome.valid)
    ]
    *arrays, infos = zip(*rows, strict=True)
    return _Steps(*map(np.array, arrays), infos)  # type: ignore[call-arg, arg-type]


def _info_read_by(methods: Sequence[Callable[..., Tree]], steps: _Steps) -> GoalInfo:
    read: set[Any] = set()
    for method in methods:
        for achieved, goal, info in zip(steps.achieved, steps.goal_after, steps.infos, strict=True):
            for desired in (goal, achieved):
                watched = _WatchedInfo(info, read)
                try:
                    method(achieved, desired, watched)
                except Exception:  # it may take only batches. If it takes neither, the user hears why later
                    with contextlib.suppress(Exception):
                        method(achieved[None], desired[None], np.array([watched]))
    infos = [as_mapping(info) for info in steps.infos]
    given: Tree = {key: value for info in infos for key, value in info.items()}
    numeric = numeric_entries(given)
    constants = {key: given[key] for key in (read & given.keys()) - numeric.keys()}
    for key, value in constants.items():
        if not all(data_equivalence(info.get(key), value) for info in infos):
            raise ConfigError(
                f"the env's goal functions read `{key}` from `info`, and `replay.hindsight` can only store "
                "numbers and small arrays of them"
            )
    # A branch that these steps did not take may read another number.
    always_there = {
        key
        for key, example in numeric.items()
        if read and example.size == 1 and all(key in info for info in infos)
    }
    keys = sorted(key for key in (read | always_there) - constants.keys() if isinstance(key, str))
    kept = {key: np.full_like(numeric.get(key, 0), MISSING, float_dtype()) for key in keys}
    return GoalInfo(kept, {key: np.result_type(given[key]) for key in keys if key in given}, constants)


def _check_rewards(reward_of: GoalFunction, steps: _Steps, kept: Tree, infers_ends: bool) -> None:
    far_away = (steps.achieved + 100).astype(steps.achieved.dtype)
    goals = (steps.achieved, far_away, steps.goal_before, steps.goal_after)
    reached, *others = (np.asarray(reward_of(steps.achieved, goal, kept)) for goal in goals)
    if all(np.array_equal(reached, rewards) for rewards in others):
        raise ConfigError(
            "the env's `compute_reward` gives the same reward for a goal that was reached and for one "
            "that was missed. `replay.hindsight` needs it to work from its arguments."
        )
    agrees = np.isclose(others[1:], steps.reward, 1e-3, 1e-4).any(0)
    if agrees.mean() < 0.5:  # a crash may cost extra now and then
        step = int(np.argmin(agrees))
        raise ConfigError(
            f"a step of the env paid {steps.reward[step]:g}, but its `compute_reward` gives "
            f"{others[2][step]:g} for that step. `replay.hindsight` needs them to agree. Pass a cost that "
            "does not depend on the goal through `info`, and scale rewards with `agent.reward_scale`."
        )
    successes = steps.terminated[np.isclose(steps.reward, reached)]
    crashes = steps.terminated[~np.isclose(steps.reward, reached)]
    if (
        infers_ends
        and min(successes.sum(), (~successes).sum()) > 2
        and len(crashes) > 2
        and not crashes.any()
    ):
        raise ConfigError(
            "reaching the goal sometimes ends this env's episode, and sometimes does not. For "
            "`replay.hindsight`, give it a `compute_terminated`, or set `replay.success_reward`."
        )


def goal_judge(
    env: Env, success_reward: float | None, trial: bool = True, other: Env | None = None
) -> GoalJudge:
    """Plays `env`, unless there is no `trial`. The judge calls the methods of `other`, if that is given."""
    platforms = jax.config.values["jax_platforms"]
    if isinstance(env, HostEnv) and platforms and "cpu" not in platforms.split(","):
        raise ConfigError(
            "`replay.hindsight` calls the env's `compute_reward` through JAX's CPU backend. "
            f"Set `JAX_PLATFORMS={platforms},cpu`."
        )
    example = _goal_example(env)
    holder = other or env
    names = ["compute_reward", *["compute_terminated"] * (success_reward is None)]
    methods = {name: method for name in names if (method := _method(holder, name))}
    if "compute_reward" not in methods:
        whose = "vector env, or its copies," if isinstance(env.env, gymnasium.vector.VectorEnv) else "env"
        raise ConfigError(
            f"`replay.hindsight` needs the {whose} to have a method `compute_reward(achieved_goal, "
            "desired_goal, info)`, which it lacks"
        )
    goals = np.random.default_rng(0).uniform(0, 2, (7, *example.shape)).astype(example.dtype)
    steps = _real_steps(env) if trial else _Steps(goals, goals, goals[::-1], goals, goals, [{}] * len(goals))
    info = _info_read_by(list(methods.values()), steps) if trial else GoalInfo()
    kept = jax.tree.map(lambda *rows: np.stack(rows), *(kept_entries(own, info.kept) for own in steps.infos))
    half_reached = np.concatenate([steps.achieved[:3], steps.goal_after[3:]])
    functions = {}
    for name, method in methods.items():
        try:
            build = in_numpy if isinstance(env, HostEnv) else in_jax
            functions[name] = build(method, info, steps.achieved, half_reached, kept)
        except Exception as error:
            raise ConfigError(
                f"`replay.hindsight` cannot call the env's `{name}(achieved_goal, desired_goal, info)`: "
                f"{describe(error)}"
            ) from error
    reward_of, ends_at = functions["compute_reward"], functions.get("compute_terminated")
    if trial:
        _check_rewards(reward_of, steps, kept, ends_at is None and success_reward is None)
    return GoalJudge(reward_of, ends_at, success_reward, example.shape, info, isinstance(env, HostEnv))
