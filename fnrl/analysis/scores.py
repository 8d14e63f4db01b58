"""One score for each seed: at a step that all reached, on tasks that all ran, with failures kept in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fnrl.analysis.run import DEFAULT_METRIC, Curve, Run, grouped, is_evaluation, read_curves
from fnrl.errors import ConfigError

At = int | Literal["end"] | None

# Trainers round a budget of steps to their rollouts and parallel environments, which is no difference.
_SAME_STEP = 0.01
_STRETCHES = 10  # a score of training episodes is the mean over one of so many stretches of steps


class Score(NamedTuple):
    final: float
    best: float | None
    step: float | None  # `None` for a failure
    interpolated: bool = False


def _are_same_step(first: np.ndarray | float, second: float) -> np.ndarray:
    return np.asarray(abs(first - second) <= _SAME_STEP * np.maximum(first, second))


def _ends(runs: Sequence[Run], metric: str, curves: Mapping[Run, Curve]) -> dict[Run, Score]:
    """The last scores of the runs that ended well."""
    ends = {}
    for run in (run for run in runs if run.finished and not run.failed):
        curve = curves.get(run)
        if metric == DEFAULT_METRIC:
            if run.final is not None:
                ends[run] = Score(run.final, run.best.get(metric), run.steps or 0)
        # An evaluation belongs to the policy that was evaluated, and to no later one.
        elif (
            curve
            and np.isfinite(curve.y[-1])
            and not (is_evaluation(metric) and curve.x[-1] < (run.steps or 0))
        ):
            ends[run] = Score(curve.y[-1], run.best.get(metric), curve.x[-1])
    return ends


def _common_step(steps: Sequence[np.ndarray], reached: float) -> float:
    """The last at which all were measured, unless that would waste over half of what all `reached`."""
    candidates = np.unique(np.append(min(steps, key=len), reached))[::-1]
    for step in candidates[(candidates <= reached) & (candidates >= reached / 2)]:
        if all(_are_same_step(own, step).any() for own in steps):
            return float(step)
    return reached


def _logged_score(curve: Curve, step: float, metric: str) -> Score | None:
    """`None` if the curve does not span `step`."""
    curve = curve.finite()
    if not len(curve.x):
        return None
    nearest = len(curve.x) - 1 - abs(curve.x - step)[::-1].argmin()  # offline rows all have one step
    is_measured = bool(_are_same_step(curve.x[nearest], step))
    if not is_measured and not curve.x[0] < step < curve.x[-1]:
        return None
    final = curve.y[nearest] if is_measured else np.interp(step, curve.x, curve.y)
    if is_evaluation(metric):  # the highest of these was picked by its own luck, so there is no best
        return Score(float(final), None, step, not is_measured)
    x, y, episodes = (column[curve.x <= (curve.x[nearest] if is_measured else step)] for column in curve)
    if metric.startswith("episode_") and step:
        # One trainer logs each episode, and another the mean of many.
        stretch = np.ceil(x / step * _STRETCHES).clip(1, _STRETCHES).astype(int)
        counts = np.bincount(stretch, episodes)
        y = np.bincount(stretch, y * episodes)[counts > 0] / counts[counts > 0]
        if stretch[-1] == _STRETCHES:
            final, is_measured = y[-1], True
    return Score(float(final), float(y.max(initial=final)), step, not is_measured)


def _scores_on_task(
    runs: Sequence[Run], metric: str, at: At, ends: Mapping[Run, Score], curves: Mapping[Run, Curve]
) -> dict[Run, Score]:
    # A run that learnt from data alone has taken no step, and its score stands at any.
    lengths = {run: ends[run].step or 0 for run in runs if run in ends and ends[run].step}
    step = at if isinstance(at, int) else min(lengths.values(), default=0)
    if (
        at is None
        and not metric.startswith("episode_")
        and not _are_same_step(max(lengths.values(), default=0), step)
    ):
        logged = [
            np.append(curves[run].finite().x if run in curves else [], end) for run, end in lengths.items()
        ]
        step = _common_step(logged, step)

    scores = {}
    for run in runs:
        end = ends.get(run)
        goes_further = (run.steps or 0) > step > 0 and not _are_same_step(run.steps or 0, step)
        score = None
        if end and (at == "end" or not end.step or _are_same_step(end.step, step)):
            score = end if is_evaluation(metric) else _logged_score(curves[run], end.step or 0, metric)
        elif run in curves and (end or (goes_further and at != "end" and (run.failed or at))):
            score = _logged_score(curves[run], step, metric)
        if score:
            scores[run] = score
        elif end:
            raise ConfigError(
                f"the runs on {run.task or 'this task'} are compared at step {step:,.0f}, but {run.folder}, "
                f"which ended at {end.step:,.0f}, has no `{metric}` there. Choose a step with `--at STEP`, "
                "or score each run at its own end with `--at end`. In Python it is `at=`, and in a "
                "benchmark's file `at:`."
            )
    return scores | _failures([run for run in runs if run.failed and run not in scores], scores, curves)


def failure_score(run: Run, last: Sequence[float] | np.ndarray, sound: Mapping[Run, float]) -> float | None:
    """The lowest of the task's `sound` scores, or the run's `last` one if that is lower.

    With a reference, no other method may move it, so only its own method's count, and the reference's 0.
    """
    if run.reference:
        own = [score for other, score in sound.items() if other.method == run.method]
        return float(min([run.reference.low, *own, *last]))
    return min(map(float, [*sound.values(), *last]), default=None)


def _failures(
    failed: Sequence[Run], sound: Mapping[Run, Score], curves: Mapping[Run, Curve]
) -> dict[Run, Score]:
    last = {run: curves[run].finite().y[-1:] for run in failed if run in curves}
    known = {run: score.final for run, score in sound.items()}
    known = known or {run: own[0] for run, own in last.items() if len(own)}
    lowest = {run: failure_score(run, last.get(run, []), known) for run in failed}
    return {run: Score(score, score, None) for run, score in lowest.items() if score is not None}


def final_scores(runs: Sequence[Run], metric: str, at: At = None) -> dict[Run, Score]:
    """Of the runs that have one. Summaries give the usual case, so that long logs need not be read."""
    if not (at in (None, "end") or (isinstance(at, int) and at > 0)):
        raise ConfigError(f"`at` should be a step or `end`, but is {at!r}")
    tasks = grouped(runs, lambda run: run.task)
    curves: dict[Run, Curve] = {}
    if metric != DEFAULT_METRIC:
        curves = read_curves(runs, metric, "step")
    elif isinstance(at, int) or any(
        run.failed or run.steps != task[0].steps for task in tasks for run in task
    ):
        curves = read_curves(runs, metric, "step", required=False)
    ends = _ends(runs, metric, curves)
    return {
        run: score for task in tasks for run, score in _scores_on_task(task, metric, at, ends, curves).items()
    }


def shared_tasks(scored: Iterable[Run]) -> dict[str, list[str]]:
    """For each method, the tasks that it is ranked on: those that all of its rivals ran.

    Methods are rivals if a chain of shared tasks joins them.
    """
    ran = {seeds[0].method: {run.task for run in seeds} for seeds in grouped(scored, lambda run: run.method)}
    groups: list[list[str]] = []
    for method, tasks in ran.items():
        joined = [group for group in groups if any(ran[rival] & tasks for rival in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(rival for group in joined for rival in group), method])
    shared: dict[str, list[str]] = {}
    for group in groups:
        if not (common := set.intersection(*(ran[method] for method in group))):
            raise ConfigError(
                f"no task was run by all of {', '.join(group)}, so no one score can rank them. Compare fewer "
                "methods, or get a row for each task with `--by-task`, or `by_task=True` in Python."
            )
        shared |= dict.fromkeys(group, sorted(common))
    return shared
