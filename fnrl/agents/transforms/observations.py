"""From stored observations to the features that networks read."""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.core.normalizer import Normalizer, init_normalizer, normalize, update_normalizer
from fnrl.core.types import Array, Features, Tree
from fnrl.spaces.observations import Observations
from fnrl.spaces.tasks import Solo


class ObservationPreprocessor(NamedTuple):
    """Encodes observations, and standardises them if `normalized`.

    In a team the last batch axis holds a group's `agents`, and each has statistics of its own.
    """

    observations: Observations
    normalized: bool
    agents: int = 1

    def init(self) -> Normalizer | None:
        size = self.agents * len(self.observations.continuous)
        return init_normalizer(size) if self.normalized and size else None

    def observe(
        self, normalizer: Normalizer | None, observation: Tree, present: Array | None = None
    ) -> Normalizer | None:
        if normalizer is None:
            return None
        vector = self.observations.features(observation).vector
        weight = None if present is None else jnp.broadcast_to(present[..., None], vector.shape)
        return update_normalizer(normalizer, self._rows(vector), weight)

    def features(self, normalizer: Normalizer | None, observation: Tree) -> Features:
        features = self.observations.features(observation)
        if normalizer is None:
            return features
        scaled = normalize(normalizer, self._rows(features.vector)).reshape(features.vector.shape)
        return features._replace(vector=jnp.where(self.observations.continuous, scaled, features.vector))

    def _rows(self, vector: Array) -> Array:
        return vector.reshape(-1, self.agents * vector.shape[-1])


class SoloPreprocessor(NamedTuple):
    """The actor's features, and beside them those that only the critics read, if `env.critic_only` names any.

    With such keys, the normaliser is a dict that has one for each of the two.
    """

    seen: ObservationPreprocessor
    privileged: ObservationPreprocessor | None

    @classmethod
    def of(cls, task: Solo, normalized: bool) -> "SoloPreprocessor":
        privileged = ObservationPreprocessor(task.privileged, normalized) if task.privileged else None
        return cls(ObservationPreprocessor(task.actor_observations, normalized), privileged)

    def init(self) -> Tree:
        if self.privileged is None:
            return self.seen.init()
        return {"actor": self.seen.init(), "critic_only": self.privileged.init()}

    def observe(self, normalizer: Tree, observation: Tree) -> Tree:
        if self.privileged is None:
            return self.seen.observe(normalizer, observation)
        return {
            "actor": self.seen.observe(normalizer["actor"], observation),
            "critic_only": self.privileged.observe(normalizer["critic_only"], observation),
        }

    def features(self, normalizer: Tree, observation: Tree) -> Features:
        return self.seen.features(normalizer["actor"] if self.privileged else normalizer, observation)

    def for_critic(self, normalizer: Tree, observation: Tree, features: Features) -> Features:
        """The actor's `features` of `observation`, and then the rest."""
        if self.privileged is None:
            return features
        more = self.privileged.features(normalizer["critic_only"], observation)
        return Features(jnp.concatenate([features.vector, more.vector], -1), features.images + more.images)
