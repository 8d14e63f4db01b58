import chex
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from torch import nn

import fnrl
from fnrl import testing


def test_weights_go_to_fnrl_and_back():
    def make():
        return nn.ModuleDict(
            {"gru": nn.GRU(3, 4), "norm": nn.LayerNorm(4), "mean": nn.Linear(4, 2), "std": nn.Linear(4, 2)}
        )

    source, target, layers = make(), make(), {"cell": "gru", "hidden_norm_0": "norm", "head": ["mean", "std"]}
    params = testing.from_torch(source, layers)
    assert params["head"]["kernel"].shape == (4, 4)
    assert testing.compare(target.state_dict(), source.state_dict()).first_difference
    testing.to_torch(params, target, layers)
    assert testing.compare(target.state_dict(), source.state_dict()).largest_error == 0
    with pytest.raises(fnrl.ConfigError, match=r"head.\w+` has shape"):
        testing.to_torch(params, target, layers | {"head": "mean"})


def test_the_report_names_the_first_step_and_the_layer_nearest_the_input():
    def side(drift):
        return lambda step: {
            name: np.ones(2) + drift * (step >= 3 and name != "hidden_0")
            for name in ("head", "hidden_10", "hidden_2", "hidden_0")
        }

    with pytest.raises(AssertionError, match="`hidden_2` differs first at step 3"):
        testing.compare_updates(side(1e-6), side(0), 5).check()


def test_a_teams_gradient_is_shaped_like_its_parameters_and_opposes_its_first_step():
    observations = {"a": Box(-1, 1, (2,)), "b": Box(-1, 1, (2,)), "c": Box(-1, 1, (3,))}
    spaces, key = (observations, dict.fromkeys("abc", Box(-1, 1, (1,)))), jax.random.key(0)
    agent, buffer = fnrl.maddpg(*spaces, hidden=[]), fnrl.replay_buffer(*spaces, 2)
    seen, action = ({n: np.ones(s.shape) for n, s in own.items()} for own in spaces)
    reward, flag = dict.fromkeys("abc", 1.0), dict.fromkeys("abc", False)
    replay = buffer.add(buffer.init(), fnrl.Transition(seen, action, reward, seen, flag, flag))
    before = jax.jit(agent.init)(key)
    after = jax.jit(agent.update)(before, buffer.sample(replay, key, 2), key)[0]
    chex.assert_trees_all_equal(
        jax.tree.map(np.sign, testing.first_gradient(after, "critic")),
        jax.tree.map(lambda old, new: np.sign(old - new), before.critic, after.critic),
    )
    assert testing.first_gradient(after, "critic")[1]["head"]["kernel"].all()


def test_nan_and_mismatched_sides_never_pass():
    assert testing.compare(np.array([np.nan]), np.array([np.nan])).first_difference
    for ours, theirs in (({"a": 1}, {"b": 1}), (np.ones((2, 1)), np.ones(2)), ({}, {})):
        with pytest.raises(fnrl.ConfigError):
            testing.compare(ours, theirs)


def test_moments_leave_out_a_shared_encoder():
    pictures = Box(0, 255, (8, 8, 1), np.uint8)
    agent = fnrl.td3(pictures, Box(-1, 1, (1,)), hidden=[], conv_channels=[2], shared_encoder=True)
    state = jax.jit(agent.init)(jax.random.key(0))
    chex.assert_trees_all_equal_shapes(testing.adam_moments(state, "critic")[0], state.critic)
    assert testing.adam_moments(state, "actor")[0].keys() == state.actor.keys()
