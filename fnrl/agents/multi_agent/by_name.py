"""A team's functions over dicts of agent names, for callers with a loop of their own."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents.agent import Agent, ignore_rewards
from fnrl.algorithms.common.state import AgentState, Carry
from fnrl.core.types import Array, Key, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Group, Team, TeamObservation

ByName = Mapping[str, Tree]


def _columns(task: Team, values: ByName, absent: ArrayLike) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*(values.get(name, absent) for name in task.names)), -1)


def _zeros(example: Tree, batch: tuple[int, ...]) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros(batch + leaf.shape, leaf.dtype), example)


def _pack(task: Team, observation: ByName) -> TeamObservation:
    """Agents that have no entry are absent, and so are those that an entry `present` does not flag."""
    here = [(group, name) for group in task.groups for name in group.names if name in observation]
    if not here or set(observation) - {*task.names, "state", "present"}:
        raise ConfigError(f"observations need keys from {task.names}, but have {list(observation)}")
    group, name = here[0]
    batch = jax.eval_shape(group.observations.features, observation[name]).vector.shape[:-1]

    def observation_of(group: Group, name: str) -> Tree:
        return observation[name] if name in observation else _zeros(group.observations.example, batch)

    agents = task.stack(observation_of, len(batch), jnp)
    present = jnp.array([name in observation for name in task.names])
    if "present" in observation and "present" not in task.names:
        present = _columns(task, observation["present"], False).astype(bool)
    state = None if task.state is None else observation.get("state", _zeros(task.state.example, batch))
    return TeamObservation(agents, jnp.broadcast_to(present, (*batch, len(task.names))), state)


def _pack_actions(
    task: Team, action: ByName, observation: ByName, batch: tuple[int, ...]
) -> tuple[Array, ...]:
    missing = [name for name in task.names if name in observation and name not in action]
    if missing:
        raise ConfigError(f"each agent that has an observation needs an action, but {missing} have none")

    def action_of(group: Group, name: str) -> Tree:
        return action[name] if name in action else _zeros(group.actions.example, batch)

    return task.stack(action_of, len(batch), jnp)


def _pack_batch(task: Team, batch: Transition) -> Transition:
    observation = _pack(task, batch.observation)
    after = _pack(task, batch.next_observation)
    terminated = _columns(task, batch.terminated, False).astype(bool)
    present = observation.present
    valid = batch.valid
    if isinstance(valid, Mapping):
        present = present & _columns(task, valid, False).astype(bool)
        valid = present.any(-1)
    # Targets see the agents that go on, and those that join in this step.
    is_stated = "present" in batch.next_observation and "present" not in task.names
    joins = after.present if is_stated else after.present & ~observation.present
    return Transition(
        observation._replace(present=present),
        _pack_actions(task, batch.action, batch.observation, present.shape[:-1]),
        _columns(task, batch.reward, 0.0),
        after._replace(present=(present & ~terminated) | joins),
        terminated,
        _columns(task, batch.truncated, False),
        valid,
        batch.info,
    )


def by_name(task: Team, agent: Agent, reads_state: bool) -> Agent:
    def require_state(observation: ByName, what: str) -> None:
        if reads_state and "state" not in observation:
            raise ConfigError(f"this team's critics read the env's state, so {what} needs a `state` entry")

    def pack_batch(batch: Transition) -> Transition:
        if task.state is not None and "state" not in batch.observation:
            raise ConfigError("this team has a state space, so a batch's observations need a `state` entry")
        require_state(batch.next_observation, "a batch's `next_observation`")
        return _pack_batch(task, batch)

    def act(
        state: AgentState,
        observation: ByName,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: ByName | None = None,
        random: ArrayLike = False,
    ) -> tuple[dict[str, Array], Carry]:
        rewards = None if reward is None else _columns(task, reward, 0.0)
        actions, carry = agent.act(state, _pack(task, observation), carry, key, reward=rewards, random=random)
        return {name: action for name, action in task.unstack(actions).items() if name in observation}, carry

    def update(
        state: AgentState, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[AgentState, Metrics]:
        return agent.update(state, pack_batch(batch), key, **options)

    def observe(state: AgentState, observation: ByName) -> AgentState:
        if not jax.tree.leaves(state.normalizer):
            return state
        require_state(observation, "what `observe` gets")
        return agent.observe(state, _pack(task, observation))

    def observe_rewards(
        state: AgentState, returns: ByName, reward: ByName, done: ByName, *, valid: ByName | None = None
    ) -> tuple[AgentState, dict[str, Array]]:
        """Agents that have no reward are absent, and those that have no return yet start from 0."""
        counted = _columns(task, dict.fromkeys(reward, True) if valid is None else valid, False)
        columns = _columns(task, returns, 0.0), _columns(task, reward, 0.0), _columns(task, done, False)
        state, next_returns = agent.observe_rewards(state, *columns, valid=counted)
        return state, {name: next_returns[..., index] for index, name in enumerate(task.names)}

    def reset_carry(carry: Carry, done: ByName | ArrayLike) -> Carry:
        each = done if isinstance(done, Mapping) else dict.fromkeys(task.names, done)
        return agent.reset_carry(carry, _columns(task, each, False))

    def q(state: AgentState, observation: ByName, action: ByName, **options: Tree) -> dict[str, Array]:
        require_state(observation, "the observation")
        packed = _pack(task, observation)
        actions = _pack_actions(task, action, observation, packed.present.shape[:-1])
        values = agent.q(state, packed, actions, **options)
        return {name: values[..., index] for index, name in enumerate(task.names) if name in observation}

    def value(state: AgentState, observation: ByName, **options: Tree) -> dict[str, Array]:
        require_state(observation, "the observation")
        values = agent.value(state, _pack(task, observation), **options)
        return {name: values[..., index] for index, name in enumerate(task.names) if name in observation}

    return replace(
        agent,
        act=act,
        update=update,
        reset_carry=reset_carry,
        observe=observe,
        observe_rewards=ignore_rewards if agent.observe_rewards is ignore_rewards else observe_rewards,
        draw_noise=lambda key, batch: agent.draw_noise(key, pack_batch(batch)),
        q=Agent.q if agent.q is Agent.q else q,
        value=Agent.value if agent.value is Agent.value else value,
    )
