import chex
import jax
import jax.numpy as jnp
import pytest

from fnrl.networks.layers import Linear


@pytest.mark.parametrize("width", [1, 7], ids=["a narrow head", "a wide layer"])
@pytest.mark.parametrize("batch", [(128,), (16, 9)], ids=["rows", "sequences"])
def test_an_ensemble_of_dense_layers_gets_the_plain_products_derivatives(width, batch, float64):
    layer, x = Linear(width, "orthogonal"), jax.random.normal(jax.random.key(0), (*batch, 5))
    params = jax.vmap(layer.init, (0, None))(jax.random.split(jax.random.key(1)), x)

    def plain(own, x):
        return x @ own["params"]["kernel"] + own["params"]["bias"]

    def derivatives(apply):
        gradient = jax.grad(lambda own, x: jnp.sin(jax.vmap(apply, (0, None))(own, x)).sum(), (0, 1))
        return jax.jit(lambda: jax.jvp(gradient, (params, x), (params, x)))

    is_tuned = "optimization_barrier" in str(jax.make_jaxpr(derivatives(layer.apply))())
    assert is_tuned == (jax.default_backend() == "cpu")
    chex.assert_trees_all_close(derivatives(layer.apply)(), derivatives(plain)(), rtol=1e-11, atol=1e-12)
