"""Weights & Biases, offline, and the metrics that a callback adds."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import wandb

import fnrl
from tests.running import rows, tiny, train

TRACKED = tiny(log={"wandb": {"project": "tests", "mode": "offline", "tags": "a,b"}}, seeds=2)


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    yield
    wandb.teardown()


def history(file):
    command = [sys.executable, "-m", "wandb", "leet", "history", str(file), "--keys", "*"]
    return json.loads(subprocess.check_output(command))["rows"]


@pytest.mark.slow
def test_each_seed_has_a_run_that_a_resume_continues():
    def callback(report):
        report.log({"mine": report.metrics["step"] / 10})
        return report.metrics["step"] == 40

    train(TRACKED, callbacks=[callback])
    train(TRACKED, {"train.steps": 100}, callbacks=[callback])
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert (len(files), len({file.name for file in files})) == (4, 2)
    for seed in (0, 1):
        own = [file for file in files if file.stem.endswith(f"-{seed}")]
        logged = [row for file in own for row in history(file)]
        expected = [row for row in rows("run") if row["seed"] == seed]
        for name in ("critic_loss", "mine", "eval_return"):
            found = [(row["env_step"], row[name]) for row in logged if name in row]
            assert found == [(row["step"], row[name]) for row in expected if name in row] != []
        for text in (f"run-seed{seed}", "tests", "agent.gamma"):
            assert text.encode() in own[0].read_bytes()


def test_a_failing_tracker_does_not_stop_training(monkeypatch, caplog):
    def unreachable(**settings):
        raise wandb.errors.CommError("the server is away")

    monkeypatch.setattr(wandb, "init", unreachable)
    assert train(TRACKED | {"seeds": 1}).summary["status"] == "finished"
    assert caplog.text.count("the server is away") == 1


def test_a_callback_adds_metrics_that_a_resume_keeps():
    def callback(report):
        report.log({"mine": report.metrics["step"]})
        return report.metrics["step"] == 40

    train(tiny(), callbacks=[callback])
    train(tiny(), callbacks=[callback])
    assert [row["mine"] for row in rows("run") if "mine" in row] == [20, 40, 60, 80]
    assert fnrl.compare("run", metric="mine")[0]["final_mean"]["value"] == 80
    with pytest.raises(fnrl.ConfigError, match="`seed`: 3"):
        train(tiny(), out="other", callbacks=[lambda report: report.log({"seed": 3})])
