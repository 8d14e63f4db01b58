"""`fnrl.compare`: each method's final and best scores, with intervals over seeds."""

import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from fnrl.analysis.aggregates import scaled_scores
from fnrl.analysis.labels import with_labels
from fnrl.analysis.matching import differences
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Run, grouped, returns_note
from fnrl.analysis.scores import At, Score, final_scores, shared_tasks
from fnrl.analysis.statistics import (
    Estimate,
    interquartile_mean,
    mean,
    median,
    optimality_gap,
    probability_of_improvement,
)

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
    final_median: Estimate | None
    optimality_gap: Estimate | None
    references: dict[str, dict[str, Any]]
    notes: list[str]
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


def improvements(scores: Mapping[Run, Score]) -> dict[tuple[str, str], Estimate]:
    """For each pair of rivals, the probability that a run of the first beats one of the second."""
    shared = shared_tasks(scores)
    samples = {
        own[0].method: _for_ranking(_by_task([run for run in own if run.task in shared[run.method]], scores))
        for own in grouped(scores, lambda run: run.method)
    }
    return {
        (first, second): probability_of_improvement(samples[first], samples[second])
        for first, second in itertools.permutations(samples, 2)
        if shared[first] == shared[second]
    }


def method_rows(
    runs: Sequence[Run], scores: Mapping[Run, Score], metric: str, is_raw: bool = False
) -> list[MethodRow]:
    notes = differences(runs)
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
        references = {run.task: run.reference._asdict() for run in seeds if run.reference and not is_raw}
        # Without those, scaling only ranks rivals. Alone, a method's worst seed would be 0 however it did.
        is_scaled = bool(references) or (len(tasks) > 1 and list(shared.values()).count(tasks) > 1)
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
            final_median=median(finals) if finals else None,
            optimality_gap=optimality_gap(finals) if finals and is_scaled else None,
            references=references,
            notes=notes[method],
        )
        if note := returns_note(seeds, metric):
            row["returns_note"] = note
        if not table:
            baseline = by_task
        table.append(row)
    return table


def task_rows(runs: Sequence[Run], scores: Mapping[Run, Score], metric: str) -> list[MethodRow]:
    """A row of raw scores for each method on each task."""
    table, notes = [], differences(runs)
    for own in grouped(runs, lambda run: run.task):
        for row in method_rows(own, {run: scores[run] for run in own if run in scores}, metric, is_raw=True):
            row["task"], row["notes"] = own[0].task, notes[row["method"]]
            if own[0].method != runs[0].method:  # the first method did not run this task
                row["improvement"] = None
            table.append(row)
    return table


def compare(
    *folders: str | os.PathLike[str],
    metric: str = DEFAULT_METRIC,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    at: At = None,
    by_task: bool = False,
    suite: str | None = None,
) -> list[MethodRow]:
    """For each method: its counts of seeds, and estimates that each have a `value` and an `interval`.

    Args:
        folders: Each is a folder of runs or of another trainer's logs, a benchmark's, or a file of scores.
        metric: Any key of metrics.jsonl. Higher counts as better.
        task: Takes all the runs as one task of this name.
        labels: The methods' names, in order.
        at: The step at which runs are scored, or `"end"` for each one's own end. By default it is the last
            step that all reached. A failed seed counts as the lowest score.
        by_task: Gives a row of raw scores for each method on each task. Otherwise the tasks that all ran
            are pooled, each scaled by its reference, or else so that its final scores span 0 to 1.
        suite: Keeps only the tasks of `mujoco`, `dmc`, `minatar` or `atari`, on that suite's scale.

    Examples:
        >>> [row["method"] for row in fnrl.compare("runs/sac", labels=["SAC"])]
        ['SAC']
    """
    runs = read_runs(folders, task, metric, suite)
    with_labels(runs, labels)
    note_tasks(runs)
    return (task_rows if by_task else method_rows)(runs, final_scores(runs, metric, at), metric)
