"""A padded 3x3 convolution of stride 2, as patches and one matrix product.

With the few channels of the style `strided`, that is faster on a CPU than XLA's library of convolutions.
"""

from collections.abc import Mapping

import jax.numpy as jnp

from fnrl.backend.cpu_convolutions import with_bias
from fnrl.core.types import Array

_MOST_BYTES = 2**23


def fit_in_memory(images: Array) -> bool:
    """Whether to cut a whole batch's first patches at once. Every network that reads it then shares them."""
    return images.size * images.dtype.itemsize <= _MOST_BYTES


def cut(images: Array) -> Array:
    """The 3x3 pixels around every second pixel, side by side in the last axis.

    Rows and columns are paired by a reshape, because a strided slice, and its gradient, copy pixel by pixel.
    """
    *batch, height, width, channels = images.shape
    rows = (height + 1) // 2
    columns = (width + 1) // 2
    margins = [(1, 2 * rows + 1 - height), (1, 2 * columns + 1 - width), (0, 0)]
    padded = jnp.pad(images, [(0, 0)] * len(batch) + margins)
    pairs = padded.reshape(*batch, rows + 1, 2, columns + 1, 2 * channels)
    above_at_below = (pairs[..., :-1, 0, :, :], pairs[..., :-1, 1, :, :], pairs[..., 1:, 0, :, :])
    parts = [part for row in above_at_below for part in (row[..., :-1, :], row[..., 1:, :channels])]
    return jnp.concatenate(parts, -1)


def convolve(layer: Mapping[str, Array], patches: Array) -> Array:
    rows = patches.reshape(-1, patches.shape[-1])
    outputs = with_bias(rows @ layer["kernel"].reshape(patches.shape[-1], -1), layer["bias"])
    return outputs.reshape(*patches.shape[:-1], -1)
