"""Proximal policy optimisation (Schulman et al., 2017), with separate actor and value networks.

A rollout holds executed actions and nothing of the policy that took them. The parameters have not
moved since, so `update` works out the old values and probabilities itself.
Shapes: a rollout is `[T, B]`, and a minibatch `[M]`.
Parts: the policy is `clipped_gaussian` or `categorical` (parts/distributions.py).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import PPOConfig
from fnrl.agents.parts.assembly import InputShapes, Parts, init_networks, initial_state
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critic_heads import scalar_head
from fnrl.agents.parts.distributions import categorical, clipped_gaussian
from fnrl.agents.parts.exploration import sampling
from fnrl.agents.parts.minibatches import scan_minibatches, shuffled_orders, value_loss
from fnrl.agents.parts.optimizer import make_optimizer
from fnrl.agents.parts.steps import LossInfo, step_actor, step_critic
from fnrl.agents.parts.windows import Windows
from fnrl.core.losses import clipped_surrogate, weighted_mean
from fnrl.core.returns import advantages
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import Step
from fnrl.networks.network import LOG_STD, with_log_std
from fnrl.spaces.actions import Actions, BoxActions


class Estimates(NamedTuple):
    """What the parameters that collected a rollout make of each of its rows. They are fixed for an update."""

    log_prob: Array
    advantage: Array
    value_target: Array


def estimate(parts: Parts[PPOConfig], state: AgentState, rollout: Batch) -> Estimates:
    """Generalised advantage estimation (equations 11 and 12), as `[T, B]`:

    delta_t = r_t + gamma * (1 - d_t) * V(s_t+1) - V(s_t)
    A_t = delta_t + gamma * lambda * A_t+1, which starts anew at each episode's end
    value target = V(s_t) + A_t
    """
    value = parts.head.value(parts.critic.now(state.critic, rollout.critic_inputs))
    next_value = parts.head.value(parts.critic.next(state.critic, rollout.critic_inputs))
    advantage = advantages(
        rollout.reward,
        value,
        next_value,
        rollout.terminated,
        rollout.truncated,
        state.hyper["gamma"],
        state.hyper["gae_lambda"],
    )
    value_target = value + advantage
    if parts.config.normalize_advantages and advantage.size > 1:
        advantage = _standardized(advantage, rollout.mask)
    log_prob = parts.policy.log_prob(parts.actor.now(state.actor, rollout.actor_inputs), rollout.executed)
    return Estimates(log_prob, advantage, value_target)


def _standardized(advantage: Array, mask: Array | None) -> Array:
    counted = None if mask is None else mask > 0
    standardized = (advantage - advantage.mean(where=counted)) / (advantage.std(ddof=1, where=counted) + 1e-8)
    # One row or none has no spread.
    return standardized if counted is None else jnp.where(counted.sum() > 1, standardized, advantage)


def critic_loss(
    critic: Tree, parts: Parts[PPOConfig], state: AgentState, batch: Batch, old: Estimates, key: Key | None
) -> tuple[Array, LossInfo]:
    """`loss = mean (V(s) - value target)^2`, unclipped."""
    output, statistics = parts.critic.train(critic, batch.critic_inputs, batch.mask, key)
    value = parts.head.value(output)  # [M]
    loss = value_loss(value, old.value_target, batch.mask)
    metrics = {"value": weighted_mean(value, batch.mask)}
    return loss, LossInfo(metrics, statistics, q=value[None], target=old.value_target)


def actor_loss(
    actor: Tree, parts: Parts[PPOConfig], state: AgentState, batch: Batch, old: Estimates, key: Key | None
) -> tuple[Array, LossInfo]:
    """The clipped surrogate of equation 7, with the entropy bonus of equation 9:

    ratio = pi(a | s) / pi_old(a | s)
    loss = -mean (min(ratio * A, clip(ratio, 1 - epsilon, 1 + epsilon) * A) + entropy_weight * entropy)
    """
    output, statistics = parts.actor.train(actor, batch.actor_inputs, batch.mask, key)
    log_prob = parts.policy.log_prob(output, batch.executed)  # [M]
    entropy = parts.policy.entropy(output)  # [M]
    log_ratio = log_prob - old.log_prob
    surrogate = clipped_surrogate(log_ratio, old.advantage, state.hyper.get("clip_range"))
    loss = weighted_mean(surrogate - state.hyper["entropy_weight"] * entropy, batch.mask)
    metrics = {
        "entropy": weighted_mean(entropy, batch.mask),
        "approximate_kl": weighted_mean(jnp.expm1(log_ratio) - log_ratio, batch.mask),
    }
    return loss, LossInfo(metrics, statistics, target=old.advantage, log_prob=log_prob)


def update(
    parts: Parts[PPOConfig], state: AgentState, rollout: Batch, orders: Array, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """Algorithm 1: for each epoch's order of the rows, step the critic and the actor on each minibatch."""

    def step(state: AgentState, minibatch: Tree, real: Array, number: Array) -> tuple[AgentState, Metrics]:
        batch, old = minibatch
        mask = real if batch.mask is None else real * batch.mask  # the last minibatch may be padded
        batch = batch._replace(mask=mask, weight=mask)
        step_key = None if key is None else jax.random.fold_in(key, number)
        state, critic_metrics = step_critic(critic_loss, parts, state, batch, old, step_key)
        state, actor_metrics = step_actor(actor_loss, parts, state, batch, old, step_key)
        return state, critic_metrics | actor_metrics

    by_time = (rollout, estimate(parts, state, rollout))
    rows = jax.tree.map(lambda x: x.reshape(rollout.reward.size, *x.shape[2:]), by_time)
    state, metrics = scan_minibatches(step, state, rows, orders, parts.config.minibatch_size)
    return state, jax.tree.map(jnp.mean, metrics)


def draw_orders(parts: Parts[PPOConfig], key: Key, rows: tuple[int, ...]) -> Array:
    """All of an update's randomness: `[epochs, T * B]`, a permutation of the rows for each epoch."""
    return shuffled_orders(key, math.prod(rows), parts.config.epochs)


def init(parts: Parts[PPOConfig], key: Key, hyper: Hyper) -> AgentState:
    actor, critic = init_networks(parts, key)
    if isinstance(parts.actions, BoxActions):
        actor = actor | {LOG_STD: jnp.full(parts.actions.size, hyper["initial_log_std"])}
    return initial_state(parts, actor, critic)


def algorithm(
    config: PPOConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[PPOConfig]:
    actor = make_network(network, "actor", Step(shapes.actor), actions.size)
    if isinstance(actions, BoxActions):
        actor = with_log_std(actor)
        policy = clipped_gaussian(actions)
    else:
        policy = categorical(actions)
    head = scalar_head()
    parts = Parts(
        config=config,
        network=network,
        actions=actions,
        windows=Windows(rollout_length=config.rollout_length),
        actor=actor,
        policy=policy,
        exploration=sampling(policy),
        critic=make_network(network, "critic", Step(shapes.critic), head.outputs),
        head=head,
        actor_optimizer=make_optimizer(config, "actor"),
        critic_optimizer=make_optimizer(config, "critic"),
    )
    return Algorithm(parts, init, update, target_action=None, draw_noise=draw_orders)
