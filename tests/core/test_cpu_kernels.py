import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fnrl.tuning import cpu_kernels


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
