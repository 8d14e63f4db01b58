"""Run folders that earlier versions wrote. They are never regenerated: every later version must open them."""

import json
import shutil

import numpy as np
import pytest

import fnrl
from tests.running import ROOT, rows, saved, train

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*/*/"))


def test_there_is_one_of_each_kind():
    assert {path.name for path in FIXTURES} >= {"feed-forward", "recurrent", "team"}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_loads_and_resumes(fixture):
    folder = shutil.copytree(fixture, "run")
    expected = json.loads((fixture.parent / "actions.json").read_text())[fixture.name]
    policy = fnrl.load_policy(folder)
    carry = policy.initial_carry()
    for action in expected["actions"]:
        found, carry = policy.act(expected["observation"], carry)
        np.testing.assert_allclose(
            list(found.values()) if isinstance(found, dict) else found, action, atol=1e-5
        )

    before, earlier_rows = saved(folder), rows(folder)
    summary = train(folder, {"train.steps": 40}).summary
    after = saved(folder)
    assert (summary["steps"], summary["updates"], summary["inexact_resumes"]) == (40, 30, [])
    assert rows(folder)[: len(earlier_rows)] == earlier_rows
    assert (after["replay.rows.reward"][:, :, :30] == before["replay.rows.reward"]).all()
    for name in (name for name in before if name.endswith("kernel")):
        np.testing.assert_allclose(after[name], before[name], atol=0.02)
