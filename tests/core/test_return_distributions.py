"""Quantile and categorical critics, on examples worked out by hand."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fnrl.algorithms.common.distributional import categorical_td_error, make_head, quantile_td_error
from fnrl.algorithms.sac import SACConfig
from fnrl.core.return_distributions import project, quantile_huber_loss

ONE = np.float32([1])


def rows(reward, discount):
    return SimpleNamespace(reward=reward, discount=discount)


def categorical_target(logits, batch, bonus, high):
    """The gradient of a cross-entropy at uniform logits is the uniform distribution less its target."""

    def loss(q):
        return categorical_td_error(q, logits, batch, bonus, low=-high, high=high).loss.sum()

    return 1 / logits.shape[-1] - jax.grad(loss)(np.zeros_like(logits[:1]))[0]


def test_truncation_drops_the_pools_largest_and_not_each_critics():
    quantiles = np.float32([[[3, 1, 2]], [[30, 10, 20]]])
    error = quantile_td_error(quantiles, quantiles, rows(ONE, 0.5 * ONE), -2 * ONE, dropped=1)
    target = np.float32([[0.5, 1, 1.5, 5]])  # 1 + (z - 2) / 2, for z in 1, 2, 3 and 10
    assert_allclose(error.loss, quantile_huber_loss(quantiles, target))
    assert_allclose(error.target, [2])


def test_the_actor_of_tqc_sees_every_quantile():
    assert_allclose(
        make_head(SACConfig(critic_head="quantile", quantiles=3)).value(np.float32([[[1, 2, 30]]])), [[11]]
    )


def test_the_quantile_loss_is_a_mean_over_both_axes_with_levels_at_the_midpoints():
    # Levels 1/4 and 3/4. The errors 0.5, 3, -0.5 and 2 have Huber losses 1/8, 5/2, 1/8 and 3/2.
    by_hand = (1 / 4 * 1 / 8 + 1 / 4 * 5 / 2 + 1 / 4 * 1 / 8 + 3 / 4 * 3 / 2) / 4
    assert_allclose(quantile_huber_loss(np.float32([[[0, 1]]]), np.float32([[0.5, 3]])), [[by_hand]])


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([-1, 0, 1], [0.5, 0.25, 0.25]),
        ([0, 0, 0], [0, 1, 0]),
        ([-9, 1, 9], [0.5, 0, 0.5]),
        ([-0.25, 0.5, 0.5], [0.125, 0.625, 0.25]),
    ],
    ids=["on the atoms", "all on one", "beyond the ends", "between"],
)
def test_projection_keeps_all_the_mass(returns, expected):
    assert_allclose(project(np.float32(returns), np.float32([0.5, 0.25, 0.25]), -1, 1), expected)


def test_each_row_takes_the_whole_distribution_of_its_lower_critic():
    wide, narrow, low = [0.3, 0.1, 0.6], [0.05, 0.9, 0.05], [0.6, 0.2, 0.2]  # means 0.3, 0 and -0.4
    logits = np.log(np.float32([[wide, low], [narrow, narrow]]))
    target = categorical_target(logits, rows(np.zeros(2), np.ones(2)), 0.0, high=1)
    assert_allclose(target, [narrow, low], atol=1e-6)


def test_the_entropy_bonus_is_discounted_and_a_terminal_row_has_only_its_reward():
    sure_of_zero = np.float32([[[-99, -99, 99, -99, -99]] * 2])
    reward, discount, bonus = np.float32([[0.5, 0.5], [0.5, 0], [2, 2]])
    target = categorical_target(sure_of_zero, rows(reward, discount), bonus, high=2)
    assert_allclose(target, [[0, 0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5, 0]], atol=1e-6)


@pytest.mark.parametrize(
    "td_error",
    [partial(quantile_td_error, dropped=1), partial(categorical_td_error, low=-1, high=1)],
    ids=["quantile", "atoms"],
)
def test_no_gradient_flows_into_a_target(td_error):
    def expected(next_q, bonus):
        return td_error(np.float32([[[0, 0.5, 1]]]), next_q, rows(0 * ONE, 0.5 * ONE), bonus).loss.sum()

    gradients = jax.grad(expected, (0, 1))(np.float32([[[0, 1, 2]], [[2, 0, 1]]]), 0.1 * ONE)
    assert not any(gradient.any() for gradient in gradients)
