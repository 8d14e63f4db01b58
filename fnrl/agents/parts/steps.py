"""Gradient steps of the actor and the critics, delayed steps, and Polyak averaging of the targets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from fnrl.agents.base import AgentState
from fnrl.agents.config import AgentConfig, OffPolicyConfig
from fnrl.agents.parts.assembly import Parts
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.critic_heads import CLIPPED, Atoms, CriticHead
from fnrl.agents.parts.hooks import LossTerms, apply_loss_hook
from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Key, Metrics, Tree, float_dtype
from fnrl.networks.network import STATISTICS, weights_of, with_statistics

TD_ERROR = "td_error"  # the one metric that has an entry for each row
IMAGE_GRADIENT = "image_gradient"  # for a shared encoder, which takes it out of the critics' metrics


class LossInfo(NamedTuple):
    """What a loss returns beside its value. The last four are for a user's loss hook."""

    metrics: Metrics
    statistics: Tree  # of the network's batch norm, after this batch
    q: Array | None = None
    target: Array | None = None
    action: Array | None = None
    log_prob: Array | None = None


# (the network's parameters, parts, state, batch, noise, key) -> (loss, info)
Loss = Callable[..., tuple[Array, LossInfo]]
Step = Callable[[AgentState], tuple[AgentState, Metrics]]
_OF_THE_POLICY = ("actor", "actor_optimizer", "log_alpha", "alpha_optimizer")


def regression_info(
    head: CriticHead, batch: Batch, output: Array, target: Tree, each_loss: Array, statistics: Tree
) -> LossInfo:
    """For critics whose `output` was regressed on `target`. `each_loss` is `[K]`."""
    q = head.value(output)
    metrics = {CLIPPED: weighted_mean(target.clipped, batch.mask)} if isinstance(target, Atoms) else {}
    target = head.target_value(target)
    td_error = jnp.abs(q - target).max(0)
    metrics |= {
        "q": weighted_mean(q.mean(0), batch.mask),
        TD_ERROR: td_error if batch.mask is None else jnp.where(batch.mask > 0, td_error, 0),
    }
    if len(each_loss) == 2:
        metrics |= {"critic_1_loss": each_loss[0], "critic_2_loss": each_loss[1]}
    return LossInfo(metrics, statistics, q=q, target=target)


def step_critic(
    loss: Loss, parts: Parts[AgentConfig], state: AgentState, batch: Batch, noise: Tree, key: Key | None
) -> tuple[AgentState, Metrics]:
    """One optimiser step on `loss`. It is differentiated for the critics alone, so nothing else can move."""
    key = None if key is None else jax.random.fold_in(key, 0)

    def objective(weights: Tree, images: Tree) -> tuple[Array, LossInfo]:
        critic = with_statistics(weights, state.critic.get(STATISTICS))
        value, info = loss(critic, parts, state, _with_images(batch, images), noise, key)
        if parts.config.critic_loss is None:
            return value, info
        terms = _loss_terms(parts, state._replace(critic=critic), batch, value, info, weights, batch.weight)
        value, metrics = apply_loss_hook(parts.config.critic_loss, "critic", terms)
        return value, info._replace(metrics=info.metrics | metrics)

    weights = weights_of(state.critic)
    images = batch.critic_inputs.steps.features.images if parts.network.shared_encoder else None
    (value, info), (gradient, image_gradient) = jax.value_and_grad(objective, (0, 1), has_aux=True)(
        weights, images
    )
    weights, moments, norm = parts.critic_optimizer.step(
        weights, gradient, state.critic_optimizer, state.hyper, state.updates
    )
    critic = with_statistics(parts.critic.project(weights), info.statistics)
    state = state._replace(critic=critic, critic_optimizer=moments)
    metrics = {"critic_loss": value, "critic_grad_norm": norm, **info.metrics}
    return state, metrics if images is None else metrics | {IMAGE_GRADIENT: image_gradient}


def _with_images(batch: Batch, images: Tree) -> Batch:
    if images is None:
        return batch
    inputs = batch.critic_inputs
    steps = inputs.steps._replace(features=inputs.steps.features._replace(images=images))
    return batch._replace(critic_inputs=inputs._replace(steps=steps))


