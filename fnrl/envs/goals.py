"""An env's own `compute_reward` and `compute_terminated`, as one function that an update can call."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.backend.callbacks import call_numpy
from fnrl.core.trees import take
from fnrl.core.types import Array, Tree, float_dtype
from fnrl.envs.host.calling import as_the_envs_fault

GoalFunction = Callable[[Tree, Tree, Tree], Tree]  # of `[N, ...]` achieved goals, desired goals and kept info


@dataclass(frozen=True)
class GoalInfo:
    """What those methods read of a step's `info`. `kept` has an example of each entry that is stored."""

    kept: Mapping[str, np.ndarray] = field(default_factory=dict)
    dtypes: Mapping[str, np.dtype] = field(default_factory=dict)
    constants: Mapping[object, object] = field(default_factory=dict)

    def rebuilt(self, kept: Tree, count: int) -> np.ndarray:
        """The dict of each of `count` steps."""
        infos = np.full(count, dict(self.constants))
        for index in range(count) if kept else ():
            given = {key: value for key, value in take(kept, index).items() if np.isfinite(value).all()}
            typed = {key: value.astype(self.dtypes.get(key, float)) for key, value in given.items()}
            infos[index] = {**self.constants, **typed}
        return infos


def in_numpy(method: Callable[..., Tree], info: GoalInfo, *examples: Tree) -> GoalFunction:
    """Gymnasium asks for functions that take batches, but many envs' give one answer for a whole batch."""

    def row_by_row(achieved: np.ndarray, desired: np.ndarray, kept: Tree) -> np.ndarray:
        rows = zip(achieved, desired, info.rebuilt(kept, len(achieved)), strict=True)
        return np.array([method(*row) for row in rows], float).reshape(len(achieved))

    def at_once(achieved: np.ndarray, desired: np.ndarray, kept: Tree) -> np.ndarray:
        answers = method(achieved, desired, info.rebuilt(kept, len(achieved)))
        return np.array(answers, float).reshape(len(achieved))

    try:
        batched = at_once(*examples)
    except Exception:
        row_by_row(*examples)  # if this fails too, the user hears why
        return row_by_row
    try:
        agrees = np.allclose(batched, row_by_row(*examples), equal_nan=True)
    except Exception:  # it takes only batches
        return at_once
    return at_once if agrees else row_by_row


def in_jax(method: Callable[..., Tree], info: GoalInfo, *examples: Tree) -> GoalFunction:
    def one(achieved: Array, desired: Array, kept: Tree) -> Array:
        return jnp.reshape(method(achieved, desired, kept or {}), ())

    jax.eval_shape(jax.vmap(one), *examples)
    return jax.vmap(one)


@dataclass(eq=False)
class GoalJudge:
    """hindsight.py's `JudgeGoals`. `error` is what the env's code last raised inside a compiled program."""

    reward_of: GoalFunction
    ends_at: GoalFunction | None
    success_reward: float | None
    goal_shape: tuple[int, ...]
    info: GoalInfo
    on_host: bool
    error: Exception | None = None

    def __call__(self, achieved: Array, desired: Array, kept: Tree) -> tuple[Array, Array | None, Array]:
        kept = {key: kept[key] for key in self.info.kept} or None
        leading = achieved.shape[: achieved.ndim - len(self.goal_shape)]
        if self.on_host:
            # Unlike an env's step, these can be a callback under `vmap`: their order does not matter.
            flags = jax.ShapeDtypeStruct(leading, bool)
            results = (jax.ShapeDtypeStruct(leading, float_dtype()), flags, flags)
            judge = functools.partial(self._judge_on_host, float_dtype())
            reward, ends, judged = call_numpy(judge, results, achieved, desired, kept)
        else:
            reward, ends = self._judge(jnp, float_dtype(), achieved, desired, kept)
            judged = jnp.ones(leading, bool)
        return reward, None if self.ends_at is None and self.success_reward is None else ends, judged

    def _judge(self, xp: Any, dtype: np.dtype, *arguments: Tree) -> tuple[Tree, Tree]:
        leading = arguments[0].shape[: arguments[0].ndim - len(self.goal_shape)]
        rows = jax.tree.map(lambda leaf: xp.asarray(leaf).reshape(-1, *leaf.shape[len(leading) :]), arguments)
        reward = self.reward_of(*rows)
        if self.ends_at is not None:
            ends = self.ends_at(*rows) > 0
        else:
            ends = reward >= (np.inf if self.success_reward is None else self.success_reward)
        return reward.astype(dtype).reshape(leading), ends.reshape(leading)

    def _judge_on_host(self, dtype: np.dtype, achieved: Tree, desired: Tree, kept: Tree) -> tuple[Tree, ...]:
        """An exception must not leave a callback: it would take the program's whole state with it."""
        nowhere = np.zeros(achieved.shape[: achieved.ndim - len(self.goal_shape)], bool)
        try:
            return *self._judge(np, dtype, achieved, desired, kept), ~nowhere
        except (Exception, SystemExit) as error:
            self.error = as_the_envs_fault(error)
            return nowhere.astype(dtype), nowhere, nowhere
