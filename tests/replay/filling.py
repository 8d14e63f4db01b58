"""Fills stores with episodes whose rows say where they came from."""

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Transition

KEY = jax.random.key(0)


def ends(steps, copies, chance=0.1, seed=0):
    """`terminated` and `truncated`, each `[steps, copies]`."""
    return np.random.default_rng(seed).random((2, steps, copies)) < chance


def numbered(steps, copies, chance=0.1):
    """A row's reward is `1000 * copy + time`."""
    number = (np.arange(steps)[:, None] + 1000 * np.arange(copies)).astype(np.float32)
    return Transition(
        number[..., None], number[..., None], number, number[..., None], *ends(steps, copies, chance)
    )


def fill(store, rows, state=None):
    def run(state, rows):
        return jax.lax.scan(lambda state, row: (store.add(state, row), None), state, rows)[0]

    return jax.jit(run)(jax.jit(store.init)() if state is None else state, rows)


def example(rows):
    return jax.tree.map(np.asarray, take(rows, (0, 0)))


def through_arrays(store, state):
    """As a checkpoint does it, in two pieces."""

    @jax.jit
    def move(state):
        restored = state._replace(rows=store.init().rows)
        for start, length in ((0, 3), (3, store.length - 3)):
            restored = store.from_arrays(restored, start, store.to_arrays(state, start, length))
        return restored

    return move(state)


def assert_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)
