"""One run's iteration as pure steps: absorb an env step, choose the next action, learn.

Choosing comes before learning so that a host env can step while the update runs. An off-policy
action is therefore chosen by parameters that are one iteration old.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.base import Agent
from fnrl.core.trees import all_finite, select, widen, zero_where
from fnrl.core.types import Array, Hyper, Key, Metrics, Transition, Tree, float_dtype
from fnrl.envs.base import Outcome
from fnrl.replay.ring import ReplayBuffer, RingState
from fnrl.replay.rollout import Rollout
from fnrl.spaces.tasks import Task

INIT, ACT, SAMPLE, UPDATE, ENV, FIRST_RESET = range(6)
FAULTS = (None, "the env's observation", "the env's reward", "the update's losses or gradients", "the action")


class MetricSums(NamedTuple):
    """Sums since the last logged row. `episodes` holds their count, length, and each agent's return."""

    episodes: Array
    metrics: Array
    updates: Array


class RunState(NamedTuple):
    """All of one run. `action` answers `observation`, and has not been executed yet.

    Random numbers come from `keys[purpose]` and a counter, so nothing else can shift them.
    `fault` is the iteration and the index in `FAULTS` of the first value that was not finite.
    """

    agent: Any
    replay: RingState
    env: Tree
    observation: Tree
    action: Tree
    carry: Tree
    episode: Array
    tally: MetricSums
    keys: Array
    iteration: Array
    updates: Array
    fault: Array


def _wrap(data: Array) -> Key:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def purpose_keys(seed: Array) -> Array:
    """`seed` is two 32-bit words."""
    return jax.random.key_data(jax.random.split(_wrap(seed), FIRST_RESET + 1))


def key_for(keys: Array, purpose: int, counter: Array | None = None) -> Key:
    return _wrap(keys[purpose]) if counter is None else jax.random.fold_in(_wrap(keys[purpose]), counter)


