"""`agent.normalize_values`: PPO's critic predicts standardised returns, as in MAPPO (Yu et al., 2022).

The mean and the variance are those of all the value targets so far.
"""

import jax.numpy as jnp

from fnrl.algorithms.common.state import VALUE_SCALE, AgentState
from fnrl.core.normalizer import mean_and_scale, update_normalizer
from fnrl.core.types import Array

_LEAST_SPREAD = 0.1


def _mean_and_spread(state: AgentState) -> tuple[Array | float, Array | float]:
    if VALUE_SCALE not in state.auxiliary:
        return 0.0, 1.0
    (mean,), (scale,) = mean_and_scale(state.auxiliary[VALUE_SCALE])
    return mean, jnp.maximum(1 / scale, _LEAST_SPREAD)


def as_return(state: AgentState, prediction: Array) -> Array:
    mean, spread = _mean_and_spread(state)
    return mean + spread * prediction


def as_prediction(state: AgentState, value: Array) -> Array:
    mean, spread = _mean_and_spread(state)
    return (value - mean) / spread


def having_seen(state: AgentState, targets: Array, mask: Array | None) -> AgentState:
    if VALUE_SCALE not in state.auxiliary:
        return state
    seen = targets if mask is None else jnp.where(mask > 0, targets, 0)
    return state.with_auxiliary(
        {VALUE_SCALE: update_normalizer(state.auxiliary[VALUE_SCALE], seen[..., None], mask)}
    )
