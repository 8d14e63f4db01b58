"""Behaviour cloning terms, which keep an agent near the actions in its data.

    TD3+BC (Fujimoto and Gu, 2021): the actor climbs  alpha * Q / mean |Q| - mean_A (pi(s) - a)^2
    ReBRAC (Tarasov et al., 2023):  the actor climbs  Q / mean |Q| - beta_1 * sum_A (pi(s) - a)^2,
                                    and the target's next value loses  beta_2 * sum_A (a' - stored a')^2

No gradient passes through `mean |Q|`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.config import TD3Config
from fnrl.agents.parts.batch import Batch
from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Hyper


class Cloning(NamedTuple):
    """objective(q, action, batch, hyper) -> [...]
        What the actor climbs, given the Q of its `action`.
    bonus(next_action, batch, hyper) -> [...]
        What is added to the target's next value.
    """

    objective: Callable[[Array, Array, Batch, Hyper], Array] = lambda q, action, batch, hyper: q
    bonus: Callable[[Array, Batch, Hyper], Array | float] = lambda next_action, batch, hyper: 0.0


def make_cloning(config: TD3Config) -> Cloning:
    def objective(q: Array, action: Array, batch: Batch, hyper: Hyper) -> Array:
        size_of_q = jax.lax.stop_gradient(weighted_mean(jnp.abs(q), batch.mask))
        weight = 1 / action.shape[-1] if config.actor_bc_weight is None else hyper["actor_bc_weight"]
        distance = jnp.square(action - batch.action).sum(-1)
        return hyper["bc_alpha"] * q / jnp.maximum(size_of_q, 1e-12) - weight * distance

    def bonus(next_action: Array, batch: Batch, hyper: Hyper) -> Array:
        assert batch.next_action is not None
        distance = jnp.square(next_action - batch.next_action.action).sum(-1)
        return -hyper["critic_bc_weight"] * jnp.where(batch.next_action.known, distance, 0)

    cloning = Cloning()
    if config.bc_alpha is not None:
        cloning = cloning._replace(objective=objective)
    return cloning if config.critic_bc_weight is None else cloning._replace(bonus=bonus)
