"""Soft actor-critic for Box actions (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications").

Shapes: `K` counts critics and `A` action dimensions. `...` is `[B]`, or time and batch, `[T, B]`,
when the networks are recurrent.
Parts: the policy is `squashed_gaussian` (parts/distributions.py), and the critics' head is `scalar_head`
(parts/critic_heads.py).
Networks (networks/network.py): `.now` reads s, and `.next` reads s'. `.train` reads the stored s and a, takes
no step, and also returns batch norm's `statistics`, if there are any.
Batch (parts/batch.py): `discount` is `gamma * (1 - d)`. `mask` leaves padding out of a mean, and `weight` is
the mask times any importance weights.
"""

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import SACConfig
from fnrl.agents.parts.assembly import (
    InputShapes,
    Parts,
    copy_of,
    init_networks,
    initial_state,
    off_policy_parts,
)
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.distributions import jittered, squashed_gaussian
from fnrl.agents.parts.exploration import sampling
from fnrl.agents.parts.noise import Noise
from fnrl.agents.parts.steps import LossInfo, move_targets, regression_info, step_actor, step_critic
from fnrl.agents.parts.temperature import init_temperature, step_temperature, temperature
from fnrl.core.losses import lowest, mean_of_each, weighted_mean
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs
from fnrl.spaces.actions import BoxActions


def critic_loss(
    critic: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """Equations 3 and 5, with the lowest of the target critics Q':

        a' ~ pi(. | s')
        y = r + gamma * (1 - d) * (min_k Q'_k(s', a') - alpha * log pi(a' | s'))
        loss = sum_k mean (Q_k(s, a) - y)^2

    The paper halves each square, which is `agent.critic_loss_weight=0.5`. The default is 1.
    """
    alpha = temperature(parts.config, state)
    next_output = parts.actor.next(state.actor, batch.actor_inputs)
    next_action, next_log_prob = parts.policy.sample(next_output, noise.target, state.hyper)
    next_q = parts.critic.next(state.target_critic, batch.critic_inputs, next_action)  # [K, ..., 1]
    bonus = -alpha * next_log_prob
    # y = reward + discount * (min_k Q'_k + bonus), with no gradient: [...]
    target = parts.head.target(next_q, batch.reward, batch.discount, bonus)

    q, statistics = parts.critic.train(critic, batch.critic_inputs, key)  # at the stored action: [K, ..., 1]
    each_loss = mean_of_each(parts.head.loss(q, target), batch.weight)  # [K]
    loss = state.hyper["critic_loss_weight"] * each_loss.sum()
    return loss, regression_info(batch, parts.head.value(q), target, each_loss, statistics)


def actor_loss(
    actor: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """Equation 9. The action is reparameterised, so the gradient reaches the actor through Q:

        a = tanh(mean(s) + std(s) * noise), with log std clamped to [-20, 2]
        loss = mean (alpha * log pi(a | s) - min_k Q_k(s, a))

    The paper has no penalty on the actor's output, and its weight is 0 by default.
    """
    alpha = temperature(parts.config, state)
    output, statistics = parts.actor.train(actor, batch.actor_inputs, key)
    action, log_prob = parts.policy.sample(output, noise.actor, state.hyper)  # [..., A], [...]
    q = parts.head.value(parts.critic.now(state.critic, batch.critic_inputs, action))  # [K, ...]

    penalty = state.hyper["pre_tanh_penalty"] * parts.policy.penalty(output)
    loss = weighted_mean(alpha * log_prob - lowest(q) + penalty, batch.mask)
    metrics = {"entropy": weighted_mean(-log_prob, batch.mask)}
    return loss, LossInfo(metrics, statistics, q=q, action=action, log_prob=log_prob)


def update(
    parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """One gradient step of Algorithm 1. Each line sees the parameters that the lines before it left.

    The temperature minimises `log(alpha) * (entropy - target entropy)`, with the entropy of the actor's
    sample before its step. That is equation 18 with `log(alpha)` in place of `alpha`: the fixed point is the
    same, and the gradient loses a factor of alpha. The targets move by `Q' <- tau * Q + (1 - tau) * Q'`, at
    every update unless `agent.target_every` is set.
    """
    state, critic_metrics = step_critic(critic_loss, parts, state, batch, noise, key)
    state, actor_metrics = step_actor(actor_loss, parts, state, batch, noise, key)
    target_entropy = state.hyper.get("target_entropy", default_target_entropy(parts))
    state, alpha_metrics = step_temperature(
        parts.config, state, batch, actor_metrics["entropy"], target_entropy
    )
    state = move_targets(state, every=parts.config.target_every or 1)
    return state, critic_metrics | actor_metrics | alpha_metrics


def default_target_entropy(parts: Parts[SACConfig]) -> float:
    """-1 for each action dimension whose bounds differ."""
    assert isinstance(parts.actions, BoxActions)
    return -float(parts.actions.free.sum())


def init(parts: Parts[SACConfig], key: Key, hyper: Hyper) -> AgentState:
    """The critics have targets, and the actor has none."""
    actor, critic = init_networks(parts, key)
    state = initial_state(parts, actor, critic)._replace(target_critic=copy_of(critic))
    return init_temperature(parts.config, state, hyper)


def target_action(parts: Parts[SACConfig], state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    """`a' ~ pi(. | s')`, as the other agents of a team see it in their targets."""
    action, _ = parts.policy.sample(parts.actor.next(state.actor, inputs), noise, state.hyper)
    return action


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: BoxActions, shapes: InputShapes
) -> Algorithm[SACConfig]:
    # `agent.deterministic` is the ablation that has no entropy term.
    policy = jittered(actions) if config.deterministic else squashed_gaussian(actions, config.tanh_epsilon)
    parts = off_policy_parts(config, network, actions, shapes, policy, sampling(policy))
    return Algorithm(parts, init, update, target_action)
