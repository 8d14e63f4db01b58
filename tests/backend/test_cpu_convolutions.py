import chex
import jax
import jax.numpy as jnp
import pytest

from fnrl.backend import cpu_convolutions
from fnrl.networks.config import NetworkConfig
from fnrl.networks.cpu_layers import PatchEncoder


@pytest.mark.parametrize(
    "shape", [(2, 9, 8, 3), (3, 3, 8, 11, 1)], ids=["rows at once", "sequences in pieces"]
)
def test_a_batch_of_pictures_gets_the_convolutions_own_values_and_gradients(shape, float64, monkeypatch):
    monkeypatch.setattr(cpu_convolutions, "_PIECE", 200)  # two pictures, so the last of five pieces is padded
    encoder = PatchEncoder(NetworkConfig(conv_channels=(4, 2)))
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
