"""An encoder with an auxiliary loss: it keeps what predicts the next observation, for the agent to read.

fnrl sweep examples/encoder-pendulum.yaml agent.wrapper=null,examples.encoder:encoded --out DIR
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

import fnrl


def encoded(make: Any, observations: Box, actions: Box, size: int = 3) -> fnrl.Agent:
    inner = make(Box(-jnp.inf, jnp.inf, (size,)), actions)
    encoder: Any = nn.Dense(size, kernel_init=nn.initializers.normal(0.01))
    model: Any = nn.Dense(observations.shape[0])
    optimizer, inputs = optax.adamw(1e-3, weight_decay=0.1), jnp.zeros(size + len(actions.low))

    def init(key: jax.Array, **hyperparameters: Any) -> fnrl.AgentState:
        keys = jax.random.split(key, 3)
        weights = encoder.init(keys[0], observations.low), model.init(keys[1], inputs)
        arrays = {"encoder": weights, "encoder_optimizer": optimizer.init(weights)}
        return inner.init(keys[2], **hyperparameters).with_auxiliary(arrays)

    def act(state: fnrl.AgentState, observation: jax.Array, *others: Any, **options: Any) -> Any:
        return inner.act(state, encoder.apply(state.auxiliary["encoder"][0], observation), *others, **options)

    def loss(weights: Any, batch: fnrl.Transition) -> jax.Array:
        inputs = jnp.concatenate([encoder.apply(weights[0], batch.observation), batch.action], -1)
        return jnp.square(model.apply(weights[1], inputs) - batch.next_observation).sum(-1).mean()

    def update(state: fnrl.AgentState, batch: fnrl.Transition, key: Any = None, **options: Any) -> Any:
        weights, moments = state.auxiliary["encoder"], state.auxiliary["encoder_optimizer"]
        now, after = (encoder.apply(weights[0], x) for x in (batch.observation, batch.next_observation))
        state, metrics = inner.update(
            state, batch._replace(observation=now, next_observation=after), key, **options
        )
        error, gradient = jax.value_and_grad(loss)(weights, batch)
        changes, moments = optimizer.update(gradient, moments, weights)
        learnt = {"encoder": optax.apply_updates(weights, changes), "encoder_optimizer": moments}
        return state.with_auxiliary(learnt), metrics | {"model_loss": error}

    return dataclasses.replace(inner, init=init, act=act, update=update)
