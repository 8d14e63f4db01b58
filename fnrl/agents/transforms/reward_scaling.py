"""`agent.normalize_rewards` and `agent.return_bound`: any agent, with its rewards divided by a running scale.

While collecting, each parallel env follows `G <- gamma * (1 - done) * G + r`, where `done` is that same
step's end, as in SimbaV2's code. Rewards are stored raw, and an update divides them by the newest

    divisor = max(spread, reward_scale * largest |G| / return_bound)

The spread is `sqrt(variance of G + 1e-8)` with `normalize_rewards`, and 1 without. No mean is subtracted. A
team has one divisor.

A value can exceed every G so far, since a time limit cuts G short and not the value. So while a categorical
critic's range clips most of its targets, each update raises `largest |G|` by a hundredth.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from fnrl.agents.agent import Agent
from fnrl.algorithms.common.distributional import CLIPPED, MOSTLY
from fnrl.algorithms.common.state import AgentState
from fnrl.core.normalizer import Normalizer, init_normalizer, mean_and_scale, update_normalizer
from fnrl.core.types import Array, Key, Metrics, Transition, Tree, float_dtype


class Normalizers(NamedTuple):
    """What such an agent holds in `state.normalizer`."""

    observations: Tree  # the inner agent's normaliser
    returns: Normalizer
    largest_return: Array
    reward_divisor: Array
    # `agent.reward_scale` over the divisor. It is stored, since `policy_state` may only pick arrays.
    reward_scale: Array


def _inner(state: AgentState) -> AgentState:
    """The inner agent's state, whose `reward_scale` includes the divisor. A policy's is that already."""
    if not isinstance(state.normalizer, Normalizers):
        return state
    reward_scale = state.normalizer.reward_scale
    return state._replace(
        normalizer=state.normalizer.observations, hyper=state.hyper | {"reward_scale": reward_scale}
    )


def _outer(inner: AgentState, before: AgentState) -> AgentState:
    normalizer = before.normalizer._replace(observations=inner.normalizer)
    return inner._replace(normalizer=normalizer, hyper=before.hyper)


def _rescaled(by_spread: bool, state: AgentState, moments: Normalizer, largest: Array) -> AgentState:
    _, (inverse_spread,) = mean_and_scale(moments)
    divisor = 1 / inverse_spread if by_spread else jnp.ones_like(largest)
    if "return_bound" in state.hyper:
        divisor = jnp.maximum(divisor, state.hyper["reward_scale"] * largest / state.hyper["return_bound"])
    reward_scale = state.hyper["reward_scale"] / divisor
    normalizer = Normalizers(state.normalizer.observations, moments, largest, divisor, reward_scale)
    return state._replace(normalizer=normalizer)


def _observe_rewards(
    by_spread: bool, state: AgentState, returns: Tree, reward: Tree, done: Tree, *, valid: Tree = None
) -> tuple[AgentState, Array]:
    reward = jnp.asarray(reward, float_dtype())
    counted = jnp.broadcast_to(jnp.asarray(True if valid is None else valid, bool), reward.shape)
    following = jnp.where(done, 0, state.hyper["gamma"] * returns) + reward
    seen = jnp.where(counted, following, 0)

    moments = update_normalizer(state.normalizer.returns, seen[..., None], counted[..., None])
    largest = jnp.maximum(state.normalizer.largest_return, jnp.abs(seen).max())
    return _rescaled(by_spread, state, moments, largest), jnp.where(counted, following, returns)


def _widened(by_spread: bool, state: AgentState, reward: Tree, clipped: Array) -> AgentState:
    """Never past what the rewards could add up to: the cause may be SAC's unscaled entropy bonus."""
    own = state.normalizer
    bounded = own.reward_divisor * state.hyper["return_bound"] / state.hyper["reward_scale"]
    possible = jnp.abs(jnp.asarray(reward, float_dtype())).max() / jnp.maximum(1 - state.hyper["gamma"], 1e-6)
    wider = jnp.where(clipped > MOSTLY, jnp.minimum(1.01 * bounded, possible), 0)
    return _rescaled(by_spread, state, own.returns, jnp.maximum(own.largest_return, wider))


def with_reward_scaling(agent: Agent, by_spread: bool) -> Agent:
    def init(key: Key, **numbers: ArrayLike) -> AgentState:
        state = agent.init(key, **numbers)
        zero, one = jnp.zeros((), float_dtype()), jnp.ones((), float_dtype())
        reward_scale = state.hyper["reward_scale"] / one
        normalizer = Normalizers(state.normalizer, init_normalizer(1), zero, one, reward_scale)
        return state._replace(normalizer=normalizer)

    def update(
        state: AgentState, batch: Transition, key: Key | None = None, **options: Tree
    ) -> tuple[AgentState, Metrics]:
        stepped, metrics = agent.update(_inner(state), batch, key, **options)
        metrics = metrics | {"reward_divisor": state.normalizer.reward_divisor}
        state = _outer(stepped, state)
        if CLIPPED in metrics and "return_bound" in state.hyper:
            state = _widened(by_spread, state, batch.reward, metrics[CLIPPED])
        return state, metrics

    def observe(state: AgentState, observation: Tree) -> AgentState:
        return _outer(agent.observe(_inner(state), observation), state)

    def reading(function: Callable[..., Tree]) -> Callable[..., Tree]:
        return lambda state, *arguments, **options: function(_inner(state), *arguments, **options)

    return replace(
        agent,
        init=init,
        act=reading(agent.act),
        update=update,
        observe=observe,
        observe_rewards=partial(_observe_rewards, by_spread),
        policy_state=reading(agent.policy_state),
        q=reading(agent.q),
        value=reading(agent.value),
    )