def step_actor(
    loss: Loss, parts: Parts[AgentConfig], state: AgentState, batch: Batch, noise: Tree, key: Key | None
) -> tuple[AgentState, Metrics]:
    """One optimiser step on `loss`. It is differentiated for the actor alone, so nothing else can move."""
    key = None if key is None else jax.random.fold_in(key, 1)

    def objective(weights: Tree) -> tuple[Array, LossInfo]:
        actor = with_statistics(weights, state.actor.get(STATISTICS))
        value, info = loss(actor, parts, state, batch, noise, key)
        if parts.config.actor_loss is None:
            return value, info
        terms = _loss_terms(parts, state, batch, value, info, weights, batch.mask)
        value, metrics = apply_loss_hook(parts.config.actor_loss, "actor", terms)
        return value, info._replace(metrics=info.metrics | metrics)

    weights = weights_of(state.actor)
    (value, info), gradient = jax.value_and_grad(objective, has_aux=True)(weights)
    weights, moments, norm = parts.actor_optimizer.step(
        weights, gradient, state.actor_optimizer, state.hyper, state.updates
    )
    actor = with_statistics(parts.actor.project(weights), info.statistics)
    state = state._replace(actor=actor, actor_optimizer=moments)
    return state, {"actor_loss": value, "actor_grad_norm": norm, **info.metrics}


def _loss_terms(
    parts: Parts[AgentConfig],
    state: AgentState,
    batch: Batch,
    loss: Array,
    info: LossInfo,
    params: Tree,
    weight: Array | None,
) -> LossTerms:
    def q_of(action: Array) -> Array:
        action = parts.actions.mask_fixed(action)
        return parts.q_values(parts.critic.now(state.critic, batch.critic_inputs, action), action)

    return LossTerms(
        loss=loss,
        params=params,
        hyper=state.hyper,
        observation=batch.observation,
        stored_action=batch.action,
        weight=weight,
        q=info.q,
        target=info.target,
        action=info.action,
        log_prob=info.log_prob,
        q_of=q_of if isinstance(parts.config, OffPolicyConfig) else None,
        reward=batch.reward,
        next_observation=batch.next_observation,
        terminated=batch.terminated,
        truncated=batch.truncated,
    )


def is_due(state: AgentState, every: int) -> Array:
    """Whether the update now being made is number `every`, `2 * every`, and so on."""
    return (state.updates + 1) % every == 0


def _delayed(every: int, step_policy: Step, state: AgentState) -> tuple[AgentState, Metrics]:
    """`step_policy` on every `every`-th update. On the others its metrics, and `actor_updated`, are 0."""
    if every == 1:
        return step_policy(state)

    # Only what changes passes through `cond`, which would copy the rest of the state.
    def changing(state: AgentState) -> dict[str, Tree]:
        return {name: getattr(state, name) for name in _OF_THE_POLICY}

    def step() -> tuple[dict[str, Tree], Metrics]:
        stepped, metrics = step_policy(state)
        return changing(stepped), metrics

    traced_once = jax.jit(step, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once)[1])
    due = is_due(state, every)
    changed, metrics = jax.lax.cond(due, traced_once, lambda: (changing(state), zeros))
    return state._replace(**changed), metrics | {"actor_updated": due.astype(float_dtype())}


def step_in_turn(
    config: OffPolicyConfig, state: AgentState, step_critics: Step, step_policy: Step
) -> tuple[AgentState, Metrics]:
    """Steps the critics, and then the policy if `agent.policy_delay` says it is due.

    The second sees the parameters that the first left. `agent.actor_first` swaps the two.
    """
    steps: list[Step] = [step_critics, partial(_delayed, config.policy_delay, step_policy)]
    metrics: Metrics = {}
    for step in reversed(steps) if config.actor_first else steps:
        state, own = step(state)
        metrics |= own
    return state, metrics


def polyak(target: Tree, online: Tree, tau: Array) -> Tree:
    """`target <- tau * online + (1 - tau) * target`. Batch norm's running statistics are copied."""
    weights = optax.incremental_update(weights_of(online), weights_of(target), tau)
    return with_statistics(weights, online.get(STATISTICS))


def move_targets(state: AgentState, every: int) -> AgentState:
    """Polyak-averages whichever targets the agent has, on every `every`-th update."""
    tau = state.hyper["tau"]

    def moved(target_actor: Tree, target_critic: Tree) -> tuple[Tree, Tree]:
        if target_actor is not None:
            target_actor = polyak(target_actor, state.actor, tau)
        if target_critic is not None:
            target_critic = polyak(target_critic, state.critic, tau)
        return target_actor, target_critic

    targets = (state.target_actor, state.target_critic)
    if every == 1:
        targets = moved(*targets)
    else:
        targets = jax.lax.cond(is_due(state, every), moved, lambda *unmoved: unmoved, *targets)
    return state._replace(target_actor=targets[0], target_critic=targets[1])
