"""PPO with `network.shared_encoder`: the actor and the critic read one encoder of images, and both train it.

As in CleanRL and Stable-Baselines3, there is then one loss, and one norm to which its gradient is clipped.
The encoder's weights and its optimiser are in `state.auxiliary`.
"""

import jax
import jax.numpy as jnp
import optax

from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.noise import Keys
from fnrl.algorithms.common.optimizer import clipped
from fnrl.algorithms.common.parts import ActorCritic
from fnrl.algorithms.common.state import ENCODER, ENCODER_OPTIMIZER, AgentState
from fnrl.algorithms.common.steps import Loss
from fnrl.core.types import Array, Metrics, Tree
from fnrl.networks.inputs import NetworkInputs, Step


def _with_images(batch: Batch, now: Tree, at_next: Tree) -> Batch:
    def seeing(step: Step, images: Tree) -> Step:
        return step._replace(features=step.features._replace(images=images))

    def of_network(inputs: NetworkInputs) -> NetworkInputs:
        return inputs._replace(steps=seeing(inputs.steps, now), next_steps=seeing(inputs.next_steps, at_next))

    return batch._replace(
        actor_inputs=of_network(batch.actor_inputs), critic_inputs=of_network(batch.critic_inputs)
    )


def _images(batch: Batch) -> list[Tree]:
    return [step.features.images for step in (batch.actor_inputs.steps, batch.actor_inputs.next_steps)]


def encoded(ppo: ActorCritic, state: AgentState, batch: Batch) -> Batch:
    """With the shared encoder's features in place of each image, if there is such an encoder."""
    if (encoder := ppo.encoder) is None:
        return batch
    return _with_images(batch, *(encoder.learn(state.auxiliary[ENCODER], own) for own in _images(batch)))


def with_images_of(ppo: ActorCritic, original: Batch, batch: Batch) -> Batch:
    """Undoes `encoded`."""
    return batch if ppo.encoder is None else _with_images(batch, *_images(original))


def step_together(
    actor_loss: Loss,
    critic_loss: Loss,
    ppo: ActorCritic,
    state: AgentState,
    batch: Batch,
    old: Tree,
    keys: Keys,
) -> tuple[AgentState, Metrics]:
    """One step of all three networks, down `actor's loss + value_weight * critic's loss`."""

    def loss(weights: Tree) -> tuple[Array, Metrics]:
        actor, critic, encoder = weights
        seen = encoded(ppo, state.with_auxiliary({ENCODER: encoder}), batch)
        of_actor, actor_info = actor_loss(actor, ppo, state, seen, old, keys)
        of_critic, critic_info = critic_loss(critic, ppo, state, seen, old, keys)
        metrics = (
            {"actor_loss": of_actor, "critic_loss": of_critic} | actor_info.metrics | critic_info.metrics
        )
        return of_actor + state.hyper["value_weight"] * of_critic, metrics

    weights = (state.actor, state.critic, state.auxiliary[ENCODER])
    gradient, metrics = jax.grad(loss, has_aux=True)(weights)
    hyper, norm = dict(state.hyper), jnp.sqrt(optax.tree.vdot(gradient, gradient))
    if (limit := hyper.pop("max_grad_norm", None)) is not None:
        gradient = clipped(gradient, norm, limit)
    optimizers = (ppo.actor_optimizer, ppo.critic_optimizer, ppo.critic_optimizer)
    moments = (state.actor_optimizer, state.critic_optimizer, state.auxiliary[ENCODER_OPTIMIZER])
    (actor, of_actor, _), (critic, of_critic, _), (encoder, of_encoder, _) = (
        optimizer.step(own, slope, moment, hyper, state.updates)
        for optimizer, own, slope, moment in zip(optimizers, weights, gradient, moments, strict=True)
    )
    state = state._replace(
        actor=ppo.actor.project(actor),
        critic=ppo.critic.project(critic),
        actor_optimizer=of_actor,
        critic_optimizer=of_critic,
    )
    state = state.with_auxiliary({ENCODER: encoder, ENCODER_OPTIMIZER: of_encoder})
    return state, metrics | {"grad_norm": norm}
