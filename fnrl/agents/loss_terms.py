"""What a user's own actor or critic loss is given."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Hyper, Metrics, Tree
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import resolve


class LossTerms(NamedTuple):
    """The parts of one loss. Rows are `[B]`, or `[T, B]` with memory; actions are in [-1, 1] or one-hot.

    `loss` is fnrl's own, and `params` the network that is being stepped. A term that this loss does
    not have is `None`.
    """

    loss: Array
    params: Tree
    hyper: Hyper
    observation: Array
    stored_action: Array
    weight: Array | None
    q: Array | None = None
    target: Array | None = None
    action: Array | None = None
    log_prob: Array | None = None
    q_of: Callable[[Array], Array] | None = None

    def mean(self, values: Array) -> Array:
        """The mean over the rows that count, and over any leading axis of critics."""
        if values is None:
            missing = ", ".join(name for name in self._fields if getattr(self, name) is None)
            raise ConfigError(f"`mean` was given None. This loss does not have: {missing}")
        if self.weight is None:
            return values.mean()
        return weighted_mean(values, jnp.broadcast_to(self.weight, values.shape))


def own_loss(config: Any, role: str, terms: LossTerms, metrics: Metrics) -> tuple[Array, Metrics]:
    """The loss of `agent.actor_loss` or `agent.critic_loss` if it is set, with its metrics added."""
    key, reference = f"agent.{role}_loss", getattr(config, f"{role}_loss")
    if reference is None:
        return terms.loss, metrics
    try:
        result = resolve(reference, key)(terms)
    except KeyError as error:
        hint = f"`hyper` holds {', '.join(terms.hyper)}, and `agent.extra` adds to it"
        raise ConfigError(f"`{key}` failed: {describe(error)}\n{hint}") from error
    loss, extra = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    for name, value in {"loss": loss, **extra}.items():
        if value is None or jnp.shape(value) != ():
            found = "None" if value is None else f"of shape {jnp.shape(value)}"
            raise ConfigError(f"`{key}` should give single numbers, but its {name} is {found}")
    for name in extra.keys() & {"loss", "grad_norm", "updated", "1_loss", "2_loss"}:
        raise ConfigError(f"`{key}` gives a metric `{name}`, but fnrl logs `{role}_{name}` itself")
    return loss, metrics | {f"{role}_{name}": jnp.asarray(value, float) for name, value in extra.items()}
