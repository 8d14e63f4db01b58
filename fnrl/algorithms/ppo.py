"""Proximal policy optimisation (Schulman et al., 2017), with an actor and a value network.

A rollout holds executed actions and nothing of the policy that took them. The parameters have not
moved since, so `update` works out the old values and probabilities itself.
Shapes: a rollout is `[T, B]`, and a minibatch `[M]`. With memory, a minibatch is sequences: `[L, M]`.
A network's `now` reads the stored s, and its `next` s'. Its `train` reads s, and also gives batch statistics.
The policy is `clipped_gaussian`, `tanh_gaussian` or `categorical` (common/distributions.py), or a product.
Unlike the paper, it standardises advantages, clips each gradient's norm, and gives an action at a bound the
probability of the whole tail beyond it.
For several agents (agents/multi_agent), this is MAPPO or IPPO (Yu et al., 2022).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from fnrl.algorithms.common import value_scale
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.distributional import Head
from fnrl.algorithms.common.distributions import categorical, clipped_gaussian, tanh_gaussian
from fnrl.algorithms.common.exploration import sampling
from fnrl.algorithms.common.minibatches import draw_orders, scan_rollout, with_padding_masked
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.optimizer import make_optimizer
from fnrl.algorithms.common.parts import ActorCritic, Algorithm, InputShapes
from fnrl.algorithms.common.products import masked, policy_for
from fnrl.algorithms.common.rollout_memory import sequence_length_of, with_memories
from fnrl.algorithms.common.state import ADAPTED_LR, LEARNED, VALUE_SCALE, AgentState, Info
from fnrl.algorithms.common.steps import Loss, LossInfo, step_actor, step_critic
from fnrl.algorithms.common.windows import Windows
from fnrl.algorithms.ppo_config import PPOConfig
from fnrl.algorithms.ppo_shared_encoder import encoded, step_together, with_images_of
from fnrl.core.losses import clamp, minimum, weighted_mean
from fnrl.core.normalizer import init_normalizer
from fnrl.core.returns import advantages
from fnrl.core.trees import select
from fnrl.core.types import Array, Hyper, Key, Metrics, Tree
from fnrl.networks.build import make_network
from fnrl.networks.config import NetworkConfig
from fnrl.networks.inputs import Step, step_shapes
from fnrl.networks.network import LOG_STD, weights_of, with_log_std
from fnrl.spaces.products import Actions, factors_of

PPO = ActorCritic[PPOConfig]


def init(ppo: PPO, key: Key, hyper: Hyper) -> AgentState:
    actor_key, critic_key = jax.random.split(key)
    actor, critic = ppo.actor.init(actor_key), ppo.critic.init(critic_key)
    if _has_log_std(ppo.config, ppo.actions):
        actor = actor | {LOG_STD: jnp.full(ppo.actions.size, hyper["initial_log_std"])}
    auxiliary: dict[str, Tree] = {VALUE_SCALE: init_normalizer(1)} if ppo.config.normalize_values else {}
    if ppo.config.adaptive_kl:
        auxiliary[ADAPTED_LR] = jnp.copy(hyper["actor_lr"])
    return AgentState(
        actor=actor,
        critic=critic,
        actor_optimizer=ppo.actor_optimizer.init(weights_of(actor)),
        critic_optimizer=ppo.critic_optimizer.init(weights_of(critic)),
        auxiliary=auxiliary,
    )


def act(ppo: PPO, state: AgentState, memory: Array | None, step: Step) -> tuple[Array | None, Array]:
    """The policy's logits, or its mean and log standard deviation."""
    return ppo.actor.step(state.actor, memory, step)


class Estimates(NamedTuple):
    """What the parameters that collected a rollout make of each of its rows. They are fixed for an update."""

    log_prob: Array
    advantage: Array
    value_target: Array
    prediction: Array  # the critic's. Like the target, it is standardised with `agent.normalize_values`
    policy: Tree = None  # the actor's output, with `agent.adaptive_kl`


def estimate(ppo: PPO, state: AgentState, rollout: Batch) -> tuple[AgentState, Estimates]:
    """Generalised advantage estimation (equations 11 and 12), as `[T, B]`:

    delta_t = r_t + gamma * (1 - d_t) * V(s_t+1) - V(s_t)
    A_t = delta_t + gamma * lambda * A_t+1, which starts anew at each episode's end
    value target = V(s_t) + A_t

    Only the statistics of `agent.normalize_values` change in the state.
    """
    prediction = ppo.head.value(ppo.critic.now(state.critic, rollout.critic_inputs))
    next_prediction = ppo.head.value(ppo.critic.next(state.critic, rollout.critic_inputs))
    value = value_scale.as_return(state, prediction)
    advantage = advantages(
        rollout.reward,
        value,
        value_scale.as_return(state, next_prediction),
        rollout.terminated,
        rollout.truncated,
        state.hyper["gamma"],
        state.hyper["gae_lambda"],
    )
    state = value_scale.having_seen(state, value + advantage, rollout.mask)
    value_target = value_scale.as_prediction(state, value + advantage)
    if ppo.config.normalize_advantages and advantage.size > 1:
        advantage = _standardized(advantage, rollout.mask)
    policy = ppo.actor.now(state.actor, rollout.actor_inputs)
    log_prob = ppo.policy.log_prob(policy, rollout.executed)
    kept = policy if ppo.config.adaptive_kl else None
    return state, Estimates(log_prob, advantage, value_target, prediction, kept)


