"""Plays a policy deterministically, on an env and seeds that training never uses."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.base import Agent
from fnrl.core.types import Array, Tree, float_dtype
from fnrl.envs.base import EVALUATION, episode_seed
from fnrl.envs.jax_env import PackedJaxEnv, SteppedJaxEnv, episode_key
from fnrl.envs.make import Env


class Score(NamedTuple):
    """`returns` is `[episodes, agents]`. `capped` counts the episodes that had to be stopped."""

    returns: np.ndarray
    lengths: np.ndarray
    capped: int
    names: tuple[str, ...]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def by_agent(self) -> dict[str, float]:
        return {str(name): float(own) for name, own in zip(self.names, self.returns.mean(0), strict=False)}


@contextlib.contextmanager
def _global_generators_kept() -> Iterator[None]:
    """An env that seeds or draws from them would otherwise change its training copies' episodes."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class Evaluator:
    """Every episode has a seed of its own and is played to its end, so short ones are not favoured."""

    def __init__(
        self,
        env: Env | SteppedJaxEnv,
        agent: Agent,
        max_steps: int,
        each_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.env, self.agent, self.max_steps, self.each_step = env, agent, max_steps, each_step
        self._act = jax.jit(self._choose)
        self._play_all = jax.jit(jax.vmap(self._play_in_jax, (None, 0)))

    def score(self, params: Tree, seed: int, episodes: int, purpose: int = EVALUATION) -> Score:
        seeds = [episode_seed(seed, purpose, 0, episode) for episode in range(episodes)]
        if not isinstance(self.env, PackedJaxEnv):
            params, carry = jax.device_put((params, jax.jit(self.agent.initial_carry)()))
            with _global_generators_kept():
                played = [self._play_on_host(self.env, params, carry, own) for own in seeds]
            returns, lengths, over = map(np.array, zip(*played, strict=True))
        else:
            returns, lengths, over = jax.device_get(self._play_all(params, np.array(seeds, np.uint32)))
        return Score(
            returns.reshape(episodes, -1).astype(float), lengths, int((~over).sum()), self.env.task.names
        )

    def _choose(self, params: Tree, observation: Tree, carry: Tree, reward: Array) -> tuple[Tree, Tree]:
        with jax.default_matmul_precision("highest"):  # as a loaded policy acts
            return self.agent.act(params, observation, carry, None, reward=reward)

    def _play_on_host(self, env: Any, params: Tree, carry: Tree, seed: int) -> tuple[Any, int, bool]:
        observation, total = env.reset(seed), np.zeros(env.task.reward_shape)
        reward = np.zeros(env.task.reward_shape, float_dtype())
        for step in range(self.max_steps):
            self.each_step()
            action, carry = self._act(params, observation, carry, reward)
            outcome = env.step(action)
            total += outcome.reward
            if outcome.over:
                return total, step + 1, True
            observation, reward = outcome.observation, np.asarray(outcome.reward, reward.dtype)
        return total, self.max_steps, False

    def _play_in_jax(self, params: Tree, seed: Array) -> tuple[Array, Array, Array]:
        env: Any = self.env

        def step(played: tuple[Any, ...]) -> tuple[Any, ...]:
            total, length, _, state, observation, carry, reward = played
            action, carry = self._choose(params, observation, carry, reward)
            state, outcome = env.step(episode_key(seed, length + 1), state, action)
            return (
                total + outcome.reward,
                length + 1,
                outcome.over,
                state,
                outcome.observation,
                carry,
                outcome.reward,
            )

        zero = jnp.zeros(env.task.reward_shape, float_dtype())
        start: Any = (
            zero,
            0,
            False,
            *env.reset(episode_key(seed, 0)),
            self.agent.initial_carry(),
            zero,
        )
        limit = min(self.max_steps, 2**31 - 1)
        return jax.lax.while_loop(lambda played: ~played[2] & (played[1] < limit), step, start)[:3]
