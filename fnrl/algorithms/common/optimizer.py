"""One optimiser step, with torch's conventions for clipping and weight decay."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from pydantic import Field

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

_SMALL_LEAF = 2048  # entries. It decides how moments are stored, so it is part of the format.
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
    adam_beta2: Beta = setting(0.999, "The same, of its square.")
    adam_epsilon: Annotated[Positive, TRACED] = setting(1e-8, "Added outside Adam's square root.")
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
        None, "The schedule's length in updates. By default that of the run, also once it is extended."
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


def bundle(params: Tree) -> tuple[tuple[Array, ...], Callable[[Sequence[Array]], Tree]]:
    """The small leaves joined into one vector, then each large leaf; and the way back.

    Adam is one kernel for each array, and joining is worth its copy only for small ones.
    """
    leaves, structure = jax.tree.flatten(params)
    small = [leaf.size <= _SMALL_LEAF for leaf in leaves]
    vector, unravel = ravel_pytree([leaf for leaf, joined in zip(leaves, small, strict=True) if joined])

    def unbundle(arrays: Sequence[Array]) -> Tree:
        sources = {True: iter(unravel(arrays[0])), False: iter(arrays[1:])}
        return jax.tree.unflatten(structure, [next(sources[joined]) for joined in small])

    large = [leaf for leaf, joined in zip(leaves, small, strict=True) if not joined]
    return (vector.astype(leaves[0].dtype), *large), unbundle


def _adam(
    gradient: Tree, moments: optax.ScaleByAdamState, betas: tuple[float, float], epsilon: Array
) -> tuple[Tree, Tree]:
    """`optax.scale_by_adam`, with one division for each weight instead of three."""
    count = optax.safe_increment(moments.count)
    mu = optax.tree.update_moment(gradient, moments.mu, betas[0], 1)
    nu = optax.tree.update_moment(gradient, moments.nu, betas[1], 2)
    first, second = (1 / (1 - beta ** count.astype(epsilon.dtype)) for beta in betas)
    direction = jax.tree.map(lambda m, v: first * m / (jnp.sqrt(second * v) + epsilon), mu, nu)
    return direction, moments._replace(count=count, mu=mu, nu=nu)


def _user_optimizer(config: OptimizerConfig, rate: Array) -> optax.GradientTransformation:
    """Made anew for each step, so that the rate can be traced and scheduled."""
    assert config.optimizer is not None
    optimizer = resolve(config.optimizer, "agent.optimizer")(rate)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ConfigError(
            f"`agent.optimizer` should return an optax optimiser, not {type(optimizer).__name__}"
        )
    return optimizer


def make_optimizer(config: OptimizerConfig, role: Role) -> Optimizer:
    """Adam, or `agent.optimizer`. The temperature always has plain Adam, with no clipping or decay."""
    uses_adam = config.optimizer is None or role == "alpha"
    coupled = config.weight_decay_mode == "coupled"
    betas = _USUAL_BETAS if role == "alpha" else (config.adam_beta1, config.adam_beta2)

    def init(params: Tree) -> Tree:
        if uses_adam:
            return optax.scale_by_adam().init(bundle(params)[0])
        return _user_optimizer(config, jnp.zeros((), float_dtype())).init(params)

    def step(
        params: Tree, grads: Tree, moments: Tree, hyper: Hyper, updates: Array
    ) -> tuple[Tree, Tree, Array]:
        weights, unbundle = bundle(params)
        gradient, _ = bundle(grads)
        rate = hyper[f"{role}_lr"] * lr_factor(config, role, hyper, updates)
        decay = 0.0 if role == "alpha" else hyper[f"{role}_weight_decay"]

        norm = jnp.sqrt(sum(jnp.vdot(part, part) for part in gradient))
        if "max_grad_norm" in hyper and role != "alpha":
            gradient = optax.tree.scale(jnp.minimum(1, hyper["max_grad_norm"] / (norm + 1e-6)), gradient)
        if coupled:
            gradient = optax.tree.add_scale(gradient, decay, weights)

        if not uses_adam:
            changes, moments = _user_optimizer(config, rate).update(unbundle(gradient), moments, params)
            decayed = params if coupled else optax.tree.scale(1 - rate * decay, params)
            return optax.apply_updates(decayed, changes), moments, norm
        direction, moments = _adam(gradient, moments, betas, hyper["adam_epsilon"])
        if not coupled:
            direction = optax.tree.add_scale(direction, decay, weights)
        return unbundle(optax.tree.add_scale(weights, -rate, direction)), moments, norm

    return Optimizer(init, step)