def _standardized(advantage: Array, mask: Array | None) -> Array:
    counted = None if mask is None else mask > 0
    standardized = (advantage - advantage.mean(where=counted)) / (advantage.std(ddof=1, where=counted) + 1e-8)
    # One row or none has no spread.
    return standardized if counted is None else jnp.where(counted.sum() > 1, standardized, advantage)


def squared_error(value: Array, old: Estimates, hyper: Hyper) -> Array:
    chex.assert_equal_shape([value, old.value_target])
    return (value - old.value_target) ** 2


def clipped_squared_error(value: Array, old: Estimates, hyper: Hyper) -> Array:
    """For `agent.value_clip`: the larger of that error, and the error of a value that moved no further."""
    clipped = old.prediction + clamp(value - old.prediction, -hyper["value_clip"], hyper["value_clip"])
    is_worse = abs(clipped - old.value_target) > abs(value - old.value_target)
    return squared_error(jnp.where(is_worse, clipped, value), old, hyper)


def critic_loss(
    critic: Tree,
    ppo: PPO,
    state: AgentState,
    batch: Batch,
    old: Estimates,
    keys: Keys,
    error: Callable[[Array, Estimates, Hyper], Array] = squared_error,
) -> tuple[Array, LossInfo]:
    output, statistics = ppo.critic.train(critic, batch.critic_inputs, batch.mask, keys.critic)
    value = output[..., 0]  # [M]
    loss = weighted_mean(error(value, old, state.hyper), batch.mask)
    metrics = {"value": weighted_mean(value_scale.as_return(state, value), batch.mask)}
    return loss, LossInfo(metrics, statistics, q=value[None], target=old.value_target)


def clipped_surrogate(ratio: Array, advantage: Array, epsilon: Array | None) -> Array:
    """Equation 7. Without an `epsilon` it is the plain policy gradient's objective."""
    chex.assert_equal_shape([ratio, advantage])
    if epsilon is None:
        return ratio * advantage
    return minimum(ratio * advantage, clamp(ratio, 1 - epsilon, 1 + epsilon) * advantage)


def actor_loss(
    actor: Tree, ppo: PPO, state: AgentState, batch: Batch, old: Estimates, keys: Keys
) -> tuple[Array, LossInfo]:
    """The actor maximises the clipped surrogate, and the entropy bonus of equation 9."""
    policy, statistics = ppo.actor.train(actor, batch.actor_inputs, batch.mask, keys.actor)
    log_prob = ppo.policy.log_prob(policy, batch.executed)  # [M]
    entropy = ppo.policy.entropy(policy)  # [M]
    log_ratio = log_prob - old.log_prob
    surrogate = clipped_surrogate(jnp.exp(log_ratio), old.advantage, state.hyper.get("clip_range"))
    loss = -weighted_mean(surrogate + state.hyper["entropy_weight"] * entropy, batch.mask)
    metrics = {
        "entropy": weighted_mean(entropy, batch.mask),
        "approximate_kl": weighted_mean(jnp.expm1(log_ratio) - log_ratio, batch.mask),
    }
    return loss, LossInfo(metrics, statistics, target=old.advantage, log_prob=log_prob)


def adapted_rate(rate: Array, kl: Array, wanted: Array) -> Array:
    """The rule of rsl_rl and Brax. Each bound holds only in the direction of the change."""
    lower, higher = jnp.maximum(rate / 1.5, 1e-5), jnp.minimum(rate * 1.5, 1e-2)
    return jnp.where(kl > 2 * wanted, lower, jnp.where((kl > 0) & (kl < wanted / 2), higher, rate))


def with_adapted_rates(
    ppo: PPO, state: AgentState, batch: Batch, old: Estimates, is_first: Array
) -> tuple[AgentState, Metrics]:
    """By the exact KL divergence from the collecting policy to this one. The rates keep their ratio."""
    policy = ppo.actor.now(state.actor, batch.actor_inputs)
    # Before an update's first step the two are one policy, and any divergence is rounding.
    kl = jnp.where(is_first, 0, weighted_mean(ppo.policy.kl(old.policy, policy), batch.mask))
    hyper = state.hyper
    rate = adapted_rate(state.auxiliary[ADAPTED_LR], kl, hyper["adaptive_kl"])
    rates = {"actor_lr": rate, "critic_lr": rate * hyper["critic_lr"] / hyper["actor_lr"]}
    return state._replace(hyper=hyper | rates).with_auxiliary({ADAPTED_LR: rate}), {
        "kl": kl,
        ADAPTED_LR: rate,
    }


