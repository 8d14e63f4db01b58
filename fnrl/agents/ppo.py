"""Proximal policy optimisation (Schulman et al., 2017), with separate actor and value networks.

A rollout holds executed actions and nothing of the policy that took them. The parameters have not
moved since, so `update` works out the old values and probabilities itself.
Shapes: a rollout is `[T, B]`, and a minibatch `[M]`. With memory, a minibatch is sequences: `[L, M]`.
Parts: the policy is `clipped_gaussian` or `categorical` (parts/distributions.py), or a product of those.
As a team (teams/team.py), this is MAPPO or IPPO (Yu et al., 2022).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.algorithm import Algorithm
from fnrl.agents.base import LEARNED, AgentState
from fnrl.agents.config import PPOConfig
from fnrl.agents.parts import value_scale
from fnrl.agents.parts.assembly import InputShapes, Parts, init_networks, initial_state
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critic_heads import scalar_head
from fnrl.agents.parts.distributions import categorical, clipped_gaussian
from fnrl.agents.parts.exploration import sampling
from fnrl.agents.parts.minibatches import scan_minibatches, shuffled_orders, value_loss
from fnrl.agents.parts.optimizer import make_optimizer
from fnrl.agents.parts.products import masked, policy_for
from fnrl.agents.parts.rollout_memory import MEMORY, as_sequences, sequence_length, with_memories
from fnrl.agents.parts.steps import LossInfo, step_actor, step_critic
from fnrl.agents.parts.windows import Windows
from fnrl.core.losses import clamp, clipped_surrogate, weighted_mean
from fnrl.core.normalizer import init_normalizer
from fnrl.core.returns import advantages
from fnrl.core.trees import select
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import step_shapes
from fnrl.networks.network import LOG_STD, VALUE_SCALE, with_log_std
from fnrl.spaces.products import Actions, factors_of


class Estimates(NamedTuple):
    """What the parameters that collected a rollout make of each of its rows. They are fixed for an update."""

    log_prob: Array
    advantage: Array
    value_target: Array
    prediction: Array  # the critic's. Like the target, it is standardised with `agent.normalize_values`


def estimate(parts: Parts[PPOConfig], state: AgentState, rollout: Batch) -> tuple[AgentState, Estimates]:
    """Generalised advantage estimation (equations 11 and 12), as `[T, B]`:

    delta_t = r_t + gamma * (1 - d_t) * V(s_t+1) - V(s_t)
    A_t = delta_t + gamma * lambda * A_t+1, which starts anew at each episode's end
    value target = V(s_t) + A_t

    Only the statistics of `agent.normalize_values` change in the state.
    """
    prediction = parts.head.value(parts.critic.now(state.critic, rollout.critic_inputs))
    next_prediction = parts.head.value(parts.critic.next(state.critic, rollout.critic_inputs))
    value = value_scale.as_return(state.critic, prediction)
    advantage = advantages(
        rollout.reward,
        value,
        value_scale.as_return(state.critic, next_prediction),
        rollout.terminated,
        rollout.truncated,
        state.hyper["gamma"],
        state.hyper["gae_lambda"],
    )
    state = state._replace(critic=value_scale.having_seen(state.critic, value + advantage, rollout.mask))
    value_target = value_scale.as_prediction(state.critic, value + advantage)
    if parts.config.normalize_advantages and advantage.size > 1:
        advantage = _standardized(advantage, rollout.mask)
    log_prob = parts.policy.log_prob(parts.actor.now(state.actor, rollout.actor_inputs), rollout.executed)
    return state, Estimates(log_prob, advantage, value_target, prediction)


def _standardized(advantage: Array, mask: Array | None) -> Array:
    counted = None if mask is None else mask > 0
    standardized = (advantage - advantage.mean(where=counted)) / (advantage.std(ddof=1, where=counted) + 1e-8)
    # One row or none has no spread.
    return standardized if counted is None else jnp.where(counted.sum() > 1, standardized, advantage)


def critic_loss(
    critic: Tree, parts: Parts[PPOConfig], state: AgentState, batch: Batch, old: Estimates, key: Key | None
) -> tuple[Array, LossInfo]:
    """`loss = mean (V(s) - value target)^2`.

    With `agent.value_clip`, a row's error is the larger of that one and the error of
    `V_old(s) + clip(V(s) - V_old(s), -value_clip, value_clip)`.
    """
    output, statistics = parts.critic.train(critic, batch.critic_inputs, batch.mask, key)
    value = parts.head.value(output)  # [M]
    scored = value
    if parts.config.value_clip is not None:
        reach = state.hyper["value_clip"]
        clipped = old.prediction + clamp(value - old.prediction, -reach, reach)
        scored = jnp.where(abs(clipped - old.value_target) > abs(value - old.value_target), clipped, value)
    loss = value_loss(scored, old.value_target, batch.mask)
    metrics = {"value": weighted_mean(value_scale.as_return(state.critic, value), batch.mask)}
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
    """Algorithm 1: for each epoch's order of the rows, step the critic and the actor on each minibatch.

    With memory, what is shuffled is sequences. With `agent.target_kl`, the first minibatch whose approximate
    KL divergence passes 1.5 times that takes no step, and neither does any later one.
    """

    def step(so_far: Tree, minibatch: Tree, real: Array, number: Array) -> tuple[Tree, Tree]:
        state, stopped = so_far
        batch, old = minibatch if length is None else jax.tree.map(lambda x: x.swapaxes(0, 1), minibatch)
        real = jnp.broadcast_to(real, batch.reward.shape)  # the last minibatch may be padded
        mask = real if batch.mask is None else real * batch.mask
        batch = batch._replace(mask=mask, weight=mask)
        step_key = None if key is None else jax.random.fold_in(key, number)
        stepped, critic_metrics = step_critic(critic_loss, parts, state, batch, old, step_key)
        stepped, actor_metrics = step_actor(actor_loss, parts, stepped, batch, old, step_key)
        stepped = stepped._replace(critic=state.critic | stepped.critic)  # keeps the value's statistics
        metrics = critic_metrics | actor_metrics
        if stopped is None:
            return (stepped, None), (metrics, None)
        stops = stopped | (metrics["approximate_kl"] > 1.5 * state.hyper["target_kl"])
        kept = {name: select(stops, getattr(state, name), getattr(stepped, name)) for name in LEARNED}
        return (state._replace(**kept), stops), (metrics, ~stopped)

    rollout, memory = with_memories(parts, state, rollout)
    state, estimates = estimate(parts, state, rollout)
    length = _sequence_length(parts, len(rollout.reward))
    size = parts.config.minibatch_size or -(-rollout.reward.size // parts.config.minibatches)
    if length is None:
        rows = jax.tree.map(lambda x: x.reshape(rollout.reward.size, *x.shape[2:]), (rollout, estimates))
    else:
        rows = as_sequences((rollout, estimates), length)
        size = max(size // length, 1)
    stopped = None if parts.config.target_kl is None else jnp.bool_(False)
    (state, _), (each, reached) = scan_minibatches(step, (state, stopped), rows, orders, size)
    metrics: dict[str, Tree] = {name: weighted_mean(values, reached) for name, values in each.items()}
    if memory is not None:
        metrics[MEMORY] = memory
    return state, metrics


def _sequence_length(parts: Parts[PPOConfig], steps: int) -> int | None:
    return sequence_length(parts.config.sequence_length, steps) if parts.network.recurrent else None


def draw_orders(parts: Parts[PPOConfig], key: Key, rows: tuple[int, ...]) -> Array:
    """An update's randomness: for each epoch, a permutation of the `T * B` rows, or of the sequences."""
    return shuffled_orders(
        key, math.prod(rows) // (_sequence_length(parts, rows[0]) or 1), parts.config.epochs
    )


