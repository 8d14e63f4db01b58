"""Evaluates the runs, writes their rows of metrics, and shows the rows to callbacks."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from fnrl.core.trees import take
from fnrl.core.types import Tree
from fnrl.runs.evaluation import Evaluator, Score
from fnrl.runs.group import Run, RunGroup
from fnrl.runs.plan import Plan
from fnrl.runs.policy import Policy
from fnrl.runs.saving import Saver, current_policies
from fnrl.storage.metrics_log import Row, summarize
from fnrl.training import distributed
from fnrl.training.driver import Driver, only
from fnrl.training.iteration import MetricSums

log = logging.getLogger("fnrl")


@dataclass(frozen=True)
class Report:
    """What a callback gets for each row of metrics.jsonl. Its values stay valid after the call.

    `seeds` are those that report at this step, in order.
    """

    metrics: Row
    policy: Policy
    seeds: tuple[int, ...]


Callback = Callable[[Report], bool | None]


class Reporter:
    def __init__(
        self,
        plan: Plan,
        driver: Driver,
        group: RunGroup,
        saver: Saver,
        evaluator: Evaluator,
        callbacks: Sequence[Callback],
    ) -> None:
        self._plan = plan
        self._driver = driver
        self._group = group
        self._saver = saver
        self._evaluator = evaluator
        self._callbacks = callbacks
        self._act = jax.jit(plan.agent.act)
        self._warned_of_cap = False
        self._last_step = group.progress.step
        self._last_time = time.perf_counter()
        self.recent_return: float | None = None  # of training episodes, for the progress bar
        self.stop_requested = False  # by a callback

    def report(self, evaluate: bool) -> None:
        """One row for each run that has not failed."""
        step = self._group.progress.step
        speed = (step - self._last_step) / (time.perf_counter() - self._last_time)
        # In a job every process has to take part in gathering them, though only the leader has callbacks.
        needs_policies = evaluate or self._callbacks or distributed.is_multiprocess()
        policies = current_policies(self._driver) if needs_policies else []
        # Evaluation can be interrupted, so it comes before anything is written.
        scores = self._evaluate(policies) if evaluate else {}
        with self._saver.changing_folders():
            rows = self._write_rows(speed, scores, policies)
        if returns := [row["episode_return"] for row in rows.values() if "episode_return" in row]:
            self.recent_return = float(np.mean(returns))
        if distributed.is_leader():
            self._call_back(rows, policies)
        self._last_step = step
        self._last_time = time.perf_counter()

    def _evaluate(self, policies: Sequence[Tree]) -> dict[int, Score]:
        settings = self._plan.config.eval
        scores = {
            run.slot: self._evaluator.score(policies[run.slot], run.progress.seed, settings.episodes)
            for run in self._group.healthy
        }
        if not self._warned_of_cap and any(score.capped for score in scores.values()):
            self._warned_of_cap = True
            log.warning("Evaluation stopped an episode at `eval.max_steps`, %s.", settings.max_steps)
        return scores

    def _write_rows(self, speed: float, scores: dict[int, Score], policies: Sequence[Tree]) -> dict[int, Row]:
        """Returns them by slot, and starts the sums of the next rows."""
        tally = self._driver.read(lambda state: state.tally)
        rows = {}
        for run in self._group.healthy:
            row = self._training_row(run, take(tally, run.slot), speed)
            if score := scores.get(run.slot):
                row |= _evaluation_row(score)
                run.writer.note_score(run.progress, score, self._plan.task, policies[run.slot])
            run.writer.write_row(row)
            rows[run.slot] = row
        self._driver.write(only(tally=jax.tree.map(np.zeros_like, tally)))
        for writer in self._group.writers:
            writer.progress.reported_step = writer.progress.step
            writer.progress.incomplete_metrics = []
        return rows

    def _training_row(self, run: Run, tally: MetricSums, speed: float) -> Row:
        progress = run.writer.progress
        row = {
            "step": progress.step,
            "seed": run.progress.seed,
            "updates": progress.updates,
            "seconds": progress.seconds,
            "steps_per_second": speed,
        }
        metric_names = self._plan.iteration.metric_names
        return row | summarize(tally, metric_names, self._plan.task.names, progress.incomplete_metrics)

    def _call_back(self, rows: dict[int, Row], policies: Sequence[Tree]) -> None:
        seeds = tuple(row["seed"] for row in rows.values())
        for slot, row in rows.items():
            for callback in self._callbacks:
                policy = Policy(self._plan.task, self._plan.agent, policies[slot], self._act)
                if callback(Report(dict(row), policy, seeds)):
                    self.stop_requested = True


def _evaluation_row(score: Score) -> Row:
    row = {"eval_return": score.mean, "eval_length": float(score.lengths.mean())}
    return row | {f"eval_return/{name}": mean for name, mean in score.by_agent.items()}
