"""A team's functions over dicts of agent names, for callers with a loop of their own."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from fnrl.agents.base import Agent, AgentState, Carry
from fnrl.core.types import Array, Metrics, Transition, Tree
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Team, TeamObservation


def by_name(task: Team, agent: Agent) -> Agent:
    def columns(values: dict[str, Any], absent: Any) -> Array:
        return jnp.stack(jnp.broadcast_arrays(*(values.get(name, absent) for name in task.names)), -1)

    def pack(observation: dict[str, Tree]) -> TeamObservation:
        here = [(group, name) for group in task.groups for name in group.names if name in observation]
        if not here or set(observation) - {*task.names, "state"}:
            raise ConfigError(f"observations need keys from {task.names}, but have {list(observation)}")
        group, name = here[0]
        batch = jax.eval_shape(group.observations.features, observation[name]).vector.shape[:-1]
        blank = task.pack({}, batch)
        zeros = {
            g.names: jax.tree.map(lambda x: jnp.zeros(batch + x.shape, x.dtype), g.observations.example)
            for g in task.groups
        }
        agents = task.stack(lambda g, name: observation.get(name, zeros[g.names]), len(batch), jnp)
        present = jnp.broadcast_to(
            jnp.array([name in observation for name in task.names]), blank.present.shape
        )
        return TeamObservation(agents, present, observation.get("state", blank.state) if task.state else None)

    def pack_batch(batch: Transition) -> Transition:
        observation, following = pack(batch.observation), pack(batch.next_observation)
        if task.state is not None and "state" not in batch.observation:
            raise ConfigError("this team has a state space, so a batch's observations need a `state` entry")
        terminated = columns(batch.terminated, False).astype(bool)
        present, valid = observation.present, batch.valid
        if isinstance(valid, dict):
            present = present & columns(valid, False).astype(bool)
            valid = present.any(-1)
        return Transition(
            observation._replace(present=present),
            task.stack(lambda _, name: batch.action[name], present.ndim - 1, jnp),
            columns(batch.reward, 0.0),
            following._replace(present=present & ~terminated),
            terminated,
            columns(batch.truncated, False),
            valid,
        )

    def act(
        state: AgentState,
        observation: Tree,
        carry: Carry,
        key: Any = None,
        *,
        reward: Any = None,
        **options: Any,
    ) -> tuple[dict[str, Array], Carry]:
        reward = None if reward is None else columns(reward, 0.0)
        actions, carry = agent.act(state, pack(observation), carry, key, reward=reward, **options)
        return {name: action for name, action in task.unstack(actions).items() if name in observation}, carry

    def update(state: AgentState, batch: Transition, key: Any = None, **options: Any) -> tuple[Any, Metrics]:
        return agent.update(state, pack_batch(batch), key, **options)

    def reset_carry(carry: Carry, done: Any) -> Carry:
        each = done if isinstance(done, dict) else dict.fromkeys(task.names, done)
        return agent.reset_carry(carry, columns(each, False))

    return replace(
        agent,
        act=act,
        update=update,
        reset_carry=reset_carry,
        observe=lambda state, observation: agent.observe(state, pack(observation)),
        draw_noise=lambda key, batch: agent.draw_noise(key, pack_batch(batch)),
    )
