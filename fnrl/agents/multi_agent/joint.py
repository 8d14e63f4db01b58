"""A team with one loss: IDQN, VDN, QMIX and PQN-VDN. Its agents act as team.py's do.

Agents that share a network also read, one-hot, which of them they are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from fnrl.agents.multi_agent.batches import CriticView, OwnCritic, TeamBatch, team_batch
from fnrl.agents.multi_agent.groups import GroupAlgorithm
from fnrl.agents.multi_agent.observations import TeamPreprocessor, identities, with_identity
from fnrl.agents.multi_agent.team import TeamLayout
from fnrl.algorithms.common.joint import JointAlgorithm, JointBatch, JointConfig, TeamParts
from fnrl.algorithms.common.optimizer import make_optimizer
from fnrl.algorithms.common.parts import Algorithm, InputShapes, MakeAlgorithm, Parts
from fnrl.algorithms.common.rollout_memory import with_memories
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.algorithms.common.windows import Prepared
from fnrl.core.types import Array, Hyper, Key, Tree, float_dtype
from fnrl.networks.inputs import Step
from fnrl.spaces.products import Actions
from fnrl.spaces.tasks import Group, Team, TeamObservation


def reads_state(config: object, task: Team) -> bool:
    return getattr(config, "mixer_input", None) == "state" and task.state is not None


def one_of_a_team(make_algorithm: MakeAlgorithm, group: Group, index: int, shared: bool) -> MakeAlgorithm:
    """The algorithm with which one agent acts alone, as it does in its team."""
    identity = identities(group, shared)[index]

    def make(actions: Actions, shapes: InputShapes) -> Algorithm:
        features = jax.eval_shape(partial(with_identity, identity=identity), shapes.actor)
        inner = make_algorithm(actions, InputShapes(features, features))

        def act(parts: Parts, state: AgentState, memory: Tree, step: Step) -> tuple[Tree, Array]:
            return inner.act(
                parts, state, memory, step._replace(features=with_identity(step.features, identity))
            )

        return replace(inner, act=act)

    return make


class JointLayout(TeamLayout):
    """`state.critic` has an entry for each group. The optimiser and any mixer are the whole team's."""

    def __init__(
        self,
        task: Team,
        config: JointConfig,
        make_algorithm: MakeAlgorithm,
        make_joint: Callable[[TeamParts], JointAlgorithm],
    ) -> None:
        super().__init__(task, config, make_algorithm)
        self._most_actions = max(group.actions.size for group in task.groups)
        example = jax.eval_shape(
            lambda: self._mixer_input(self.preprocessor.init(), task.example_observation)
        )
        parts: TeamParts[Any] = TeamParts(
            config=config,
            agent=self.algorithm.parts,
            q=partial(self._every_q, lambda parts, state, inputs: parts.critic.now(state.critic, inputs)[0]),
            next_q=partial(
                self._every_q, lambda parts, state, inputs: parts.critic.next(state.critic, inputs)[0]
            ),
            optimizer=make_optimizer(config, "critic"),
            size=len(task.names),
            state_size=example.shape[-1],
        )
        self._joint = make_joint(parts)

    def viewed(self) -> tuple[TeamPreprocessor, CriticView]:
        config, task = self.config, self.task
        preprocessor = TeamPreprocessor.of(task, config.normalize_observations, reads_state(config, task))
        return preprocessor._replace(identifies=config.share_parameters), OwnCritic(config.share_parameters)

    def init(self, key: Key, hyper: Hyper) -> AgentState:
        agents_key, mixer_key = jax.random.split(key)
        return self._joint.init(super().init(agents_key, hyper), mixer_key)

    def act(self, state: AgentState, *arguments: Any, **options: Any) -> Any:
        return super().act(_of_agents(state), *arguments, **options)

    def expected_return(self, state: AgentState, *arguments: Any) -> Array:
        return super().expected_return(_of_agents(state), *arguments)

    def draw_noise(self, key: Key, shape: tuple[int, ...]) -> Tree:
        return self._joint.draw_noise(key, shape)

    def learn(
        self, state: AgentState, prepared: Prepared, noise: Tree, key: Key, memory: Tree
    ) -> tuple[AgentState, Info]:
        team, carry = team_batch(self.groups, self.preprocessor, state.normalizer, prepared), None
        parts = self.algorithm.parts
        if parts.windows.rollout_length and parts.network.recurrent:
            starts = memory or [None] * len(self.groups)
            batches, carry = zip(
                *(
                    group.for_each(with_memories, _of_agents(state), batch._replace(start=start))
                    for group, batch, start in zip(self.groups, team.batches, starts, strict=True)
                ),
                strict=True,
            )
            team = team._replace(batches=list(batches))
        state, info = self._joint.update(state, self._joint_batch(team), noise)
        return state, info._replace(carry=carry)

    def _padded(self, by_group: list[Array]) -> Array:
        """Each group's `[..., n, A]` as one array, with zeros for the actions that an agent lacks."""
        widths = [[(0, 0)] * (own.ndim - 1) + [(0, self._most_actions - own.shape[-1])] for own in by_group]
        return jnp.concatenate(list(map(jnp.pad, by_group, widths)), -2)

    def _every_q(self, of_agent: Callable[..., Array], critic: Tree, inputs: Tree) -> Array:
        state = AgentState(critic=critic, hyper={})
        return self._padded([group.for_each(of_agent, state, inputs[group.index]) for group in self.groups])

    def _mixer_input(self, normalizer: Tree, observation: TeamObservation) -> Array:
        vector, images, _ = self.preprocessor.joint_features(normalizer, observation)
        return jnp.concatenate([vector, *(image.reshape(*vector.shape[:-1], -1) for image in images)], -1)

    def _joint_batch(self, team: TeamBatch) -> JointBatch:
        window, returns, _, _ = team.prepared
        now, at_next = self.algorithm.parts.windows.trained((window.observation, window.next_observation))
        assert returns.mask is not None and returns.weight is not None

        def next_legal(group: GroupAlgorithm) -> Array:
            batch = team.batches[group.index]
            mask = batch.critic_inputs.next_steps.features.action_mask
            return jnp.ones_like(batch.action) if mask is None else mask

        # A step that is padding ends the trace before it.
        is_padding = returns.mask.max(-1, keepdims=True) == 0
        return JointBatch(
            inputs=tuple(batch.critic_inputs for batch in team.batches),
            action=self._padded([batch.action for batch in team.batches]),
            next_legal=self._padded([next_legal(group) for group in self.groups]) > 0,
            reward=returns.reward * returns.mask,
            present=returns.mask,
            goes_on=(jnp.asarray(at_next.present) & ~returns.terminated).astype(float_dtype()),
            ended=((returns.terminated | returns.truncated) & (returns.mask > 0))
            | jnp.roll(is_padding, -1, 0),
            weight=returns.weight,
            state=self._mixer_input(team.normalizer, now),
            next_state=self._mixer_input(team.normalizer, at_next),
        )


def _of_agents(state: AgentState) -> AgentState:
    """Without the optimiser, which has no entry for each group."""
    return state._replace(critic_optimizer=None)
