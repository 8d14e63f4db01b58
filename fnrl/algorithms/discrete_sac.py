"""Soft actor-critic for Discrete actions (Christodoulou, 2019). Its `update` is sac.py's, with these losses.

A critic gives a Q for each of the `A` actions, so each expectation over the policy is an exact sum.
sac.py says what the shapes, the networks' functions and the batch's fields are.
"""

from functools import partial

import chex
import jax
import jax.numpy as jnp

from fnrl.algorithms.common import variants
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.distributional import TDError
from fnrl.algorithms.common.distributions import categorical, categorical_entropy
from fnrl.algorithms.common.exploration import correlated, sampling
from fnrl.algorithms.common.noise import Keys, Noise
from fnrl.algorithms.common.parts import Algorithm, InputShapes, off_policy_parts
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.common.steps import LossInfo, regression_info
from fnrl.algorithms.sac import (
    SAC,
    SACConfig,
    act,
    bellman_sides,
    init,
    lowest_q,
    target_action,
    temperature,
    update,
)
from fnrl.core.losses import mean_of_each, weighted_mean, zero_if_illegal
from fnrl.core.types import Array, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.actions import DiscreteActions


def soft_value(q: Array, log_probs: Array, alpha: Array) -> Array:
    """`V = sum_a pi(a) * (Q(a) - alpha * log pi(a))`, over a last axis of actions."""
    chex.assert_equal_shape([q, log_probs])
    return (jnp.exp(log_probs) * (q - alpha * zero_if_illegal(log_probs))).sum(-1)


def squared_td_error(
    sac: SAC, q: Array, next_q: Array, next_logits: Array, alpha: Array, batch: Batch, noise: Noise
) -> TDError:
    """`q` is that of the stored action, `[K, ..., 1]`, and `next_q` that of every action, `[K, ..., A]`."""
    next_value = soft_value(next_q.min(axis=0), jax.nn.log_softmax(next_logits), alpha)
    target = batch.reward + batch.discount * next_value
    return TDError((q[..., 0] - jax.lax.stop_gradient(target)) ** 2, q[..., 0], target)


def critic_loss(
    critic: Tree,
    sac: SAC,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    sides: variants.BellmanSides = bellman_sides,
    td_error: variants.TDErrorFn = squared_td_error,
) -> tuple[Array, LossInfo]:
    next_logits = sac.actor.next(state.actor, batch.actor_inputs)  # [..., A]
    q, next_q, statistics = sides(sac, critic, state, batch, None, keys)
    error = td_error(
        sac, sac.at_action(q, batch.action), next_q, next_logits, temperature(sac, state), batch, noise
    )
    losses = mean_of_each(error.loss, batch.weight)  # [K]
    return state.hyper["critic_loss_weight"] * losses.sum(), regression_info(error, losses, batch, statistics)


def actor_loss(
    actor: Tree,
    sac: SAC,
    state: AgentState,
    batch: Batch,
    noise: Noise,
    keys: Keys,
    actor_q: variants.ActorQ = lowest_q,
) -> tuple[Array, LossInfo]:
    """The actor maximises the soft value of the lowest critic."""
    logits, statistics = sac.actor.train(actor, batch.actor_inputs, batch.mask, keys.actor)  # [..., A]
    log_probs = jax.nn.log_softmax(logits)
    q, every_q = actor_q(sac, state, batch, None, keys.actor_q)  # [..., A]
    penalty = state.hyper["pre_tanh_penalty"] * sac.policy.penalty(logits)  # 0, as in the paper, by default
    loss = weighted_mean(-soft_value(q, log_probs, temperature(sac, state)) + penalty, batch.mask)
    metrics = {"entropy": weighted_mean(categorical_entropy(log_probs), batch.mask)}
    action, _ = sac.policy.sample(logits, noise.actor, state.hyper)  # only a user's loss hook reads it
    return loss, LossInfo(metrics, statistics, q=every_q, action=action, log_prob=log_probs)


def _over_listed_actions(
    variant: variants.TDErrorFn,
    sac: SAC,
    q: Array,
    next_q: Array,
    next_logits: Array,
    alpha: Array,
    batch: Batch,
    noise: Noise,
) -> TDError:
    """A variant of sac.py's TD error. A distribution of returns is no sum, so it takes a sampled action's."""
    if sac.config.critic_head == "scalar":
        combined = variants.combine_targets(sac.config, next_q)
        return variant(
            q, soft_value(combined, jax.nn.log_softmax(next_logits), alpha)[None, ..., None], batch
        )
    next_action, _ = sac.policy.sample(next_logits, noise.target, {})
    return variant(q, sac.at_action(next_q, next_action), batch, alpha * sac.policy.entropy(next_logits))


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: DiscreteActions, shapes: InputShapes
) -> Algorithm[SAC]:
    if config.deterministic:
        raise ConfigError("`agent.deterministic` needs Box actions")
    policy = categorical(actions)
    exploration = correlated(sampling(policy), config.noise, actions)
    sac = off_policy_parts(config, network, actions, shapes, policy, exploration, critic_lists_actions=True)
    chosen = variants.critic_variants(sac)
    if "td_error" in chosen:
        chosen["td_error"] = partial(_over_listed_actions, chosen["td_error"])
    configured = partial(
        update,
        critic_loss=partial(critic_loss, **chosen),
        actor_loss=partial(actor_loss, actor_q=lowest_q if config.actor_q == "min" else variants.actor_q),
    )
    return Algorithm(sac, init, act, configured, target_action)
