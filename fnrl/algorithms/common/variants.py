"""What a config can put in place of the default equations, which stand in sac.py and td3.py."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import OffPolicyConfig
from fnrl.algorithms.common.distributional import TDError, categorical_td_error, quantile_td_error
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.parts import ActorCritic
from fnrl.algorithms.common.state import AgentState
from fnrl.core.losses import lowest
from fnrl.core.trees import take
from fnrl.core.types import Array, Key, Tree

# (parts, critic, state, batch, next action, keys) -> (Q(s, a), Q'(s', a'), batch norm's statistics)
BellmanSides = Callable[[Any, Tree, AgentState, Batch, Array | None, Keys], tuple[Array, Array, Tree]]
TDErrorFn = Callable[..., TDError]  # (q, next_q, batch, what is added to the next value)
# (parts, state, batch, action, key) -> (what the actor maximises, each critic's Q)
ActorQ = Callable[[Any, AgentState, Batch, Array | None, Key], tuple[Array, Array]]


def bellman_sides(
    parts: ActorCritic[OffPolicyConfig],
    critic: Tree,
    state: AgentState,
    batch: Batch,
    next_action: Array | None,
    keys: Keys,
) -> tuple[Array, Array, Tree]:
    """For critics that have no targets, that have batch norm, or of which a subset makes the target.

    With batch norm, (s, a) and (s', a') are one batch, so that both are scaled by the same statistics
    (Bhatt et al., 2024). Stored actions are older policies', and two passes would hide that difference.
    """
    network, inputs = parts.critic, batch.critic_inputs
    if not network.has_batch_norm:
        target_critic = state.critic if state.target_critic is None else state.target_critic
        next_q = network.next(target_critic, inputs, next_action, keys.target)
        q, statistics = network.train(critic, inputs, batch.mask, keys.critic)
    else:
        q, next_q, statistics = network.joint(critic, inputs, next_action, batch.mask)
        if state.target_critic is not None:
            _, next_q, _ = network.joint(state.target_critic, inputs, next_action, batch.mask)
    if parts.config.target_q == "subset":  # REDQ (Chen et al., 2021)
        next_q = next_q[jax.random.permutation(keys.subset, len(next_q))[: parts.config.subset_size]]
    return q, next_q, statistics


def combine_targets(config: OffPolicyConfig, next_q: Array) -> Array:
    return next_q.mean(axis=0) if config.target_q == "mean" else next_q.min(axis=0)


def scalar_td_error(
    q: Array, next_q: Array, batch: Batch, bonus: Array | float = 0.0, *, config: OffPolicyConfig
) -> TDError:
    """For the critics' mean in the target, and for the Huber loss."""
    next_value = combine_targets(config, next_q[..., 0]) + bonus
    target = jax.lax.stop_gradient(batch.reward + batch.discount * next_value)
    penalty = optax.huber_loss if config.huber_loss else jnp.square
    return TDError(penalty(q[..., 0] - target), q[..., 0], target)


def actor_q(
    parts: ActorCritic[OffPolicyConfig], state: AgentState, batch: Batch, action: Array | None, key: Key
) -> tuple[Array, Array]:
    """The lowest critic's value, their mean, or the first one's, as `agent.actor_q` says."""
    critic = take(state.critic, slice(1)) if parts.config.actor_q == "first" else state.critic
    q = parts.values(critic, batch, action, key)
    return q.mean(axis=0) if parts.config.actor_q == "mean" else lowest(q), q


def critic_variants(parts: ActorCritic[OffPolicyConfig]) -> dict[str, Any]:
    """The keywords of a `critic_loss` in which the config departs from the papers."""
    config = parts.config
    variants: dict[str, Any] = {}
    if not config.target_critic or parts.critic.has_batch_norm or config.target_q == "subset":
        variants["sides"] = bellman_sides
    if config.critic_head == "quantile":
        variants["td_error"] = partial(quantile_td_error, dropped=config.dropped_quantiles)
    elif config.critic_head == "categorical":
        mix = config.target_q == "mean"
        variants["td_error"] = partial(
            categorical_td_error, low=config.value_min, high=config.value_max, mix=mix
        )
    elif config.huber_loss or config.target_q == "mean":
        variants["td_error"] = partial(scalar_td_error, config=config)
    return variants
