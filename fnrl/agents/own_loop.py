"""What the trainer does around an agent, done by the agent itself for a loop of the user's own."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from gymnasium import spaces
from jax.typing import ArrayLike

from fnrl.agents.agent import Agent
from fnrl.algorithms.common.state import FEEDS_OBSERVATIONS, FEEDS_REWARDS, REWARD_STATISTICS, AgentState
from fnrl.core.normalizer import Normalizer
from fnrl.core.types import Array, Key, Metrics, Transition, Tree, float_dtype
from fnrl.spaces.observations import map_parts
from fnrl.spaces.products import Actions
from fnrl.spaces.tasks import Solo, Task

_LONGEST_HORIZON = 1_000  # steps, for a gamma of 1


def with_whole_actions(task: Task, agent: Agent) -> Agent:
    """`act` gives the integers of a Box of integers, in its dtype."""

    def whole(actions: Actions, action: Tree) -> Tree:
        def cast(part: spaces.Space, value: Array) -> Array:
            is_rounded = isinstance(part, spaces.Box) and part.low.dtype.kind != "f"
            return value.astype(jax.dtypes.canonicalize_dtype(part.dtype)) if is_rounded else value

        return map_parts(cast, actions.space, actions.to_jax_env(action))

    def act(
        state: AgentState,
        observation: Tree,
        carry: Tree,
        key: Key | None = None,
        *,
        reward: Tree = None,
        random: ArrayLike = False,
    ) -> tuple[Tree, Tree]:
        action, carry = agent.act(state, observation, carry, key, reward=reward, random=random)
        if isinstance(task, Solo):
            return whole(task.actions, action), carry
        return tuple(whole(group.actions, own) for group, own in zip(task.groups, action, strict=True)), carry

    return replace(agent, act=act)


def _has_seen_nothing(normalizers: Tree) -> Array:
    found = jax.tree.leaves(normalizers, is_leaf=lambda node: isinstance(node, Normalizer))
    return ~jnp.array([own.seen[0].any() for own in found], bool).any()


def _flagged(state: AgentState, name: str, value: ArrayLike) -> AgentState:
    if name not in state.auxiliary:  # a policy's state
        return state
    return state.with_auxiliary({name: jnp.asarray(value, bool)})


def with_statistics_from_batches(agent: Agent, observations: bool, rewards: bool) -> Agent:
    """Until `observe` and `observe_rewards` are first called, `update` feeds their normalisers itself.

    Without statistics, observations would be clipped to ±10, and returns to a categorical critic's range.
    """
    flags = [FEEDS_OBSERVATIONS] * observations + [FEEDS_REWARDS] * rewards

    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        return agent.init(key, **numbers).with_auxiliary({name: jnp.zeros((), bool) for name in flags})

    def observe(state: AgentState, observation: Tree) -> AgentState:
        return _flagged(agent.observe(state, observation), FEEDS_OBSERVATIONS, False)

    def observe_rewards(
        state: AgentState, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
    ) -> tuple[AgentState, Tree]:
        state, returns = agent.observe_rewards(state, returns, reward, done, valid=valid)
        return _flagged(state, FEEDS_REWARDS, False), returns

    def with_rewards_of(state: AgentState, batch: Transition) -> AgentState:
        """A batch holds no returns, so each reward counts as if it had been paid for up to a horizon."""
        reward = jnp.asarray(batch.reward, float_dtype())
        horizon = 1 / jnp.maximum(1 - state.hyper["gamma"], 1 / _LONGEST_HORIZON)
        steps = jnp.linspace(0, horizon, reward.size, dtype=reward.dtype).reshape(reward.shape)
        return agent.observe_rewards(state, steps * reward, reward, batch.terminated)[0]

    def fed(state: AgentState, name: str, normalizers: Tree, feed: Tree) -> AgentState:
        feeds = state.auxiliary.get(name, False) | _has_seen_nothing(normalizers)

        def statistics(state: AgentState) -> tuple[Tree, Tree]:
            return state.normalizer, {
                key: entry for key, entry in state.auxiliary.items() if key == REWARD_STATISTICS
            }

        normalizer, of_rewards = jax.lax.cond(feeds, lambda: statistics(feed()), lambda: statistics(state))
        return _flagged(state._replace(normalizer=normalizer).with_auxiliary(of_rewards), name, feeds)

    def update(
        state: AgentState, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[AgentState, Metrics]:
        if observations:
            state = fed(
                state, FEEDS_OBSERVATIONS, state.normalizer, lambda: agent.observe(state, batch.observation)
            )
        if rewards:
            state = fed(
                state,
                FEEDS_REWARDS,
                state.auxiliary[REWARD_STATISTICS].returns,
                lambda: with_rewards_of(state, batch),
            )
        return agent.update(state, batch, key, **options)

    if not flags:
        return agent
    changed = replace(agent, init=init, update=update, observe=observe)
    return replace(changed, observe_rewards=observe_rewards) if rewards else changed
