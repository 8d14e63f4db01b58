"""A user's own team, which speaks in dicts by agent name, as the trainer takes it. See by_name.py."""

from dataclasses import replace

import jax.numpy as jnp

from fnrl.agents.agent import Agent, ignore_rewards
from fnrl.core.trees import take, zero_where
from fnrl.core.types import Array, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.agent_ids import AgentId
from fnrl.spaces.tasks import Team, TeamObservation


def packed(task: Team, agent: Agent) -> Agent:
    """Every agent is always in the dicts. An absent one shows zeros, and its action is not used."""

    def by_name(columns: Array) -> dict[AgentId, Array]:
        return {name: columns[..., index] for index, name in enumerate(task.names)}

    def columns(values: Tree) -> Array:
        return jnp.stack([values[name] for name in task.names], -1)

    def unstacked(groups: tuple[Tree, ...], batch_axes: int) -> dict[AgentId, Tree]:
        return {
            name: take(stacked, (*[slice(None)] * batch_axes, index))
            for group, stacked in zip(task.groups, groups, strict=True)
            for index, name in enumerate(group.names)
        }

    def observations(observation: TeamObservation) -> dict[AgentId, Tree]:
        return unstacked(observation.agents, observation.present.ndim - 1)

    def act(
        state: Tree,
        observation: Tree,
        carry: Tree,
        key: Key | None = None,
        *,
        reward: Tree = None,
        random: Tree = False,
    ) -> tuple[Tree, Tree]:
        rewards = None if reward is None else by_name(reward)
        actions, carry = agent.act(
            state, observations(observation), carry, key, reward=rewards, random=random
        )
        if missing := [name for name in task.names if name not in actions]:
            raise ConfigError(
                f"a team's `act` should return a dict with an action for each agent, but lacks {missing}"
            )
        return task.stack(lambda group, name: actions[name], observation.present.ndim - 1, jnp), carry

    def update(
        state: Tree, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[Tree, Metrics]:
        present = batch.observation.present
        rows = Transition(
            observations(batch.observation),
            unstacked(batch.action, present.ndim - 1),
            by_name(batch.reward),
            observations(batch.next_observation) | {"present": by_name(batch.next_observation.present)},
            by_name(batch.terminated),
            by_name(batch.truncated),
            by_name(present if batch.valid is None else present & batch.valid[..., None]),
        )
        return agent.update(state, rows, key, **options)

    def reset_carry(carry: Tree, done: Array) -> Tree:
        if agent.reset_carry is zero_where:  # the default, which knows of no agents
            return zero_where(carry, done.all(-1))
        return agent.reset_carry(carry, by_name(done))

    def observe_rewards(
        state: Tree, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
    ) -> tuple[Tree, Tree]:
        state, next_returns = agent.observe_rewards(
            state, *map(by_name, (returns, reward, done)), valid=by_name(valid)
        )
        return state, columns(next_returns)

    return replace(
        agent,
        act=act,
        update=update,
        reset_carry=reset_carry,
        observe=lambda state, observation: agent.observe(state, observations(observation)),
        observe_rewards=ignore_rewards if agent.observe_rewards is ignore_rewards else observe_rewards,
    )
