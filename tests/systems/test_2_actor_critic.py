"""The right answers for the on-policy actor-critic with a minibatched value fit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import fnrl
from fnrl.algorithms.common.minibatches import shuffled_orders
from tests.agents.tools import KEY, mlp, repeat_updates, start

SGD = optax.sgd(0.5)


def fit_table(targets, key=KEY, **options):
    """Each sample has a parameter of its own, which tells when and how heavily it was used."""
    table, rows = jnp.zeros(len(targets)), jnp.arange(len(targets))
    return fnrl.fit_value(
        lambda p, row: p[row], SGD, table, SGD.init(table), rows, jnp.array(targets), key, **options
    )


def test_each_minibatch_uses_the_parameters_left_by_the_one_before():
    x, y = np.random.default_rng(0).normal(size=(2, 70)).astype(np.float32)
    fitted, _, losses = fnrl.fit_value(lambda w, x: w * x, SGD, jnp.array(3.0), SGD.init(3.0), x, y, KEY)
    weight, expected = 3.0, []
    for rows in np.split(np.array(shuffled_orders(KEY, 70, 1)[0]), [32, 64]):
        error = weight * x[rows] - y[rows]
        expected.append(np.mean(error**2))
        weight -= 0.5 * 2 * np.mean(error * x[rows])
    assert_allclose([*losses, fitted], [*expected, weight], rtol=1e-4)


@pytest.mark.parametrize(
    ("count", "sizes"), [(1, [1]), (31, [31]), (32, [32]), (33, [32, 1]), (64, [32, 32])]
)
def test_each_sample_is_used_once_and_padding_weighs_nothing(count, sizes):
    table, _, losses = fit_table([1.0] * count)
    assert_allclose(losses, [1] * len(sizes), rtol=1e-6)
    assert_allclose(np.sort(table), np.repeat(1 / np.array(sizes), sizes), rtol=1e-6)


def test_the_order_is_a_keyed_permutation():
    def last(seed):
        return int(fit_table([1.0] * 33, jax.random.key(seed))[0].argmax())

    assert last(0) == last(0)
    assert len({last(0), last(1), last(2)}) > 1


def test_labels_0_and_1_are_fitted_as_0_and_1():
    assert_allclose(fit_table([0.0, 1.0], epochs=30)[0], [0, 1], atol=1e-4)
    with pytest.raises(AssertionError):
        fnrl.fit_value(lambda w, x: w * x, SGD, 1.0, SGD.init(1.0), jnp.ones((2, 1)), jnp.ones(2), KEY)


@pytest.mark.parametrize(("terminates", "values"), [(True, [1.75, 1.5, 1]), (False, [2, 2, 2])])
def test_values_come_from_rewards_and_a_time_limit_is_not_terminal(terminates, values):
    system = {"gae_lambda": 0, "epochs": 1, "clip_range": None, "minibatch_size": 32, "rollout_length": 3}
    agent = fnrl.ppo(
        Box(0, 1, (3,)),
        Discrete(2),
        hidden=[],
        gamma=0.5,
        critic_lr=0.02,
        lr_schedule="linear",
        lr_schedule_updates=1500,
        **system,
    )
    states, last = np.eye(3, dtype=np.float32)[:, None], np.array([[False], [False], [True]])
    rollout = fnrl.Transition(
        states, 0 * last, np.ones((3, 1)), np.roll(states, -1, 0), last & terminates, last & (not terminates)
    )
    state, _ = repeat_updates(agent, start(agent), rollout, 1500)
    assert_allclose(mlp(state.critic, states)[:, 0, 0], values, atol=0.01)
