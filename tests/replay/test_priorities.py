"""PER and LAP: what is drawn how often, the weights, and the bugs that other libraries have had."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fnrl.replay.buffer import ReplayBuffer
from fnrl.replay.priorities import Priorities, build_tree, find_leaves, leaves_of, set_leaves
from tests.replay.filling import KEY, assert_equal, example, fill, numbered, through_arrays

PER = Priorities("per", 0.6, first_beta=0.4, beta_updates=4)
LAP = Priorities("lap", 0.4, first_beta=0.4, beta_updates=4)


def filled(priorities, steps, length=37, copies=3, window=None, batch_size=20_000):
    """The capacity is no power of two, and the tree has two levels."""
    rows = numbered(steps, copies)
    store = ReplayBuffer(example(rows), length, copies, batch_size, window, priorities=priorities)
    return store, fill(store, rows)


@pytest.mark.parametrize(
    ("priorities", "by_hand"), [(PER, lambda e: (e + 1e-6) ** 0.6), (LAP, lambda e: np.maximum(e, 1) ** 0.4)]
)
def test_frequencies_and_weights(priorities, by_hand):
    store, state = filled(priorities, steps=20)
    errors = np.random.default_rng(0).exponential(3, 60).astype(np.float32)
    state = jax.jit(store.feedback)(state, np.arange(60), errors)
    rows, weight, leaf = jax.jit(store.draw)(state, KEY)[:3]
    np.testing.assert_array_equal(rows.reward, leaf // 3 + 1000 * (leaf % 3))
    priority = by_hand(errors)
    # One draw from each slice of the total leaves a count within 2 of its expectation.
    np.testing.assert_allclose(np.bincount(leaf), 20_000 * priority / priority.sum(), atol=2)
    importance = (priority[leaf] / priority.sum()) ** -0.55  # a quarter of the way from 0.4 to 1
    np.testing.assert_allclose(weight, importance / importance.max() if priorities is PER else 1, rtol=1e-4)


def test_a_new_row_gets_the_largest_priority_unrounded_and_a_repeated_row_its_larger_one():
    store, state = filled(PER, steps=2, copies=1)
    state = jax.jit(store.feedback)(state, np.array([1, 0, 1, 1]), np.float32([0.1, 0.5, 4.5, 2]))
    state = fill(store, numbered(1, 1), state)
    expected = np.array([0.5, 4.5, 4.5, 0]) ** 0.6
    np.testing.assert_allclose(leaves_of(state.rows.priorities)[:4], expected, rtol=1e-5)
    assert_equal(state.rows.priorities, build_tree(leaves_of(state.rows.priorities)))


@pytest.mark.parametrize("steps", [2, 20, 37, 38, 100])
def test_windows_are_contiguous_and_all_that_fit_are_drawn(steps):
    store, state = filled(LAP, steps, window=4)
    rows = jax.jit(store.draw)(state, KEY).rows
    time = np.asarray(rows.reward) % 1000
    assert set(time[0]) == set(range(max(steps - 37, 0), max(steps - 3, 1)))
    assert (np.diff(time[:steps], axis=0) == 1).all()
    assert rows.valid.all(1).tolist() == [row < steps for row in range(4)]


def test_sums_do_not_drift_and_no_empty_row_is_drawn():
    def churn(tree, key):
        leaf = jax.random.randint(key, (8,), 0, 300)
        return set_leaves(tree, leaf, 10 ** jax.random.uniform(key, (8,), minval=-6, maxval=8)), None

    @jax.jit
    def churned():
        tree, _ = jax.lax.scan(churn, build_tree(jnp.zeros(5000)), jax.random.split(KEY, 2000))
        tree = set_leaves(tree, jnp.arange(300), jnp.where(jnp.arange(300) % 100 == 7, 1e-4, 0))
        shares = jnp.array([0, 0.5, 1 - 2**-24, 1])
        return tree, build_tree(leaves_of(tree)), find_leaves(tree, shares, jnp.stack([shares] * 2))[0]

    tree, rebuilt, found = churned()
    assert_equal(tree, rebuilt)
    assert found.tolist() == [7, 107, 207, 207]


def test_a_checkpoint_gives_the_same_tree_back():
    store, state = filled(PER, steps=50)
    state = jax.jit(store.feedback)(state, np.arange(111), np.random.default_rng(0).random(111, np.float32))
    assert_equal(through_arrays(store, state), state)


def test_a_steps_work_grows_with_the_logarithm_of_capacity():
    """test_programs.py shows that no operation copies the tree."""

    def operations(length):
        store = ReplayBuffer(example(numbered(1, 1)), length, 1, 32, None, priorities=PER)

        def step(state, row):
            state = store.add(state, row)
            sample = store.draw(state, KEY)
            return store.feedback(state, sample.index, sample.rows.reward * sample.weight)

        row = jax.tree.map(lambda leaf: leaf[0], numbered(1, 1))
        return len(jax.jit(step).trace(jax.eval_shape(store.init), row).jaxpr.eqns)

    assert operations(2**10) < operations(2**20) < 2 * operations(2**10)
