import jax
import numpy as np
import pytest
from scipy import stats

from fnrl.backend.cpu_random import draw, permutation


def orders(size, count):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(lambda key: permutation(key, size)))(keys))


@pytest.mark.parametrize("size", [1, 2, 1_000, 2**16, 2**16 + 1])
def test_every_index_comes_once(size):
    assert (np.sort(orders(size, 2)) == np.arange(size)).all()


def test_every_order_is_as_likely():
    _, counts = np.unique(orders(4, 24_000), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_flat_draw_gives_the_numbers_of_a_shaped_one():
    key, shape = jax.random.key(3), (2, 7, 5)
    assert (draw(jax.random.normal, key, shape) == jax.random.normal(key, shape)).all()
