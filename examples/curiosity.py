"""A curiosity bonus (Burda et al., 2019): the error of a model that learns to copy a random network.

fnrl sweep examples/curiosity-lock.yaml agent.wrapper=null,examples.curiosity:curious --out DIR
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box, Space

import fnrl


def curious(
    make: Callable[..., fnrl.Agent], observations: Box, actions: Space, bonus: float = 0.1
) -> fnrl.Agent:
    inner = make(observations, actions)
    network: Any = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(16)])
    optimizer = optax.adam(1e-4)

    def init(key: jax.Array, **hyperparameters: Any) -> fnrl.AgentState:
        inner_key, *keys = jax.random.split(key, 3)
        model, random = (network.init(key, jnp.zeros(observations.shape)) for key in keys)
        arrays = {"model": model, "model_optimizer": optimizer.init(model), "random": random}
        return inner.init(inner_key, **hyperparameters).with_auxiliary(arrays)

    def update(state: fnrl.AgentState, batch: fnrl.Transition, key: Any = None, **options: Any) -> Any:
        model, moments = state.auxiliary["model"], state.auxiliary["model_optimizer"]
        wanted = network.apply(state.auxiliary["random"], batch.next_observation)

        def loss(model: optax.Params) -> tuple[jax.Array, jax.Array]:
            surprise = jnp.square(network.apply(model, batch.next_observation) - wanted).sum(-1)
            return surprise.mean(where=batch.valid), surprise

        gradient, surprise = jax.grad(loss, has_aux=True)(model)
        changes, moments = optimizer.update(gradient, moments)
        rewarded = batch._replace(reward=batch.reward + bonus * surprise)
        state, metrics = inner.update(state, rewarded, key, **options)
        learnt = {"model": optax.apply_updates(model, changes), "model_optimizer": moments}
        return state.with_auxiliary(learnt), metrics | {"surprise": surprise.mean()}

    return dataclasses.replace(inner, init=init, update=update)
