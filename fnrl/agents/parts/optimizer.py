"""One optimiser step, with torch's conventions for clipping and weight decay."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from fnrl.core.types import Array, Hyper, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.settings.base import TRACED, Count, Fraction, NonNegative, Positive, Reference, Settings, setting
from fnrl.settings.user_code import resolve

_SMALL_LEAF = 2048  # entries. It decides how moments are stored, so it is part of the format.


class OptimizerConfig(Settings):
    actor_lr: Annotated[NonNegative, TRACED] = setting(3e-4, "Adam's learning rate for the actor.")
    critic_lr: Annotated[NonNegative, TRACED] = setting(3e-4, "Adam's learning rate for the critics.")
    optimizer: Reference | None = setting(
        None,
        "A function from the learning rate to an optax optimiser, such as `optax:lion`. "
        "It replaces Adam for the actor and the critics.",
    )
    adam_epsilon: Annotated[Positive, TRACED] = setting(1e-8, "Added outside Adam's square root.")
    max_grad_norm: Annotated[Positive | None, TRACED] = setting(
        None, "Clip the actor's gradient, and the critics' together, to this norm."
    )
    actor_weight_decay: Annotated[NonNegative, TRACED] = setting(0.0, "Weight decay of the actor.")
    critic_weight_decay: Annotated[NonNegative, TRACED] = setting(0.0, "Weight decay of the critics.")
    weight_decay_mode: Literal["decoupled", "coupled"] = setting(
        "decoupled", "`decoupled` is torch's AdamW; `coupled` is torch's `Adam(weight_decay=...)`."
    )
    lr_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How every learning rate decays."
    )
    lr_schedule_updates: Count | None = setting(
        None, "The schedule's length in updates. It is not tied to `train.steps`, so a run can be extended."
    )
    lr_final_fraction: Annotated[Fraction, TRACED] = setting(
        0.0, "The share of each learning rate that is left when the schedule ends."
    )


def lr_factor(config: OptimizerConfig, hyper: Hyper, updates: Array) -> Array | float:
    if config.lr_schedule == "constant" or config.lr_schedule_updates is None:
        return 1.0
    final = hyper["lr_final_fraction"]
    progress = jnp.minimum(updates.astype(final.dtype) / float(config.lr_schedule_updates), 1)
    left = 1 - progress if config.lr_schedule == "linear" else 0.5 * (1 + jnp.cos(jnp.pi * progress))
    return final + (1 - final) * left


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


def _own_optimizer(config: OptimizerConfig, role: str, rate: Array) -> optax.GradientTransformation | None:
    """Made anew for each step, so that the rate can be traced and scheduled."""
    if config.optimizer is None or role == "alpha":
        return None
    optimizer = resolve(config.optimizer, "agent.optimizer")(rate)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ConfigError(
            f"`agent.optimizer` should return an optax optimiser, not {type(optimizer).__name__}"
        )
    return optimizer


def _adam(gradient: Tree, moments: Tree, epsilon: Array) -> tuple[Tree, Tree]:
    """`optax.scale_by_adam`, with one division for each weight instead of three."""
    count = optax.safe_increment(moments.count)
    mu = optax.tree.update_moment(gradient, moments.mu, 0.9, 1)
    nu = optax.tree.update_moment(gradient, moments.nu, 0.999, 2)
    first, second = (1 / (1 - beta ** count.astype(epsilon.dtype)) for beta in (0.9, 0.999))
    direction = jax.tree.map(lambda m, v: first * m / (jnp.sqrt(second * v) + epsilon), mu, nu)
    return direction, moments._replace(count=count, mu=mu, nu=nu)


def init_optimizer(config: OptimizerConfig, role: str, params: Tree) -> Tree:
    own = _own_optimizer(config, role, jnp.zeros((), float_dtype()))
    return optax.scale_by_adam().init(bundle(params)[0]) if own is None else own.init(params)


def optimizer_step(
    config: OptimizerConfig, role: str, hyper: Hyper, updates: Array, params: Tree, grads: Tree, moments: Tree
) -> tuple[Tree, Tree, Array]:
    """Step the `actor`, `critic` or `alpha`. Returns parameters, moments and the unclipped norm."""
    (weights, unbundle), gradient = bundle(params), bundle(grads)[0]
    norm = jnp.sqrt(sum(jnp.vdot(part, part) for part in gradient))
    if "max_grad_norm" in hyper and role != "alpha":
        gradient = optax.tree.scale(jnp.minimum(1, hyper["max_grad_norm"] / (norm + 1e-6)), gradient)
    decay, coupled = hyper.get(f"{role}_weight_decay", 0.0), config.weight_decay_mode == "coupled"
    if coupled:
        gradient = optax.tree.add_scale(gradient, decay, weights)
    rate = hyper[f"{role}_lr"] * lr_factor(config, hyper, updates)
    if (own := _own_optimizer(config, role, rate)) is not None:
        changes, moments = own.update(unbundle(gradient), moments, params)
        kept = params if coupled else optax.tree.scale(1 - rate * decay, params)
        return optax.apply_updates(kept, changes), moments, norm
    direction, moments = _adam(gradient, moments, hyper["adam_epsilon"])
    if not coupled:
        direction = optax.tree.add_scale(direction, decay, weights)
    return unbundle(optax.tree.add_scale(weights, -rate, direction)), moments, norm
