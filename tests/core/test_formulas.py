from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from fnrl import ConfigError
from fnrl.algorithms import td3
from fnrl.algorithms.common import distributions
from fnrl.core import normalizer
from fnrl.core.returns import advantages, n_step_returns
from fnrl.spaces.observations import Observations
from fnrl.spaces.products import actions_of
from fnrl.spaces.stored import describe_space, restore_space
from fnrl.spaces.tasks import Team


def column(*values, dtype=float):
    return jnp.array(values, dtype)[:, None]


def test_n_step_sums_stop_at_an_end_and_only_termination_stops_the_bootstrap():
    terminated, cut = column(0, 0, 0, 0, 1, 0, dtype=bool), column(0, 0, 1, 0, 1, 0, dtype=bool)
    total, discount, row = n_step_returns(column(1, 2, 4, 8, 16, 32), terminated, cut, 0.5, 3)
    assert_allclose(total[:, 0], [3, 4, 4, 16])
    assert_allclose(discount[:, 0], [0.125, 0.25, 0.5, 0])
    assert_array_equal(row[:, 0], [2, 2, 2, 4])


def test_advantages_bootstrap_a_truncation_but_do_not_run_past_it():
    flags = column(0, 0, 1, dtype=bool), column(0, 1, 0, dtype=bool)
    found = advantages(column(1, 1, 1), column(0, 0, 0), column(2, 2, 2), *flags, 0.5, 1.0)
    assert_allclose(found[:, 0], [3, 2, 1])


def test_a_column_against_a_row_is_refused():
    q = jnp.zeros((2, 4, 1))
    with pytest.raises(AssertionError):
        td3.squared_td_error(q, q, SimpleNamespace(reward=jnp.zeros((4, 1)), discount=jnp.zeros(4)))


def test_clamp_has_torchs_gradient_on_a_bound():
    assert_array_equal(
        jax.vmap(jax.grad(lambda x: distributions.clamp(x, 0, 1)))(jnp.array([0.0, 1, 2])), [1, 1, 0]
    )


def test_running_statistics_equal_float64s_on_constant_and_far_off_features():
    noise = np.random.default_rng(0).normal(size=(300_000, 1, 3))
    values = (
        noise * [0, 1, 0.05] + [7, 0, 1000] + np.linspace(0, 0.1, len(noise))[:, None, None] * [0, 0, 1]
    ).astype("f")
    absorb = jax.jit(
        lambda rows: jax.lax.scan(
            lambda s, row: (normalizer.update_normalizer(s, row), None), normalizer.init_normalizer(3), rows
        )[0]
    )
    mean, scale = normalizer.mean_and_scale(state := absorb(values))
    assert_allclose(mean, values.astype(float).mean((0, 1)), rtol=1e-7, atol=1e-7)
    assert_allclose(scale, (values.astype(float).var((0, 1)) + 1e-8) ** -0.5, rtol=1e-5)
    assert normalizer.normalize(state, values[0])[0, 0] == 0


def test_a_zero_action_is_the_middle_of_the_bounds():
    assert actions_of(spaces.Box(10, 12, (1,))).decode(jnp.zeros(1)) == 11


def test_equal_bounds_give_no_division_by_zero():
    actions = actions_of(spaces.Box(np.float32([3, 0]), np.float32([3, 1])))
    assert_array_equal(actions.encode(actions.decode(jnp.array([0.7, 1]))), [0, 1])


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_unusable_bounds_are_refused_with_the_way_to_give_some(bound):
    with pytest.raises(ConfigError, match=r"env\.action_bounds"):
        actions_of(spaces.Box(-bound, bound, (1,)))


@pytest.mark.parametrize("space", [spaces.Text(4), spaces.Sequence(spaces.Discrete(2))])
def test_other_action_spaces_are_refused_by_name(space):
    with pytest.raises(ConfigError, match=type(space).__name__):
        actions_of(space)


@pytest.mark.parametrize(
    "part", [spaces.Text(4), spaces.Sequence(spaces.Discrete(2)), spaces.OneOf([spaces.Discrete(2)])]
)
def test_other_observation_spaces_are_refused_by_name(part):
    with pytest.raises(ConfigError, match=type(part).__name__):
        Observations(spaces.Dict({"inner": spaces.Tuple([part])}))


NESTED = spaces.Dict(
    [
        ("z", spaces.Discrete(3, start=-1)),
        ("picture", spaces.Box(0, 255, (3, 8, 9), np.uint8)),
        ("a", spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[0, 5]), spaces.MultiBinary(2)])),
        ("box", spaces.Box(np.array([[-np.inf], [0.1]]), np.array([[1.0], [np.inf]]), dtype=np.float64)),
    ]
)


def test_features_follow_the_spaces_order_and_leave_images_to_the_encoder():
    codec = Observations(NESTED)
    stored = codec.cast(
        {"z": 0, "picture": np.full((3, 8, 9), 51), "a": ([1, 7], [1, 0]), "box": [[0.5], [2]]}
    )
    assert (stored["picture"].dtype, stored["box"].dtype) == (np.uint8, np.float32)
    vector, (image,), _ = codec.features(stored)
    assert_array_equal(vector, [0, 1, 0, 0, 1, 0, 0, 1, 1, 0, 0.5, 2])
    assert_array_equal(image, np.full((8, 9, 3), 51, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("shape", "seen"), [((9, 8), (9, 8, 1)), ((4, 9, 8, 3), (9, 8, 12)), ((10, 10, 26), (10, 10, 26))]
)
def test_pictures_reach_the_cnn_with_their_channels_last(shape, seen):
    assert Observations(spaces.Box(0, 255, shape, np.uint8)).feature_shapes().images[0].shape == seen


def test_values_that_an_integer_space_cannot_hold_are_refused():
    with pytest.raises(ConfigError, match="uint8 cannot hold"):
        Observations(spaces.Box(0, 255, (2,), np.uint8)).cast(np.array([0.4, 0.9]))


def test_a_space_survives_json_with_its_key_order():
    restored = restore_space(describe_space(NESTED))
    assert restored == NESTED
    assert list(restored) == list(NESTED)


def test_equal_shapes_with_other_bounds_are_not_one_group():
    actions = {"a": spaces.Box(0, 1, (2,)), "b": spaces.Box(0, 1.000001, (2,)), "c": spaces.Box(0, 1, (2,))}
    team = Team(dict.fromkeys(actions, spaces.Discrete(2)), actions)
    assert [group.names for group in team.groups] == [("a", "c"), ("b",)]
