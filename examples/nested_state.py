"""A factory whose state is a pytree of its own, which holds SAC's. curiosity.py is shorter, as a wrapper.

A model learns to predict the next observation, and its squared error is added to the reward. Give it to a
config as `agent.factory: examples.nested_state:curious_sac`.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Box

import fnrl


class State(NamedTuple):
    inner: fnrl.AgentState
    model: optax.Params = None  # type: ignore[assignment]  # a policy leaves these two out
    model_optimizer: optax.OptState = None  # type: ignore[assignment]


def curious_sac(
    observations: Box, actions: Box, hidden: tuple[int, ...] = (64, 64), bonus: float = 0.1
) -> fnrl.Agent:
    sac = fnrl.sac(observations, actions, hidden=hidden)
    model = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(observations.shape[0])])
    optimizer = optax.adam(1e-3)

    def init(key: jax.Array, **numbers: float) -> State:
        sac_key, model_key = jax.random.split(key)
        params = model.init(model_key, jnp.zeros(observations.shape[0] + actions.shape[0]))
        return State(sac.init(sac_key, **numbers), params, optimizer.init(params))

    def act(
        state: State,
        observation: jax.Array,
        carry: object,
        key: jax.Array | None = None,
        **options: jax.Array,
    ) -> tuple[jax.Array, object]:
        return sac.act(state.inner, observation, carry, key, **options)

    def surprise(params: optax.Params, batch: fnrl.Transition) -> jax.Array:
        predicted = model.apply(params, jnp.concatenate([batch.observation, batch.action], -1))  # type: ignore[arg-type]
        return jnp.square(predicted - batch.next_observation).sum(-1)

    def update(state: State, batch: fnrl.Transition, key: jax.Array) -> tuple[State, dict[str, jax.Array]]:
        rewarded = batch._replace(reward=batch.reward + bonus * surprise(state.model, batch))
        inner, metrics = sac.update(state.inner, rewarded, key)

        loss, gradient = jax.value_and_grad(lambda params: surprise(params, batch).mean())(state.model)
        changes, moments = optimizer.update(gradient, state.model_optimizer)
        return State(inner, optax.apply_updates(state.model, changes), moments), metrics | {"surprise": loss}

    return fnrl.Agent(
        init,
        act,
        update,
        policy_state=lambda state: State(sac.policy_state(state.inner)),
        q=lambda state, *inputs, **options: sac.q(state.inner, *inputs, **options),
    )
