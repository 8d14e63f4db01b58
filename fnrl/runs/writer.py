"""What one run folder is told as training goes on: rows, policies, checkpoints and the summary."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fnrl.config.schema import Config
from fnrl.config.yaml_text import dump_yaml
from fnrl.core.types import Tree
from fnrl.envs.layers import layers_of
from fnrl.errors import ConfigError
from fnrl.evaluation.evaluator import Score
from fnrl.policies.trust import note_trained, training_code
from fnrl.runs.best_policies import (
    forget_best,
    is_new_best,
    ranking_of,
    recover_best,
    retire_best,
)
from fnrl.runs.plan import Plan
from fnrl.runs.records import changed_schedule, check_same_env_and_data, is_scored_anew, new_record
from fnrl.runs.same_run import (
    check_same_settings,
    has_ended_as_asked,
    last_step_of,
)
from fnrl.spaces.tasks import Task
from fnrl.storage.checkpoints import Checkpoint, RowSaver
from fnrl.storage.files import set_aside, writing_to
from fnrl.storage.folder import RunFolder, summary_if_any
from fnrl.storage.launches import this_launch
from fnrl.storage.metrics_log import MetricsLog, Row
from fnrl.storage.policy_file import (
    is_readable,
    policy_path,
    read_description,
    saved_seeds,
    write_policy_file,
)
from fnrl.storage.progress import InexactResume, RunProgress, SeedProgress
from fnrl.storage.record import as_trained
from fnrl.storage.wandb_log import WandbLog
from fnrl.training import distributed
from fnrl.training.driver import RunSpec

log = logging.getLogger("fnrl")


class RunWriter:
    """Every process of a job keeps the same progress, but only the leader's writer writes."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.last_step = last_step_of(config)
        self.stopped_returns: dict[int, float] = {}  # by seed, on episodes that did not stop the run
        self._status = "running"
        self._is_scored_anew = self._needs_wrapper = False
        self._env_module = ""
        self._launches: list[dict[str, Any]] = list(summary_if_any(path).get("launches", []))
        self._log: MetricsLog | None = None
        self._wandb: WandbLog | None = None
        self._folder = RunFolder(path)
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
        return not self._is_scored_anew and has_ended_as_asked(self.config, self.path, self._trained)

    @property
    def position(self) -> Hashable:
        """Folders can train in one program only if these are equal."""
        progress = self.progress
        imported = self.path if progress.imported else None
        counters = (progress.step, progress.updates, progress.reported_step, progress.paused_until)
        return counters, progress.replay_saved, imported

    def note_plan(self, plan: Plan, in_sweep: bool = False) -> None:
        """Refuses an env or a dataset that is not this folder's, and makes the record that is stored."""
        progress, trained = self.progress, self._trained
        self._needs_wrapper = plan.needs_wrapper
        self._env_module = type(list(layers_of(plan.envs.first.env))[-1]).__module__
        check_same_env_and_data(self.config, self.path, plan, trained, progress if self.resumes else None)
        if trained and self.resumes:
            self._is_scored_anew = is_scored_anew(self.config, plan, trained)
            for run in progress.runs if self._is_scored_anew else ():
                run.evaluated_step = run.has_opposed_sides = None
            if reason := changed_schedule(self.config, plan, trained, progress):
                log.warning("This resume is not exact: %s.", reason)
                self.note_inexact(reason)
        progress.record = new_record(self.config, plan, trained, progress.step, in_sweep)

    def note_inexact(self, reason: str) -> None:
        self.progress.inexact_resumes.append(InexactResume(step=self.progress.step, reason=reason))

    def keep_env_files(self) -> None:
        """A new training copy of the env may start its log afresh."""
        assert self.progress.record
        if self._trained and distributed.is_leader():
            with writing_to(self.path):
                for file in filter(Path.is_file, map(Path, self.progress.record.env_files)):
                    log.info(
                        "The env writes %s. What it held is kept as %s.",
                        file,
                        set_aside(file, self.path, copy=True),
                    )

    def begin(self) -> None:
        """Bring the folder back to its checkpoint, and mark it as running."""
        progress = self.progress
        assert progress.record
        progress.rescued = False
        if not distributed.is_leader():
            return
        with writing_to(self.path):
            self._set_later_policies_aside()
            copies = self.checkpoint.path if self.checkpoint else None
            ranking = ranking_of(self.config.shareable()) if self.config.eval.episodes else None
            earlier = ranking_of(self._trained.settings) if self._trained else ""
            for run in progress.runs:
                recover_best(self.path, run, copies, ranking, earlier)
                if self._is_scored_anew:
                    retire_best(self.path, run)
            self._note_launch()
            note_trained(progress.record.run_id, self.config)
            self.write_summary("running")  # first, because it marks the folder as a run's
            self._folder.write_config(self.config)
            self._folder.checkpoints.clear_leftovers()
            self._folder.checkpoints.set_aside_after(self.checkpoint)
            tensorboard = dump_yaml(self.config.shareable()) if self.config.log.tensorboard else None
            self._log = MetricsLog(
                self.path, tensorboard, progress.reported_step, progress.reported_rows, progress.updates
            )
        if self.config.log.wandb and self._wandb is None:
            progress.wandb_id = progress.wandb_id or progress.record.run_id[:8]
            self._wandb = WandbLog(self.path, self.config, progress.wandb_id, progress.record.in_sweep)

    def _note_launch(self) -> None:
        modules = [code.name.partition(":")[0] for code in training_code(self.config)]
        launch = this_launch(self.progress.step, modules, self._env_module, self._launches)
        self._launches.append(launch)
        if self.resumes and (edited := launch["edited_modules"]):
            log.info("Since the last launch you have edited %s. summary.json says so.", ", ".join(edited))

    def copy_of_progress(self) -> RunProgress:
        return self.progress.model_copy(
            deep=True, update={"reported_rows": self._log.rows if self._log else None}
        )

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
        run.capped_episodes = score.capped or None
        if "eval.best_by" not in self.config.given and score.has_opposed_sides and not run.has_opposed_sides:
            run.has_opposed_sides = True
            if distributed.is_leader():
                retire_best(self.path, run)
        if not run.has_opposed_sides and is_new_best(run, metrics, best_by):
            forget_best(run)
            run.picked_return = score.mean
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
            if self._log is not None and not self.progress.rescued:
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
            if not run.failed or run.sound_step is not None:
                self._save_policy(run, task, params, best=False)

    def write_summary(self, status: str, error: str | None = None) -> None:
        self._status = status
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
            "returns_note": summary_if_any(self.path).get("returns_note"),
            "reports_success": progress.reports_success,
            "record": progress.record and progress.record.model_dump(),
            "launches": self._launches,
            "inexact_resumes": [resume.model_dump() for resume in progress.inexact_resumes],
        }
        with writing_to(self.path):
            self._folder.write_summary(facts)

    def close(self) -> None:
        try:
            if self._wandb is not None:
                ended = self._status in ("finished", "stopped")
                self._wandb.close([run.seed for run in self.progress.runs if ended and not run.failed])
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
        self._trained = as_trained(self.path)
        checkpoints = self._folder.checkpoints
        if self._trained:
            check_same_settings(self.config, self.path, self._trained, checkpoints.newest_progress())
        had_ended = summary_if_any(self.path).get("status") == "finished" and self._trained
        return checkpoints.to_resume(summary_if_any(self.path)["steps"] if had_ended else self.last_step)

    def _set_later_policies_aside(self) -> None:
        """A final policy from after the checkpoint may never come again, and a damaged one may be fixable."""
        for run in self.progress.runs:
            path = policy_path(self.path, run.seed)
            newest = self._folder.checkpoints.paths()[-1:]
            goes_back = newest != ([self.checkpoint.path] if self.checkpoint else [])
            if path.exists() and (
                goes_back
                or not is_readable(path)
                or (read_description(path)["step"] or 0) > self.progress.step
            ):
                set_aside(path, self.path, copy=is_readable(path))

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
        current = {
            "seed": run.seed,
            "return": self.stopped_returns.get(run.seed, run.return_at(self.progress.step)),
        }
        current |= {} if run.picked_return is None else {"best_return": run.best_return}
        hidden = {"last_return", "best_score"} | ({"metrics"} if current["return"] is None else set())
        return current | run.model_dump(exclude_none=True, exclude=hidden) | {"failed": run.failed}

    def _save_policy(self, run: SeedProgress, task: Task, params: Tree, best: bool) -> None:
        if not distributed.is_leader():
            return
        path = policy_path(self.path, run.seed, best)
        step = self.progress.step if run.sound_step is None else run.sound_step
        ranking = (
            {"evaluation": ranking_of(self.config.shareable()), "score": run.best_score} if best else None
        )
        with writing_to(self.path):
            write_policy_file(
                path,
                self.config.agent,
                self.config.network,
                task,
                params,
                step,
                run.return_at(step),
                ranking,
                self.config.env.action_repeat,
                self._needs_wrapper,
            )
