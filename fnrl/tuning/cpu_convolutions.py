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
_PIECE = 2**15  # pixels. That is four pictures of 84x84


def are_faster(images: Array) -> bool:
    """For a batch. One picture keeps the convolution, which is what exports hold."""
    return images.ndim > 3 and jax.default_backend() == "cpu"


def encode(layers: Layers, images: Array) -> Array:
    """`[..., H, W, C]` to `[..., features]`, a few pictures at a time, so that patches stay in the cache.

    The gradient cuts each piece's patches again, which costs less than fetching them from memory.
    """
    size = max(_PIECE // math.prod(images.shape[-3:-1]), 1)
    count = math.prod(images.shape[:-3])
    if count <= 2 * size or _is_sharded():
        return _encode_at_once(layers, images)
    pictures = images.reshape(count, *images.shape[-3:])
    padded = jnp.pad(pictures, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    encode_piece = jax.checkpoint(partial(_encode_at_once, layers), prevent_cse=False)
    features = jax.lax.map(encode_piece, padded.reshape(-1, size, *images.shape[-3:]))
    return features.reshape(len(padded), -1)[:count].reshape(*images.shape[:-3], -1)


def _is_sharded() -> bool:
    """Cutting the batch, or joining it with another axis, would then undo its sharding."""
    return not jax.sharding.get_abstract_mesh().empty


def _encode_at_once(layers: Layers, images: Array) -> Array:
    for layer in layers:
        patches = _patches(images)
        rows = patches if _is_sharded() else patches.reshape(-1, patches.shape[-1])
        outputs = _add_bias(rows @ layer["kernel"].reshape(patches.shape[-1], -1), layer["bias"])
        images = jax.nn.relu(outputs).reshape(*patches.shape[:-1], -1)
    return images.reshape(*images.shape[:-3], -1)


def _patches(images: Array) -> Array:
    """The 3x3 pixels around every second pixel, side by side in the last axis."""
    height, width, _ = images.shape[-3:]
    padded = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [(1, 1), (1, 1), (0, 0)])
    rows = [jax.lax.slice_in_dim(padded, row, row + height, 2, axis=-3) for row in range(3)]
    shifted = [
        jax.lax.slice_in_dim(row, start, start + width, 2, axis=-2) for row in rows for start in range(3)
    ]
    return jnp.concatenate(shifted, -1)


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
