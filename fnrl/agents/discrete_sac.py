"""Soft actor-critic for Discrete actions (Christodoulou, 2019).

A critic gives a Q for every action, so each expectation over the policy is an exact sum.
Shapes: `K` counts critics and `A` actions. `...` is `[B]`, or `[T, B]` with memory.
sac.py says what the networks' functions and the batch's fields are.
"""

from functools import partial

import jax

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import SACConfig
from fnrl.agents.parts.assembly import InputShapes, Parts, off_policy_parts
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critic_heads import combine_by
from fnrl.agents.parts.critics import actor_q, critic_outputs
from fnrl.agents.parts.distributions import categorical, categorical_entropy
from fnrl.agents.parts.exploration import correlated, sampling
from fnrl.agents.parts.noise import Noise
from fnrl.agents.parts.steps import (
    LossInfo,
    move_targets,
    regression_info,
    step_actor,
    step_critic,
    step_in_turn,
)
from fnrl.agents.parts.temperature import step_temperature, temperature
from fnrl.agents.sac import init, target_action, target_entropy
from fnrl.core.losses import expected_soft_value, mean_of_each, td_target, weighted_mean
from fnrl.core.types import Array, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.actions import DiscreteActions


def soft_target(
    parts: Parts[SACConfig], state: AgentState, batch: Batch, next_q: Array, noise: Noise
) -> Tree:
    """From the target critics' output for every action, `next_q`:

        V(s') = sum_a pi(a | s') * (min_k Q'_k(s', a) - alpha * log pi(a | s'))
        y = r + gamma * (1 - d) * V(s')

    A distribution of returns is not such a sum, so a quantile or categorical head takes one sampled action's.
    """
    alpha = temperature(parts.config, state)
    logits = parts.actor.next(state.actor, batch.actor_inputs)  # [..., A]
    if parts.config.critic_head == "scalar":
        combined = combine_by(parts.config.target_q)(next_q)
        next_value = expected_soft_value(combined, jax.nn.log_softmax(logits), alpha)
        return td_target(batch.reward, batch.discount, next_value)
    next_action, _ = parts.policy.sample(logits, noise.target, state.hyper)
    bonus = alpha * parts.policy.entropy(logits)
    return parts.head.target(parts.at_action(next_q, next_action), batch.reward, batch.discount, bonus)


def critic_loss(
    critic: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """The soft Bellman error: `loss = sum_k mean (Q_k(s, a) - y)^2`, where y is the `soft_target`."""
    every_q, next_q, statistics = critic_outputs(parts, critic, state, batch, None, key)  # each [K, ..., A]
    target = soft_target(parts, state, batch, next_q, noise)

    q = parts.at_action(every_q, batch.action)  # [K, ..., 1]
    each_loss = mean_of_each(parts.head.loss(q, target), batch.weight)  # [K]
    loss = state.hyper["critic_loss_weight"] * each_loss.sum()
    return loss, regression_info(parts.head, batch, q, target, each_loss, statistics)


def actor_loss(
    actor: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """`loss = mean sum_a pi(a | s) * (alpha * log pi(a | s) - min_k Q_k(s, a))`.

    The paper has no penalty on the logits, and its weight is 0 by default.
    """
    alpha = temperature(parts.config, state)
    logits, statistics = parts.actor.train(actor, batch.actor_inputs, batch.mask, key)  # [..., A]
    log_probs = jax.nn.log_softmax(logits)
    q, each_q = actor_q(parts, state, batch, None, key)  # min_k Q_k(s, .): [..., A]

    penalty = state.hyper["pre_tanh_penalty"] * parts.policy.penalty(logits)
    loss = weighted_mean(penalty - expected_soft_value(q, log_probs, alpha), batch.mask)
    metrics = {"entropy": weighted_mean(categorical_entropy(log_probs), batch.mask)}
    action, _ = parts.policy.sample(logits, noise.actor, state.hyper)  # only a user's loss hook reads it
    return loss, LossInfo(metrics, statistics, q=each_q, action=action, log_prob=log_probs)


def update(
    parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """The steps of sac.py's `update`. By default the target entropy is half of a uniform policy's."""

    def step_policy(state: AgentState) -> tuple[AgentState, Metrics]:
        state, metrics = step_actor(actor_loss, parts, state, batch, noise, key)
        state, alpha_metrics = step_temperature(
            parts.config, state, batch, metrics["entropy"], target_entropy(parts, state.hyper, batch)
        )
        return state, metrics | alpha_metrics

    alpha = temperature(parts.config, state)
    step_critics = partial(step_critic, critic_loss, parts, batch=batch, noise=noise, key=key)
    state, metrics = step_in_turn(parts.config, state, step_critics, step_policy)
    state = move_targets(state, every=parts.config.target_every or 1)
    return state, metrics | {"alpha": alpha}


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: DiscreteActions, shapes: InputShapes
) -> Algorithm[SACConfig]:
    if config.deterministic:
        raise ConfigError("`agent.deterministic` needs Box actions")
    policy = categorical(actions)
    exploration = correlated(sampling(policy), config.noise, actions)
    parts = off_policy_parts(config, network, actions, shapes, policy, exploration, critic_lists_actions=True)
    return Algorithm(parts, init, update, target_action)
