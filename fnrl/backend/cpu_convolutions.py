"""The image encoder as patches and matrix products, which equal its convolutions.

Inside a loop or under `vmap`, XLA's own gradient of a convolution is many times slower on a CPU.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from fnrl.core.types import Array, Tree

_PIECE = 2**15  # pixels. That is four images of 84x84
_KEPT = 2**15  # entries for one image. The gradient computes a larger output of a layer again
_OUTPUT = "convolution"


def in_pieces(encode: Callable[[Tree, Array], Array], layers: Tree, images: Array) -> Array:
    """`[..., H, W, C]` to `[..., features]`, a few images at a time, so that patches stay in the cache.

    The gradient cuts each piece's patches again, which costs less than fetching them from memory.
    """
    fitting = max(_PIECE // math.prod(images.shape[-3:-1]), 1)
    size = 2 ** int(math.log2(fitting))  # so that it divides the usual batches
    count = math.prod(images.shape[:-3])
    if count <= 2 * size or _is_sharded():
        return encode(layers, images)
    flat = images.reshape(count, *images.shape[-3:])
    padded = jnp.pad(flat, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    kept = jax.checkpoint_policies.save_only_these_names(_OUTPUT)
    encode_piece = jax.checkpoint(partial(encode, layers), prevent_cse=False, policy=kept)
    features = jax.lax.map(encode_piece, padded.reshape(-1, size, *images.shape[-3:]))
    return features.reshape(len(padded), -1)[:count].reshape(*images.shape[:-3], -1)


def _is_sharded() -> bool:
    """Cutting the batch, or joining it with another axis, would then undo its sharding."""
    return not jax.sharding.get_abstract_mesh().empty


def convolve(layer: Mapping[str, Array], images: Array, stride: int, padding: int, is_first: bool) -> Array:
    """`layer` has a square `kernel` of `[size, size, in, out]`, and a `bias`."""
    kernel = layer["kernel"]
    if is_first:
        # Given shared patches, an ensemble's `vmap` would join its products, and then have to transpose.
        images += 0 * jax.lax.stop_gradient(layer["bias"][0])
    if (len(kernel), stride, padding) == (3, 2, 1):
        patches = _patches(images)
    else:
        images = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [(padding, padding)] * 2 + [(0, 0)])
        if stride > 1 and len(kernel) % stride == 0:  # then it is a smaller one of stride 1, over blocks
            kernel = _as_blocks(jnp.moveaxis(kernel, -1, 0), stride).transpose(1, 2, 3, 0)
            images, stride = _as_blocks(images, stride), 1
        patches = _unpadded_patches(images, len(kernel), stride)
    rows = patches if _is_sharded() else patches.reshape(-1, patches.shape[-1])
    outputs = _affine(rows, kernel.reshape(patches.shape[-1], -1), layer["bias"])
    if math.prod(patches.shape[-3:-1]) * outputs.shape[-1] <= _KEPT:
        outputs = checkpoint_name(outputs, _OUTPUT)
    return outputs.reshape(*patches.shape[:-1], -1)


def _as_blocks(images: Array, side: int) -> Array:
    """Space to depth: each square of pixels becomes one pixel. Those that fill no square are dropped."""
    *batch, height, width, channels = images.shape
    rows, columns = height // side, width // side
    blocks = images[..., : rows * side, : columns * side, :].reshape(
        *batch, rows, side, columns, side * channels
    )
    return blocks.swapaxes(-3, -2).reshape(*batch, rows, columns, -1)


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


def _unpadded_patches(images: Array, size: int, stride: int) -> Array:
    height, width = images.shape[-3:-1]
    parts = [
        images[..., row : height - size + 1 + row : stride, column : width - size + 1 + column : stride, :]
        for row in range(size)
        for column in range(size)
    ]
    return jnp.concatenate(parts, -1)


@jax.custom_jvp
def _affine(rows: Array, kernel: Array, bias: Array) -> Array:
    return rows @ kernel + bias


@_affine.defjvp
def _affine_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Written so that the gradients, which are its transposes, take the forms that XLA runs fastest.

    The kernel's has the narrow side of its product first. The bias's is a product with ones, and not a sum.
    """
    rows, kernel, bias = primals
    rows_dot, kernel_dot, bias_dot = tangents
    ones = jax.lax.optimization_barrier(jnp.ones((*rows.shape[:-1], 1), rows.dtype))
    by_kernel = jnp.moveaxis(jnp.tensordot(jax.lax.optimization_barrier(kernel_dot.T), rows, (1, -1)), 0, -1)
    return rows @ kernel + bias, rows_dot @ kernel + by_kernel + ones @ bias_dot[None]


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its gradient needs only the result, so a layer's input to it is not kept."""
    return jnp.where(x < 0, 0, x)


relu.defjvps(lambda tangent, result, _: jnp.where(result > 0, tangent, 0))
