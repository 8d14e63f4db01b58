"""What a user's own actor or critic loss is given."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from fnrl.core.losses import weighted_mean
from fnrl.core.types import Array, Hyper, Metrics, Tree
from fnrl.errors import ConfigError, describe
from fnrl.settings.user_code import resolve


class LossTerms(NamedTuple):
    """The parts of one loss. Rows are `[B]`, or `[T, B]` with memory; actions are in [-1, 1] or one-hot.

    `loss` is the built-in loss, and `params` the network that is being stepped. A term that this loss does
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
    reward: Array | None = None
    next_observation: Array | None = None
    terminated: Array | None = None
    truncated: Array | None = None

    def mean(self, values: Array) -> Array:
        """The mean over the rows that count, and over any leading axis of critics."""
        if values is None:
            missing = ", ".join(name for name in self._fields if getattr(self, name) is None)
            raise ConfigError(f"`mean` was given None. This loss does not have: {missing}")
        if self.weight is None:
            return values.mean()
        return weighted_mean(values, jnp.broadcast_to(self.weight, values.shape))


def apply_loss_hook(hook: str | Callable[..., object], role: str, terms: LossTerms) -> tuple[Array, Metrics]:
    """Calls `agent.actor_loss` or `agent.critic_loss`. Returns its loss and its metrics, as logged."""
    key = f"agent.{role}_loss"
    try:
        result = resolve(hook, key)(terms)
    except KeyError as error:
        hint = f"`hyper` holds {', '.join(terms.hyper)}, and `agent.extra` adds to it"
        raise ConfigError(f"`{key}` failed: {describe(error)}\n{hint}") from error
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    for name, value in {"loss": loss, **metrics}.items():
        if value is None or jnp.shape(value) != ():
            found = "None" if value is None else f"of shape {jnp.shape(value)}"
            raise ConfigError(f"`{key}` should give single numbers, but its {name} is {found}")
    for name in metrics:
        if name in ("loss", "grad_norm", "updated", "1_loss", "2_loss"):
            raise ConfigError(f"`{key}` gives a metric `{name}`, but fnrl logs `{role}_{name}` itself")
    return loss, {f"{role}_{name}": jnp.asarray(value, float) for name, value in metrics.items()}
