"""`agent.normalize_values`: PPO's critic predicts standardised returns, as in MAPPO (Yu et al., 2022).

The mean and the variance are those of all the value targets so far. They lie beside the critic's weights.
"""

import jax.numpy as jnp

from fnrl.core.normalizer import mean_and_scale, update_normalizer
from fnrl.core.types import Array, Tree
from fnrl.networks.network import VALUE_SCALE

_LEAST_SPREAD = 0.1


def _mean_and_spread(critic: Tree) -> tuple[Array, Array]:
    (mean,), (scale,) = mean_and_scale(critic[VALUE_SCALE])
    return mean, jnp.maximum(1 / scale, _LEAST_SPREAD)


def as_return(critic: Tree, prediction: Array) -> Array:
    if VALUE_SCALE not in critic:
        return prediction
    mean, spread = _mean_and_spread(critic)
    return mean + spread * prediction


def as_prediction(critic: Tree, value: Array) -> Array:
    if VALUE_SCALE not in critic:
        return value
    mean, spread = _mean_and_spread(critic)
    return (value - mean) / spread


def having_seen(critic: Tree, targets: Array, mask: Array | None) -> Tree:
    if VALUE_SCALE not in critic:
        return critic
    seen = targets if mask is None else jnp.where(mask > 0, targets, 0)
    return critic | {VALUE_SCALE: update_normalizer(critic[VALUE_SCALE], seen[..., None], mask)}
