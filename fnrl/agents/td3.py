"""TD3 (Fujimoto et al., 2018). DDPG (Lillicrap et al., 2016) is one critic, no delay and no target noise.

Shapes: `K` counts critics and `A` action dimensions. `...` is `[B]`, or time and batch, `[T, B]`,
when the networks are recurrent.
Parts: the policy is `deterministic`, whose sample is `tanh(output)`, or `gumbel_softmax` for Discrete
actions (parts/distributions.py). The equations here are those of the default parts. Others replace the
squared error (parts/critic_heads.py), or how the critics are combined (parts/critics.py), or add
behaviour cloning (parts/cloning.py).
Networks (networks/network.py): `.next` reads s'. `.train` reads the stored s, takes no step, and also returns
batch norm's `statistics`, if there are any.
Batch (parts/batch.py): `discount` is `gamma * (1 - d)`. `mask` leaves padding out of a mean, and `weight` is
the mask times any importance weights.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import AgentState
from fnrl.agents.config import TD3Config
from fnrl.agents.parts.assembly import (
    InputShapes,
    Parts,
    init_networks,
    initial_state,
    off_policy_parts,
    target_of,
)
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.cloning import make_cloning
from fnrl.agents.parts.critics import actor_q, critic_outputs
from fnrl.agents.parts.distributions import deterministic, gumbel_softmax
from fnrl.agents.parts.exploration import (
    correlated,
    decaying_noise,
    gaussian_noise,
    mixed_noise,
    ornstein_uhlenbeck_noise,
    per_copy_noise,
    sampling,
)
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
from fnrl.core.losses import mean_of_each, weighted_mean
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import NetworkInputs
from fnrl.spaces.actions import BoxActions, DiscreteActions
from fnrl.spaces.products import Actions, ProductActions


def smoothed(parts: Parts[TD3Config], state: AgentState, action: Array, noise: Array) -> Array:
    """`clip(action + clip(sigma * noise, -c, c), -1, 1)`. Nothing is added to a Discrete action."""
    hyper = parts.scheduled(state.hyper, state.updates)
    bound = hyper["target_noise_clip"]
    return parts.policy.perturb(action, jnp.clip(hyper["target_noise"] * noise, -bound, bound))


def target_action(parts: Parts[TD3Config], state: AgentState, inputs: NetworkInputs, noise: Array) -> Array:
    """Target policy smoothing: `a' = smoothed(mu'(s'))`, as `[..., A]`.

    For Discrete actions a' is a one-hot sample of the target actor.
    """
    actor = state.target_actor if parts.config.target_actor else state.actor
    action, _ = parts.policy.sample(parts.actor.next(actor, inputs), noise, state.hyper)
    return smoothed(parts, state, action, noise)


def critic_loss(
    critic: Tree, parts: Parts[TD3Config], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """Clipped double Q-learning, with the target critics Q' and the `target_action` a':

    y = r + gamma * (1 - d) * min_k Q'_k(s', a')
    loss = sum_k mean (Q_k(s, a) - y)^2
    """
    next_action = target_action(parts, state, batch.actor_inputs, noise.target)
    # Q(s, a) at the stored action, and Q'(s', a'): each [K, ..., 1]
    q, next_q, statistics = critic_outputs(parts, critic, state, batch, next_action, key)
    bonus = parts.cloning.bonus(next_action, batch, state.hyper)  # 0, but in ReBRAC
    # y = reward + discount * min_k Q'_k, with no gradient: [...]
    target = parts.head.target(next_q, batch.reward, batch.discount, bonus)

    each_loss = mean_of_each(parts.head.loss(q, target), batch.weight)  # [K]
    loss = state.hyper["critic_loss_weight"] * each_loss.sum()
    return loss, regression_info(parts.head, batch, q, target, each_loss, statistics)


def actor_loss(
    actor: Tree, parts: Parts[TD3Config], state: AgentState, batch: Batch, noise: Noise, key: Key | None
) -> tuple[Array, LossInfo]:
    """The deterministic policy gradient, through the first critic: `loss = -mean Q_1(s, mu(s))`.

    The paper has no penalty on the actor's output. Its weight is 0 by default, unless there is memory.
    """
    output, statistics = parts.actor.train(actor, batch.actor_inputs, batch.mask, key)
    action, _ = parts.policy.sample(output, noise.actor, state.hyper)  # [..., A]
    if parts.config.smooth_actor:  # DrQ-v2. The gradient passes straight through the clip
        action = action + jax.lax.stop_gradient(smoothed(parts, state, action, noise.actor) - action)
    q, each_q = actor_q(parts, state, batch, action, key)  # Q_1(s, a): [...]
    objective = parts.cloning.objective(q, action, batch, state.hyper)  # Q itself, but in TD3+BC

    penalty = state.hyper["pre_tanh_penalty"] * parts.policy.penalty(output)
    loss = weighted_mean(penalty - objective, batch.mask)
    return loss, LossInfo({}, statistics, q=each_q, action=action)


def update(
    parts: Parts[TD3Config], state: AgentState, batch: Batch, noise: Noise, key: Key | None = None
) -> tuple[AgentState, Metrics]:
    """One step of Algorithm 1: the critics, the actor, and then the targets.

    The critics step every time. On every `policy_delay`-th update the actor steps too, and both targets
    move by `target <- tau * online + (1 - tau) * target`. `agent.target_every` gives them their own period.
    """
    step_critics = partial(step_critic, critic_loss, parts, batch=batch, noise=noise, key=key)
    step_policy = partial(step_actor, actor_loss, parts, batch=batch, noise=noise, key=key)
    state, metrics = step_in_turn(parts.config, state, step_critics, step_policy)
    state = move_targets(state, every=parts.config.target_every or parts.config.policy_delay)
    return state, metrics


def init(parts: Parts[TD3Config], key: Key, hyper: Hyper) -> AgentState:
    """By default, both the actor and the critics have targets."""
    actor, critic = init_networks(parts, key)
    return initial_state(parts, actor, critic)._replace(
        target_actor=target_of(actor, parts.config.target_actor),
        target_critic=target_of(critic, parts.config.target_critic),
    )


def algorithm(
    config: TD3Config, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[TD3Config]:
    policy = policy_for(actions, partial(deterministic, squash=config.action_output), gumbel_softmax)
    if config.noise_scale_min is not None and not isinstance(actions, BoxActions):
        raise ConfigError("`agent.noise_scale_min` needs Box actions: set it to null")
    if isinstance(actions, DiscreteActions):
        exploration = sampling(policy)
    elif isinstance(actions, ProductActions):
        if config.noise == "ou":
            raise ConfigError("`agent.noise=ou` needs Box actions: use `held`")
        exploration = mixed_noise(policy)
    elif config.noise == "ou":
        exploration = ornstein_uhlenbeck_noise(policy)
    else:
        exploration = gaussian_noise(policy) if config.noise_scale_min is None else per_copy_noise(policy)
    exploration = correlated(exploration, config.noise, actions)
    parts = off_policy_parts(config, network, actions, shapes, policy, exploration)
    parts = replace(parts, cloning=make_cloning(config))
    if config.noise_decay_updates:
        parts = replace(
            parts, scheduled=decaying_noise(config.noise_decay_updates, config.noise_final_fraction)
        )
    return Algorithm(parts, init, update, target_action)
