"""A method's mean learning curve over its seeds, with its interval."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fnrl.analysis.run import Curve, Run, grouped, read_curves
from fnrl.analysis.statistics import margin

_MOST_POINTS = 200


class MeanCurve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    band: np.ndarray | None  # [2, points]: the mean's 95% interval. One seed has none
    extent: np.ndarray  # [2, points]: the lowest and the highest seed


def grid_between(curves: Sequence[Curve], start: float, end: float) -> np.ndarray:
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    grid = grid[(grid >= start) & (grid <= end)]
    return np.linspace(start, end, _MOST_POINTS) if len(grid) > _MOST_POINTS else grid


def mean_curve(curves: Sequence[Curve]) -> MeanCurve | None:
    """Over the stretch where every seed has data, if there is one."""
    start = max(curve.x[0] for curve in curves)
    end = min(curve.x[-1] for curve in curves)
    if start > end:
        return None
    grid = grid_between(curves, start, end)
    values = np.stack([np.interp(grid, curve.x, curve.y) for curve in curves], -1)
    middle = values.mean(-1)
    band = middle + np.outer([-1, 1], margin([values])) if len(curves) > 1 else None
    return MeanCurve(grid, middle, band, np.stack([values.min(-1), values.max(-1)]))


def _trailing_mean(values: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(values))
    sums = np.convolve(values, np.ones(count))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), count)


def _carried_on(failed: Curve | None, sound: Sequence[Curve]) -> Curve:
    """From its failure on, a seed counts as the lowest curve of its task, or as its last value if lower."""
    own = failed or Curve(*np.zeros((3, 0)))
    x = grid_between(sound, min(curve.x[0] for curve in sound), max(curve.x[-1] for curve in sound))
    x = x[x > own.x.max(initial=-np.inf)]
    lowest = np.min([np.interp(x, curve.x, curve.y, np.inf) for curve in sound], 0)
    y = np.minimum(lowest, own.y[-1:].min(initial=np.inf))
    return Curve(*(np.append(*columns) for columns in zip(own, (x, y, np.ones(len(x))), strict=True)))


def logged_curves(
    runs: Sequence[Run], metric: str, x: str, smooth: int = 1, required: bool = True
) -> dict[Run, Curve]:
    finite = {run: curve.finite() for run, curve in read_curves(runs, metric, x, required).items()}
    return {run: own._replace(y=_trailing_mean(own.y, smooth)) for run, own in finite.items() if len(own.y)}


def with_failures_carried_on(runs: Sequence[Run], logged: Mapping[Run, Curve]) -> dict[Run, Curve]:
    curves = dict(logged)
    for task in grouped(runs, lambda run: run.task):
        if sound := [curves[run] for run in task if run in curves and not run.failed]:
            curves |= {run: _carried_on(curves.get(run), sound) for run in task if run.failed}
    return curves


def latest_scores(curves: Mapping[Run, Curve]) -> dict[Run, float]:
    """At the last point that all have reached, so that a sweep can be ranked while it runs."""
    end = min(curve.x[-1] for curve in curves.values())
    return {run: float(np.interp(end, curve.x, curve.y)) for run, curve in curves.items()}
