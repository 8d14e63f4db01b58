"""Soft actor-critic for Discrete actions (Christodoulou, 2019).

A critic gives a Q for every action, so each expectation over the policy is an exact sum, and no loss
samples. Shapes: `K` counts critics and `A` actions. `...` is `[B]`, or `[T, B]` with memory.
sac.py says what the networks' functions and the batch's fields are.
"""

import math

import jax

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import SACConfig
from fnrl.agents.parts.assembly import InputShapes, Parts, off_policy_parts
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.distributions import categorical, categorical_entropy
from fnrl.agents.parts.exploration import sampling
from fnrl.agents.parts.noise import Noise
from fnrl.agents.parts.steps import LossInfo, move_targets, regression_info, step_actor, step_critic
from fnrl.agents.parts.temperature import step_temperature, temperature
from fnrl.agents.sac import init, target_action
from fnrl.core.losses import expected_soft_value, mean_of_each, squared_error, td_target, weighted_mean
from fnrl.core.types import Array, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.spaces.actions import DiscreteActions


def critic_loss(
    critic: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """The soft Bellman error, with the exact soft value under the target critics Q':

    V(s') = sum_a pi(a | s') * (min_k Q'_k(s', a) - alpha * log pi(a | s'))
    y = r + gamma * (1 - d) * V(s')
    loss = sum_k mean (Q_k(s, a) - y)^2
    """
    alpha = temperature(parts.config, state)
    next_log_probs = jax.nn.log_softmax(parts.actor.next(state.actor, batch.actor_inputs))  # [..., A]
    next_q = parts.critic.next(state.target_critic, batch.critic_inputs)  # [K, ..., A]
    target = td_target(batch.reward, batch.discount, expected_soft_value(next_q, next_log_probs, alpha))

    every_q, statistics = parts.critic.train(critic, batch.critic_inputs, key)  # [K, ..., A]
    q = (every_q * batch.action).sum(-1)  # the stored action is one-hot: [K, ...]
    each_loss = mean_of_each(squared_error(q, target), batch.weight)  # [K]
    loss = state.hyper["critic_loss_weight"] * each_loss.sum()
    return loss, regression_info(batch, q, target, each_loss, statistics)


def actor_loss(
    actor: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """`loss = mean sum_a pi(a | s) * (alpha * log pi(a | s) - min_k Q_k(s, a))`.

    The paper has no penalty on the logits, and its weight is 0 by default.
    """
    alpha = temperature(parts.config, state)
    logits, statistics = parts.actor.train(actor, batch.actor_inputs, key)  # [..., A]
    log_probs = jax.nn.log_softmax(logits)
    every_q = parts.critic.now(state.critic, batch.critic_inputs)  # [K, ..., A]

    penalty = state.hyper["pre_tanh_penalty"] * parts.policy.penalty(logits)
    loss = weighted_mean(penalty - expected_soft_value(every_q, log_probs, alpha), batch.mask)
    metrics = {"entropy": weighted_mean(categorical_entropy(log_probs), batch.mask)}
    action, _ = parts.policy.sample(logits, noise.actor, state.hyper)  # only a user's loss hook reads it
    return loss, LossInfo(metrics, statistics, q=every_q, action=action, log_prob=log_probs)


def update(
    parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """The steps of sac.py's `update`. By default the target entropy is half of a uniform policy's."""
    state, critic_metrics = step_critic(critic_loss, parts, state, batch, noise, key)
    state, actor_metrics = step_actor(actor_loss, parts, state, batch, noise, key)
    target_entropy = state.hyper.get("target_entropy", 0.5 * math.log(parts.actions.size))
    state, alpha_metrics = step_temperature(
        parts.config, state, batch, actor_metrics["entropy"], target_entropy
    )
    state = move_targets(state, every=parts.config.target_every or 1)
    return state, critic_metrics | actor_metrics | alpha_metrics


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: DiscreteActions, shapes: InputShapes
) -> Algorithm[SACConfig]:
    if config.deterministic:
        raise ConfigError("`agent.deterministic` needs Box actions")
    policy = categorical(actions)
    parts = off_policy_parts(
        config, network, actions, shapes, policy, sampling(policy), critic_lists_actions=True
    )
    return Algorithm(parts, init, update, target_action)
