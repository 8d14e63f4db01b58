import chex
import jax
import jax.numpy as jnp
import pytest

from fnrl.backend import cpu_convolutions, cpu_patches
from fnrl.networks.config import NetworkConfig
from fnrl.networks.cpu_layers import PiecewiseEncoder
from fnrl.networks.images import ImageEncoder


def assert_same(found, expected):
    chex.assert_trees_all_close(found, expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(
    ("style", "shape", "most_bytes"),
    [
        ("strided", (2, 9, 8, 3), 2**23),
        ("strided", (3, 3, 8, 11, 1), 2**23),
        ("strided", (3, 3, 8, 11, 1), 0),
        ("drq", (3, 3, 10, 11, 2), 0),
        ("impala", (9, 7, 6, 3), 0),
        ("nature", (5, 38, 47, 4), 0),
    ],
)
def test_a_batch_of_images_gets_the_plain_layers_values_and_gradients(
    style, shape, most_bytes, float64, monkeypatch
):
    monkeypatch.setattr(cpu_convolutions, "_PIECE", 200)  # two small images, so a last piece is padded
    monkeypatch.setattr(cpu_patches, "_MOST_BYTES", most_bytes)
    config = NetworkConfig(conv_style=style, conv_channels=(9, 2, 3) if style == "nature" else (9, 2))
    images = jax.random.normal(jax.random.key(0), shape)
    params = jax.jit(ImageEncoder(config).init)(jax.random.key(1), images)
    params = jax.tree.map(lambda leaf: leaf + 0.01, params)  # so that no bias is zero

    def loss_of(kind):
        return jax.value_and_grad(lambda params, x: jnp.sin(kind(config).apply(params, x)).sum(), (0, 1))

    tuned = jax.jit(loss_of(PiecewiseEncoder)).trace(params, images)
    assert "conv_general" not in str(tuned.jaxpr)
    assert ("scan" in str(tuned.jaxpr)) == (len(images) > 2)
    assert_same(tuned.lower().compile()(params, images), jax.jit(loss_of(ImageEncoder))(params, images))


def tuned_layer(kernel, images):
    return jnp.sin(cpu_convolutions.convolve({"kernel": kernel, "bias": kernel[0, 0, 0]}, images, 2, 1)).sum()


def plain_layer(kernel, images):
    layout = ("NHWC", "HWIO", "NHWC")
    outputs = jax.lax.conv_general_dilated(images, kernel, (2, 2), [(1, 1)] * 2, dimension_numbers=layout)
    return jnp.sin(outputs + kernel[0, 0, 0]).sum()


def gradient_penalty(layer):
    return jax.grad(lambda kernel, x: jnp.square(jax.grad(layer, 1)(kernel, x)).sum(), (0, 1))


def many(array, count):
    return array[..., None] * jnp.arange(1.0, count + 1)


@pytest.mark.parametrize(
    "transformed",
    [
        lambda layer, k, x: jax.jvp(layer, (k, x), (jnp.cos(k), jnp.cos(x))),
        lambda layer, k, x: gradient_penalty(layer)(k, x),
        lambda layer, k, x: jax.vmap(jax.grad(layer, (0, 1)), (4, None))(many(k, 2), x),
        lambda layer, k, x: jax.vmap(jax.grad(layer, (0, 1)), 4)(many(k, 5), many(x, 5)),
        lambda layer, k, x: jax.grad(lambda k: jax.vmap(layer, (None, 4))(k, many(x, 5)).sum())(k),
    ],
    ids=["forward mode", "second order", "an ensemble", "many seeds", "a team with shared weights"],
)
def test_a_convolution_takes_jaxs_transformations(transformed, float64):
    kernel = 0.2 * jax.random.normal(jax.random.key(0), (3, 3, 2, 4))
    images = jax.random.normal(jax.random.key(1), (3, 6, 7, 2))
    found, expected = (
        jax.jit(transformed, static_argnums=0)(layer, kernel, images) for layer in (tuned_layer, plain_layer)
    )
    assert_same(found, expected)


def test_every_convolution_of_a_gradient_in_a_loop_is_compiled_in_the_librarys_form():
    def step(kernels, images):
        slopes = jax.vmap(jax.grad(tuned_layer, (0, 1)), (0, None))(kernels, images)
        return kernels - slopes[0], slopes[1]

    def forms(kernels, images):
        text = jax.jit(lambda *both: jax.lax.scan(step, *both)).lower(kernels, images).compile().as_text()
        return [
            line.split("dim_labels=")[1].split(",")[0] for line in text.splitlines() if "dim_labels=" in line
        ]

    assert forms(jnp.ones((2, 3, 3, 8, 4)), jnp.ones((3, 5, 9, 9, 8))) == ["b01f_01io->b01f"] * 6
