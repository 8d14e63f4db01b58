"""The image encoder as patches and matrix products, which equal its convolutions.

Inside a loop or under `vmap`, XLA's own gradient of a convolution is many times slower on a CPU.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp

from fnrl.core.types import Array

Layers = Sequence[Mapping[str, Array]]  # each has a `kernel` of `[3, 3, in, out]`, and a `bias`
_PIECE = 2**15  # pixels. That is four images of 84x84


def encode(layers: Layers, images: Array, strides: Sequence[int] | None = None) -> Array:
    """`[..., H, W, C]` to `[..., features]`, a few images at a time, so that patches stay in the cache.

    Without `strides`, every layer is padded and has a stride of 2. With them, none is padded.
    The gradient cuts each piece's patches again, which costs less than fetching them from memory.
    """
    fitting = max(_PIECE // math.prod(images.shape[-3:-1]), 1)
    size = 2 ** int(math.log2(fitting))  # so that it divides the usual batches
    count = math.prod(images.shape[:-3])
    if count <= 2 * size or _is_sharded():
        return _encode_at_once(strides, layers, images)
    flat = images.reshape(count, *images.shape[-3:])
    padded = jnp.pad(flat, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    encode_piece = jax.checkpoint(partial(_encode_at_once, strides, layers), prevent_cse=False)
    features = jax.lax.map(encode_piece, padded.reshape(-1, size, *images.shape[-3:]))
    return features.reshape(len(padded), -1)[:count].reshape(*images.shape[:-3], -1)


def _is_sharded() -> bool:
    """Cutting the batch, or joining it with another axis, would then undo its sharding."""
    return not jax.sharding.get_abstract_mesh().empty


def _encode_at_once(strides: Sequence[int] | None, layers: Layers, images: Array) -> Array:
    for index, layer in enumerate(layers):
        patches = _patches(images) if strides is None else _unpadded_patches(images, strides[index])
        if index == 0:
            # Given shared patches, an ensemble's `vmap` would join its products, and then have to transpose.
            patches += 0 * jax.lax.stop_gradient(layer["bias"][0])
        rows = patches if _is_sharded() else patches.reshape(-1, patches.shape[-1])
        outputs = _add_bias(rows @ layer["kernel"].reshape(patches.shape[-1], -1), layer["bias"])
        images = _relu(outputs).reshape(*patches.shape[:-1], -1)
    return images.reshape(*images.shape[:-3], -1)


def _patches(images: Array) -> Array:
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


def _unpadded_patches(images: Array, stride: int) -> Array:
    height, width = images.shape[-3:-1]
    parts = [
        images[..., row : height - 2 + row : stride, column : width - 2 + column : stride, :]
        for row in range(3)
        for column in range(3)
    ]
    return jnp.concatenate(parts, -1)


@jax.custom_jvp
def _add_bias(rows: Array, bias: Array) -> Array:
    return rows + bias


@_add_bias.defjvp
def _add_bias_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The bias's gradient becomes a product with ones, which is faster than XLA's sum over many rows."""
    rows, bias = primals
    rows_dot, bias_dot = tangents
    ones = jax.lax.optimization_barrier(jnp.ones((*rows.shape[:-1], 1), rows.dtype))
    return rows + bias, rows_dot + ones @ bias_dot[None]


@jax.custom_jvp
def _relu(x: Array) -> Array:
    """Its gradient needs only the result, so a layer's input to it is not kept."""
    return jnp.where(x < 0, 0, x)


_relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))
