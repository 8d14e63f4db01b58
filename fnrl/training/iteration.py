"""One run's iteration as pure steps: absorb an env step, choose the next action, learn.

Choosing comes before learning so that a host env can step while the update runs. An off-policy
action is therefore chosen by parameters that are one iteration old.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_2x32

from fnrl.agents.agent import Agent, act_with_info, ignore_rewards, update_counters
from fnrl.backend import gpu_loops
from fnrl.core.shards import per_shard, shard_axes
from fnrl.core.sums import Sum
from fnrl.core.trees import all_finite, one_at_a_time, select, widen, zero_where
from fnrl.core.types import Array, Hyper, Key, Transition, Tree, float_dtype
from fnrl.envs.base import Outcome
from fnrl.replay.data import Data
from fnrl.replay.store import Sample, Store
from fnrl.spaces.tasks import Task
from fnrl.training.faults import (
    ACTION_FAULT,
    MASK_FAULT,
    OBSERVATION_FAULT,
    REWARD_FAULT,
    UNFIT_FAULT,
    UPDATE_FAULT,
    noted,
    without_a_choice,
)
from fnrl.training.tally import InfoSum, MetricSums, add_info, add_step, no_sums
from fnrl.training.updates import Updater, Watch

INIT, ACT, SAMPLE, UPDATE, ENV, FIRST_RESET, REPORT = range(7)  # what random numbers are for
_Learning = tuple[Tree, Tree, Sum, Watch, Array]  # the agent, the store, the metrics' sums, and any fault


class RunState(NamedTuple):
    """All of one run. `action` answers `observation`, and has not been executed yet.

    Random numbers come from the `seed`, a purpose and a counter, so nothing else can shift them.
    `fault` is the iteration and the source of each shard's first fault; see faults.py.
    """

    agent: Tree
    replay: Tree
    env: Tree
    observation: Tree
    action: Tree
    carry: Tree
    episode: Sum
    tally: MetricSums
    seed: Array
    iteration: Array
    updates: Array
    fault: Array
    returns: Array | None = None  # each copy's running discounted return, if the agent scales its rewards
    # The carry and the previous reward from which an on-policy agent with memory chose `action`.
    before_action: Tree = None
    action_info: Tree = None  # what a user's `act` returned beside `action`, for its transition
    info_sums: dict[str, InfoSum] | None = None
    watch: Watch | None = None


def seed_words(seeds: Sequence[int]) -> np.ndarray:
    """Each seed as two 32-bit words."""
    return np.array([divmod(seed, 2**32) for seed in seeds], np.uint32)


def key_for(seed: Array, purpose: int, counter: Array | int = 0) -> Key:
    """`seed` is a row of `seed_words`. This is `fold_in`, with the purpose in its spare word."""
    words = threefry_2x32(seed, jnp.array([purpose, counter], jnp.uint32))
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def initial_agent(agent: Agent, seed: Array, numbers: Hyper) -> Tree:
    return one_at_a_time(lambda key, numbers: agent.init(key, **numbers))(key_for(seed, INIT), numbers)


@dataclass(frozen=True, eq=False)
class Iteration:
    task: Task
    agent: Agent
    store: Store
    copies: int
    numbers: Mapping[str, float]  # of any one run: only their names matter here
    shards: int = 1
    info_keys: Sequence[str] = ()
    data: Data | None = None  # its rows reach the functions below as their argument `data`
    summed_keys: Sequence[str] = ()  # of `log.info_sums`
    has_user_code: bool = False
    env_checks_masks: bool = False  # only it knows whose turn it is
    calls_python: bool = False  # an update does, for hindsight's rewards

    def start(self, seed: Array, numbers: Hyper, env: Tree, observation: Tree, random: bool) -> RunState:
        zero = jnp.zeros((), jnp.int32)
        columns = 2 + len(self.task.names or [0])
        state = RunState(
            agent=initial_agent(self.agent, seed, numbers),
            replay=self.store.init(),
            env=env,
            observation=observation,
            action=None,
            carry=self.agent.initial_carry(self.copies),
            episode=Sum.zeros(self.copies, columns),
            tally=no_sums(
                self.shards, columns, len(self.metric_names), len(self.info_keys), self.summed_keys
            ),
            seed=seed,
            iteration=zero,
            updates=zero,
            fault=jnp.zeros((*shard_axes(self.shards), 2), jnp.int32),
            returns=None if self.agent.observe_rewards is ignore_rewards else self._no_reward(),
            info_sums={
                key: InfoSum(Sum.zeros(self.copies), jnp.ones(self.copies, bool)) for key in self.summed_keys
            },
            watch=self.updater.first_watch(),
        )
        return self.choose(state, self._no_reward(), random)

    def step(
        self, state: RunState, outcome: Outcome, random: Array, count: Array, data: Tree = None
    ) -> RunState:
        """`interact` and then `learn`, for a driver that runs both in one program. It acts once."""
        if not self.on_policy:
            return self.learn(self.interact(state, outcome, random), count, data)
        state = self._run_updates(self.absorb(state, outcome), count, self.store.draw)
        return self.choose(state, _previous_reward(outcome), random)

    def interact(self, state: RunState, outcome: Outcome, random: Array) -> RunState:
        return self.choose(self.absorb(state, outcome), _previous_reward(outcome), random)

    def absorb(self, state: RunState, outcome: Outcome) -> RunState:
        if self.task.has_masks and not self.env_checks_masks:
            stuck = self._any(without_a_choice(self.task, state.observation, outcome.valid))
            state = _note_fault(state, MASK_FAULT + stuck.argmax(-1), stuck.any(-1))
        info = (outcome.kept_info or {}) | (state.action_info or {})
        row = Transition(
            state.observation,
            state.action,
            outcome.reward,
            outcome.next_observation,
            outcome.terminated,
            outcome.truncated,
            outcome.valid,
            {key: info[key] for key in self.store.example.info or ()} or None,
        )
        episode, tally = add_step(state.episode, state.tally, outcome)
        info_sums, tally = add_info(state.info_sums or {}, tally, outcome)
        ended = outcome.terminated | outcome.truncated | widen(outcome.over, outcome.reward)
        if state.returns is not None:
            valid = state.observation.present if self.task.names else outcome.valid
            agent, returns = self.agent.observe_rewards(
                state.agent, state.returns, outcome.reward, ended, valid=valid
            )
            state = state._replace(agent=agent, returns=returns)
        state = state._replace(
            agent=self.agent.observe(state.agent, state.observation),
            replay=self.store.add(state.replay, row),
            observation=outcome.observation,
            carry=self.agent.reset_carry(state.carry, ended),
            episode=episode,
            info_sums=info_sums,
            tally=tally,
            iteration=state.iteration + 1,
        )
        if outcome.unfit is not None:
            state = _note_fault(state, UNFIT_FAULT, self._any(outcome.unfit))
        state = self._watch(state, OBSERVATION_FAULT, (outcome.next_observation, outcome.observation))
        return self._watch(state, REWARD_FAULT, outcome.reward)

    def learn(self, state: RunState, count: Array, data: Tree = None) -> RunState:
        state = self._run_updates(state, count, partial(self._sample, data))
        if not self.on_policy:
            return state
        # The action opens the next rollout, which only the new parameters may collect.
        carry, reward = state.before_action or (state.carry, self._no_reward())
        return self.choose(state._replace(carry=carry), reward, False)

    def learn_offline(self, state: RunState, count: Array, random: Array, data: Tree) -> RunState:
        """Updates on the data alone, before the first env step. The new parameters then choose that step."""
        source = self.data
        assert source is not None
        state = self._run_updates(state, count, lambda replay, key: source.sample_alone(data, key))
        state = state._replace(carry=self.agent.initial_carry(self.copies))
        return self.choose(state, self._no_reward(), random)

    def choose(self, state: RunState, reward: Array, random: Array | bool) -> RunState:
        key = key_for(state.seed, ACT, state.iteration)
        if self.on_policy and jax.tree.leaves(state.carry):
            state = state._replace(before_action=(state.carry, reward))
        action, carry, info = act_with_info(
            self.agent, state.agent, state.observation, state.carry, key, reward=reward, random=random
        )
        state = state._replace(action_info=info)
        # A user's own agent may leave the bounds, but replay has to hold what the env executed.
        return self._watch(
            state._replace(action=self.task.clip_action(action), carry=carry), ACTION_FAULT, action
        )

    def restart(self, state: RunState, lost: Array, observation: Tree, *, random: Array) -> RunState:
        """Start new episodes in the `lost` copies, and leave the others as they are."""
        everyone = jnp.ones((self.copies, *self.task.reward_shape), bool)
        fresh = state._replace(observation=observation, carry=self.agent.reset_carry(state.carry, everyone))
        fresh = self.choose(fresh, self._no_reward(), random)
        changes = {
            name: getattr(fresh, name)
            for name in ("observation", "action", "carry", "before_action", "action_info")
        }
        return state._replace(
            replay=self.store.end_episodes(state.replay, lost),
            episode=zero_where(state.episode, lost),
            info_sums={
                key: InfoSum(zero_where(sums.so_far, lost), sums.is_whole | lost)
                for key, sums in (state.info_sums or {}).items()
            },
            **select(lost, changes, {name: getattr(state, name) for name in changes}),
        )

    @property
    def on_policy(self) -> bool:
        return self.store.on_policy

    @cached_property
    def agent_shapes(self) -> Tree:
        return jax.eval_shape(self.agent.init, self._key_shape, **self.numbers)

    @cached_property
    def sample_shapes(self) -> Sample:
        data = None if self.data is None else self.data.state
        return jax.eval_shape(
            lambda data, key: self._sample(data, self.store.init(), key), data, self._key_shape
        )

    @cached_property
    def updater(self) -> Updater:
        return Updater(self.agent, self.agent_shapes, self.sample_shapes)

    @property
    def metric_names(self) -> list[str]:
        return self.updater.metric_names

    def look(self, state: RunState, data: Tree, number: Array, count: int, window: int | None) -> Transition:
        """Draws uniformly for a report, from `data` if that is given. It has no effect on training."""
        key = jax.random.fold_in(key_for(state.seed, REPORT, state.iteration), number)
        if data is not None and self.data is not None:
            return self.data.store.look(data, key, count, window)
        return self.store.look(state.replay, key, count, window, state.iteration)

    def counters(self, state: RunState) -> list[Array]:
        """Those of `state`'s arrays that are equal in every run."""
        of_agent = update_counters(state.agent) if self._runs_count_alike else []
        return [
            state.updates,
            state.iteration,
            state.tally.updates,
            state.replay.cursor,
            state.replay.size,
            *of_agent,
        ]

    @cached_property
    def _runs_count_alike(self) -> bool:
        return not self.has_user_code or self.updater.counts_alike()

    def _any(self, flags: Array) -> Array:
        return per_shard(lambda own: own.any(0), flags, self.shards)

    def _watch(self, state: RunState, source: int, values: Tree) -> RunState:
        return _note_fault(state, source, ~per_shard(all_finite, values, self.shards))

    def _sample(self, data: Tree, replay: Tree, key: Key) -> Sample:
        if self.data is None:
            return self.store.draw(replay, key)
        if self.data.fills_batches:
            return self.data.sample_alone(data, key)
        own_key, data_key = jax.random.split(key)
        return self.data.mix_into(self.store.draw(replay, own_key), data, data_key)

    def _run_updates(self, state: RunState, count: Array, draw: Callable[[Tree, Key], Sample]) -> RunState:
        # A store that takes no feedback stays out of the loop's carry, where XLA could copy it.
        listens = self.sample_shapes.weight is not None or self.sample_shapes.memory is not None

        def update(number: Array, learning: _Learning) -> _Learning:
            agent, replay, sums, watch, fault = learning
            sample = draw(replay if listens else state.replay, key_for(state.seed, SAMPLE, number))
            agent, metrics, result = self.updater.update(agent, sample, key_for(state.seed, UPDATE, number))
            if sample.weight is not None:
                own_rows = len(sample.weight) - (self.data.rows_per_batch if self.data else 0)
                replay = self.store.feedback(replay, sample.index, result[:own_rows])
            elif sample.memory is not None:
                replay = self.store.feedback(replay, None, result)
            values = jnp.array([metrics[name] for name in self.metric_names], float_dtype())
            watch = self.updater.watching(watch, agent, values)
            fault = noted(fault, state.iteration, UPDATE_FAULT, watch.broken.any())
            return agent, replay, sums.add(values), watch, fault

        learning = (
            state.agent,
            state.replay if listens else None,
            state.tally.metrics,
            cast(Watch, state.watch),
            state.fault,
        )
        agent, replay, sums, watch, fault = gpu_loops.fori_loop(
            state.updates, state.updates + count, update, learning, is_sharded=self.shards > 1
        )
        return state._replace(
            agent=agent,
            replay=replay if listens else state.replay,
            tally=state.tally._replace(metrics=sums, updates=state.tally.updates + count),
            updates=state.updates + count,
            watch=watch,
            fault=fault,
        )

    @cached_property
    def _key_shape(self) -> jax.ShapeDtypeStruct:
        return jax.eval_shape(lambda: key_for(jnp.zeros(2, jnp.uint32), INIT))

    def _no_reward(self) -> Array:
        return jnp.zeros((self.copies, *self.task.reward_shape), float_dtype())


def _previous_reward(outcome: Outcome) -> Array:
    """What a memory reads beside the next observation: nothing at the start of an episode."""
    return jnp.where(outcome.terminated | outcome.truncated, 0, outcome.reward)


def _note_fault(state: RunState, source: Array | int, happened: Array) -> RunState:
    return state._replace(fault=noted(state.fault, state.iteration, source, happened))
