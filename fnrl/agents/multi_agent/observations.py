"""A team's observations as features: each agent's own for its actor, and the joint ones for critics."""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.agents.multi_agent.groups import merge_axes
from fnrl.agents.transforms.observations import ObservationPreprocessor
from fnrl.core.normalizer import Normalizer
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, Features, float_dtype
from fnrl.errors import ConfigError
from fnrl.spaces.tasks import Group, Team, TeamObservation

Normalizers = tuple[Normalizer | None, ...]  # one for each group, and then the state's if critics read it


def identities(group: Group, shared: bool) -> Array:
    """A network that agents share reads, one-hot, which of them it is acting for or scoring."""
    size = len(group.names)
    return jnp.eye(size, size if shared and size > 1 else 0, dtype=float_dtype())


def with_identity(features: Features, identity: Array) -> Features:
    tag = jnp.broadcast_to(identity, features.vector.shape[:-1] + identity.shape[-1:])
    return features._replace(vector=jnp.concatenate([features.vector, tag], -1))


class TeamPreprocessor(NamedTuple):
    task: Team
    groups: list[ObservationPreprocessor]
    state: ObservationPreprocessor | None
    identifies: bool = False  # whether each agent's own features end with its identity

    @classmethod
    def of(cls, task: Team, normalized: bool, reads_state: bool) -> "TeamPreprocessor":
        groups = [ObservationPreprocessor(g.observations, normalized, len(g.names)) for g in task.groups]
        if not reads_state:
            return cls(task, groups, None)
        if task.state is None:
            raise ConfigError("`agent.critic_input` is `state`, but the env has no `state()` and state space")
        return cls(task, groups, ObservationPreprocessor(task.state, normalized))

    def init(self) -> Normalizers:
        return tuple(each.init() for each in (*self.groups, self.state) if each is not None)

    def observe(self, normalizers: Normalizers, observation: TeamObservation) -> Normalizers:
        updated = []
        for index, group in enumerate(self.task.groups):
            present = observation.present[..., group.members]
            updated.append(self.groups[index].observe(normalizers[index], observation.agents[index], present))
        if self.state is not None:
            updated.append(self.state.observe(normalizers[-1], observation.state))
        return tuple(updated)

    def features(self, normalizers: Normalizers, observation: TeamObservation) -> list[Features]:
        """For each group, `[..., n, D]`. An absent agent's are zero."""
        each = []
        for index, group in enumerate(self.task.groups):
            features = self.groups[index].features(normalizers[index], observation.agents[index])
            features = with_identity(features, identities(group, self.identifies))
            each.append(zero_where(features, ~jnp.asarray(observation.present)[..., group.members]))
        return each

    def joint_features(self, normalizers: Normalizers, observation: TeamObservation) -> Features:
        """What a central critic reads: the env's state, or all agents' vectors end to end.

        The images of a group become the channels of one.
        """
        if self.state is not None:
            return self.state.features(normalizers[-1], observation.state)
        groups = self._replace(identifies=False).features(normalizers, observation)
        vector = jnp.concatenate([merge_axes(group.vector, group.vector.ndim - 2) for group in groups], -1)
        images = [jnp.moveaxis(image, -4, -2) for group in groups for image in group.images]
        return Features(vector, tuple(merge_axes(image, image.ndim - 2) for image in images))
