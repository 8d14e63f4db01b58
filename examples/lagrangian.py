"""Keeps the mean of `info["cost"]` below a limit, with a Lagrange multiplier that scales a penalty.

fnrl sweep examples/lagrangian-pendulum.yaml agent.wrapper=null,examples.lagrangian:lagrangian --out DIR
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import Space

import fnrl


def lagrangian(
    make: Callable[..., fnrl.Agent],
    observations: Space,
    actions: Space,
    limit: float = 0.1,
    rate: float = 0.01,
) -> fnrl.Agent:
    inner = make(observations, actions)

    def init(key: jax.Array, **hyperparameters: Any) -> fnrl.AgentState:
        return inner.init(key, **hyperparameters).with_auxiliary({"multiplier": jnp.zeros(())})

    def update(state: fnrl.AgentState, batch: fnrl.Transition, key: Any = None, **options: Any) -> Any:
        multiplier, cost = state.auxiliary["multiplier"], batch.info["cost"]
        penalised = batch._replace(reward=batch.reward - multiplier * cost)
        state, metrics = inner.update(state, penalised, key, **options)

        # The multiplier rises while the cost is above the limit, and falls back to 0 while it is below.
        multiplier = jnp.maximum(multiplier + rate * (jnp.mean(cost, where=batch.valid) - limit), 0)
        return state.with_auxiliary({"multiplier": multiplier}), metrics | {"multiplier": multiplier}

    return dataclasses.replace(inner, init=init, update=update)
