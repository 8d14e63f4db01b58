"""Convolutional encoders of images."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import DTypeLike

from fnrl.core.types import Array, Key, Tree, float_dtype
from fnrl.errors import ConfigError
from fnrl.networks.config import NetworkConfig
from fnrl.tuning import cpu_convolutions

Images = tuple[Array, ...]


class ImageEncoder(nn.Module):
    """3x3 convolutions, each followed by a ReLU. By default each is padded, and has a stride of 2.

    DrQ's are not padded, only its first has that stride, and it centres the pixels.
    """

    config: NetworkConfig
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, image: Array) -> Array:
        channels = self.config.conv_channels
        names = [f"conv_{index}" for index in range(len(channels))]
        padded = self.config.conv_style == "strided"
        strides = [2 if padded or index == 0 else 1 for index in range(len(channels))]
        image = image if padded else image - 0.5
        if cpu_convolutions.are_faster(image) and not self.is_initializing():
            layers: cpu_convolutions.Layers = [self.get_variable("params", name) for name in names]
            layers, image = optax.tree.cast((layers, image), self.dtype)
            return cpu_convolutions.encode(layers, image, None if padded else strides).astype(float_dtype())
        kernel_init = nn.initializers.lecun_normal() if padded else nn.initializers.orthogonal(math.sqrt(2))
        for name, width, stride in zip(names, channels, strides, strict=True):
            convolve = nn.Conv(
                width,
                (3, 3),
                stride,
                padding=int(padded),
                kernel_init=kernel_init,
                dtype=self.dtype,
                param_dtype=float_dtype(),
                name=name,
            )
            image = nn.relu(convolve(image))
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


def make_encoder(config: NetworkConfig, shapes: Images) -> Encoder:
    check_image_sizes(config, shapes)

    def init(key: Key) -> Tree:
        keys = jax.random.split(key, len(shapes))
        return {
            f"image_{index}": ImageEncoder(config).init(keys[index], jnp.zeros_like(like)).get("params", {})
            for index, like in enumerate(shapes)
        }

    def applying(module: ImageEncoder) -> Callable[[Tree, Images], Images]:
        def apply(params: Tree, images: Images) -> Tree:
            with config.precision():
                each = enumerate(images)
                return tuple(module.apply({"params": params[f"image_{i}"]}, image) for i, image in each)

        return apply

    dtype = jnp.bfloat16 if config.compute_dtype == "bfloat16" else None
    return Encoder(init, applying(ImageEncoder(config)), applying(ImageEncoder(config, dtype)))
