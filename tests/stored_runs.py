"""The run folders in tests/fixtures, and what each must do. Earlier versions wrote them, once and for all."""

import json
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import fnrl
from fnrl.interop import fnrl_policy
from fnrl.runs.session import Session
from fnrl.storage.checkpoints import Checkpoints
from tests.running import ROOT, rows, saved, train

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
EXPORTS = FIXTURES / "exports"  # of the run `recurrent`
RUNS = sorted(
    f"{path.parent.parent.name}/{path.parent.name}" for path in FIXTURES.parent.glob("*/*/config.yaml")
)


def copy_of(run):
    """`run` is a name in `RUNS`, or one of format 1."""
    source = FIXTURES.parent / run if "/" in run else FIXTURES / run
    if (source.parent / "dataset").is_dir():
        shutil.copytree(source.parent / "dataset", "dataset", dirs_exist_ok=True)
    return Path(shutil.copytree(source, source.name))


def stored_actions(run):
    release, name = run.split("/")
    path = FIXTURES.parent / release / "actions.json"
    return json.loads(path.read_text())[name] if path.exists() else None


def _numbers(action):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(action)], dtype=float)


def assert_acts_as_stored(run):
    expected = stored_actions(run)
    policy = fnrl.load_policy(FIXTURES.parent / run, trust=run.endswith("custom-network"))
    carry = policy.initial_carry()
    for action in expected["actions"]:
        found, carry = policy.act(expected["observation"], carry)
        np.testing.assert_allclose(_numbers(found), _numbers(action), atol=1e-5)


def assert_export_acts_as_stored(run):
    """`run` maps an export's named inputs to its named outputs."""
    expected = stored_actions("format-1/recurrent")
    inputs = fnrl_policy.Policy(EXPORTS / "policy.safetensors").initial_carry()
    inputs["observation"] = np.float32(expected["observation"])
    for action in expected["actions"]:
        outputs = run(inputs)
        np.testing.assert_allclose(outputs["action"], action, atol=1e-5)
        inputs |= {name: outputs[f"next_{name}"] for name in inputs if name.startswith("carry.")}


def resume(folder):
    is_offline = not Checkpoints(folder).newest().progress.step
    longer = {"train.offline_updates": 60} if is_offline else {"train.steps": 60}
    return train(folder, longer, folder, trust=True).summary


def assert_every_array_arrives(folder):
    """Resumes, and saves again before the first step. What it saves was read back from the trainer."""
    checkpoint = Checkpoints(folder).newest()
    manifest = json.loads((checkpoint.path / "manifest.json").read_text())
    assert sorted(checkpoint.names.values()) == sorted(
        manifest.get("arrays") or manifest["progress"]["arrays"]
    )
    stored = checkpoint.arrays(lambda name: name != "keys")  # random keys follow from the seed

    def save_at_once(session, shown):
        session._saver.note_changed()
        return "interrupted"

    with mock.patch.object(Session, "_loop", save_at_once):
        resume(folder)
    assert json.loads((Checkpoints(folder).newest().path / "manifest.json").read_text()) != manifest
    arrived = saved(folder)
    if folder.name == "wrapped":  # its wrapper's statistics were never stored, so a new episode starts
        stored = {
            name: array for name, array in stored.items() if name.startswith(("agent.", "replay.rows.obs"))
        }
    for name, array in stored.items():
        if name == "tally.metrics.total":  # a new metric moves the others along
            assert set(array.ravel()) <= set(arrived[name].ravel())
        elif array.size:
            found = arrived[name][tuple(map(slice, array.shape))]
            np.testing.assert_array_equal(found, array, name, strict=True)


def assert_training_goes_on(folder):
    before, old_rows, old = json.loads((folder / "summary.json").read_text()), rows(folder), saved(folder)
    summary = resume(folder)
    assert summary["status"] == "finished"
    assert bool(summary["inexact_resumes"]) == (folder.name in ("finished", "wrapped"))
    assert summary["updates"] > before["updates"]
    assert all(np.isfinite(run["return"]) for run in summary["runs"])
    assert rows(folder)[: len(old_rows)] == old_rows
    moved = [
        name for name, array in saved(folder).items() if name in old and not np.array_equal(array, old[name])
    ]
    assert all(any(name.startswith(f"agent.{part}.") for name in moved) for part in ("actor", "critic"))
