"""The loops that a GPU gets, run on the CPU."""

from unittest import mock

import numpy as np
import pytest

from fnrl.backend import gpu_loops
from tests.running import saved, tiny, train


@pytest.mark.parametrize(("memory", "seeds"), [("gru", 1), ("none", 2)])
def test_a_run_learns_the_same_with_them(memory, seeds):
    env = {"suite": "builtin", "id": "Pendulum-v1", "kwargs": {"max_episode_steps": 7}}
    agent = {"name": "td3"} | ({"sequence_length": 3} if memory == "gru" else {})
    config = tiny(env, agent, network={"memory": memory}, train={"steps": 20}, seeds=seeds)
    plain = saved(train(config, out="plain").out)
    with mock.patch.object(gpu_loops, "on_a_gpu", return_value=True) as asked:
        # With the same settings, tests/programs.py would reuse the first run's program.
        joined = saved(train(config, {"train.keep_checkpoints": 1}, "joined").out)
    assert asked.called
    assert joined.keys() == plain.keys()
    for name, array in plain.items():
        np.testing.assert_allclose(joined[name], array, rtol=1e-3, atol=1e-4, err_msg=name, strict=True)
