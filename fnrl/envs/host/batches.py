"""Steps many copies of a host env into one `Outcome`, whose arrays have a leading axis of copies."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeGuard

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.envs.base import Outcome, SteppedEnv
from fnrl.envs.host.adapters import GymnasiumEnv, HostEnv
from fnrl.envs.host.calling import as_the_envs_fault

_NUMBERS = frozenset({float, int, np.float64, np.float32})
# Looking these up in NumPy at every copy's step would show in the rate.
_ARRAY = np.ndarray
_FALSE = np.False_


def blank_outcomes(example: Outcome, copies: int) -> Outcome:
    """Rewards are float64 here, so that an episode's return adds up as the env's own would."""
    reward = np.zeros(example.reward.shape)
    example = example._replace(reward=reward, own_reward=None if example.own_reward is None else reward)
    return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], copies, 0), example)


def write_rows(batch: Tree, rows: int | slice, values: Tree) -> None:
    for leaf, value in zip(jax.tree.leaves(batch), jax.tree.leaves(values), strict=True):
        leaf[rows] = value


def _show_one_array(envs: Sequence[HostEnv]) -> TypeGuard[Sequence[GymnasiumEnv]]:
    examples = (envs[0].task.example_observation, envs[0].task.example_action)
    is_plain = isinstance(envs[0], GymnasiumEnv) and not envs[0].kept
    return is_plain and all(isinstance(each, np.ndarray) for each in examples)


class SeparateCopies:
    """`Copies` made of envs that each play one episode."""

    def __init__(self, envs: Sequence[SteppedEnv]) -> None:
        self.task = envs[0].task
        self.count = len(envs)
        self._envs = envs
        self._outcomes = blank_outcomes(envs[0].example, self.count)
        self._seeds: Sequence[int] = ()

    def reset_all(self, seeds: Sequence[int]) -> Tree:
        self._seeds = seeds
        for copy, seed in enumerate(seeds):
            write_rows(self._outcomes.observation, copy, self._envs[copy].reset(seed))
        return self._outcomes.observation

    def step_all(self, actions: Tree, playing: np.ndarray) -> Outcome:
        for copy in playing.nonzero()[0].tolist():
            outcome = self._envs[copy].step(take(actions, copy))
            if outcome.over and not outcome.ends_score:
                observation, is_new_game = self._envs[copy].next_episode(self._seeds[copy])
                outcome = outcome._replace(observation=observation, game_over=is_new_game)
            write_rows(self._outcomes, copy, outcome)
        return self._outcomes


class BatchStepper:
    """Each `step` overwrites one batch of outcomes, which is `into` if that is given, and returns it."""

    def __init__(self, envs: Sequence[HostEnv], into: Outcome | None = None) -> None:
        self._envs = envs
        self._outcomes = into or blank_outcomes(envs[0].example, len(envs))
        self._plain_envs = envs if _show_one_array(envs) else None

    def step(self, actions: Tree) -> Outcome:
        """Never resets."""
        if self._plain_envs is not None:
            self._step_plain(self._plain_envs, actions)
        else:
            for index, env in enumerate(self._envs):
                write_rows(self._outcomes, index, env.step(take(actions, index)))
        return self._outcomes

    def _step_plain(self, envs: Sequence[GymnasiumEnv], actions: np.ndarray) -> None:
        """Most steps give an array that fits, a number and two false flags. Those need no other check."""
        outcomes = self._outcomes
        observations = outcomes.next_observation
        dtype = observations.dtype
        shape = observations.shape[1:]
        other_dtype = np.dtype(float) if dtype.kind == "f" else dtype
        is_tapped = outcomes.own_reward is not None
        for flags in (
            outcomes.terminated,
            outcomes.truncated,
            outcomes.over,
            *[outcomes.game_over] * is_tapped,
        ):
            flags.fill(False)
        rewards: list[Tree] = []
        for env, action, row in zip(envs, _each_action(envs[0], actions), self._rows, strict=True):
            try:
                result = env.env.step(action)
            except (Exception, SystemExit) as error:
                raise as_the_envs_fault(error) from error
            if type(result) is tuple and len(result) == 5:
                raw, reward, terminated, truncated, _ = result
                if (
                    (terminated is False or terminated is _FALSE)
                    and (truncated is False or truncated is _FALSE)
                    and type(reward) in _NUMBERS
                    and type(raw) is _ARRAY
                    and raw.shape == shape
                    and (raw.dtype is dtype or raw.dtype is other_dtype)
                ):
                    row[...] = raw
                    if is_tapped:
                        outcomes.own_reward[len(rewards)] = env.own_reward(float(reward))
                    rewards.append(reward)
                    continue
            outcome = env.outcome_of(result)
            write_rows(outcomes, len(rewards), outcome)
            rewards.append(outcome.reward)
        outcomes.reward[:] = rewards
        outcomes.observation[:] = observations

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        """A view of each copy's next observation."""
        return [self._outcomes.next_observation[index, ...] for index in range(len(self._envs))]


def _each_action(env: GymnasiumEnv, actions: np.ndarray) -> Iterable[Tree]:
    converted = env.task.actions.to_env(actions)
    if converted.ndim > 1 or env.task.actions.discrete:
        return converted
    return [converted[index, ...] for index in range(len(converted))]  # a Box of shape () takes an array
