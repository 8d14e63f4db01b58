"""SAC's temperature alpha, the weight of entropy: fixed, or tuned towards a target entropy."""

import jax
import jax.numpy as jnp

from fnrl.agents.base import AgentState
from fnrl.agents.config import SACConfig
from fnrl.agents.parts.batch import Batch
from fnrl.agents.parts.optimizer import make_optimizer
from fnrl.core.losses import temperature_loss
from fnrl.core.types import Array, Hyper, Metrics


def init_temperature(config: SACConfig, state: AgentState, hyper: Hyper) -> AgentState:
    if not config.tune_alpha or config.deterministic:
        return state
    log_alpha = jnp.log(hyper["alpha"])
    return state._replace(
        log_alpha=log_alpha, alpha_optimizer=make_optimizer(config, "alpha").init(log_alpha)
    )


def temperature(config: SACConfig, state: AgentState) -> Array:
    if config.deterministic:
        return jnp.zeros_like(state.hyper["alpha"])
    return state.hyper["alpha"] if state.log_alpha is None else jnp.exp(state.log_alpha)


def step_temperature(
    config: SACConfig, state: AgentState, batch: Batch, entropy: Array, target_entropy: Array | float
) -> tuple[AgentState, Metrics]:
    """One Adam step of `log(alpha)`, if it is tuned, on `log(alpha)` or `alpha` times `entropy - target`."""
    if state.log_alpha is None:
        return state, {}

    def objective(log_alpha: Array) -> Array:
        factor = jnp.exp(log_alpha) if config.alpha_loss_factor == "alpha" else log_alpha
        return temperature_loss(factor, entropy, target_entropy)

    loss, gradient = jax.value_and_grad(objective)(state.log_alpha)
    if batch.mask is not None:  # an agent that is absent from every row has no entropy to go by
        gradient *= batch.mask.max()
    log_alpha, moments, _ = make_optimizer(config, "alpha").step(
        state.log_alpha, gradient, state.alpha_optimizer, state.hyper, state.updates
    )
    return state._replace(log_alpha=log_alpha, alpha_optimizer=moments), {"alpha_loss": loss}
