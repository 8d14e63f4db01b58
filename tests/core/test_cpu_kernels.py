import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fnrl.networks.config import NetworkConfig
from fnrl.networks.images import ImageEncoder
from fnrl.tuning import cpu_convolutions, cpu_kernels


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd, jax.hessian])
@pytest.mark.parametrize("outputs", [2, 5], ids=["narrowing", "widening"])
def test_a_layer_has_the_plain_ones_derivatives(outputs, derivative):
    generator = np.random.default_rng(0)
    arrays = generator.normal(size=(4, 3)), generator.normal(size=(3, outputs))

    def derivatives(product, relu):
        return jax.tree.leaves(jax.jit(derivative(lambda own: (relu(product(*own)) ** 2).sum()))(arrays))

    found, wanted = derivatives(cpu_kernels.product, cpu_kernels.relu), derivatives(jnp.matmul, jax.nn.relu)
    for ours, plain in zip(found, wanted, strict=True):
        assert plain.any()
        assert_allclose(ours, plain, atol=1e-12)


def test_relu_passes_nan_on_and_is_flat_at_zero():
    assert_array_equal(cpu_kernels.relu(jnp.array([-1, 2, jnp.nan])), [0, 2, np.nan])
    assert jax.grad(cpu_kernels.relu)(0.0) == 0


@pytest.mark.parametrize(
    "shape", [(2, 9, 8, 3), (3, 3, 8, 11, 1)], ids=["rows at once", "sequences in pieces"]
)
def test_a_batch_of_pictures_gets_the_convolutions_own_values_and_gradients(shape, float64, monkeypatch):
    monkeypatch.setattr(cpu_convolutions, "_PIECE", 200)  # two pictures, so the last of five pieces is padded
    encoder = ImageEncoder(NetworkConfig(conv_channels=(4, 2)))
    images = jax.random.normal(jax.random.key(0), shape)
    one_by_one = images.reshape(-1, *shape[-3:])
    params = jax.jit(encoder.init)(jax.random.key(1), one_by_one[0])

    def by_patches(params):
        return jnp.sin(encoder.apply(params, images)).sum()

    def by_convolution(params):
        return sum(jnp.sin(encoder.apply(params, image)).sum() for image in one_by_one)

    assert "conv_general" not in str(jax.make_jaxpr(by_patches)(params))
    assert ("scan" in str(jax.make_jaxpr(by_patches)(params))) == (len(shape) == 5)
    assert "conv_general" in str(jax.make_jaxpr(by_convolution)(params))
    found, expected = (jax.jit(jax.value_and_grad(loss))(params) for loss in (by_patches, by_convolution))
    chex.assert_trees_all_close(found, expected, rtol=1e-12, atol=1e-14)
