"""TD3+BC (Fujimoto and Gu, 2021) and ReBRAC (Tarasov et al., 2023): td3.py, held near its data's actions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from fnrl.algorithms.common import variants
from fnrl.algorithms.common.batch import Batch
from fnrl.algorithms.common.noise import Keys, Noise
from fnrl.algorithms.common.parts import ActorCritic
from fnrl.algorithms.common.state import AgentState
from fnrl.algorithms.common.steps import Loss, LossInfo
from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Key, Tree


def with_actor_cloning(actor_q: variants.ActorQ) -> variants.ActorQ:
    """The actor maximises Q over its mean size, less the squared distance to the stored action."""

    def objective(
        td3: ActorCritic, state: AgentState, batch: Batch, action: Array | None, key: Key
    ) -> tuple[Array, Array]:
        assert action is not None
        q, every_q = actor_q(td3, state, batch, action, key)
        size_of_q = jnp.maximum(jax.lax.stop_gradient(weighted_mean(jnp.abs(q), batch.mask)), 1e-12)
        distance = jnp.square(action - batch.action).sum(-1)
        weight = state.hyper.get("actor_bc_weight", 1 / action.shape[-1])  # TD3+BC takes the mean
        return state.hyper["bc_alpha"] * q / size_of_q - weight * distance, every_q

    return objective


def with_critic_cloning(critic_loss: Loss, target_action: Callable[..., Array]) -> Loss:
    """ReBRAC takes the distance to the stored next action off the next value, and so off the target."""

    def loss(
        critic: Tree, td3: ActorCritic, state: AgentState, batch: Batch, noise: Noise, keys: Keys
    ) -> tuple[Array, LossInfo]:
        assert batch.next_action is not None
        next_action = target_action(td3, state, batch.actor_inputs, noise.target)
        distance = jnp.square(next_action - batch.next_action.action).sum(-1)
        penalty = state.hyper["critic_bc_weight"] * jnp.where(batch.next_action.known, distance, 0)
        penalised = batch._replace(reward=batch.reward - batch.discount * penalty)
        return critic_loss(critic, td3, state, penalised, noise, keys)

    return loss
