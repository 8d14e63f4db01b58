"""Gradient steps of the critics and the actor, delayed steps, and Polyak averaging."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.config import ActorConfig, OffPolicyConfig
from fnrl.algorithms.common.distributional import CLIPPED, TDError
from fnrl.algorithms.common.hooks import LossTerms, apply_loss_hook
from fnrl.algorithms.common.parts import ActorCritic, Parts
from fnrl.algorithms.common.state import AgentState, Info
from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Metrics, Tree, float_dtype
from fnrl.networks.network import STATISTICS, weights_of, with_statistics

Value = TypeVar("Value")
_OF_THE_POLICY = ("actor", "actor_optimizer", "log_alpha", "alpha_optimizer")


class LossInfo(NamedTuple):
    """What a loss returns beside its value. The last four are for a user's loss hook."""

    metrics: Metrics
    statistics: Tree  # of the network's batch norm, after this batch
    td_error: Array | None = None
    q: Array | None = None
    target: Array | None = None
    action: Array | None = None
    log_prob: Array | None = None


# (the parameters being stepped, parts, state, batch, ...) -> (loss, info)
Loss = Callable[..., tuple[Array, LossInfo]]


def regression_info(error: TDError, losses: Array, batch: Batch, statistics: Tree) -> LossInfo:
    """What is logged of a TD error. `losses` are the critics' means, `[K]`."""
    metrics = {"q": weighted_mean(error.q.mean(0), batch.mask)}
    if error.clipped is not None:
        metrics[CLIPPED] = weighted_mean(error.clipped, batch.mask)
    if len(losses) == 2:
        metrics |= {"critic_1_loss": losses[0], "critic_2_loss": losses[1]}
    largest = jnp.abs(error.q - error.target).max(0) if error.priority is None else error.priority
    largest = largest if batch.mask is None else jnp.where(batch.mask > 0, largest, 0)
    return LossInfo(metrics, statistics, largest, q=error.q, target=error.target)


def step_critic(
    loss: Loss, parts: Parts, state: AgentState, batch: Batch, *more: object
) -> tuple[AgentState, Info]:
    """One optimiser step down `loss`. It is differentiated for the critics alone: nothing else can move."""

    def objective(weights: Tree, images: Tree) -> tuple[Array, LossInfo]:
        critic = with_statistics(weights, state.critic.get(STATISTICS))
        value, info = loss(critic, parts, state, _with_images(batch, images), *more)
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
    return state, Info(metrics, info.td_error, image_gradient=image_gradient)


def _with_images(batch: Batch, images: Tree) -> Batch:
    if images is None:
        return batch
    inputs = batch.critic_inputs
    steps = inputs.steps._replace(features=inputs.steps.features._replace(images=images))
    return batch._replace(critic_inputs=inputs._replace(steps=steps))


def step_actor(
    loss: Loss, parts: ActorCritic[ActorConfig], state: AgentState, batch: Batch, *more: object
) -> tuple[AgentState, Metrics]:
    """One optimiser step down `loss`. It is differentiated for the actor alone: nothing else can move."""

    def objective(weights: Tree) -> tuple[Array, LossInfo]:
        actor = with_statistics(weights, state.actor.get(STATISTICS))
        value, info = loss(actor, parts, state, batch, *more)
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
    parts: Parts,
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
        q_of=q_of if parts.critic_count else None,
        reward=batch.reward,
        next_observation=batch.next_observation,
        terminated=batch.terminated,
        truncated=batch.truncated,
    )


def on_every(period: int, state: AgentState, changed: Callable[[], Value], unchanged: Value) -> Value:
    """`changed()` if the update now being made is number `period`, `2 * period`, and so on."""
    if period == 1:
        return changed()
    return jax.lax.cond((state.updates + 1) % period == 0, changed, lambda: unchanged)


def step_in_turn(
    config: OffPolicyConfig,
    state: AgentState,
    step_critics: Callable[[AgentState], tuple[AgentState, Info]],
    step_policy: Callable[[AgentState], tuple[AgentState, Metrics]],
) -> tuple[AgentState, Info]:
    """Steps the critics, and then on every `policy_delay`-th update the policy. `actor_first` swaps the two.

    The second sees the parameters that the first left.
    """
    if config.actor_first:
        state, metrics = _delayed(config.policy_delay, step_policy, state)
        state, info = step_critics(state)
    else:
        state, info = step_critics(state)
        state, metrics = _delayed(config.policy_delay, step_policy, state)
    return state, info._replace(metrics=info.metrics | metrics)


def _delayed(
    period: int, step_policy: Callable[[AgentState], tuple[AgentState, Metrics]], state: AgentState
) -> tuple[AgentState, Metrics]:
    """On the updates between its steps, its metrics and `actor_updated` are 0."""
    if period == 1:
        return step_policy(state)

    # Only what changes passes through `cond`, which would copy the rest of the state.
    def changing(state: AgentState) -> dict[str, Tree]:
        return {name: getattr(state, name) for name in _OF_THE_POLICY}

    def step() -> tuple[dict[str, Tree], Metrics]:
        stepped, metrics = step_policy(state)
        return changing(stepped), metrics | {"actor_updated": jnp.ones((), float_dtype())}

    traced_once = jax.jit(step, inline=True)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once)[1])
    changed, metrics = on_every(period, state, traced_once, (changing(state), zeros))
    return state._replace(**changed), metrics


def polyak(target: Tree, online: Tree, tau: Array) -> Tree:
    """Moves a target network, if there is one. Batch norm's running statistics are copied."""
    if target is None:
        return None
    weights = jax.tree.map(
        lambda new, old: tau * new + (1 - tau) * old, weights_of(online), weights_of(target)
    )
    return with_statistics(weights, online.get(STATISTICS))
