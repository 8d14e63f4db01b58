"""Layers and their initialisation, with torch's conventions."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.core.types import Array, Key, float_dtype

Initializer = Callable[..., Array]
# Schemes that a torso chooses for itself.
_TORSO_KERNELS: dict[str, Initializer] = {
    "unit_orthogonal": nn.initializers.orthogonal(),
    "he": nn.initializers.he_normal(),
    "lecun": nn.initializers.lecun_normal(),
}


def uniform(bound: float) -> Initializer:
    def draw(key: Key, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return draw


def _initializers(
    scheme: str, fan_in: int, width: int, head_gain: float | None
) -> tuple[Initializer, Initializer]:
    if scheme == "xavier":
        return nn.initializers.xavier_uniform(), nn.initializers.zeros
    if scheme == "orthogonal":
        return nn.initializers.orthogonal(head_gain or math.sqrt(2)), nn.initializers.zeros
    if scheme in _TORSO_KERNELS:
        return _TORSO_KERNELS[scheme], nn.initializers.zeros
    if scheme == "small_actor_head" and head_gain and head_gain < 1:
        return nn.initializers.normal(head_gain), nn.initializers.zeros
    if scheme == "small_head":
        bounds = (3e-3, 3e-4) if head_gain else (fan_in**-0.5, width**-0.5)
        return uniform(bounds[0]), uniform(bounds[1])
    return uniform(fan_in**-0.5), uniform(fan_in**-0.5)


class Linear(nn.Module):
    """`nn.Dense` whose bias can start from the fan-in. Only a head has a `head_gain`."""

    width: int
    scheme: str
    head_gain: float | None = None
    dtype: DTypeLike | None = None
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel_init, bias_init = _initializers(self.scheme, x.shape[-1], self.width, self.head_gain)
        dense = nn.Dense(
            self.width, self.use_bias, self.dtype, float_dtype(), kernel_init=kernel_init, bias_init=bias_init
        )
        nn.share_scope(self, dense)
        return dense(x).astype(float_dtype())


def activate(name: str, x: Array) -> Array:
    return getattr(nn, name)(x)


def joined(*parts: Array | None) -> Array:
    return jnp.concatenate([part for part in parts if part is not None], -1)


def layer_norm(epsilon: float = 1e-5, name: str | None = None) -> nn.Module:
    # flax's one-pass variance loses three digits on inputs far from zero.
    return nn.LayerNorm(epsilon=epsilon, use_fast_variance=False, param_dtype=float_dtype(), name=name)
