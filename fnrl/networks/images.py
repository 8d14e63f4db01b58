"""Convolutional encoders of images."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig

Images = tuple[Array, ...]


class ImageEncoder(nn.Module):
    """3x3 convolutions, each followed by a ReLU. By default each is padded, and has a stride of 2.

    DrQ's are not padded, only its first has that stride, and it centres the pixels.
    """

    config: NetworkConfig
    dtype: DTypeLike | None = None

    @property
    def is_padded(self) -> bool:
        return self.config.conv_style == "strided"

    @property
    def strides(self) -> list[int]:
        return [2 if self.is_padded or index == 0 else 1 for index in range(len(self.config.conv_channels))]

    @nn.compact
    def __call__(self, image: Array) -> Array:
        return self.convolve(image if self.is_padded else image - 0.5)

    def convolve(self, image: Array) -> Array:
        init = nn.initializers.lecun_normal() if self.is_padded else nn.initializers.orthogonal(math.sqrt(2))
        for index, (width, stride) in enumerate(zip(self.config.conv_channels, self.strides, strict=True)):
            convolution = nn.Conv(
                width,
                (3, 3),
                stride,
                padding=int(self.is_padded),
                kernel_init=init,
                dtype=self.dtype,
                param_dtype=float_dtype(),
                name=f"conv_{index}",
            )
            image = nn.relu(convolution(image))
        return image.reshape(*image.shape[:-3], -1).astype(float_dtype())


def check_image_sizes(config: NetworkConfig, shapes: Images) -> None:
    smallest = 4 * len(config.conv_channels) - 1
    for image in shapes if config.conv_style == "drq" else ():
        if min(image.shape[-3:-1]) < smallest:
            raise ConfigError(
                f"`network.conv_style=drq` with {len(config.conv_channels)} `network.conv_channels` needs "
                f"images of at least {smallest} pixels a side, but one is {image.shape[-3:-1]}"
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
