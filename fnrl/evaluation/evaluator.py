"""Plays a policy deterministically, on seeds that training never uses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.agent import Agent
from fnrl.backend.compiling import jit
from fnrl.core.sums import Sum
from fnrl.core.trees import all_finite, take
from fnrl.core.types import Array, Tree, float_dtype
from fnrl.envs.base import EVALUATION, Copies, episode_seed, global_generators_kept
from fnrl.envs.info import MISSING, info_names, to_sum
from fnrl.envs.jax.adapter import PackedJaxEnv, episode_key
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import sides_of
from fnrl.spaces.tasks import Task
from fnrl.training.faults import ACTION_FAULT, OBSERVATION_FAULT, REWARD_FAULT, UNFIT_FAULT, describe_fault

_MOST_EPISODES = 10**6


def check_episodes(episodes: int) -> None:
    if episodes > _MOST_EPISODES:
        raise ConfigError(f"`eval.episodes` should be at most {_MOST_EPISODES:,}, but is {episodes:,}")


class Episode(NamedTuple):
    """One game so far. `fault` is its first, as `describe_fault` reads it, or 0."""

    total: Tree
    length: Tree
    over: Tree
    info: Tree
    diverged: Tree
    fault: Tree
    info_sums: dict[str, Tree]


class Score(NamedTuple):
    """Each field of `episodes` has a leading axis of episodes, and `total` then one of agents."""

    episodes: Episode
    task: Task
    info_keys: Sequence[str]
    reports_success: bool = False  # whether other episodes than these have shown that the env does
    side: np.ndarray | slice = slice(None)  # the agents whose return counts

    @property
    def names(self) -> tuple[str, ...]:
        return self.task.names

    @property
    def has_opposed_sides(self) -> bool:
        """Whether the mean over agents hides one side's gain behind another's loss."""
        sides = list(self.by_side.values())
        size = np.abs(self.returns).max()
        is_zero_sum = len(self.names) > 1 and size > 0 and np.abs(self.returns.sum(1)).max() < 1e-5 * size
        return bool(is_zero_sum or (sides and not np.allclose(sides, sides[0])))

    @property
    def returns(self) -> np.ndarray:
        return self.episodes.total

    @property
    def mean(self) -> float:
        return float(self.returns[:, self.side].mean())

    @property
    def capped(self) -> int:
        """How many episodes had to be stopped."""
        return int((~self.episodes.over & (self.episodes.fault == 0)).sum())

    @property
    def error(self) -> str | None:
        """Why this is no score at all."""
        faults = self.episodes.fault[self.episodes.fault != 0]
        if len(faults):
            return f"{describe_fault(faults[0], self.task)} in evaluation"
        return None if np.isfinite(self.mean) else "NaN or infinity in the return in evaluation"

    @property
    def by_agent(self) -> dict[str, float]:
        return {str(name): float(mean) for name, mean in zip(self.names, self.returns.mean(0), strict=False)}

    @property
    def by_side(self) -> dict[str, float]:
        return {
            side: float(self.returns[:, members].mean()) for side, members in sides_of(self.names).items()
        }

    @property
    def info(self) -> dict[str, float]:
        """The means of `success` and of each `info/<key>`, over the episodes that reported them.

        If the env is known to report success, an episode that did not, or that had to be stopped, has failed.
        """
        entries = self.episodes.info.astype(float)
        entries[~self.episodes.over[:, None] | ~np.isfinite(entries)] = np.nan
        if self.reports_success or not np.isnan(entries[:, 0]).all():
            entries[:, 0] = np.nan_to_num(entries[:, 0])
        columns = zip(info_names(self.info_keys), entries.T, strict=True)
        means = {name: float(np.nanmean(column)) for name, column in columns if not np.isnan(column).all()}
        return means | {
            f"info_sum/{key}": float(sums.mean()) for key, sums in self.episodes.info_sums.items()
        }

    @property
    def metrics(self) -> dict[str, float]:
        """As metrics.jsonl has them."""
        row = {"eval_return": self.mean, "eval_length": float(self.episodes.length.mean())}
        row |= {f"eval_return/{name}": mean for name, mean in (self.by_agent | self.by_side).items()}
        row |= {f"eval_{name}": mean for name, mean in self.info.items()}
        if diverged := int(self.episodes.diverged.sum()):
            row["eval_diverged"] = diverged
        return row


def metric_names(task: Task, info_keys: Sequence[str], summed: Sequence[str] = ()) -> list[str]:
    """The evaluation metrics that a run may log."""
    of_agents = [f"return/{name}" for name in (*task.names, *sides_of(task.names))]
    return [
        f"eval_{name}"
        for name in (
            "return",
            "length",
            *of_agents,
            *info_names(info_keys),
            *(f"info_sum/{key}" for key in summed),
        )
    ]


def _stop_where_not_finite(values: Tree, fault: int, episodes: Episode, playing: np.ndarray) -> None:
    for leaf in jax.tree.leaves(values):
        finite = np.isfinite(leaf)
        if not finite.all():
            faulty = playing & ~finite.reshape(len(playing), -1).all(1)
            episodes.fault[faulty] = fault
            playing[faulty] = False
            leaf[~finite] = 0  # a vector env steps the copies that have stopped too


class Evaluator:
    """Every episode has a seed of its own and is played to its end, so short ones are not favoured."""

    def __init__(
        self,
        agent: Agent,
        max_steps: int,
        info_keys: Sequence[str] = (),
        each_step: Callable[[], None] = lambda: None,
        summed: Sequence[str] = (),
        deterministic: bool = False,
    ) -> None:
        self._summed = summed
        self._agent = agent
        self._max_steps = max_steps
        self._info_keys = info_keys
        self._each_step = each_step
        self._act = jit(self._choose, deterministic)
        self._reset_carry = jax.jit(agent.reset_carry)
        self._first_carry = jax.jit(agent.initial_carry, static_argnums=0)
        self._play_all = jit(jax.vmap(self._play_in_jax, (None, None, 0)), deterministic, static_argnums=0)

    def score(
        self,
        env: PackedJaxEnv | Copies,
        params: Tree,
        seed: int,
        episodes: int,
        purpose: int = EVALUATION,
        stream: int = 0,
    ) -> Score:
        seeds = [episode_seed(seed, purpose, int(stream), episode) for episode in range(episodes)]
        if isinstance(env, PackedJaxEnv):
            played = jax.device_get(self._play_all(env, params, np.array(seeds, np.uint32)))
        else:
            params = jax.device_put(params)
            with global_generators_kept():
                starts = range(0, episodes, env.count)
                rounds = [self._play_on_host(env, params, seeds[i : i + env.count]) for i in starts]
            played = jax.tree.map(lambda *values: np.concatenate(values), *rounds)
        returns = played.total.reshape(episodes, -1).astype(float)
        return Score(played._replace(total=returns), env.task, self._info_keys)

    def _choose(self, params: Tree, observation: Tree, carry: Tree, reward: Array) -> tuple[Tree, Tree]:
        with jax.default_matmul_precision("highest"):  # as a loaded policy acts
            return self._agent.act(params, observation, carry, None, reward=reward)

    def _unplayed(self, task: Task) -> Episode:
        info = np.full(1 + len(self._info_keys), MISSING)
        return Episode(
            np.zeros(task.reward_shape), 0, False, info, False, 0, dict.fromkeys(self._summed, 0.0)
        )

    def _play_on_host(self, env: Copies, params: Tree, seeds: Sequence[int]) -> Episode:
        """One episode for each seed, side by side. A copy whose episode is over waits for the others."""
        episodes = jax.tree.map(lambda field: np.stack([field] * env.count), self._unplayed(env.task))
        playing = np.arange(env.count) < len(seeds)
        observation = env.reset_all(seeds)
        carry = self._first_carry(env.count)
        reward = np.zeros(episodes.total.shape, float_dtype())
        for _ in range(self._max_steps):
            self._each_step()
            _stop_where_not_finite(observation, OBSERVATION_FAULT, episodes, playing)
            action, carry = self._act(params, observation, carry, reward)
            action = jax.tree.map(np.array, action)
            _stop_where_not_finite(action, ACTION_FAULT, episodes, playing)
            outcome = env.step_all(action, playing)
            _stop_where_not_finite(outcome.reward, REWARD_FAULT, episodes, playing)
            episodes.total[playing] += outcome.scored_reward[playing]
            stepped = playing if outcome.valid is None else playing & outcome.valid
            episodes.length[stepped] += 1
            for key, sums in episodes.info_sums.items():
                sums[stepped] += to_sum(outcome.kept_info, key)[stepped]
            for copy in (playing & outcome.ends_score).nonzero()[0]:
                episodes.over[copy] = True
                episodes.info[copy] = outcome.info[copy]
                episodes.diverged[copy] = outcome.diverged[copy]
                playing[copy] = False
            if not playing.any():
                break
            observation = outcome.observation
            reward = outcome.reward.astype(reward.dtype)
            ended = outcome.terminated | outcome.truncated  # a life, or one agent's episode
            if ended[playing].any():
                carry, reward = self._reset_carry(carry, ended), np.where(ended, 0, reward)
        return take(episodes, slice(len(seeds)))

    def _play_in_jax(self, env: PackedJaxEnv, params: Tree, seed: Array) -> Episode:
        limit = min(self._max_steps, 2**31 - 1)

        def goes_on(loop: tuple[Episode, Tree]) -> Array:
            episode, _ = loop
            return ~episode.over & (episode.length < limit) & (episode.fault == 0)

        def step(loop: tuple[Episode, Tree]) -> tuple[Episode, Tree]:
            episode, (state, observation, carry, reward) = loop
            action, carry = self._choose(params, observation, carry, reward)
            length = episode.length + 1
            state, outcome = env.step(episode_key(seed, length), state, env.task.clip_action(action))
            broken = [~all_finite(value) for value in (observation, action, outcome.reward)]
            fault = jnp.select(broken, [OBSERVATION_FAULT, ACTION_FAULT, REWARD_FAULT], 0)
            fault = fault if outcome.unfit is None else jnp.where(outcome.unfit, UNFIT_FAULT, fault)
            total = episode.total.add(outcome.scored_reward)
            sums = {key: episode.info_sums[key].add(to_sum(outcome.kept_info, key)) for key in self._summed}
            episode = Episode(total, length, outcome.over, outcome.info, outcome.diverged, fault, sums)
            return episode, (state, outcome.observation, carry, outcome.reward)

        state, observation = env.reset(episode_key(seed, 0))
        zero = jnp.zeros(env.task.reward_shape, float_dtype())
        unplayed = self._unplayed(env.task)
        first = unplayed._replace(
            total=Sum(zero, zero),
            info=unplayed.info.astype(float_dtype()),
            info_sums={key: Sum.zeros() for key in self._summed},
        )
        episode, _ = jax.lax.while_loop(
            goes_on, step, (first, (state, observation, self._agent.initial_carry(), zero))
        )
        return episode._replace(
            total=episode.total.total, info_sums={key: sums.total for key, sums in episode.info_sums.items()}
        )
