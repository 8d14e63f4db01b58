"""Replay on its way to and from a checkpoint."""

import shutil
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import fnrl
from fnrl.core.trees import byte_size
from fnrl.storage import replay_files
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.progress import RunProgress
from fnrl.training.driver import Driver
from tests.marks import slow_unless
from tests.running import assert_same_state, saved, tiny, train
from tests.training.test_programs import PENDULUM, driver_for

RUNS = {
    "host": tiny({"factory": "tests.toy_envs:Walk", "count": 2}, seeds=2),
    "scan": tiny(PENDULUM | {"count": 2}),
    "rollout": tiny("Walk", {"name": "ppo", "rollout_length": 21, "epochs": 1}),
}


@pytest.fixture
def pieces(monkeypatch):
    """The start, length and bytes of each piece that leaves the devices."""
    read = Driver.read_rows
    seen = []

    def noting(driver, start, length):
        arrays = read(driver, start, length)
        seen.append((start, length, byte_size(arrays)))
        return arrays

    monkeypatch.setattr(Driver, "read_rows", noting)
    return seen


@pytest.mark.parametrize("name", slow_unless(["host", "rollout"], RUNS))
def test_small_pieces_save_and_resume_what_one_piece_does(name, pieces, monkeypatch):
    train(RUNS[name], out="whole")
    pieces.clear()
    monkeypatch.setattr(replay_files, "_SMALLEST_PIECE", 500)
    train(RUNS[name], {"train.steps": 38, "log.every": 2})
    assert len(pieces) > 1
    assert max(size for _, _, size in pieces) <= 500
    train(RUNS[name])
    assert_same_state("run", "whole")


def test_only_filled_rows_move_and_none_without_replay_save(pieces):
    train(tiny(), {"replay.capacity": 100_000, "train.steps": 30})
    assert max(start + length for start, length, _ in pieces) == 30
    pieces.clear()
    train(tiny(), {"replay.capacity": 100_000, "train.steps": 30, "replay.save": False}, "without")
    assert not pieces
    assert not Path("without/checkpoints/30/replay").exists()


@pytest.mark.parametrize("suite", ["gymnasium", "builtin"])
def test_restoring_and_restarting_write_into_replay_in_place(suite):
    driver = driver_for(tiny(PENDULUM | {"suite": suite}), {"replay.capacity": 9_973})
    driver.compile(fresh=True)
    driver.start()

    def address():
        return max(jax.tree.leaves(driver._packed), key=lambda array: array.size).unsafe_buffer_pointer()

    before = address()
    ones = jax.tree.map(jnp.ones_like, driver.read_rows(0, 4))
    driver.rows_writer()(5, ones)
    driver.restart(np.ones((1, 1), bool), driver.read(lambda state: state.observation))
    assert address() == before
    assert driver.read_rows(4, 6)["reward"].ravel().tolist() == [0, 1, 1, 1, 1, 0]


def test_init_from_and_load_agent_open_no_file_of_replay():
    train(tiny())
    before = saved("run")
    shutil.rmtree("run/checkpoints/80/replay")
    train(tiny(), {"train.init_from": "run", "train.steps": 1}, "new")
    name = "agent.critic.head.kernel"
    np.testing.assert_array_equal(saved("new")[name], before[name])
    np.testing.assert_array_equal(fnrl.load_agent("run")[1].critic["head"]["kernel"], before[name][0])


class OddKeys(gymnasium.Env):
    observation_space = Dict({"arm/joints": Box(0, 9, (2,)), "../ü x": Box(0, 9, (1,), np.float16)})
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return {"arm/joints": np.float32([1, 2]), "../ü x": np.float16([3])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_an_observations_key_may_be_any_text():
    train(tiny({"factory": OddKeys}), {"train.steps": 5})
    train(tiny({"factory": OddKeys}), {"train.steps": 8})
    assert saved("run")["replay.rows.observation.../ü x"].ravel().tolist() == [3] * 8


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, jnp.bfloat16, np.float64, np.complex64])
def test_a_state_of_any_dtype_and_order_comes_back(dtype):
    array = np.arange(6).reshape(1, 2, 3).astype(dtype).transpose(0, 2, 1)
    Checkpoints(Path()).save(RunProgress.at_start([0]), {"agent.x": array}, None, [], 1)
    np.testing.assert_array_equal(saved(".")["agent.x"], array, strict=True)
