"""What one run folder is told as training goes on: rows, policies, checkpoints and the summary."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.schema import Config
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.runs.evaluation import Score
from fnrl.runs.policy import policy_path, read_policy_file, save_policy, saved_seeds
from fnrl.spaces.tasks import Task
from fnrl.storage.checkpoints import Checkpoint
from fnrl.storage.folder import RunFolder, read_summary
from fnrl.storage.metrics_log import MetricsLog, Row
from fnrl.training import distributed


def new_progress(config: Config) -> dict[str, Any]:
    """The part of a checkpoint that is not arrays."""
    return {
        "step": 0,
        "updates": 0,
        "seconds": 0.0,
        "compile_seconds": 0.0,
        "reported_step": 0,
        "metrics_bytes": 0,
        "paused_until": 0,
        "inexact_resumes": [],
        "runs": [{"seed": seed, "return": None} for seed in config.run_seeds],
    }


class Record:
    """Every process of a job keeps the same record, but only the leader's writes."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        self.folder = RunFolder(path, config)
        self.log: MetricsLog | None = None
        try:
            if distributed.is_leader():
                self.folder.checkpoints.finish_interrupted_save()
            distributed.barrier()
            if not path.is_dir():
                raise ConfigError(
                    f"process {jax.process_index()} cannot see {path}: all need one file system"
                )
            self.folder.check_same_run()
            self.checkpoint: Checkpoint | None = self.folder.checkpoints.newest()
            self.progress = self.checkpoint.progress if self.checkpoint else new_progress(config)
            self.progress.setdefault("arrays", [])
            copies = config.env.count
            self.last_step = -(-config.train.steps // copies) * copies
            if not self.checkpoint and saved_seeds(path) and not self.finished:
                raise ConfigError(
                    f"{path} has policies but no checkpoint to go on from. Choose another folder."
                )
            if self.progress["step"] > self.last_step:
                raise ConfigError(
                    f"{path} is already at step {self.progress['step']:,}, past `train.steps`. "
                    "Raise it to go on, or choose another folder."
                )
        except BaseException:
            self.close()
            raise

    @property
    def finished(self) -> bool:
        summary = read_summary(self.path) if (self.path / "summary.json").exists() else {}
        reached = self.progress["step"] if self.checkpoint else summary.get("steps")
        return reached == summary.get("steps") == self.last_step and summary["status"] == "finished"

    @property
    def position(self) -> Any:
        """Records can train in one program only if these are equal."""
        progress, arrays = self.progress, self.progress["arrays"]
        imported = self.path if self.checkpoint and "iteration" not in arrays else None
        return (
            progress["step"],
            progress["reported_step"],
            progress["paused_until"],
            "replay.size" in arrays,
            imported,
        )

    def begin(self) -> None:
        if not distributed.is_leader():
            return
        for run in self.progress["runs"]:  # the best policy may be from steps that came after the checkpoint
            with contextlib.suppress(ConfigError):
                run["best_return"] = read_policy_file(policy_path(self.path, run["seed"], best=True))[0][
                    "return"
                ]
        self.write_summary("running")  # first, because it marks the folder as a run's
        self.folder.write_config()
        self.folder.checkpoints.clear_leftovers()
        self.folder.checkpoints.remove_after(self.progress["step"])  # they were found damaged
        self.log = MetricsLog(
            self.path,
            self.config.log.tensorboard,
            self.progress["metrics_bytes"],
            self.progress["reported_step"],
        )

    def write_row(self, row: Row) -> None:
        if self.log is not None:
            self.log.write(row)

    def note_score(self, run: dict[str, Any], score: Score, task: Task, params: Tree) -> None:
        run |= {"return": score.mean, "evaluated_step": self.progress["step"]}
        if score.names:
            run["agent_returns"] = score.by_agent
        if np.isfinite(score.mean) and (run.get("best_return") is None or score.mean > run["best_return"]):
            run["best_return"] = score.mean
            self._save_policy(run, task, params, best=True)

    def save(self, arrays: dict[str, np.ndarray], task: Task, policies: list[Tree]) -> None:
        if self.log is not None:
            self.progress["metrics_bytes"] = self.log.settle()
        self.folder.checkpoints.save(
            self.progress["step"], arrays, self.progress, self.config.train.keep_checkpoints
        )
        self.save_policies(task, policies)

    def save_policies(self, task: Task, policies: list[Tree]) -> None:
        for run, params in zip(self.progress["runs"], policies, strict=True):
            if not run.get("error"):
                self._save_policy(run, task, params, best=False)

    def write_summary(self, status: str, error: str | None = None) -> None:
        progress = self.progress
        facts = {"status": status, **({"error": error} if error else {}), "steps": progress["step"]}
        facts |= {key: progress[key] for key in ("updates", "seconds", "compile_seconds")}
        facts |= {"backend": jax.default_backend(), "device": jax.local_devices()[0].device_kind}
        runs = [
            run | {"return": self._current_return(run), "failed": "error" in run} for run in progress["runs"]
        ]
        if distributed.is_leader():
            self.folder.write_summary(facts | {"runs": runs, "inexact_resumes": progress["inexact_resumes"]})

    def close(self) -> None:
        try:
            if self.log is not None:
                self.log.close()
        finally:
            self.folder.close()

    def _current_return(self, run: dict[str, Any]) -> float | None:
        """A return belongs to the policy that was evaluated, and to no later one."""
        return (
            run["return"]
            if run.get("evaluated_step") == self.progress["step"] and "error" not in run
            else None
        )

    def _save_policy(self, run: dict[str, Any], task: Task, params: Tree, best: bool) -> None:
        path = policy_path(self.path, run["seed"], best)
        if distributed.is_leader():
            save_policy(path, self.config, task, params, self.progress["step"], self._current_return(run))
