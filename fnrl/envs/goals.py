"""An env's own `compute_reward` and `compute_terminated`, as one function that an update can call."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from fnrl.core.types import Array, Tree, float_dtype
from fnrl.envs.checks.detection import changes_rewards
from fnrl.envs.host.adapters import HostEnv
from fnrl.envs.layers import layers_of
from fnrl.envs.make import Env
from fnrl.errors import ConfigError, describe
from fnrl.spaces.tasks import Solo

_KEYS = ("achieved_goal", "desired_goal")
GoalFunction = Callable[[Tree, Tree], Tree]  # of `[N, ...]` achieved and desired goals; it gives `[N]`


def _goal_shape(env: Env) -> tuple[int, ...]:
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
    return achieved


def _method(env: Env, name: str) -> Callable[..., Tree] | None:
    """That of the outermost wrapper which has one, or the env's."""
    for layer in layers_of(env.env):
        if callable(method := getattr(layer, name, None)):
            return method
        if name == "compute_reward" and changes_rewards(layer):
            raise ConfigError(
                f"the wrapper `{type(layer).__name__}` changes rewards, so `replay.hindsight` needs it to "
                "have a `compute_reward` too. To scale rewards, use `agent.reward_scale`."
            )
    return None


def _in_numpy(method: Callable[..., Tree], achieved: np.ndarray, desired: np.ndarray) -> GoalFunction:
    """Gymnasium asks for functions that take batches, but many envs' give one answer for a whole batch."""

    def row_by_row(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        answers = [method(*goals, {}) for goals in zip(achieved, desired, strict=True)]
        return np.array(answers, float).reshape(len(achieved))

    def at_once(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.array(method(achieved, desired, np.full(len(achieved), {})), float).reshape(len(achieved))

    try:
        batched = at_once(achieved, desired)
    except Exception:
        row_by_row(achieved, desired)  # if this fails too, the user hears why
        return row_by_row
    try:
        agrees = np.allclose(batched, row_by_row(achieved, desired), equal_nan=True)
    except Exception:  # it takes only batches
        return at_once
    return at_once if agrees else row_by_row


def _in_jax(method: Callable[..., Tree], achieved: np.ndarray, desired: np.ndarray) -> GoalFunction:
    function = jax.vmap(lambda achieved, desired: jnp.reshape(method(achieved, desired, {}), ()))
    jax.eval_shape(function, achieved, desired)
    return function


def _function(env: Env, name: str) -> GoalFunction | None:
    """The method, once it has been tried on goals that are reached and on goals that are not."""
    assert isinstance(env.task, Solo)
    if (method := _method(env, name)) is None:
        return None
    example = env.task.example_observation["desired_goal"]
    desired = np.random.default_rng(0).uniform(0, 2, (7, *example.shape)).astype(example.dtype)
    achieved = np.concatenate([desired[:3], desired[:2:-1]])
    try:
        return (_in_numpy if isinstance(env, HostEnv) else _in_jax)(method, achieved, desired)
    except Exception as error:
        raise ConfigError(
            f"`replay.hindsight` cannot call the env's `{name}(achieved_goal, desired_goal, info)`, "
            f"where `info` is empty: {describe(error)}"
        ) from error


def goal_judge(env: Env, success_reward: float | None) -> Callable[[Array, Array], tuple[Array, Array]]:
    """`(achieved, desired) -> (reward, terminated)`, for any leading axes, inside a compiled program."""
    shape = _goal_shape(env)
    reward_of = _function(env, "compute_reward")
    if reward_of is None:
        raise ConfigError(
            "`replay.hindsight` needs the env to have a method `compute_reward(achieved_goal, desired_goal, "
            "info)`, which it lacks"
        )
    ends_at = _function(env, "compute_terminated") if success_reward is None else None
    xp = np if isinstance(env, HostEnv) else jnp
    dtype = float_dtype()

    def judge(achieved: Tree, desired: Tree) -> tuple[Tree, Tree]:
        leading = achieved.shape[: achieved.ndim - len(shape)]
        goals = [xp.asarray(each).reshape(-1, *shape) for each in (achieved, desired)]
        reward = reward_of(*goals)
        if ends_at is not None:
            terminated = ends_at(*goals) > 0
        else:
            terminated = reward >= (np.inf if success_reward is None else success_reward)
        return reward.astype(dtype).reshape(leading), terminated.reshape(leading)

    def judge_on_host(achieved: Array, desired: Array) -> tuple[Array, Array]:
        # The functions are pure, so unlike an env's step they can be a callback under `vmap`.
        leading = achieved.shape[: achieved.ndim - len(shape)]
        results = (jax.ShapeDtypeStruct(leading, dtype), jax.ShapeDtypeStruct(leading, bool))
        return jax.pure_callback(judge, results, achieved, desired, vmap_method="broadcast_all")

    return judge_on_host if isinstance(env, HostEnv) else judge
