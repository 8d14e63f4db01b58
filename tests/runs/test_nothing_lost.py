"""What was learnt survives a fault, and an output replaces nothing that the user did not name."""

from pathlib import Path

import numpy as np
import pytest

import fnrl
from fnrl.storage.checkpoints import Checkpoints
from fnrl.storage.outputs import writing_output
from tests.running import tiny, train

BRIEF = tiny({"factory": "tests.edge_envs:Reach"}, train={"steps": 21})


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-2] ^= 4
    path.write_bytes(data)


def test_a_nan_before_the_first_checkpoint_keeps_the_last_sound_agent():
    config = tiny({"factory": "tests.toy_envs:Walk", "kwargs": {"trouble": "nan reward", "at": 400}})
    with pytest.raises(fnrl.TrainingError, match="is kept"):
        train(config, {"train.steps": 500, "log.every": 500})
    state = fnrl.load_agent("run")[1]
    assert state.updates > 300
    assert np.isfinite(state.actor["head"]["kernel"]).all()
    Path("mended").touch()
    assert train("run").summary["status"] == "finished"


def test_checkpoints_are_made_by_the_clock():
    train(BRIEF, {"train.checkpoint_minutes": 1e-9, "log.every": 7, "train.keep_checkpoints": 9})
    assert {7, 14, 21} <= set(Checkpoints(Path("run")).steps())


def test_a_changed_policy_file_is_refused_and_then_rebuilt():
    train(BRIEF)
    path = Path("run/policies/final-seed0.safetensors")
    whole = path.read_bytes()
    flip_a_bit(path)
    with pytest.raises(fnrl.ConfigError, match="rebuilds it"):
        fnrl.load_policy("run")
    train(BRIEF)
    assert path.read_bytes() == whole
    assert Path("run/set-aside/1", path.name).is_file()


def test_a_lost_replay_buffer_costs_no_weights():
    before = train(BRIEF).summary["updates"]
    flip_a_bit(next(Path("run/checkpoints/21/replay/reward").glob("0*")))
    summary = train(BRIEF, {"train.steps": 22}).summary
    assert (summary["updates"], len(summary["inexact_resumes"])) == (before, 1)
    assert Path("run/set-aside/1/replay/reward").is_dir()


def test_no_output_replaces_a_runs_files_or_an_edited_loader():
    train(BRIEF)
    for name in ("summary.json", "checkpoints/21/state.safetensors", "policies/new.safetensors"):
        with pytest.raises(fnrl.ConfigError, match="belongs to the run"):
            fnrl.export("run", "numpy", f"run/{name}")
    Path("fnrl_policy.py").write_text("# mine")
    _, loader = fnrl.export("run", "numpy", "policy.safetensors")
    assert (Path("fnrl_policy.py").read_text(), "class Policy" in loader.read_text()) == ("# mine", True)


def test_a_second_writer_of_an_output_is_refused_and_a_failure_keeps_the_old_file():
    def write_twice():
        with writing_output(Path("out.txt")) as partial:
            partial.write_text("new")
            with writing_output(Path("out.txt")):
                pass

    Path("out.txt").write_text("old")
    with pytest.raises(fnrl.ConfigError, match=r"out\.txt"):
        write_twice()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.txt", "old")]
