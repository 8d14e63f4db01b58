"""`agent.normalize_rewards` and `agent.return_bound`: rewards are divided by a running scale.

While collecting, each parallel env follows `G <- gamma * (1 - done) * G + r`, where `done` is that same
step's end, as in SimbaV2's code. Rewards are stored raw, and an update divides them by the newest

    divisor = max(spread, reward_scale * largest |G| / return_bound)

The spread is `sqrt(variance of G + 1e-8)` with `normalize_rewards`, and 1 without. No mean is subtracted. A
team has one divisor.

A value can exceed every G so far, since a time limit cuts G short and not the value. So while a categorical
critic's range clips most of its targets, each update raises `largest |G|` by a hundredth.
"""

from typing import NamedTuple

import jax.numpy as jnp

from fnrl.algorithms.common.distributional import CLIPPED, MOSTLY
from fnrl.algorithms.common.state import REWARD_STATISTICS, AgentState
from fnrl.core.normalizer import Normalizer, init_normalizer, mean_and_scale, update_normalizer
from fnrl.core.types import Array, Hyper, Metrics, Tree, float_dtype


class RewardStatistics(NamedTuple):
    returns: Normalizer
    largest_return: Array
    reward_divisor: Array
    # `agent.reward_scale` over the divisor. It is stored, since `policy_state` may only pick arrays.
    reward_scale: Array


def with_reward_statistics(state: AgentState) -> AgentState:
    zero, one = jnp.zeros((), float_dtype()), jnp.ones((), float_dtype())
    statistics = RewardStatistics(init_normalizer(1), zero, one, state.hyper["reward_scale"] / one)
    return state.with_auxiliary({REWARD_STATISTICS: statistics})


def scaled_hyper(state: AgentState) -> Hyper:
    """With the divisor in their `reward_scale`. A policy's hyperparameters have it there already."""
    if REWARD_STATISTICS not in state.auxiliary:
        return state.hyper
    return state.hyper | {"reward_scale": state.auxiliary[REWARD_STATISTICS].reward_scale}


def _rescaled(by_spread: bool, state: AgentState, moments: Normalizer, largest: Array) -> AgentState:
    _, (inverse_spread,) = mean_and_scale(moments)
    divisor = 1 / inverse_spread if by_spread else jnp.ones_like(largest)
    if "return_bound" in state.hyper:
        divisor = jnp.maximum(divisor, state.hyper["reward_scale"] * largest / state.hyper["return_bound"])
    statistics = RewardStatistics(moments, largest, divisor, state.hyper["reward_scale"] / divisor)
    return state.with_auxiliary({REWARD_STATISTICS: statistics})


def observe_rewards(
    by_spread: bool, state: AgentState, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
) -> tuple[AgentState, Array]:
    statistics = state.auxiliary[REWARD_STATISTICS]
    reward = jnp.asarray(reward, float_dtype())
    counted = jnp.broadcast_to(jnp.asarray(True if valid is None else valid, bool), reward.shape)
    next_returns = jnp.where(done, 0, state.hyper["gamma"] * returns) + reward
    seen = jnp.where(counted, next_returns, 0)

    moments = update_normalizer(statistics.returns, seen[..., None], counted[..., None])
    largest = jnp.maximum(statistics.largest_return, jnp.abs(seen).max())
    return _rescaled(by_spread, state, moments, largest), jnp.where(counted, next_returns, returns)


def after_update(
    by_spread: bool, state: AgentState, reward: Tree, metrics: Metrics
) -> tuple[AgentState, Metrics]:
    """Widens the range, but never past what the rewards could add up to: the cause may be SAC's entropy."""
    statistics, hyper = state.auxiliary[REWARD_STATISTICS], state.hyper
    if CLIPPED in metrics and "return_bound" in hyper:
        bounded = statistics.reward_divisor * hyper["return_bound"] / hyper["reward_scale"]
        possible = jnp.abs(jnp.asarray(reward, float_dtype())).max() / jnp.maximum(1 - hyper["gamma"], 1e-6)
        wider = jnp.where(metrics[CLIPPED] > MOSTLY, jnp.minimum(1.01 * bounded, possible), 0)
        state = _rescaled(by_spread, state, statistics.returns, jnp.maximum(statistics.largest_return, wider))
    return state, metrics | {"reward_divisor": statistics.reward_divisor}
