"""Any algorithm as a team: centralised training with decentralised execution.

MADDPG is this over td3.py with DDPG's settings, MATD3 over td3.py, MASAC over sac.py, and MAPPO and
IPPO over ppo.py. Each agent makes its algorithm's ordinary update, with its own reward and, unless they are
shared, its own networks. Its actor reads only its own observation, and what its critic reads is in
central_critic.py.

Unlike the paper's Algorithm 1, all agents learn from one minibatch and from the team's parameters before
this step, so their order does not matter. The paper's inferred policies and ensembles are not built.

A group is the agents whose spaces are equal (groups.py). `present` says which agents took part in a step; in
a next observation it includes those that were only truncated, and those that join.
"""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents import acting
from fnrl.agents.multi_agent.batches import CriticView, OwnCritic, TeamBatch, team_batch
from fnrl.agents.multi_agent.central_critic import CentralCritic
from fnrl.agents.multi_agent.groups import GroupAlgorithm, team_state
from fnrl.agents.multi_agent.observations import TeamPreprocessor
from fnrl.agents.multi_agent.pooled_critic import PooledCritic
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.noise import Noise, target_noise_at
from fnrl.algorithms.common.parts import ActorCritic, MakeAlgorithm, Parts
from fnrl.algorithms.common.state import AgentState, Carry, Info
from fnrl.algorithms.common.windows import Prepared, Returns
from fnrl.core.types import Array, Hyper, Key, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.inputs import NetworkInputs
from fnrl.spaces.tasks import Team, TeamObservation


