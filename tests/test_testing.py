import numpy as np
import pytest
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


def test_nan_and_mismatched_sides_never_pass():
    assert testing.compare(np.array([np.nan]), np.array([np.nan])).first_difference
    for ours, theirs in (({"a": 1}, {"b": 1}), (np.ones((2, 1)), np.ones(2)), ({}, {})):
        with pytest.raises(fnrl.ConfigError):
            testing.compare(ours, theirs)
