"""From stored observations to the features that networks read."""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.core.normalizer import Normalizer, init_normalizer, normalize, update_normalizer
from fnrl.core.types import Array, Features, Tree
from fnrl.spaces.observations import Observations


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
