"""Learning curves."""

import logging
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fnrl.analysis.notes import note_lengths, note_returns, note_tasks
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Curve, Run, grouped, read_curves, returns_note
from fnrl.analysis.statistics import interval, mean
from fnrl.errors import ConfigError, missing_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

log = logging.getLogger("fnrl")

_MOST_POINTS = 200
_MOST_RESAMPLED_VALUES = 2**21  # in memory at once
_LABEL_WIDTH = 36  # the characters that fit along a panel's side
_LINE_STYLES = ("-", "--", "-.")  # for print without colour


class MeanCurve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    band: np.ndarray  # [2, points]: the 95% bootstrap interval over seeds


def mean_curve(curves: Sequence[Curve]) -> MeanCurve | None:
    """Over the stretch where every seed has data, if there is one."""
    start = max(curve.x[0] for curve in curves)
    end = min(curve.x[-1] for curve in curves)
    if start > end:
        return None
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    grid = grid[(grid >= start) & (grid <= end)]
    if len(grid) > _MOST_POINTS:
        grid = np.linspace(start, end, _MOST_POINTS)
    values = np.stack([np.interp(grid, curve.x, curve.y) for curve in curves], -1)
    middle = mean(values)
    band = interval(mean, [values], batch=max(1, _MOST_RESAMPLED_VALUES // values.size))
    return MeanCurve(grid, middle, np.stack([middle, middle]) if band is None else band)


def _finite_curves(runs: Sequence[Run], metric: str, x: str) -> dict[Run, Curve]:
    curves = {}
    for run, curve in read_curves(runs, metric, x).items():
        finite = np.isfinite(curve.y)
        if finite.any():
            curves[run] = Curve(curve.x[finite], curve.y[finite])
    return curves


def _legend_label(seeds: Sequence[Run], drawn: int, metric: str) -> str:
    facts = ["1 seed" if drawn == 1 else f"{drawn} seeds"]
    if failed := sum(run.failed for run in seeds):
        facts.append(f"{failed} failed")
    if returns_note(seeds, metric):
        facts.append("not the env's returns")
    return f" {seeds[0].method} ({', '.join(facts)})"  # matplotlib hides a label that starts with _


def _axis_label(metric: str) -> str:
    lines = textwrap.wrap(metric.replace("_", " "), _LABEL_WIDTH)
    suffix = "(mean, 95% interval)"
    one_line = " ".join([*lines, suffix])
    return one_line if len(one_line) <= _LABEL_WIDTH else "\n".join([*lines, suffix])


def _draw_panel(
    axes: "Axes",
    runs: Sequence[Run],
    methods: Sequence[str],
    curves: Mapping[Run, Curve],
    metric: str,
    x: str,
) -> None:
    """One task. A method has the same colour in every panel, by its place in `methods`."""
    from matplotlib.ticker import EngFormatter

    task = runs[0].task
    for seeds in sorted(
        grouped(runs, lambda run: run.method), key=lambda seeds: methods.index(seeds[0].method)
    ):
        method = seeds[0].method
        healthy = [run for run in seeds if not run.failed]
        drawn = [run for run in healthy or seeds if run in curves]
        curve = mean_curve([curves[run] for run in drawn]) if drawn else None
        if curve is None:
            log.warning("%s is not drawn for %s: no %s has `%s` for all its seeds.", method, task, x, metric)
            continue
        if x == "step":  # seeds of equal length still differ in seconds
            ends = {run: curves[run].x[-1] for run in drawn}
            note_lengths(ends, "steps", f"The curve of {method} ends with the shortest.")
        number = methods.index(method)
        axes.plot(
            curve.x,
            curve.mean,
            color=f"C{number}",
            linestyle=_LINE_STYLES[number % len(_LINE_STYLES)],
            marker="o" if len(curve.x) == 1 else "",
            label=_legend_label(seeds, len(drawn), metric),
        )
        axes.fill_between(curve.x, *curve.band, color=f"C{number}", alpha=0.2, linewidth=0)
    axes.set(xlabel="env steps" if x == "step" else "seconds", ylabel=_axis_label(metric), title=task)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    legend = axes.legend(handles=list(axes.lines), frameon=False, fontsize="small")
    for text in (axes.title, axes.yaxis.label, *legend.get_texts()):
        text.set_parse_math(False)  # names are text, even with a $ in them


def draw(runs: Sequence[Run], metric: str, x: str) -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("Plotting", "plot") from None
    curves = _finite_curves(runs, metric, x)
    panels = grouped(runs, lambda run: run.task)
    methods = list(dict.fromkeys(run.method for run in runs))
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure((4.8 * columns, 3.3 * rows), dpi=130, layout="constrained")
    for number, panel in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, number), panel, methods, curves, metric, x)
    return figure


def plot(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    metric: str = DEFAULT_METRIC,
    x: str = "step",
    title: str | None = None,
    task: str | None = None,
) -> "Figure":
    """A matplotlib figure with a panel for each task, saved to `out` as PNG, SVG or PDF if given.

    `title` replaces the task's name over a single panel, and stands above several. `task` takes all the
    runs as one task of that name.
    """
    if x not in ("step", "seconds"):
        raise ConfigError(f"`x` should be step or seconds, but is {x}")
    if out is not None and Path(out).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"{out} should end in .png, .svg or .pdf")
    runs = read_runs(folders, task)
    note_tasks(runs)
    note_returns(runs, metric)
    figure = draw(runs, metric, x)
    if title is not None:
        heading = figure.axes[0].set_title if len(figure.axes) == 1 else figure.suptitle
        heading(title, parse_math=False)
    if out is not None:
        import matplotlib

        path = Path(out).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse the default, Type 3
            figure.savefig(path, dpi=300)
    return figure