@dataclass(frozen=True, eq=False)
class Iteration:
    task: Task
    agent: Agent
    buffer: ReplayBuffer | Rollout
    copies: int
    batch_size: int
    numbers: Mapping[str, float]  # of any one run: only their names matter here
    shards: int = 1

    def start(self, keys: Array, numbers: Hyper, env: Tree, observation: Tree, random: bool) -> RunState:
        agent, zero = self.agent.init(key_for(keys, INIT), **numbers), jnp.zeros((), jnp.int32)
        episode = jnp.zeros((self.copies, 2 + len(self.task.names or [0])), float_dtype())
        tally = MetricSums(episode[0], jnp.zeros(len(self.metric_names), float_dtype()), zero)
        carry, fault = self.agent.initial_carry(self.copies), jnp.zeros(2, jnp.int32)
        state = RunState(
            agent, self.buffer.init(), env, observation, None, carry, episode, tally, keys, zero, zero, fault
        )
        return self.choose(state, self._no_reward(), random)

    def interact(self, state: RunState, outcome: Outcome, random: Array) -> RunState:
        ended = outcome.terminated | outcome.truncated
        return self.choose(self.absorb(state, outcome), jnp.where(ended, 0, outcome.reward), random)

    def absorb(self, state: RunState, outcome: Outcome) -> RunState:
        row = Transition(
            state.observation,
            state.action,
            outcome.reward,
            outcome.next_observation,
            outcome.terminated,
            outcome.truncated,
        )
        ones = jnp.ones((self.copies, 1), state.episode.dtype)
        episode = state.episode + jnp.concatenate(
            [0 * ones, ones, outcome.reward.reshape(self.copies, -1)], 1
        )
        finished = jnp.where(outcome.over[:, None], episode.at[:, 0].set(1), 0).sum(0)
        ended = outcome.terminated | outcome.truncated | widen(outcome.over, outcome.reward)
        state = state._replace(
            agent=self.agent.observe(state.agent, state.observation),
            replay=self.buffer.add(state.replay, row),
            observation=outcome.observation,
            carry=self.agent.reset_carry(state.carry, ended),
            episode=zero_where(episode, outcome.over),
            tally=state.tally._replace(episodes=state.tally.episodes + finished),
            iteration=state.iteration + 1,
        )
        state = _watch(state, 1, (outcome.next_observation, outcome.observation))
        return _watch(state, 2, outcome.reward)

    def learn(self, state: RunState, count: Array) -> RunState:
        def update(number: Array, learning: tuple[Any, Array]) -> tuple[Any, Array]:
            agent, sums = learning
            batch = self._sample(state.replay, key_for(state.keys, SAMPLE, number))
            agent, metrics = self._update(agent, batch, key_for(state.keys, UPDATE, number))
            return agent, sums + jnp.array([metrics[name] for name in self.metric_names], sums.dtype)

        learning = (state.agent, state.tally.metrics)
        agent, sums = jax.lax.fori_loop(state.updates, state.updates + count, update, learning)
        tally = state.tally._replace(metrics=sums, updates=state.tally.updates + count)
        state = _watch(state._replace(agent=agent, tally=tally, updates=state.updates + count), 3, sums)
        # The action opens the next rollout, which only the new parameters may collect.
        return self.choose(state, self._no_reward(), False) if self.on_policy else state

    def choose(self, state: RunState, reward: Array, random: Array | bool) -> RunState:
        key = key_for(state.keys, ACT, state.iteration)
        action, carry = self.agent.act(
            state.agent, state.observation, state.carry, key, reward=reward, random=random
        )
        return _watch(state._replace(action=action, carry=carry), 4, action)

    def restart(self, state: RunState, lost: Array, observation: Tree, *, random: Array) -> RunState:
        """Start new episodes in the `lost` copies, and leave the others as they are."""
        everyone = jnp.ones((self.copies, *self.task.reward_shape), bool)
        fresh = state._replace(observation=observation, carry=self.agent.reset_carry(state.carry, everyone))
        fresh = self.choose(fresh, self._no_reward(), random)
        news = {name: getattr(fresh, name) for name in ("observation", "action", "carry")}
        return state._replace(
            replay=self.buffer.end_episodes(state.replay, lost),
            episode=zero_where(state.episode, lost),
            **select(lost, news, {name: getattr(state, name) for name in news}),
        )

    @property
    def on_policy(self) -> bool:
        return isinstance(self.buffer, Rollout)

    @cached_property
    def agent_shapes(self) -> Any:
        return jax.eval_shape(self.agent.init, self._key_shape, **self.numbers)

    @cached_property
    def metric_names(self) -> list[str]:
        batch = jax.eval_shape(lambda key: self._sample(self.buffer.init(), key), self._key_shape)
        return sorted(self._update.eval_shape(self.agent_shapes, batch, self._key_shape)[1])

    @cached_property
    def _update(self) -> Any:
        # Under `jit`, the trace that finds the metrics' names is the one that gets compiled.
        def update(state: Any, batch: Transition, key: Key) -> tuple[Any, Metrics]:
            return self.agent.update(state, batch, key)

        return jax.jit(update)

    @cached_property
    def _key_shape(self) -> Any:
        return jax.eval_shape(_wrap, jax.ShapeDtypeStruct((2,), jnp.uint32))

    def _sample(self, replay: RingState, key: Key) -> Transition:
        return self.buffer.sample(replay, key, self.batch_size, self.agent.window)

    def _no_reward(self) -> Array:
        return jnp.zeros((self.copies, *self.task.reward_shape), float_dtype())


def _watch(state: RunState, source: int, values: Tree) -> RunState:
    first = (state.fault[1] == 0) & ~all_finite(values)
    return state._replace(
        fault=jnp.where(first, jnp.stack([state.iteration, jnp.int32(source)]), state.fault)
    )
