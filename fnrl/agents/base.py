"""What every agent offers, and the state that it works on."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from fnrl.agents.config import AgentConfig
from fnrl.agents.origin import Origin
from fnrl.agents.parts.optimizer import optimizer_step
from fnrl.core.normalizer import Normalizer, init_normalizer, normalize, update_normalizer
from fnrl.core.trees import zero_where
from fnrl.core.types import Array, Features, Hyper, Metrics, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion
from fnrl.spaces.observations import Observations

Carry = dict[str, Any]


class AgentState(NamedTuple):
    """Everything that an agent learns or is tuned by. A field that it has no use for is `None`.

    Critics have a leading ensemble axis. In a team, each of `LEARNED` is a tuple with an entry for
    each group of equal agents, with a leading agent axis unless they share parameters.
    """

    actor: Tree = None
    critic: Tree = None
    target_actor: Tree = None
    target_critic: Tree = None
    log_alpha: Tree = None
    actor_optimizer: Tree = None
    critic_optimizer: Tree = None
    alpha_optimizer: Tree = None
    normalizer: Tree = None
    hyper: Any = None
    updates: Any = None


NETWORKS = AgentState._fields[:5]
LEARNED = AgentState._fields[:8]


@dataclass(frozen=True)
class Agent:
    """Pure functions, for your own `jit`, `vmap` and `scan`. None changes or consumes an argument.

    init(key, **numbers) -> state
        `numbers` replace numeric settings, and may be traced: `vmap` over them for a sweep.
    act(state, observation, carry, key=None, *, reward=None, random=False) -> (action, carry)
        Any leading batch axes. Without a key it is deterministic. `random` draws a uniform action.
    update(state, batch, key) -> (state, metrics)
        `batch` is a `Transition` of `[B]` rows, or of `[window, B]` when `window` is not `None`.
    initial_carry(*batch) -> carry
        Memory, previous action and correlated noise; empty when the agent has none of them.
    reset_carry(carry, done) -> carry
        Starts the carry anew where an episode has ended.
    observe(state, observation) -> state
        Feeds the observation normaliser, if there is one.
    draw_noise(key, batch) -> noise
        The random numbers of `update(state, batch, key)`, which equals `update(state, batch, noise=noise)`.
    policy_state(state) -> state
        The part of the state that `act` reads.
    """

    init: Callable[..., Any]
    act: Callable[..., tuple[Any, Any]]
    update: Callable[..., tuple[Any, Metrics]]
    _: KW_ONLY
    initial_carry: Callable[..., Any] = lambda *batch: {}
    reset_carry: Callable[[Any, Any], Any] = zero_where
    observe: Callable[[Any, Any], Any] = lambda state, observation: state
    draw_noise: Callable[[Any, Any], Any] = lambda key, batch: None
    policy_state: Callable[[Any], Any] = lambda state: state
    window: int | None = None
    _origin: Origin | None = dataclasses.field(default=None, repr=False, compare=False)


def acting_part(state: AgentState) -> AgentState:
    return AgentState(actor=state.actor, normalizer=state.normalizer, hyper=state.hyper)


def init_hyper(config: AgentConfig, numbers: dict[str, Any]) -> Hyper:
    defaults, known = config.numbers(), (*config.traced(), *config.extra)
    for name in numbers:
        if name not in known:
            raise ConfigError(f"`{name}` is not a numeric setting in use.{suggestion(name, known)}")
    return {name: jnp.array(value, float_dtype()) for name, value in (defaults | numbers).items()}


def step_network(config: AgentConfig, role: str, state: AgentState, grads: Tree) -> tuple[AgentState, Array]:
    """Apply `grads` to the `actor`, `critic` or `alpha`. Also returns their norm."""
    field, optimizer = "log_alpha" if role == "alpha" else role, f"{role}_optimizer"
    params, moments, norm = optimizer_step(
        config, role, state.hyper, state.updates, getattr(state, field), grads, getattr(state, optimizer)
    )
    return state._replace(**{field: params, optimizer: moments}), norm


def descend(
    config: AgentConfig, role: str, state: AgentState, loss: Callable[[Tree], tuple[Array, Metrics]]
) -> tuple[AgentState, Metrics]:
    """One optimiser step. `loss` is a function of that one network, so no other can move."""
    (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(getattr(state, role))
    state, norm = step_network(config, role, state, grads)
    return state, {f"{role}_loss": value, f"{role}_grad_norm": norm, **metrics}


class Perception(NamedTuple):
    """From stored observations to network features. `agents` is the length of a last batch axis."""

    observations: Observations
    normalized: bool
    agents: int = 1

    def init(self) -> Normalizer | None:
        size = self.agents * len(self.observations.continuous)
        return init_normalizer(size) if self.normalized and size else None

    def observe(self, normalizer: Normalizer | None, observation: Tree, present: Any = None) -> Any:
        if normalizer is None:
            return None
        vector = self.observations.features(observation).vector
        weight = None if present is None else jnp.broadcast_to(present[..., None], vector.shape)
        return update_normalizer(normalizer, self._rows(vector), weight)

    def features(self, normalizer: Normalizer | None, observation: Tree) -> Features:
        features = self.observations.features(observation)
        if normalizer is None:
            return features
        scaled = normalize(normalizer, self._rows(features.vector)).reshape(features.vector.shape)
        return features._replace(vector=jnp.where(self.observations.continuous, scaled, features.vector))

    def _rows(self, vector: Array) -> Array:
        return vector.reshape(-1, self.agents * vector.shape[-1])