def init(parts: Parts[PPOConfig], key: Key, hyper: Hyper) -> AgentState:
    actor, critic = init_networks(parts, key)
    if _has_a_box(parts.actions):
        actor = actor | {LOG_STD: jnp.full(parts.actions.size, hyper["initial_log_std"])}
    if parts.config.normalize_values:
        critic = critic | {VALUE_SCALE: init_normalizer(1)}
    return initial_state(parts, actor, critic)


def _has_a_box(actions: Actions) -> bool:
    return not all(factor.discrete for factor in factors_of(actions))


def algorithm(
    config: PPOConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[PPOConfig]:
    policy = policy_for(actions, clipped_gaussian, categorical)
    windows = Windows(rollout_length=config.rollout_length)
    actor = make_network(network, "actor", step_shapes(network, shapes.actor, actions.size), actions.size)
    actor = with_log_std(actor) if _has_a_box(actions) else actor
    critic_shapes = step_shapes(network, shapes.critic, shapes.joint_action_size or actions.size)
    head = scalar_head()
    parts = Parts(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        actor=masked(actor, policy, actions, windows),
        policy=policy,
        exploration=sampling(policy),
        critic=make_network(network, "critic", critic_shapes, head.outputs),
        head=head,
        actor_optimizer=make_optimizer(config, "actor"),
        critic_optimizer=make_optimizer(config, "critic"),
    )
    return Algorithm(parts, init, update, target_action=None, draw_noise=draw_orders)
