"""Centralised critics and decentralised actors (Lowe et al., 2017), over either family of learner.

Each agent makes its family's ordinary update, with the other agents' actions held as constants.
So no gradient can pass between agents, and each clips its own gradient. Groups are looped over
while tracing. Inside a group the agent axis is vmapped, or folded into the batch when shared.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fnrl.agents.base import LEARNED, Agent, AgentState, Carry, Perception, acting_part, init_hyper
from fnrl.agents.experience import Experience, Noise, Returns, Seat, episode_starts, make_view
from fnrl.agents.learner import Learner, Sight, draw_action_noise
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, Features, Key, Metrics, Transition, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.network import View
from fnrl.spaces.tasks import Group, Team, TeamObservation

_OWN_AXES = AgentState(**dict.fromkeys(LEARNED, 0))


def _merge(array: Array, axis: int) -> Array:
    """Join `axis` with the one after it."""
    shape = array.shape
    return array.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def _part(state: AgentState, index: int) -> AgentState:
    fields = [name for name in LEARNED if getattr(state, name) is not None]
    return state._replace(normalizer=None, **{name: getattr(state, name)[index] for name in fields})


def _whole(state: AgentState, parts: list[AgentState]) -> AgentState:
    fields = [name for name in LEARNED if any(getattr(part, name) is not None for part in parts)]
    return state._replace(**{name: tuple(getattr(part, name) for part in parts) for name in fields})


class _Team:
    def __init__(self, task: Team, config: Any, make_learner: Callable[[Any, Sight], Learner]) -> None:
        if config.critic_input == "state" and task.state is None:
            raise ConfigError("`agent.critic_input` is `state`, but the env has no state space")
        self.task, self.config, self.groups = task, config, task.groups
        self.central = config.critic_input != "own"
        normalized = config.normalize_observations
        self.perceptions = [Perception(g.observations, normalized, len(g.names)) for g in self.groups]
        if task.state is not None and config.critic_input == "state":
            self.perceptions.append(Perception(task.state, normalized))
        sizes = [group.actions.size for group in self.groups for _ in group.names]
        self.owner = np.repeat(np.arange(len(sizes)), sizes)  # the agent of each entry of the joint action
        entry = np.concatenate([np.arange(size) for size in sizes])

        def sight(group: Group) -> Sight:
            def critic_row(observation: TeamObservation) -> Features:
                joint = self._joint_features(self._features(None, observation))
                return self._identified(joint, jnp.zeros(len(group.names), float_dtype()))

            own = group.observations.feature_shapes()
            if not self.central:
                return Sight(own, own)
            return Sight(
                own, jax.eval_shape(critic_row, task.example_observation), entry % group.actions.size
            )

        self.learners = [make_learner(group.actions, sight(group)) for group in self.groups]
        self.windows, self.network = self.learners[0].windows, self.learners[0].network
        self.axis = 1 if self.windows.length else 0  # of the batch, after time

    def init(self, key: Key, **numbers: Any) -> AgentState:
        hyper = init_hyper(self.config, numbers)
        keys = jax.random.split(key, len(self.task.names))
        parts = [
            learner.init(keys[group.members.start], hyper)
            if self.config.share_parameters
            else jax.vmap(learner.init, (0, None))(keys[group.members], hyper)
            for group, learner in zip(self.groups, self.learners, strict=True)
        ]
        normalizer = tuple(perception.init() for perception in self.perceptions)
        return _whole(AgentState(normalizer=normalizer, hyper=hyper, updates=jnp.zeros((), jnp.int32)), parts)

    def initial_carry(self, *batch: int) -> Carry:
        carries = [
            own.initial_carry(*batch, len(g.names)) for g, own in zip(self.groups, self.learners, strict=True)
        ]
        return {f"group_{index}": carry for index, carry in enumerate(carries) if carry}

    def reset_carry(self, carry: Carry, done: Array) -> Carry:
        """`done` is `[..., agents]`."""
        members = {f"group_{index}": group.members for index, group in enumerate(self.groups)}
        return {name: zero_where(part, done[..., members[name]]) for name, part in carry.items()}

    def observe(self, state: AgentState, observation: TeamObservation) -> AgentState:
        present = [observation.present[..., group.members] for group in self.groups]
        seen = zip((*observation.agents, observation.state), (*present, None), strict=True)
        pairs = zip(self.perceptions, state.normalizer, seen, strict=False)
        return state._replace(normalizer=tuple(p.observe(stats, *values) for p, stats, values in pairs))

    def act(
        self,
        state: AgentState,
        observation: TeamObservation,
        carry: Carry,
        key: Key | None = None,
        *,
        reward: Any = None,
        random: Any = False,
    ) -> tuple[Tree, Carry]:
        features, axis = self._features(state.normalizer, observation), observation.present.ndim - 1
        actions, carries = [], {}
        for index, (group, learner) in enumerate(zip(self.groups, self.learners, strict=True)):
            noise, name = None, f"group_{index}"
            if key is not None:
                batch = features[index].vector.shape[:-1]
                noise = draw_action_noise(group.actions, jax.random.fold_in(key, index), batch)
            own_reward = None if reward is None else reward[..., group.members]
            step = learner.act
            if not self.config.share_parameters:
                step = jax.vmap(step, (_OWN_AXES, axis, axis, axis, axis, None), axis)
            action, carries[name] = step(
                _part(state, index), features[index], carry.get(name, {}), noise, own_reward, random
            )
            actions.append(action)
        return tuple(actions), self.reset_carry({name: carries[name] for name in carry}, ~observation.present)

    def draw_noise(self, key: Key, batch: Transition) -> tuple[Noise, ...]:
        """For each group, with an agent axis after the batch axis."""
        size, noises = self.windows.check(batch, self.task.reward_shape), []
        for index, (group, learner) in enumerate(zip(self.groups, self.learners, strict=True)):
            flat = learner.draw_noise(jax.random.fold_in(key, index), size * len(group.names))
            noises.append(jax.tree.map(lambda x: x.reshape(*x.shape[:-2], size, -1, x.shape[-1]), flat))
        return tuple(noises)

    def update(
        self, state: AgentState, batch: Transition, key: Any = None, *, noise: Any = None
    ) -> tuple[AgentState, Metrics]:
        self.windows.check(batch, self.task.reward_shape)
        noise = self.draw_noise(key, batch) if noise is None else noise
        batch, returns = self.windows.prepare(batch, state.hyper, batch.observation.present)
        parts, metrics = [], []
        for index, experience in enumerate(self._experiences(state, batch, returns, noise)):
            group, learner, part = self.groups[index], self.learners[index], _part(state, index)
            if self.config.share_parameters:
                part, own = learner.learn(part, *self._fold((experience, noise[index])))
            else:
                axes = (_OWN_AXES, self.axis + 1, self.axis + 1)
                part, own = jax.vmap(learner.learn, axes, (_OWN_AXES, 0))(part, experience, noise[index])
            share = len(group.names) / len(self.task.names)
            metrics.append({name: share * value.mean() for name, value in own.items()})
            parts.append(part)
        means = jax.tree.map(lambda *shares: sum(shares), *metrics)
        return _whole(state, parts)._replace(updates=state.updates + 1), means

    def _experiences(self, state: AgentState, batch: Transition, returns: Returns, noise: Any) -> list[Any]:
        """For each group, its agents' experiences, with an agent axis after the batch axis."""
        present = batch.observation.present
        features = self._features(state.normalizer, batch.observation)
        next_features = self._features(state.normalizer, batch.next_observation)
        first = episode_starts(batch.terminated | batch.truncated | ~present) if self.windows.length else None
        actions, experiences = [], []
        for index, (group, learner) in enumerate(zip(self.groups, self.learners, strict=True)):
            action = group.actions.encode(batch.action[index])
            own_first, reward = jax.tree.map(lambda x, g=group: x[..., g.members], (first, batch.reward))
            view = make_view(self.network, features[index], next_features[index], action, reward, own_first)
            critic = view._replace(action=learner.critic_action(action))
            experiences.append(
                Experience(view, critic, self.windows.stored(action), self._own(returns, group))
            )
            actions.append(action)
        if not self.central:
            return experiences

        def joint_action(choosers: list[Any], noises: list[Array], here: Array) -> Array:
            each = [
                self._per_agent(choose, _part(state, i), experiences[i].actor, noises[i])
                for i, choose in enumerate(choosers)
            ]
            return self._joint_action(each, here)

        stored = self._joint_action(actions, present)
        following = joint_action(
            [learner.target_action for learner in self.learners],
            [own.target for own in noise],
            batch.next_observation.present[self.windows.burn_in :],
        )
        now = self.windows.stored(stored)
        if self.config.other_actions == "policy":
            now = joint_action(
                [learner.current_action for learner in self.learners],
                [own.actor for own in noise],
                self.windows.stored(present),
            )
        joint = self._joint_features(features), self._joint_features(next_features)

        def centralise(group: Group, learner: Learner, experience: Experience) -> Experience:
            def member(own: Array, identity: Array, reward: Array, first: Any) -> tuple[View, Seat]:
                seen = [self._identified(features, identity) for features in joint]
                view = make_view(self.network, seen[0], seen[1], stored, reward, first)
                rows = jnp.broadcast_to(own, (*(1,) * self.axis, *stored.shape[-2:]))
                return view._replace(action=learner.critic_action(stored, own)), Seat(rows, now, following)

            own = jnp.asarray(np.arange(len(self.task.names))[group.members, None] == self.owner)
            identity = jnp.eye(len(group.names), dtype=float_dtype())
            critic, seat = jax.vmap(member, (0, 0, self.axis + 1, self.axis + 1), self.axis + 1)(
                own, identity, batch.reward[..., group.members], experience.actor.first
            )
            return experience._replace(critic=critic, seat=seat)

        return list(map(centralise, self.groups, self.learners, experiences))

    def _per_agent(self, function: Callable[..., Array], part: AgentState, view: View, noise: Array) -> Array:
        if not self.config.share_parameters:
            axis = self.axis + 1
            return jax.vmap(function, (_OWN_AXES, axis, axis), axis)(part, view, noise)
        return function(part, *self._fold((view, noise))).reshape(noise.shape)

    def _fold(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: _merge(leaf, self.axis), tree)

    def _own(self, returns: Returns, group: Group) -> Returns:
        reward, discount, weight = jax.tree.map(lambda x: x[..., group.members], returns[:3])
        row = jax.tree.map(lambda x: jnp.broadcast_to(x[..., None], reward.shape), returns.bootstrap_row)
        return Returns(reward, discount, weight, row)

    def _features(self, normalizer: Any, observation: TeamObservation) -> list[Features]:
        """Each group's features, zero for absent agents; then the state's, if critics read it."""
        stats = normalizer or [None] * len(self.perceptions)
        values = (*observation.agents, observation.state)
        features = [p.features(*pair) for p, *pair in zip(self.perceptions, stats, values, strict=False)]
        for index, group in enumerate(self.groups):
            features[index] = zero_where(features[index], ~observation.present[..., group.members])
        return features

    def _joint_features(self, features: list[Features]) -> Features:
        if self.config.critic_input == "state":
            return features[-1]
        vector = jnp.concatenate([_merge(own.vector, own.vector.ndim - 2) for own in features], -1)
        # A group's pictures become the channels of one.
        pictures = [jnp.moveaxis(image, -4, -2) for own in features for image in own.images]
        return Features(vector, tuple(_merge(image, image.ndim - 2) for image in pictures))

    def _identified(self, joint: Features, identity: Array) -> Features:
        """A shared critic has to be told which agent it is scoring."""
        if not self.config.share_parameters or len(identity) == 1:
            return joint
        tag = jnp.broadcast_to(identity, joint.vector.shape[:-1] + identity.shape)
        return joint._replace(vector=jnp.concatenate([joint.vector, tag], -1))

    def _joint_action(self, actions: list[Array], present: Array) -> Array:
        kept = [
            action if learner.actions.discrete else learner.actions.mask_fixed(action)
            for learner, action in zip(self.learners, actions, strict=True)
        ]
        joint = jnp.concatenate([_merge(action, action.ndim - 2) for action in kept], -1)
        return jnp.where(present[..., self.owner], joint, 0)


def team_agent(task: Team, config: Any, make_learner: Callable[[Any, Sight], Learner]) -> Agent:
    """An agent over packed arrays: `TeamObservation`, actions by group, and `[..., agents]` rewards."""
    team = _Team(task, config, make_learner)
    return Agent(
        team.init,
        team.act,
        team.update,
        initial_carry=team.initial_carry,
        reset_carry=team.reset_carry,
        observe=team.observe,
        draw_noise=team.draw_noise,
        policy_state=acting_part,
        window=team.windows.size,
    )