def _policy_action(parts: ActorCritic, state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    action, _ = parts.policy.sample(parts.actor.now(state.actor, inputs), noise, state.hyper)
    return action


def _carry_name(group: GroupAlgorithm) -> str:
    return f"group_{group.index}"


class TeamLayout:
    """Over packed arrays: a `TeamObservation`, actions by group, and `[..., agents]` rewards."""

    def __init__(self, task: Team, config: Any, make_algorithm: MakeAlgorithm) -> None:
        self.task = task
        self.config = config
        self.preprocessor, self.view = self.viewed()
        self.groups = [
            GroupAlgorithm(index, group, self.view.algorithm(group, make_algorithm), config.share_parameters)
            for index, group in enumerate(task.groups)
        ]
        self.algorithm = self.groups[0].algorithm

    def viewed(self) -> tuple[TeamPreprocessor, CriticView]:
        """What the agents see, and what their critics do."""
        config, task = self.config, self.task
        normalized = dict(config).get("normalize_observations", False)
        preprocessor = TeamPreprocessor.of(task, normalized, config.critic_input == "state")
        if config.critic_input == "own":
            return preprocessor, OwnCritic()
        if config.critic_input == "pooled":
            return preprocessor, PooledCritic(task, config.share_parameters)
        return preprocessor, CentralCritic(preprocessor, config.share_parameters)

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        keys = jax.random.split(key, len(self.task.names))
        states = [group.init(keys[group.group.members], hyper) for group in self.groups]
        return team_state(AgentState(normalizer=self.preprocessor.init()), states)

    def initial_carry(self, *batch: int, critics: bool = False) -> Carry:
        carries = {
            _carry_name(group): acting.initial_carry(group.parts, (*batch, group.size))
            for group in self.groups
        }
        return {name: carry for name, carry in carries.items() if carry}

    def reset_carry(self, carry: Carry, done: Array) -> Carry:
        """`done` is `[..., agents]`."""
        members = {_carry_name(group): group.group.members for group in self.groups}
        ended = {name: done[..., members[name]] if name in members else done.all(-1) for name in carry}
        return {name: acting.reset_carry(part, ended[name]) for name, part in carry.items()}

    def observe(self, state: AgentState, observation: TeamObservation) -> AgentState:
        return state._replace(normalizer=self.preprocessor.observe(state.normalizer, observation))

    def act(
        self,
        state: AgentState,
        observation: TeamObservation,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: Array | None = None,
        random: ArrayLike = False,
    ) -> tuple[tuple[Array, ...], Carry]:
        features = self.preprocessor.features(state.normalizer, observation)
        actions, carries = [], {}
        for group in self.groups:
            action, carries[_carry_name(group)] = group.act(
                group.state_in(state),
                features[group.index],
                carry.get(_carry_name(group), {}),
                None if key is None else jax.random.fold_in(key, group.index),
                None if reward is None else reward[..., group.group.members],
                random,
            )
            actions.append(action)
        return tuple(actions), self.reset_carry(
            {name: carries.get(name, part) for name, part in carry.items()}, ~observation.present
        )

    def draw_noise(self, key: Key, shape: tuple[int, ...]) -> Tree:
        """For each group, with an agent axis after the batch axis."""
        keys = jax.random.split(key, len(self.groups))
        return tuple(group.draw_noise(keys[group.index], shape) for group in self.groups)

    def learn(
        self, state: AgentState, prepared: Prepared, noise: Tree, key: Key, memory: Tree
    ) -> tuple[AgentState, Info]:
        noises = [target_noise_at(of_group, prepared.bootstrap_row) for of_group in noise]
        team = self._with_others_actions(
            state, team_batch(self.groups, self.preprocessor, state.normalizer, prepared), noises
        )

        states, infos = [], []
        for group, group_key in zip(self.groups, jax.random.split(key, len(self.groups)), strict=True):
            batch = self._batch(group, team)._replace(start=memory and memory[group.index])
            stepped, info = group.update(group.state_in(state), batch, noises[group.index], group_key)
            states.append(stepped)
            infos.append(info)

        shares = [group.size / len(self.task.names) for group in self.groups]
        means = jax.tree.map(
            lambda *values: sum(map(operator.mul, shares, values)), *(info.metrics for info in infos)
        )
        td_errors = jax.tree.leaves([info.td_error for info in infos])
        return team_state(state, states), Info(
            means,
            td_error=jnp.concatenate(td_errors, -1).max(-1) if td_errors else None,
            carry=None if infos[0].carry is None else tuple(info.carry for info in infos),
        )

    def _with_others_actions(self, state: AgentState, team: TeamBatch, noises: list[Noise]) -> TeamBatch:
        """Every agent's target action `mu'_j(o'_j)`, from its parameters before this update."""
        actions, next_actions = list(team.actions), list(team.next_actions)
        for group, batch, noise in zip(self.groups, team.batches, noises, strict=True):
            if target_action := group.algorithm.target_action:
                next_actions[group.index] = group.for_each(
                    target_action, state, batch.actor_inputs, noise.target
                )
            if self.config.other_actions == "policy":
                actions[group.index] = group.for_each(_policy_action, state, batch.actor_inputs, noise.actor)
        return team._replace(actions=actions, next_actions=next_actions)

    def _batch(self, group: GroupAlgorithm, team: TeamBatch) -> Batch:
        return team.batches[group.index]._replace(critic_inputs=self.view.inputs(group, team))

    def expected_return(
        self, state: AgentState, observation: TeamObservation, action: Tree, carry: Tree, reward: Tree
    ) -> Array:
        """`[critics, ..., agents]`, or `[..., agents]` of a value function. The critics read one batch."""
        parts, has_q, shape = self.algorithm.parts, self.algorithm.has_q, observation.present.shape
        if parts.network.recurrent:
            raise ConfigError(
                f"`agent.{'q' if has_q else 'value'}` does not support a team with `network.memory`"
            )
        if action is None:
            action = jax.tree.map(
                lambda leaf: jnp.broadcast_to(leaf, shape[:-1] + leaf.shape), self.task.example_action
            )
        rows = (1,) * parts.windows.batch_axis + (math.prod(shape[:-1]),)
        observation, action = jax.tree.map(
            lambda leaf: jnp.reshape(leaf, rows + jnp.shape(leaf)[len(shape) - 1 :]), (observation, action)
        )
        zeros, flags = (jnp.zeros(observation.present.shape, dtype) for dtype in (float_dtype(), bool))
        step = Transition(observation, action, zeros, observation, flags, flags)
        prepared = Prepared(step, Returns(zeros, zeros, flags, flags, None, None), None)
        team = team_batch(self.groups, self.preprocessor, state.normalizer, prepared)

        def of_agent(parts: Parts, state: AgentState, batch: Batch) -> Array:
            action = batch.action if has_q else None
            values = parts.expected_return(
                state, parts.critic.now(state.critic, batch.critic_inputs, action), action
            )
            return jnp.moveaxis(values, 0, -1) if has_q else values[..., None]

        values = jnp.concatenate(
            [group.for_each(of_agent, state, self._batch(group, team)) for group in self.groups], -2
        )
        return jnp.moveaxis(values, -1, 0).reshape((-1, *shape) if has_q else shape)
