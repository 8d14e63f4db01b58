"""What one run folder is told as training goes on: rows, policies, checkpoints and the summary."""

import secrets
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.schema import Config
from fnrl.core.types import Tree
from fnrl.errors import ConfigError
from fnrl.evaluation.evaluator import Score
from fnrl.runs.best_policies import is_new_best, method_of, recover_best
from fnrl.spaces.tasks import Task
from fnrl.storage.checkpoints import Checkpoint, RowSaver
from fnrl.storage.files import writing_to
from fnrl.storage.folder import LostSummary, RunFolder, is_run_folder, read_summary
from fnrl.storage.metrics_log import MetricsLog, Row
from fnrl.storage.policy_file import (
    expected_seeds,
    is_readable,
    policy_path,
    saved_seeds,
    write_policy_file,
)
from fnrl.storage.progress import RunProgress, SeedProgress
from fnrl.storage.wandb_log import WandbLog
from fnrl.training import distributed
from fnrl.training.driver import RunSpec


class RunWriter:
    """Every process of a job keeps the same progress, but only the leader's writer writes."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.last_step = -(-config.train.steps // config.env.count) * config.env.count
        self.returns_note: str | None = None  # why the reported returns are not the env's own
        self._log: MetricsLog | None = None
        self._wandb: WandbLog | None = None
        self._folder = RunFolder(path, config)
        try:
            self.checkpoint = self._newest_checkpoint()
            self.progress = (
                self.checkpoint.progress if self.checkpoint else RunProgress.at_start(config.run_seeds)
            )
            self._check_can_go_on()
        except BaseException:
            self.close()
            raise

    @property
    def specs(self) -> list[RunSpec]:
        return [RunSpec(run.seed, self.config.agent.numbers()) for run in self.progress.runs]

    @property
    def resumes(self) -> bool:
        return self.checkpoint is not None and not self.progress.imported

    @property
    def finished(self) -> bool:
        """Whether the run has reached its last step, and has lost no file that its checkpoint can rebuild."""
        try:
            summary = read_summary(self.path) if is_run_folder(self.path) else {}
        except LostSummary:
            return False
        if summary.get("status") != "finished" or summary["steps"] != self.last_step:
            return False
        if summary["updates"] < self.config.train.offline_updates:
            return False
        if self.checkpoint is None:
            return True
        policies = [
            policy_path(self.path, seed, best)
            for best in (False, True)
            for seed in expected_seeds(summary, best)
        ]
        return self.progress.step == self.last_step and all(map(is_readable, policies))

    @property
    def position(self) -> Hashable:
        """Folders can train in one program only if these are equal."""
        progress = self.progress
        imported = self.path if progress.imported else None
        counters = (progress.step, progress.updates, progress.reported_step, progress.paused_until)
        return counters, progress.replay_saved, imported

    def note_data(self, checksum: str | None) -> None:
        if self.resumes and checksum != self.progress.data_checksum:
            raise ConfigError(
                f"`replay.data`, {self.config.replay.data}, has changed since {self.path} was saved. Put the "
                f"old data back, or go on in another folder with train.init_from={self.path}"
            )
        self.progress.data_checksum = checksum

    def begin(self) -> None:
        """Bring the folder back to its checkpoint, and mark it as running."""
        if not distributed.is_leader():
            return
        with writing_to(self.path):
            has_best = saved_seeds(self.path, best=True)
            earlier = self._folder.stored_config() if has_best else self.config
            copies = self.checkpoint.path if self.checkpoint else None
            for run in self.progress.runs:
                recover_best(self.path, run, copies, self.config, earlier)
            self.write_summary("running")  # first, because it marks the folder as a run's
            self._folder.write_config()
            self._folder.checkpoints.clear_leftovers()
            self._folder.checkpoints.remove_after(self.progress.step)  # they were found damaged
            self._log = MetricsLog(
                self.path,
                self.config.log.tensorboard,
                self.progress.reported_step,
                self.progress.reported_rows,
            )
        if self.config.log.wandb and self._wandb is None:
            self.progress.wandb_id = self.progress.wandb_id or secrets.token_hex(4)
            self._wandb = WandbLog(self.path, self.config, self.progress.wandb_id)

    def write_row(self, row: Row) -> None:
        if self._log is not None:
            with writing_to(self.path):
                self._log.write(row)
        if self._wandb is not None:
            self._wandb.write(row)

    def note_score(self, run: SeedProgress, score: Score, task: Task, params: Tree) -> None:
        run.last_return = score.mean
        run.evaluated_step = self.progress.step
        if score.names:
            run.agent_returns = dict(score.by_agent)
        best_by = self.config.eval.best_by
        metrics = score.metrics
        noted = [*(f"eval_{name}" for name in score.info), *({best_by} & metrics.keys() - {"eval_return"})]
        noted += [f"eval_return/{side}" for side in score.by_side]
        run.metrics = {name: metrics[name] for name in noted} or None
        if is_new_best(run, metrics, best_by):
            run.best_return = score.mean
            run.best_score = metrics.get(best_by)
            self._save_policy(run, task, params, best=True)

    def save(
        self,
        arrays: Mapping[str, np.ndarray],
        task: Task,
        policies: Sequence[Tree],
        save_rows: RowSaver | None = None,
    ) -> None:
        """A checkpoint, and the final policies. It keeps the best ones, which nothing else could rebuild."""
        self.progress.replay_saved = save_rows is not None
        best = [policy_path(self.path, run.seed, best=True) for run in self.progress.runs]
        with writing_to(self.path):
            if self._log is not None:
                self.progress.reported_rows = self._log.settle()
            self._folder.checkpoints.save(
                self.progress,
                arrays,
                save_rows,
                list(filter(is_readable, best)),
                self.config.train.keep_checkpoints,
            )
        self.save_policies(task, policies)

    def save_policies(self, task: Task, policies: Sequence[Tree]) -> None:
        for run, params in zip(self.progress.runs, policies, strict=True):
            if not run.failed:
                self._save_policy(run, task, params, best=False)

    def write_summary(self, status: str, error: str | None = None) -> None:
        if not distributed.is_leader():
            return
        progress = self.progress
        facts = {
            "status": status,
            **({"error": error} if error else {}),
            "steps": progress.step,
            "updates": progress.updates,
            "seconds": progress.seconds,
            "compile_seconds": progress.compile_seconds,
            "backend": jax.default_backend(),
            "device": jax.local_devices()[0].device_kind,
            "runs": [self._summary_of(run) for run in progress.runs],
            "returns_note": self.returns_note,
            "inexact_resumes": [resume.model_dump() for resume in progress.inexact_resumes],
        }
        with writing_to(self.path):
            self._folder.write_summary(facts)

    def close(self) -> None:
        try:
            if self._wandb is not None:
                self._wandb.close()
        finally:
            self._folder.close()

    def _newest_checkpoint(self) -> Checkpoint | None:
        if distributed.is_leader():
            self._folder.checkpoints.finish_interrupted_save()
        distributed.barrier()
        if not self.path.is_dir():
            raise ConfigError(
                f"process {jax.process_index()} cannot see {self.path}: all need one file system"
            )
        self._folder.check_same_run()
        return self._folder.checkpoints.newest()

    def _check_can_go_on(self) -> None:
        if not self.checkpoint and saved_seeds(self.path) and not self.finished:
            raise ConfigError(
                f"{self.path} has policies but no checkpoint to go on from. Choose another folder."
            )
        if self.progress.step > self.last_step:
            raise ConfigError(
                f"{self.path} is already at step {self.progress.step:,}, past `train.steps`. "
                "Raise it to go on, or choose another folder."
            )
        if (
            self.resumes
            and not self.progress.step
            and self.progress.updates > self.config.train.offline_updates
        ):
            raise ConfigError(
                f"{self.path} has already made {self.progress.updates:,} updates, past "
                "`train.offline_updates`. Raise it to go on, or choose another folder."
            )

    def _summary_of(self, run: SeedProgress) -> dict[str, Any]:
        current = {"seed": run.seed, "return": run.return_at(self.progress.step)}
        hidden = {"last_return", "best_score"} | ({"metrics"} if current["return"] is None else set())
        return current | run.model_dump(exclude_none=True, exclude=hidden) | {"failed": run.failed}

    def _save_policy(self, run: SeedProgress, task: Task, params: Tree, best: bool) -> None:
        if not distributed.is_leader():
            return
        path = policy_path(self.path, run.seed, best)
        step = self.progress.step
        ranking = {"evaluation": method_of(self.config), "score": run.best_score} if best else None
        with writing_to(self.path):
            write_policy_file(
                path, self.config.agent, self.config.network, task, params, step, run.return_at(step), ranking
            )
