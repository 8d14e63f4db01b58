"""The run folders in tests/fixtures, and what each must do. Earlier versions wrote them, once and for all."""

import json
import shutil
from pathlib import Path

import numpy as np
import safetensors

import fnrl
from fnrl.interop import fnrl_policy
from tests.running import ROOT, WALL_CLOCK, rows, saved, train

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
SECOND_FORMAT = FIXTURES.with_name("format-2")  # of checkpoints. Its runs were stopped at step 30 of 60
EXPORTS = FIXTURES / "exports"  # of the run `recurrent`
FINISHED = ("feed-forward", "recurrent", "team")
INTERRUPTED = ("ppo", "two-seeds", "images", "custom-network", "host-team")
# Rounding differs among CPUs and versions of XLA by about 1e-6 of an array's size. Lost moments or a
# shifted random stream change Adam's state by tens of percent.
TOLERANCE = 1e-3


def copy_of(name):
    return Path(shutil.copytree(FIXTURES / name, name))


def continuation(name, fixtures=FIXTURES):
    """The arrays at step 60, and the metadata: the log's `rows`, and an interrupted run's `policy`."""
    with safetensors.safe_open(fixtures / "continued" / f"{name}.safetensors", "numpy") as file:
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return arrays, {key: json.loads(text) for key, text in file.metadata().items()}


def assert_acts_as_stored(name):
    if name in FINISHED:
        expected = json.loads((FIXTURES / "actions.json").read_text())[name]
        actions = expected["actions"]
    else:
        expected = continuation(name)[1]["policy"]
        actions = [expected["action"]]
    policy = fnrl.load_policy(FIXTURES / name, trust=name == "custom-network")
    carry = policy.initial_carry()
    for action in actions:
        found, carry = policy.act(expected["observation"], carry)
        if isinstance(action, dict):
            assert found.keys() == action.keys()
            for agent in action:
                np.testing.assert_allclose(found[agent], action[agent], atol=1e-5)
        else:
            np.testing.assert_allclose(
                list(found.values()) if isinstance(found, dict) else found, action, atol=1e-5
            )


def assert_export_acts_as_stored(run):
    """`run` maps an export's named inputs to its named outputs."""
    expected = json.loads((FIXTURES / "actions.json").read_text())["recurrent"]
    inputs = fnrl_policy.Policy(EXPORTS / "policy.safetensors").initial_carry()
    inputs["observation"] = np.float32(expected["observation"])
    for action in expected["actions"]:
        outputs = run(inputs)
        np.testing.assert_allclose(outputs["action"], action, atol=1e-5)
        inputs |= {name: outputs[f"next_{name}"] for name in inputs if name.startswith("carry.")}


def resume(folder):
    summary = train(folder, {"train.steps": 60}, folder).summary
    assert (summary["status"], summary["steps"], summary["inexact_resumes"]) == ("finished", 60, [])


def assert_continued_as_stored(name, folder, fixtures=FIXTURES, row_without_losses=None, rounding=0):
    """Arrays and metrics that the stored run did not have are allowed."""
    arrays, metadata = continuation(name, fixtures)
    found = saved(folder)
    for key, expected in arrays.items():
        assert (found[key].shape, found[key].dtype) == (expected.shape, expected.dtype), key
        if expected.dtype.kind == "f":
            tolerance = TOLERANCE * abs(expected).max() + rounding
            np.testing.assert_allclose(found[key], expected, 0, tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], expected, key)
    for row, expected in zip(rows(folder), metadata["rows"], strict=True):
        if row["step"] == row_without_losses:
            assert not [key for key in row if key.startswith(("actor_", "critic_"))]
            expected = {key: expected[key] for key in ("step", "updates", "eval_return")}
        for key in expected.keys() - set(WALL_CLOCK):
            np.testing.assert_allclose(row[key], expected[key], TOLERANCE, 1e-5, err_msg=key)
