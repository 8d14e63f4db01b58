"""Periodic resets by shrink and perturb (D'Oro et al., 2023): the networks move part of the way to new ones.

fnrl sweep examples/resets-pendulum.yaml agent.wrapper=null,examples.resets:resetting --out DIR
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from gymnasium import Space

import fnrl

NETWORKS = ("actor", "critic", "target_actor", "target_critic")


def resetting(
    make: Callable[..., fnrl.Agent],
    observations: Space,
    actions: Space,
    every: int = 5_000,
    kept: float = 0.0,
) -> fnrl.Agent:
    """With nothing `kept`, this is what the key `agent.reset_every` does."""
    inner = make(observations, actions)

    def shrink_and_perturb(state: fnrl.AgentState, key: jax.Array) -> fnrl.AgentState:
        fresh = fnrl.reset(inner, state, key)
        old, new = ({name: getattr(each, name) for name in NETWORKS} for each in (state, fresh))
        return fresh._replace(**optax.incremental_update(old, new, kept))  # type: ignore[arg-type]

    def update(state: fnrl.AgentState, batch: fnrl.Transition, key: Any = None, **options: Any) -> Any:
        reset_key, update_key = jax.random.split(key)
        # Seeds in one program share their count of updates, so this branch runs only when it is due.
        is_due = (state.updates > 0) & (state.updates % every == 0)
        state = jax.lax.cond(is_due, shrink_and_perturb, lambda state, key: state, state, reset_key)
        return inner.update(state, batch, update_key, **options)

    return dataclasses.replace(inner, update=update)
