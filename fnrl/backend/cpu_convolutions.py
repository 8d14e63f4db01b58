"""A convolution whose gradients are plain convolutions too, which is the only kind that a CPU runs fast.

XLA has a fast library for `[N, H, W, C]` images and one `[H, W, in, out]` kernel. JAX's own gradients, and
its `vmap` over kernels, have other forms, and inside a loop those run many times slower.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.lax import dynamic_index_in_dim, optimization_barrier

from fnrl.backend.cpu_products import for_each_member, is_sharded
from fnrl.core.types import Array, Tree

_PIECE = 2**16  # pixels. That is eight images of 84x84
_KEPT = 2**15  # entries for one image
_FEW_CHANNELS = 8  # the library reads fewer than this one at a time
_LONGEST_UNROLLED = 4  # members of an ensemble, or seeds
_OUTPUT = "convolution"


def piece_size(images: Array) -> int:
    """How many of them keep the layers' outputs in the cache. A power of two divides the usual batches."""
    return 2 ** int(math.log2(max(_PIECE // math.prod(images.shape[-3:-1]), 1)))


def in_pieces(encode: Callable[[Tree, Array], Array], layers: Tree, images: Array, size: int) -> Array:
    """`[..., H, W, C]` to `[..., features]`, with `size` images at a time.

    Of each piece, the gradient keeps only the outputs that `convolve` marks. To compute the rest again costs
    less than to fetch it from memory.
    """
    if is_sharded():
        for _ in images.shape[:-4]:
            encode = jax.vmap(encode, (None, 0))
        return encode(layers, images)
    count = math.prod(images.shape[:-3])
    flat = images.reshape(count, *images.shape[-3:])
    if count <= 2 * size:
        return encode(layers, flat).reshape(*images.shape[:-3], -1)
    padded = jnp.pad(flat, ((0, -count % size), (0, 0), (0, 0), (0, 0)))
    kept = jax.checkpoint_policies.save_only_these_names(_OUTPUT)
    encode_piece = jax.checkpoint(partial(encode, layers), prevent_cse=False, policy=kept)
    features = jax.lax.map(encode_piece, padded.reshape(-1, size, *images.shape[-3:]))
    return features.reshape(len(padded), -1)[:count].reshape(*images.shape[:-3], -1)


def convolve(layer: Mapping[str, Array], images: Array, stride: int, padding: int) -> Array:
    """`layer` has a square `kernel` of `[size, size, in, out]`, and a `bias`."""
    kernel = layer["kernel"]
    sides = [(side + 2 * padding - len(kernel)) // stride + 1 for side in images.shape[1:3]]
    shapes = (images.shape, kernel.shape, (len(images), *sides, kernel.shape[-1]))
    outputs = _convolution.bind(images, kernel, wanted=_OUTPUTS, form=_Form(shapes, stride, padding))
    outputs = with_bias(outputs, layer["bias"])
    return checkpoint_name(outputs, _OUTPUT) if math.prod(outputs.shape[1:]) <= _KEPT else outputs


@jax.custom_jvp
def with_bias(outputs: Array, bias: Array) -> Array:
    return outputs + bias


def _tangent_by_bias(tangent: Array, outputs: Array, _: Array, bias: Array) -> Array:
    """Its transpose, the gradient, is a product with ones, which is faster than XLA's sum over many rows."""
    ones = for_each_member(jnp.ones((math.prod(outputs.shape[:-1]), 1), outputs.dtype), bias[0])
    return (ones @ tangent[None]).reshape(outputs.shape)


with_bias.defjvps(lambda tangent, *_: tangent, _tangent_by_bias)


class _Form(NamedTuple):
    shapes: tuple[tuple[int, ...], ...]  # of the images, the kernel and the outputs
    stride: int
    padding: int

    @property
    def reach(self) -> int:
        """The kernel's side, in blocks of `stride` by `stride` pixels. Over blocks, its stride is 1."""
        return -(-self.shapes[_KERNEL][0] // self.stride)


def _plain(images: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    """The barriers keep XLA from folding a transposition into it, which would lose the fast form."""
    images, kernel = optimization_barrier(images), optimization_barrier(kernel)
    layout = ("NHWC", "HWIO", "NHWC")
    outputs = jax.lax.conv_general_dilated(
        images, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout
    )
    return optimization_barrier(outputs)


def _framed(images: Array, margin: int, height: int, width: int) -> Array:
    """Moves them down and right by `margin`, and crops them or fills them with zeros to that size."""
    sides = [
        (margin, new - old - margin, 0) for new, old in zip((height, width), images.shape[1:], strict=False)
    ]
    return jax.lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *sides, (0, 0, 0)])


def _as_blocks(images: Array, side: int) -> Array:
    """Space to depth: each square of pixels becomes one pixel."""
    count, height, width, _ = images.shape
    rows, columns = height // side, width // side
    return images.reshape(count, rows, side, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)


def _as_pixels(blocks: Array, side: int) -> Array:
    count, rows, columns, _ = blocks.shape
    return (
        blocks.reshape(count, rows, columns, side, -1)
        .swapaxes(2, 3)
        .reshape(count, rows * side, columns * side, -1)
    )


def _image_blocks(images: Array, form: _Form) -> Array:
    sides = [(side + form.reach - 1) * form.stride for side in form.shapes[_OUTPUTS][1:3]]
    return _as_blocks(_framed(images, form.padding, *sides), form.stride)


def _kernel_blocks(kernel: Array, form: _Form) -> Array:
    """`[out, reach, reach, in]`."""
    side = form.reach * form.stride
    return _as_blocks(_framed(jnp.moveaxis(kernel, -1, 0), 0, side, side), form.stride)


def _outputs(images: Array, kernel: Array, form: _Form) -> Array:
    if images.shape[-1] < _FEW_CHANNELS:
        return _plain(_image_blocks(images, form), jnp.moveaxis(_kernel_blocks(kernel, form), 0, -1))
    return _plain(images, kernel, form.stride, form.padding)


def _kernel_gradient(images: Array, slopes: Array, form: _Form) -> Array:
    """The slopes slide over the images as a kernel, and the batch takes the place of the channels."""
    blocks = _plain(_image_blocks(images, form).swapaxes(0, 3), jnp.moveaxis(slopes, 0, 2)).swapaxes(0, 3)
    return jnp.moveaxis(_framed(_as_pixels(blocks, form.stride), 0, *form.shapes[_KERNEL][:2]), 0, -1)


def _images_gradient(kernel: Array, slopes: Array, form: _Form) -> Array:
    """The kernel, turned by half a circle, slides over the slopes."""
    turned = jnp.moveaxis(_kernel_blocks(kernel, form)[:, ::-1, ::-1], 0, 2)
    blocks = _plain(slopes, turned, padding=form.reach - 1)
    return _framed(_as_pixels(blocks, form.stride), -form.padding, *form.shapes[_IMAGES][1:3])


# `sum(convolution(images, kernel) * slopes)` is linear in each of the three. Given two of them in that order,
# this operation gives the gradient for the `wanted` one. So all its own derivatives are the same operation.
_convolution = Primitive("cpu_convolution")
_IMAGES, _KERNEL, _OUTPUTS = range(3)


def _compute(first: Array, second: Array, *, wanted: int, form: _Form) -> Array:
    return (_images_gradient, _kernel_gradient, _outputs)[wanted](first, second, form)


def _transpose(cotangent: Tree, *operands: Tree, wanted: int, form: _Form) -> list[Array | None]:
    three = [*operands[:wanted], ad.instantiate_zeros(cotangent), *operands[wanted:]]
    (unknown,) = (place for place, each in enumerate(three) if ad.is_undefined_primal(each))
    gradient = _convolution.bind(*three[:unknown], *three[unknown + 1 :], wanted=unknown, form=form)
    return [gradient if ad.is_undefined_primal(each) else None for each in operands]


def _one_by_one(operands: Tree, axes: Tree, **settings: Any) -> tuple[Array, int]:
    """The rule for `vmap`."""
    count = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def one(index: Array | int) -> Array:
        pairs = zip(operands, axes, strict=True)
        own = (x if axis is None else dynamic_index_in_dim(x, index, axis, False) for x, axis in pairs)
        return _convolution.bind(*own, **settings)

    if count <= _LONGEST_UNROLLED:
        return jnp.stack([one(index) for index in range(count)]), 0
    return jax.lax.map(one, jnp.arange(count)), 0


_convolution.def_impl(_compute)
_convolution.def_abstract_eval(lambda first, _, wanted, form: first.update(shape=form.shapes[wanted]))
mlir.register_lowering(_convolution, mlir.lower_fun(_compute, multiple_results=False))
ad.defjvp(
    _convolution,
    lambda tangent, _, second, **settings: _convolution.bind(tangent, second, **settings),
    lambda tangent, first, _, **settings: _convolution.bind(first, tangent, **settings),
)
ad.primitive_transposes[_convolution] = _transpose
batching.primitive_batchers[_convolution] = _one_by_one
