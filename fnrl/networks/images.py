"""Convolutional encoders of images."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.networks.layers import Linear, initializers, layer_norm

Images = tuple[Array, ...]


class Window(NamedTuple):
    """Of a square convolution."""

    size: int
    stride: int = 1
    padding: int = 0


_SAME = Window(3, 1, 1)


def windows_of(config: NetworkConfig) -> list[Window]:
    """For each of `conv_channels`. The Nature CNN is DQN's (Mnih et al., 2015)."""
    first, later = {"strided": [Window(3, 2, 1)] * 2, "drq": [Window(3, 2), Window(3)]}.get(
        config.conv_style, [_SAME if config.conv_style == "impala" else Window(3)] * 2
    )
    windows = [Window(8, 4), Window(4, 2), Window(3)] if config.conv_style == "nature" else [first]
    count = len(config.conv_channels)
    return (windows + [later] * count)[:count]


class ImageEncoder(nn.Module):
    """Convolutions, each followed by a ReLU, and then any dense layer. Only DrQ's centres the pixels."""

    config: NetworkConfig
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, image: Array) -> Array:
        x = self.convolve(image)
        if self.config.conv_dense is None:
            return x
        x = Linear(self.config.conv_dense, self.config.init, dtype=self.dtype, name="dense")(x)
        return nn.relu(layer_norm(name="dense_norm")(x) if self.config.layer_norm else x)

    def convolve(self, x: Array) -> Array:
        config = self.config
        x = x.astype(float_dtype()) / 255 if x.dtype == jnp.uint8 else x
        x = x - 0.5 if config.conv_style == "drq" else x
        for index, (width, window) in enumerate(zip(config.conv_channels, windows_of(config), strict=True)):
            x = self.convolution(f"conv_{index}", x, width, window)
            if config.conv_style == "impala":
                x = self._impala_stage(f"conv_{index}", x)
            elif config.layer_norm and config.conv_style in ("nature", "minatar"):
                x = nn.relu(layer_norm(name=f"conv_norm_{index}")(x))  # over the channels, as PQN's
            else:
                x = self.relu(x)
        x = nn.relu(x) if config.conv_style == "impala" else x
        return x.reshape(*x.shape[:-3], -1).astype(float_dtype())

    def relu(self, x: Array) -> Array:
        return nn.relu(x)

    def convolution(self, name: str, x: Array, width: int, window: Window) -> Array:
        scheme = {"strided": "lecun", "drq": "orthogonal"}.get(self.config.conv_style, self.config.init)
        kernel_init, bias_init = initializers(scheme, window.size**2 * x.shape[-1], width, None)
        return nn.Conv(
            width,
            (window.size, window.size),
            window.stride,
            padding=window.padding,
            kernel_init=kernel_init,
            bias_init=bias_init,
            dtype=self.dtype,
            param_dtype=float_dtype(),
            name=name,
        )(x)

    def _impala_stage(self, name: str, x: Array) -> Array:
        """Espeholt et al. (2018): after the convolution, max-pooling and two residual blocks."""
        pooled = nn.max_pool(x.reshape(-1, *x.shape[-3:]), (3, 3), (2, 2), ((1, 1), (1, 1)))  # one batch axis
        x = pooled.reshape(*x.shape[:-3], *pooled.shape[1:])
        for block in range(2):
            y = self.convolution(f"{name}_block_{block}_0", nn.relu(x), x.shape[-1], _SAME)
            x = x + self.convolution(f"{name}_block_{block}_1", nn.relu(y), x.shape[-1], _SAME)
        return x


def check_image_sizes(config: NetworkConfig, shapes: Images) -> None:
    smallest = 1
    for size, stride, padding in reversed(windows_of(config)):
        smallest = max((smallest - 1) * stride + size - 2 * padding, 1)
    for image in shapes:
        if min(image.shape[-3:-1]) < smallest:
            raise ConfigError(
                f"`network.conv_style={config.conv_style}` with {len(config.conv_channels)} "
                f"`network.conv_channels` needs images of at least {smallest} pixels a side, but one is "
                f"{image.shape[-3:-1]}. The styles `strided` and `minatar` suit small ones."
            )


class Encoder(NamedTuple):
    """The convolutions of each image of an observation, as a network of their own.

    `learn` is `apply` in the updates' `compute_dtype`.
    """

    init: Callable[[Key], Tree]
    apply: Callable[[Tree, Images], Images]
    learn: Callable[[Tree, Images], Images]


def make_encoder(config: NetworkConfig, shapes: Images, kind: type[ImageEncoder]) -> Encoder:
    check_image_sizes(config, shapes)

    def init(key: Key) -> Tree:
        keys = jax.random.split(key, len(shapes))
        return {
            f"image_{index}": kind(config).init(keys[index], jnp.zeros_like(like)).get("params", {})
            for index, like in enumerate(shapes)
        }

    def applying(module: ImageEncoder) -> Callable[[Tree, Images], Images]:
        def apply(params: Tree, images: Images) -> Tree:
            with config.precision():
                each = enumerate(images)
                return tuple(module.apply({"params": params[f"image_{i}"]}, image) for i, image in each)

        return apply

    return Encoder(init, applying(kind(config)), applying(kind(config, config.learning_dtype)))