def step_in_turn(
    actor_loss: Loss, critic_loss: Loss, ppo: PPO, state: AgentState, batch: Batch, old: Estimates, keys: Keys
) -> tuple[AgentState, Metrics]:
    state, critic_info = step_critic(critic_loss, ppo, state, batch, old, keys)
    state, actor_metrics = step_actor(actor_loss, ppo, state, batch, old, keys)
    return state, critic_info.metrics | actor_metrics


def update(
    ppo: PPO,
    state: AgentState,
    rollout: Batch,
    orders: Array,
    key: Key,
    critic_loss: Loss = critic_loss,
    step_networks: Callable[..., tuple[AgentState, Metrics]] = step_in_turn,
) -> tuple[AgentState, Info]:
    """Algorithm 1: for each epoch's order of the rows, step the critic and the actor on each minibatch.

    With memory, what is shuffled is sequences. With `agent.target_kl`, the first minibatch whose approximate
    KL divergence passes 1.5 times that takes no step, and neither does any later one.
    """
    seen, memory = with_memories(ppo, state, encoded(ppo, state, rollout))
    state, estimates = estimate(ppo, state, seen)
    rollout = with_images_of(ppo, rollout, seen)  # a shared encoder reads them anew at each step

    def step(state: AgentState, batch: Batch, old: Estimates, number: Array) -> tuple[AgentState, Metrics]:
        keys = Keys.split(jax.random.fold_in(key, number))
        hyper = state.hyper
        metrics: Metrics = {}
        if ppo.config.adaptive_kl:
            state, metrics = with_adapted_rates(ppo, state, encoded(ppo, state, batch), old, number == 0)
        state, of_step = step_networks(actor_loss, critic_loss, ppo, state, batch, old, keys)
        return state._replace(hyper=hyper), metrics | of_step

    state, metrics = _for_each_minibatch(ppo, step, state, rollout, estimates, orders)
    return state, Info(metrics, carry=memory)


def _for_each_minibatch(
    ppo: PPO,
    step: Callable[[AgentState, Batch, Estimates, Array], tuple[AgentState, Metrics]],
    state: AgentState,
    rollout: Batch,
    estimates: Estimates,
    orders: Array,
) -> tuple[AgentState, Metrics]:
    """Cuts the rollout up for `step`, stops at `agent.target_kl`, and gives the steps' mean metrics."""

    def unless_stopped(so_far: Tree, minibatch: Tree, real: Array | None, number: Array) -> tuple[Tree, Tree]:
        (state, stopped), (batch, old) = so_far, minibatch
        stepped, metrics = step(state, with_padding_masked(batch, real), old, number)
        if stopped is None:
            return (stepped, None), (metrics, None)
        stops = stopped | (metrics["approximate_kl"] > 1.5 * state.hyper["target_kl"])
        kept = {
            name: select(stops, getattr(state, name), getattr(stepped, name))
            for name in (*LEARNED, "auxiliary")
        }
        return (state._replace(**kept), stops), (metrics, ~stopped)

    stopped = None if ppo.config.target_kl is None else jnp.bool_(False)
    size = ppo.config.minibatch_size or -(-rollout.reward.size // ppo.config.minibatches)
    length = sequence_length_of(ppo, len(rollout.reward))
    (state, _), (metrics, reached) = scan_rollout(
        unless_stopped, (state, stopped), (rollout, estimates), orders, size, length, ppo.config.shards
    )
    return state, {name: weighted_mean(values, reached) for name, values in metrics.items()}


def _has_log_std(config: PPOConfig, actions: Actions) -> bool:
    return config.box_policy == "clipped" and not all(factor.discrete for factor in factors_of(actions))


def algorithm(
    config: PPOConfig, network: NetworkConfig, actions: Actions, shapes: InputShapes
) -> Algorithm[PPO]:
    policy = policy_for(
        actions, tanh_gaussian if config.box_policy == "tanh" else clipped_gaussian, categorical
    )
    windows = Windows(rollout_length=config.rollout_length)
    actor = make_network(network, "actor", step_shapes(network, shapes.actor, actions.size), policy.outputs)
    actor = with_log_std(actor) if _has_log_std(config, actions) else actor
    critic_shapes = step_shapes(network, shapes.critic, shapes.joint_action_size or actions.size)
    critic = make_network(network, "critic", critic_shapes, 1)
    ppo = ActorCritic(
        config=config,
        network=network,
        actions=actions,
        windows=windows,
        actor=masked(actor, policy, actions),
        policy=policy,
        exploration=sampling(policy),
        critic=critic,
        critic_count=None,
        head=Head(),
        needs_key=actor.needs_key or critic.needs_key,
        actor_optimizer=make_optimizer(config, "actor"),
        critic_optimizer=make_optimizer(config, "critic"),
        encoder=shapes.encoder,
    )
    error = squared_error if config.value_clip is None else clipped_squared_error
    configured = partial(
        update,
        critic_loss=partial(critic_loss, error=error),
        step_networks=step_together if network.shared_encoder else step_in_turn,
    )
    return Algorithm(ppo, init, act, configured, draw_noise=draw_orders, auxiliary=(VALUE_SCALE, ADAPTED_LR))
