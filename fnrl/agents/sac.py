"""Soft actor-critic for Box actions (Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications").

Shapes: `K` counts critics and `A` action dimensions. `...` is `[B]`, or time and batch, `[T, B]`,
when the networks are recurrent.
Parts: the policy is `squashed_gaussian` (parts/distributions.py). The equations here are those of the default
parts. Others replace the squared error (parts/critic_heads.py) or the minimum (parts/critics.py), or make the
policy a product for an action of several factors (parts/products.py).
Networks (networks/network.py): `.next` reads s'. `.train` reads the stored s, takes no step, and also returns
batch norm's `statistics`, if there are any.
Batch (parts/batch.py): `discount` is `gamma * (1 - d)`. `mask` leaves padding out of a mean, and `weight` is
the mask times any importance weights.
"""

import math
from functools import partial

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import SACConfig
from fnrl.agents.parts.assembly import (
    InputShapes,
    Parts,
    init_networks,
    initial_state,
    off_policy_parts,
    target_of,
)
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critics import actor_q, critic_outputs
from fnrl.agents.parts.distributions import Distribution, jittered, relaxed_choice, squashed_gaussian
from fnrl.agents.parts.exploration import correlated, sampling
from fnrl.agents.parts.noise import Noise
from fnrl.agents.parts.products import policy_for
from fnrl.agents.parts.steps import (
    LossInfo,
    move_targets,
    regression_info,
    step_actor,
    step_critic,
    step_in_turn,
)
from fnrl.agents.parts.temperature import init_temperature, step_temperature, temperature
from fnrl.core.losses import mean_of_each, weighted_mean
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs
from fnrl.spaces.actions import BoxActions
from fnrl.spaces.masks import choice_counts, uniform_entropy
from fnrl.spaces.products import Actions, factors_of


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
    # Q(s, a) at the stored action, and Q'(s', a'): each [K, ..., 1]
    q, next_q, statistics = critic_outputs(parts, critic, state, batch, next_action, key)
    bonus = -alpha * next_log_prob
    # y = reward + discount * (min_k Q'_k + bonus), with no gradient: [...]
    target = parts.head.target(next_q, batch.reward, batch.discount, bonus)

    each_loss = mean_of_each(parts.head.loss(q, target), batch.weight)  # [K]
    loss = state.hyper["critic_loss_weight"] * each_loss.sum()
    return loss, regression_info(parts.head, batch, q, target, each_loss, statistics)


def actor_loss(
    actor: Tree, parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """Equation 9. The action is reparameterised, so the gradient reaches the actor through Q:

        a = tanh(mean(s) + std(s) * noise), with log std clamped to [-20, 2]
        loss = mean (alpha * log pi(a | s) - min_k Q_k(s, a))

    The paper has no penalty on the actor's output, and its weight is 0 by default.
    """
    alpha = temperature(parts.config, state)
    output, statistics = parts.actor.train(actor, batch.actor_inputs, batch.mask, key)
    action, log_prob = parts.policy.sample(output, noise.actor, state.hyper)  # [..., A], [...]
    q, each_q = actor_q(parts, state, batch, action, key)  # min_k Q_k(s, a): [...]

    penalty = state.hyper["pre_tanh_penalty"] * parts.policy.penalty(output)
    loss = weighted_mean(alpha * log_prob - q + penalty, batch.mask)
    metrics = {"entropy": weighted_mean(-log_prob, batch.mask)}
    return loss, LossInfo(metrics, statistics, q=each_q, action=action, log_prob=log_prob)


def update(
    parts: Parts[SACConfig], state: AgentState, batch: Batch, noise: Noise, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """One gradient step of Algorithm 1: the critics, the actor, the temperature, and then the targets.

    The temperature minimises `log(alpha) * (entropy - target entropy)`, with the entropy of the actor's
    sample before its step. That is equation 18 with `log(alpha)` in place of `alpha`: the fixed point is the
    same, and the gradient loses a factor of alpha. The targets move by `Q' <- tau * Q + (1 - tau) * Q'`, at
    every update unless `agent.target_every` is set.
    """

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


def target_entropy(parts: Parts[SACConfig], hyper: Hyper, batch: Batch) -> Array | float:
    """By default, -1 for each Box dimension whose bounds differ, and half of what uniform choices have.

    With a mask, those are the choices that it allows: a higher target could never be reached.
    """
    dimensions = sum(
        float(own.free.sum()) for own in factors_of(parts.actions) if isinstance(own, BoxActions)
    )
    mask = parts.windows.trained(batch.actor_inputs.steps.features.action_mask)
    uniform: Array | float = sum(map(math.log, choice_counts(parts.actions)))
    if mask is not None:
        uniform = weighted_mean(uniform_entropy(mask, parts.actions), batch.mask)
    return hyper.get("target_entropy", parts.config.target_entropy_per_dimension * dimensions + 0.5 * uniform)


def init(parts: Parts[SACConfig], key: Key, hyper: Hyper) -> AgentState:
    """The critics have targets, unless `agent.target_critic` is false. The actor has none."""
    actor, critic = init_networks(parts, key)
    state = initial_state(parts, actor, critic)
    state = state._replace(target_critic=target_of(critic, parts.config.target_critic))
    return init_temperature(parts.config, state, hyper)


def target_action(parts: Parts[SACConfig], state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    """`a' ~ pi(. | s')`, as the other agents of a team see it in their targets."""
    action, _ = parts.policy.sample(parts.actor.next(state.actor, inputs), noise, state.hyper)
    return action


def algorithm(
    config: SACConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[SACConfig]:
    def for_box(box: BoxActions) -> Distribution:
        if config.deterministic:  # the ablation that has no entropy term
            return jittered(box)
        log_std_range = (config.log_std_min, config.log_std_max)
        return squashed_gaussian(
            box, config.tanh_epsilon, log_std_range, config.soft_log_std, config.clip_mean
        )

    if config.deterministic and choice_counts(actions):
        raise ConfigError("`agent.deterministic` needs Box actions")
    policy = policy_for(actions, for_box, relaxed_choice)
    exploration = correlated(sampling(policy), config.noise, actions)
    parts = off_policy_parts(config, network, actions, shapes, policy, exploration)
    return Algorithm(parts, init, update, target_action)
