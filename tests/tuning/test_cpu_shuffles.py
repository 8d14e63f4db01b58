import jax
import numpy as np
import pytest

from fnrl.tuning.cpu_shuffles import permutation


@pytest.mark.parametrize("size", [1, 2, 1_000, 2_000, 2**16, 2**16 + 1])
def test_the_order_is_jaxs_own(size):
    """JAX sorts once for 1,000 rows and twice for 2,000. Among 65,536 words, two are often equal."""
    keys = jax.random.split(jax.random.key(0), 4)
    found, expected = (
        jax.jit(jax.vmap(lambda key, f=shuffle: f(key, size)))(keys)
        for shuffle in (permutation, jax.random.permutation)
    )
    np.testing.assert_array_equal(found, expected, strict=True)
