"""Truncated quantile critics (Kuznetsov et al., 2020), as a whole agent of one's own.

It uses none of fnrl's algorithms. Give it to a config as `agent.factory: examples.tqc:tqc`.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

import fnrl


class MLP(nn.Module):
    widths: Sequence[int]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths[:-1]:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(self.widths[-1])(x)


def tqc(
    observations: Box,
    actions: Box,
    hidden: Sequence[int] = (256, 256),
    critics: int = 2,
    atoms: int = 25,
    drop: int = 2,
) -> fnrl.Agent:
    """For flat Box spaces. Each critic predicts `atoms` quantiles; targets drop the top `drop` for each."""
    size, center, radius = (
        actions.shape[0],
        (actions.high + actions.low) / 2,
        (actions.high - actions.low) / 2,
    )
    actor: Any = MLP((*hidden, 2 * size))
    critic: Any = MLP((*hidden, atoms))
    levels, adam = (jnp.arange(atoms) + 0.5) / atoms, optax.scale_by_adam()

    def sample(params: Any, observation: Any, key: Any) -> tuple[jax.Array, jax.Array]:
        mean, log_std = jnp.split(actor.apply(params, observation), 2, -1)
        noise, log_std = 0 if key is None else jax.random.normal(key, mean.shape), jnp.clip(log_std, -20, 2)
        raw = mean + jnp.exp(log_std) * noise
        log_slope = 2 * (jnp.log(2) - raw - nn.softplus(-2 * raw))
        return jnp.tanh(raw), (jax.scipy.stats.norm.logpdf(noise) - log_std - log_slope).sum(-1)

    def quantiles(params: Any, observation: Any, action: jax.Array) -> jax.Array:
        """`[B, critics * atoms]`"""
        each = jax.vmap(critic.apply, (0, None), 1)(params, jnp.concatenate([observation, action], -1))
        return each.reshape(len(each), -1)

    def init(key: jax.Array, lr: Any = 3e-4, gamma: Any = 0.99, tau: Any = 0.005) -> fnrl.AgentState:
        keys, zeros = jax.random.split(key, critics + 1), jnp.zeros(observations.shape[0] + size)
        q = jax.vmap(critic.init, (0, None))(keys[1:], zeros)
        pi, log_alpha = actor.init(keys[0], zeros[:-size]), jnp.log(jnp.float32(0.2))
        hyper = {"lr": jnp.float32(lr), "gamma": jnp.float32(gamma), "tau": jnp.float32(tau)}
        moments = map(adam.init, (pi, q, log_alpha))
        return fnrl.AgentState(pi, q, None, jax.tree.map(jnp.copy, q), log_alpha, *moments)._replace(
            hyper=hyper
        )

    def act(
        state: Any, observation: Any, carry: Any, key: Any = None, *, reward: Any = None, random: Any = False
    ) -> Any:
        action = sample(state.actor, observation, key)[0]
        if key is not None:
            uniform = jax.random.uniform(jax.random.fold_in(key, 1), action.shape, minval=-1)
            action = jnp.where(random, uniform, action)
        return center + radius * action, carry

    def update(state: Any, batch: fnrl.Transition, key: jax.Array) -> tuple[Any, dict[str, jax.Array]]:
        (next_key, key), alpha, hyper = jax.random.split(key), jnp.exp(state.log_alpha), state.hyper

        def step(params: Any, grads: Any, moments: Any) -> tuple[Any, Any]:
            direction, moments = adam.update(grads, moments)
            return optax.tree.add_scale(params, -hyper["lr"], direction), moments

        next_action, log_prob = sample(state.actor, batch.next_observation, next_key)
        pooled = jnp.sort(quantiles(state.target_critic, batch.next_observation, next_action))
        value = pooled[:, : critics * (atoms - drop)] - alpha * log_prob[:, None]
        target = batch.reward[:, None] + jnp.where(batch.terminated, 0, hyper["gamma"])[:, None] * value

        def critic_loss(params: Any) -> jax.Array:
            predicted = quantiles(params, batch.observation, (batch.action - center) / radius)
            error = target[:, None, :] - predicted[:, :, None]
            return (
                jnp.abs(jnp.tile(levels, critics)[:, None] - (error < 0)) * optax.huber_loss(error)
            ).mean()

        q_loss, grads = jax.value_and_grad(critic_loss)(state.critic)
        q, q_moments = step(state.critic, grads, state.critic_optimizer)

        def actor_loss(params: Any) -> tuple[jax.Array, jax.Array]:
            action, log_prob = sample(params, batch.observation, key)
            return (
                alpha * log_prob - quantiles(q, batch.observation, action).mean(-1)
            ).mean(), -log_prob.mean()

        (pi_loss, entropy), grads = jax.value_and_grad(actor_loss, has_aux=True)(state.actor)
        pi, pi_moments = step(state.actor, grads, state.actor_optimizer)
        log_alpha, alpha_moments = step(state.log_alpha, entropy + size, state.alpha_optimizer)
        target_q = optax.incremental_update(q, state.target_critic, hyper["tau"])
        state = fnrl.AgentState(
            pi, q, None, target_q, log_alpha, pi_moments, q_moments, alpha_moments, hyper=hyper
        )
        return state, {"critic_loss": q_loss, "actor_loss": pi_loss, "entropy": entropy, "alpha": alpha}

    return fnrl.Agent(init, act, update, policy_state=lambda state: fnrl.AgentState(actor=state.actor))
