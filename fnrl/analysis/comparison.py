"""`fnrl.compare`: each method's final and best scores, with intervals over seeds."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from fnrl.analysis.labels import with_labels
from fnrl.analysis.notes import note_lengths, note_returns, note_tasks
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Run, grouped, read_curves, returns_note
from fnrl.analysis.statistics import Estimate, estimate, interquartile_mean, mean, probability_of_improvement

log = logging.getLogger("fnrl")

ByTask = dict[str, np.ndarray]  # one score for each seed


class MethodRow(TypedDict):
    method: str
    tasks: list[str]
    scaled: bool
    seeds: int
    failed: int
    unscored: int
    final_mean: Estimate | None
    final_iqm: Estimate | None
    improvement: Estimate | None
    best_mean: Estimate | None
    returns_note: NotRequired[str]


class _Score(NamedTuple):
    final: float
    best: float
    step: float | None


class _Range(NamedTuple):
    low: float
    span: float


def _summary_scores(runs: Sequence[Run]) -> dict[Run, _Score]:
    return {
        run: _Score(run.final, run.final if run.best is None else run.best, run.steps)
        for run in runs
        if run.final is not None
    }


def _logged_scores(runs: Sequence[Run], metric: str) -> dict[Run, _Score]:
    scores = {}
    for run, (steps, values) in read_curves(runs, metric, "step").items():
        # An evaluation belongs to the policy that was evaluated, and to no later one.
        outdated = metric.startswith("eval_") and run.steps is not None and steps[-1] != run.steps
        if run.finished and not run.failed and not outdated and np.isfinite(values[-1]):
            scores[run] = _Score(values[-1], values[np.isfinite(values)].max(), steps[-1])
    if methods := dict.fromkeys(run.method for run in scores if metric in run.single_episodes):
        log.warning(
            "For %s, a final `%s` is that of one episode, the last in monitor.csv.",
            ", ".join(methods),
            metric,
        )
    return scores


def _shared_ranges(scores: Mapping[Run, _Score]) -> dict[str, _Range]:
    """The final scores' range on each task that has several methods, if two methods share several tasks.

    Scaling ranks methods against each other. On a task that one method ran alone, it would put that
    method's worst seed at 0 however well it did.
    """
    tasks = [{run.task for run in method} for method in grouped(scores, lambda run: run.method)]
    if not any(len(first & second) > 1 for first, second in combinations(tasks, 2)):
        return {}
    methods_on = Counter(task for of_method in tasks for task in of_method)
    ranges = {}
    for runs in grouped(scores, lambda run: run.task):
        if methods_on[runs[0].task] > 1:
            finals = np.array([scores[run].final for run in runs])
            ranges[runs[0].task] = _Range(finals.min(), np.ptp(finals) or 1.0)
    return ranges


def _samples(
    scored: Sequence[Run], scores: Mapping[Run, _Score], ranges: Mapping[str, _Range]
) -> tuple[ByTask, ByTask]:
    """One method's final and best scores. With `ranges`, they are scaled, and of those tasks only."""
    final: ByTask = {}
    best: ByTask = {}
    for runs in sorted(grouped(scored, lambda run: run.task), key=lambda runs: runs[0].task):
        task = runs[0].task
        if ranges and task not in ranges:
            log.warning("Only %s has scores on %s, so its estimates leave that out.", runs[0].method, task)
            continue
        low, span = ranges.get(task, _Range(0, 1))
        final[task] = (np.array([scores[run].final for run in runs]) - low) / span
        best[task] = (np.array([scores[run].best for run in runs]) - low) / span
    if len(final) > 1 and not ranges:
        log.warning("The estimates of %s pool the raw scores of %s.", scored[0].method, ", ".join(final))
    return final, best


def _improvement(final: ByTask, baseline: ByTask) -> Estimate | None:
    shared = [task for task in final if task in baseline]
    if not shared:
        return None
    return estimate(probability_of_improvement, [side[task] for side in (final, baseline) for task in shared])


def compare(
    *folders: str | os.PathLike[str],
    metric: str = DEFAULT_METRIC,
    task: str | None = None,
    labels: Sequence[str] | None = None,
) -> list[MethodRow]:
    """For each method: its counts of seeds, and estimates that each have a `value` and an `interval`.

    `metric` is any key of metrics.jsonl, and higher counts as better. `task` takes all the runs as one task
    of that name. Scores are raw, unless methods share several tasks: then each task's are first scaled so
    that its final ones span 0 to 1. Failed and unscored seeds are counted, and left out of the estimates.
    `labels` names the methods, in order.
    """
    runs = read_runs(folders, task)
    with_labels(runs, labels)
    scores = _summary_scores(runs) if metric == DEFAULT_METRIC else _logged_scores(runs, metric)
    note_tasks(runs)
    note_returns(runs, metric)
    lengths = {run: score.step for run, score in scores.items() if score.step is not None}
    note_lengths(lengths, "steps", "Each is scored at its own end.")
    ranges = _shared_ranges(scores)
    table: list[MethodRow] = []
    baseline: ByTask = {}
    for seeds in grouped(runs, lambda run: run.method):
        scored = [run for run in seeds if run in scores]
        scaled = bool(ranges) and (not scored or any(run.task in ranges for run in scored))
        final, best = _samples(scored, scores, ranges if scaled else {})
        failed = sum(run.failed for run in seeds)
        row = MethodRow(
            method=seeds[0].method,
            tasks=sorted({run.task for run in seeds}),
            scaled=scaled,
            seeds=len(seeds),
            failed=failed,
            unscored=len(seeds) - len(scored) - failed,
            final_mean=estimate(mean, list(final.values())) if final else None,
            final_iqm=estimate(interquartile_mean, list(final.values())) if final else None,
            improvement=_improvement(final, baseline),
            best_mean=estimate(mean, list(best.values())) if best else None,
        )
        if note := returns_note(seeds, metric):
            row["returns_note"] = note
        if not table:
            baseline = final
        table.append(row)
    return table
