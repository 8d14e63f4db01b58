"""`fnrl.compare`: each method's final and best scores, with intervals over seeds."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from fnrl.analysis.labels import with_labels
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Run, grouped, returns_note
from fnrl.analysis.scores import At, Score, final_scores, shared_tasks
from fnrl.analysis.statistics import Estimate, interquartile_mean, mean, probability_of_improvement

log = logging.getLogger("fnrl")


class MethodRow(TypedDict):
    """`steps` has, for each task, the step at which its runs were scored; `None` if they share none."""

    method: str
    task: NotRequired[str]
    tasks: list[str]
    scaled: bool
    seeds: int
    failed: int
    unscored: int
    final_mean: Estimate | None
    final_iqm: Estimate | None
    improvement: Estimate | None
    best_mean: Estimate | None
    steps: dict[str, int | None]
    interpolated: bool
    tasks_left_out: list[str]
    returns_note: NotRequired[str]


def note_tasks(runs: Sequence[Run]) -> None:
    """One env under two names looks like two tasks, each with its own methods."""
    tasks = [{run.task for run in seeds} for seeds in grouped(runs, lambda run: run.method)]
    if len(tasks) > 1 and len(set.union(*tasks)) == sum(map(len, tasks)):
        log.warning(
            "The methods have no task in common: they ran on %s. If these are one task, name it with "
            "`--task NAME`, or `task=` in Python.",
            ", ".join(sorted({run.task or "an unnamed one" for run in runs})),
        )


def scaled_scores(scores: Mapping[Run, Score]) -> dict[Run, Score]:
    """So that each task's final scores span 0 to 1."""
    scaled = {}
    for runs in grouped(scores, lambda run: run.task):
        finals = np.array([scores[run].final for run in runs])
        low, span = finals.min(), np.ptp(finals) or 1.0
        for run in runs:
            final, best = scores[run][:2]
            scaled[run] = scores[run]._replace(
                final=(final - low) / span, best=None if best is None else (best - low) / span
            )
    return scaled


def _by_task(seeds: Sequence[Run], scores: Mapping[Run, Score]) -> dict[str, list[Score]]:
    scored = sorted((run for run in seeds if run in scores), key=lambda run: run.task)
    return {runs[0].task: [scores[run] for run in runs] for runs in grouped(scored, lambda run: run.task)}


def _for_ranking(by_task: Mapping[str, Sequence[Score]]) -> list[np.ndarray]:
    """A failure loses against every score."""
    return [
        np.array([-np.inf if each.step is None else each.final for each in task]) for task in by_task.values()
    ]


def _step(scores: Sequence[Score]) -> int | None:
    steps = [score.step for score in scores if score.step is not None]
    return round(min(steps)) if steps and min(steps) >= 0.98 * max(steps) else None


def _table(runs: Sequence[Run], scores: Mapping[Run, Score], metric: str) -> list[MethodRow]:
    shared = shared_tasks(scores)
    scores = {run: score for run, score in scores.items() if run.task in shared[run.method]}
    scaled = scaled_scores(scores)
    table: list[MethodRow] = []
    baseline: dict[str, list[Score]] = {}
    for everything in grouped(runs, lambda run: run.method):
        method = everything[0].method
        ran = sorted({run.task for run in everything})
        tasks = shared.get(method, ran)
        seeds = [run for run in everything if run.task in tasks]
        # Scaling ranks methods against each other. Alone, a method's worst seed would be 0 however it did.
        is_scaled = len(tasks) > 1 and list(shared.values()).count(tasks) > 1
        by_task = _by_task(seeds, scaled if is_scaled else scores)
        finals = [np.array([each.final for each in task]) for task in by_task.values()]
        bests = [np.array([each.best for each in task], float) for task in by_task.values()]
        has_best = any(each.step is not None for task in by_task.values() for each in task)
        has_best &= not any(np.isnan(task).any() for task in bests)
        has_rival = bool(by_task) and by_task.keys() == baseline.keys()
        row = MethodRow(
            method=method,
            tasks=tasks,
            scaled=is_scaled,
            seeds=len(seeds),
            failed=sum(run.failed for run in seeds),
            unscored=sum(not run.failed and run not in scores for run in seeds),
            final_mean=mean(finals) if finals else None,
            final_iqm=interquartile_mean(finals) if finals else None,
            improvement=probability_of_improvement(*map(_for_ranking, (by_task, baseline)))
            if has_rival
            else None,
            best_mean=mean(bests) if has_best else None,
            steps={task: _step(own) for task, own in by_task.items()},
            interpolated=any(each.interpolated for task in by_task.values() for each in task),
            tasks_left_out=[task for task in ran if task not in tasks],
        )
        if note := returns_note(seeds, metric):
            row["returns_note"] = note
        if not table:
            baseline = by_task
        table.append(row)
    return table


def compare(
    *folders: str | os.PathLike[str],
    metric: str = DEFAULT_METRIC,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    at: At = None,
    by_task: bool = False,
) -> list[MethodRow]:
    """For each method: its counts of seeds, and estimates that each have a `value` and an `interval`.

    A path is a folder of runs, or a CSV file with the columns method, task, seed, step and value.
    `metric` is any key of metrics.jsonl, and higher counts as better. `task` takes all the runs as one task
    of that name, and `labels` names the methods, in order.

    Runs are scored at the last step that all reached, or `at` this step, or with `at="end"` each at its own
    end. A failed seed counts as the lowest score. Only tasks that all ran are pooled, and if there are
    several, each one's scores are scaled to span 0 to 1. `by_task` gives a row of raw scores for each task.
    """
    runs = read_runs(folders, task, metric)
    with_labels(runs, labels)
    note_tasks(runs)
    scores = final_scores(runs, metric, at)
    if not by_task:
        return _table(runs, scores, metric)
    table = []
    for own in grouped(runs, lambda run: run.task):
        for row in _table(own, {run: scores[run] for run in own if run in scores}, metric):
            row["task"] = own[0].task
            if own[0].method != runs[0].method:  # the first method did not run this task
                row["improvement"] = None
            table.append(row)
    return table
