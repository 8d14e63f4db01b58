"""One optimiser step, with torch's conventions for clipping and weight decay."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import optax
from pydantic import Field

from fnrl.backend.joined_arrays import join
from fnrl.core.types import Array, Hyper, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.settings.base import (
    TRACED,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Real,
    Reference,
    Settings,
    setting,
)
from fnrl.settings.user_code import resolve

_USUAL_BETAS = (0.9, 0.999)

Beta = Annotated[Real, Field(ge=0, lt=1)]
Role = Literal["actor", "critic", "alpha"]


class OptimizerConfig(Settings):
    critic_lr: Annotated[NonNegative, TRACED] = setting(3e-4, "Adam's learning rate for the critics.")
    optimizer: Reference | None = setting(
        None,
        "A function from the learning rate to an optax optimiser, such as `optax:lion`. "
        "It replaces Adam for the actor and the critics.",
    )
    adam_beta1: Beta = setting(0.9, "Adam's decay of the gradient's mean, for the actor and the critics.")
    adam_beta2: Beta = setting(
        0.999, "Adam's decay of the gradient's mean square, for the actor and the critics."
    )
    adam_epsilon: Annotated[Positive, TRACED] = setting(
        1e-8, "Adam's epsilon, which is added outside the square root."
    )
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(
        None, "Clip the actor's gradient, and the critics' together, to this norm."
    )
    critic_weight_decay: Annotated[NonNegative, TRACED] = setting(0.0, "Weight decay of the critics.")
    weight_decay_mode: Literal["decoupled", "coupled"] = setting(
        "decoupled", "`decoupled` is torch's AdamW; `coupled` is torch's `Adam(weight_decay=...)`."
    )
    lr_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How every learning rate decays."
    )
    lr_schedule_updates: Count | None = setting(
        None,
        "The length of `agent.lr_schedule`, in updates. By default it is that of the run, also once the run"
        " is extended.",
    )
    lr_final_fraction: Annotated[Fraction, TRACED] = setting(
        0.0, "The share of each learning rate that is left when the schedule ends."
    )

    def updates_per_tick(self, role: Role) -> int:
        """How many updates move that learning rate's schedule by one."""
        return 1


class Optimizer(NamedTuple):
    """Steps the actor, the critics or the temperature.

    init(weights) -> moments
    step(weights, gradient, moments, hyper, updates) -> (weights, moments, the gradient's unclipped norm)
    """

    init: Callable[[Tree], Tree]
    step: Callable[[Tree, Tree, Tree, Hyper, Array], tuple[Tree, Tree, Array]]


def lr_factor(config: OptimizerConfig, role: Role, hyper: Hyper, updates: Array) -> Array | float:
    """The share of a learning rate that is left after `updates`."""
    if config.lr_schedule == "constant" or config.lr_schedule_updates is None:
        return 1.0
    final = hyper["lr_final_fraction"]
    ticks = updates // config.updates_per_tick(role)
    if config.lr_schedule == "linear":
        return optax.linear_schedule(1.0, final, config.lr_schedule_updates)(ticks.astype(final.dtype))
    return optax.cosine_decay_schedule(1.0, config.lr_schedule_updates, final)(ticks.astype(final.dtype))


def _user_optimizer(config: OptimizerConfig, rate: Array) -> optax.GradientTransformation:
    """Made anew for each step, so that the rate can be traced and scheduled."""
    assert config.optimizer is not None
    optimizer = resolve(config.optimizer, "agent.optimizer")(rate)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ConfigError(
            f"`agent.optimizer` should return an optax optimiser, not {type(optimizer).__name__}"
        )
    return optimizer


def clipped(gradient: Tree, norm: Array, limit: Array) -> Tree:
    """As torch's `clip_grad_norm_`, given the gradient's `norm`."""
    return optax.tree.scale(jnp.minimum(1, limit / (norm + 1e-6)), gradient)


def make_optimizer(config: OptimizerConfig, role: Role) -> Optimizer:
    """Adam, or `agent.optimizer`. The temperature always has plain Adam, with no clipping or decay."""
    uses_adam = config.optimizer is None or role == "alpha"
    coupled = config.weight_decay_mode == "coupled"
    betas = _USUAL_BETAS if role == "alpha" else (config.adam_beta1, config.adam_beta2)

    def init(params: Tree) -> Tree:
        if uses_adam:
            return optax.scale_by_adam().init(join(params)[0])
        return _user_optimizer(config, jnp.zeros((), float_dtype())).init(params)

    def step(
        weights: Tree, gradient: Tree, moments: Tree, hyper: Hyper, updates: Array
    ) -> tuple[Tree, Tree, Array]:
        if uses_adam:  # a user's optimiser sees the parameters by their names
            (weights, split), (gradient, _) = join(weights), join(gradient)
        rate = hyper[f"{role}_lr"] * lr_factor(config, role, hyper, updates)
        decay = 0.0 if role == "alpha" else hyper[f"{role}_weight_decay"]

        norm = jnp.sqrt(optax.tree.vdot(gradient, gradient))
        if "max_grad_norm" in hyper and role != "alpha":
            gradient = clipped(gradient, norm, hyper["max_grad_norm"])
        if coupled:
            gradient = optax.tree.add_scale(gradient, decay, weights)

        if uses_adam:
            direction, moments = optax.scale_by_adam(*betas, hyper["adam_epsilon"]).update(gradient, moments)
            changes = optax.tree.scale(-rate, direction)
        else:
            changes, moments = _user_optimizer(config, rate).update(gradient, moments, weights)
        if not coupled:
            changes = optax.tree.add_scale(changes, -rate * decay, weights)
        weights = optax.apply_updates(weights, changes)
        return split(weights) if uses_adam else weights, moments, norm

    return Optimizer(init, step)
