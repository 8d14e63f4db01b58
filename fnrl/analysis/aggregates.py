"""Scores of several tasks on one scale: each method's profile, and its IQM as training goes on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fnrl.analysis.curves import grid_between
from fnrl.analysis.run import Curve, Reference, Run, grouped
from fnrl.analysis.scores import Score, failure_score, shared_tasks
from fnrl.analysis.statistics import Band, interquartile_band, share_above
from fnrl.errors import ConfigError

_THRESHOLDS = 201


class Line(NamedTuple):
    x: np.ndarray
    band: Band


def scales(finals: Mapping[Run, float]) -> dict[str, Reference]:
    """For each task its own reference, or else the lowest and the highest of these scores."""
    found = {}
    for runs in grouped(finals, lambda run: run.task):
        low, high = min(finals[run] for run in runs), max(finals[run] for run in runs)
        found[runs[0].task] = runs[0].reference or Reference(low, high if high > low else low + 1)
    return found


def scaled_scores(scores: Mapping[Run, Score]) -> dict[Run, Score]:
    by_task = scales({run: score.final for run, score in scores.items()})
    return {
        run: score._replace(
            final=by_task[run.task].scale(score.final),
            best=None if score.best is None else by_task[run.task].scale(score.best),
        )
        for run, score in scores.items()
    }


def on_shared_tasks(runs: Sequence[Run], what: str) -> list[Run]:
    shared = shared_tasks(runs)
    if len(set(map(tuple, shared.values()))) != 1:
        raise ConfigError(f"{what} compares methods on the tasks that all of them ran, and there is none")
    return [run for run in runs if run.task in shared[run.method]]


def scale_name(runs: Sequence[Run]) -> str:
    """For an axis. It says so if any task's scale comes from the runs themselves."""
    has_references = {run.reference is not None for run in runs}
    if has_references == {True}:
        return "normalised score"
    return f"score, scaled by these runs on {'some tasks' if True in has_references else 'each task'}"


def profiles(scores: Mapping[Run, Score]) -> dict[str, Line]:
    """Each method's share of runs above each scaled score. Every task counts the same."""
    scaled = scaled_scores({run: scores[run] for run in on_shared_tasks(list(scores), "a profile")})
    # A few games can score a hundred times the reference, which would leave no room for the rest.
    low, high = np.quantile([score.final for score in scaled.values()], [0.02, 0.9])
    thresholds = np.linspace(min(low, 0), max(high, 1), _THRESHOLDS)
    lines = {}
    for own in grouped(scaled, lambda run: run.method):
        sample = [
            np.array([scaled[run].final for run in task]) for task in grouped(own, lambda run: run.task)
        ]
        lines[own[0].method] = Line(thresholds, share_above(sample, thresholds))
    return lines


def _with_failures(runs: Sequence[Run], curves: Mapping[Run, Curve]) -> dict[Run, Curve]:
    """After its last evaluation, a failed seed has the score that it has in the table."""
    whole = dict(curves)
    for task in grouped(runs, lambda run: run.task):
        sound = {run: curves[run].y[-1] for run in task if run in curves and not run.failed}
        for run in filter(lambda run: run.failed, task):
            own = curves.get(run, Curve(*np.zeros((3, 0))))
            if (score := failure_score(run, own.y[-1:], sound)) is not None:
                after = np.nextafter(own.x.max(initial=0), np.inf)
                whole[run] = Curve(*map(np.append, own, (after, score, 1)))
    return whole


def interquartile_curves(
    runs: Sequence[Run], curves: Mapping[Run, Curve], scores: Mapping[Run, Score] | None = None
) -> dict[str, Line]:
    """Each method's IQM over tasks and seeds. A run that has ended keeps its last score.

    A task with no reference is scaled by the final `scores`, or else by the curves' last values.
    """
    curves = _with_failures(runs, curves)
    drawn = on_shared_tasks([run for run in runs if run in curves], "an aggregate")
    finals = {run: score.final for run, score in (scores or {}).items()}
    by_task = scales(finals or {run: curves[run].y[-1] for run in drawn})
    lines = {}
    for own in grouped(drawn, lambda run: run.method):
        sound = [run for run in own if not run.failed] or own
        start = max(curves[run].x[0] for run in sound)
        ends = [curves[run].x[-1] for run in sound]
        end = min((at for run, at in zip(sound, ends, strict=True) if not run.finished), default=max(ends))
        if start <= end:
            x = grid_between([curves[run] for run in sound], start, end)
            sample = [
                by_task[task[0].task].scale(np.stack([np.interp(x, *curves[run][:2]) for run in task], -1))
                for task in grouped(own, lambda run: run.task)
            ]
            lines[own[0].method] = Line(x, interquartile_band(sample))
    return lines
