"""A user's own team, which speaks in dicts by agent name, as the trainer takes it. See by_name.py."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp

from fnrl.agents.agent import Agent, ignore_rewards
from fnrl.core.trees import take, zero_where
from fnrl.core.types import Array, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import AgentId
from fnrl.spaces.tasks import Team, TeamObservation


def _by_name(task: Team, columns: Array) -> dict[AgentId, Array]:
    return {name: columns[..., index] for index, name in enumerate(task.names)}


def _observations(task: Team, is_whole: bool, observation: TeamObservation) -> dict[AgentId, Tree]:
    """If it `is_whole`, it also says who is `present`, and holds any `state`."""
    batch_axes = (slice(None),) * (observation.present.ndim - 1)
    named: dict[AgentId, Tree] = {
        name: take(stacked, (*batch_axes, index))
        for group, stacked in zip(task.groups, observation.agents, strict=True)
        for index, name in enumerate(group.names)
    }
    others = {"present": _by_name(task, observation.present), "state": observation.state} if is_whole else {}
    return {key: value for key, value in others.items() if value is not None} | named


def batch_by_name(task: Team, batch: Transition, is_whole: bool = True) -> Transition:
    by_name, present = partial(_by_name, task), batch.observation.present
    return Transition(
        _observations(task, is_whole, batch.observation),
        task.unstack(batch.action),
        by_name(batch.reward),
        _observations(task, True, batch.next_observation),
        by_name(batch.terminated),
        by_name(batch.truncated),
        by_name(present if batch.valid is None else present & batch.valid[..., None]),
        batch.info,
    )


def packed(task: Team, agent: Agent, is_whole: bool = False) -> Agent:
    """Every agent is always in the dicts. An absent one shows zeros, and its action is not used."""
    by_name, observations = partial(_by_name, task), partial(_observations, task, is_whole)

    def columns(values: Tree) -> Array:
        return jnp.stack([values[name] for name in task.names], -1)

    def act(
        state: Tree,
        observation: Tree,
        carry: Tree,
        key: Key | None = None,
        *,
        reward: Tree = None,
        random: Tree = False,
    ) -> Tree:
        rewards = None if reward is None else by_name(reward)
        actions, *rest = agent.act(
            state, observations(observation), carry, key, reward=rewards, random=random
        )
        if missing := [name for name in task.names if name not in actions]:
            raise ConfigError(
                f"a team's `act` should return a dict with an action for each agent, but lacks {missing}"
            )
        return task.stack(lambda group, name: actions[name], observation.present.ndim - 1, jnp), *rest

    def update(
        state: Tree, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[Tree, Metrics]:
        return agent.update(state, batch_by_name(task, batch, is_whole), key, **options)

    def reset_carry(carry: Tree, done: Array) -> Tree:
        if agent.reset_carry is zero_where:  # the default, which knows of no agents
            return zero_where(carry, done.all(-1))
        return agent.reset_carry(carry, by_name(done))

    def observe_rewards(
        state: Tree, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
    ) -> tuple[Tree, Tree]:
        counted = None if valid is None else by_name(valid)
        state, next_returns = agent.observe_rewards(
            state, *map(by_name, (returns, reward, done)), valid=counted
        )
        return state, columns(next_returns)

    def q(state: Tree, observation: Tree, action: Tree, **options: Tree) -> Array:
        return columns(agent.q(state, observations(observation), task.unstack(action), **options))

    def value(state: Tree, observation: Tree, **options: Tree) -> Array:
        return columns(agent.value(state, observations(observation), **options))

    return replace(
        agent,
        act=act,
        update=update,
        reset_carry=reset_carry,
        observe=lambda state, observation: agent.observe(state, observations(observation)),
        observe_rewards=ignore_rewards if agent.observe_rewards is ignore_rewards else observe_rewards,
        draw_noise=lambda key, batch: agent.draw_noise(key, batch_by_name(task, batch, is_whole)),
        q=Agent.q if agent.q is Agent.q else q,
        value=Agent.value if agent.value is Agent.value else value,
    )
