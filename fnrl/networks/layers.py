"""Layers and their initialisation, with torch's conventions."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.backend import cpu_products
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


def initializers(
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
    """`nn.Dense` whose bias can start from the fan-in. Only a head has a `head_gain`.

    With a `noisy_sigma` it is a noisy layer (Fortunato et al., 2018). Given noise for its inputs and outputs,
    `y = x (W + sigma_W * outer(e_in, e_out)) + b + sigma_b * e_out`. Each row may have noise of its own.
    """

    width: int
    scheme: str
    head_gain: float | None = None
    dtype: DTypeLike | None = None
    use_bias: bool = True
    noisy_sigma: float | None = None

    @nn.compact
    def __call__(self, x: Array, noise: tuple[Array, Array] | None = None) -> Array:
        kernel_init, bias_init = initializers(self.scheme, x.shape[-1], self.width, self.head_gain)
        dense = nn.Dense(
            self.width,
            self.use_bias,
            self.dtype,
            float_dtype(),
            kernel_init=kernel_init,
            bias_init=bias_init,
            dot_general=cpu_products.dot_general,
        )
        nn.share_scope(self, dense)
        y = dense(x).astype(float_dtype())
        if self.noisy_sigma is None:
            return y
        start = nn.initializers.constant(self.noisy_sigma / math.sqrt(x.shape[-1]))
        kernel_sigma = self.param("kernel_sigma", start, (x.shape[-1], self.width), float_dtype())
        bias_sigma = self.param("bias_sigma", start, (self.width,), float_dtype())
        return y if noise is None else y + ((x * noise[0]) @ kernel_sigma + bias_sigma) * noise[1]


def activate(name: str, x: Array) -> Array:
    return cpu_products.relu(x) if name == "relu" and cpu_products.pay_off(x) else getattr(nn, name)(x)


def joined(*parts: Array | None) -> Array:
    return jnp.concatenate([part for part in parts if part is not None], -1)


def layer_norm(epsilon: float = 1e-5, name: str | None = None) -> nn.Module:
    # flax's one-pass variance loses three digits on inputs far from zero.
    return nn.LayerNorm(epsilon=epsilon, use_fast_variance=False, param_dtype=float_dtype(), name=name)
