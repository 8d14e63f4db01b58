"""Learning curves."""

import logging
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fnrl.analysis.aggregate_plots import draw_interquartile_curves, draw_profiles
from fnrl.analysis.aggregates import interquartile_curves, profiles, scale_name
from fnrl.analysis.canvas import Style, finished, method_styles, panels, save, style
from fnrl.analysis.comparison import note_tasks
from fnrl.analysis.curves import MeanCurve, latest_scores, logged_curves, mean_curve, with_failures_carried_on
from fnrl.analysis.labels import differing_settings, short_names, with_labels
from fnrl.analysis.overview import draw_all_metrics
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Curve, Run, grouped, returns_note
from fnrl.analysis.scores import At, final_scores
from fnrl.analysis.summaries import draw_against_setting
from fnrl.errors import ConfigError
from fnrl.storage.outputs import writing_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

log = logging.getLogger("fnrl")

_LABEL_WIDTH = 36  # the characters that fit along a panel's side
_MOST_NAMED = 8  # methods. Of more, only the best few are
_BEST_FEW = 5
X_LABELS = {"step": "env steps", "seconds": "seconds", "updates": "updates"}


def _legend_label(name: str, seeds: Sequence[Run], drawn: Sequence[int], metric: str) -> str:
    """`drawn` counts its seeds in each panel."""
    count = f"{min(drawn)} to {max(drawn)}" if min(drawn) < max(drawn) else str(drawn[0])
    facts = ["1 seed" if count == "1" else f"{count} seeds"]
    if failed := sum(run.failed for run in seeds):
        facts.append(f"{failed} failed")
    if returns_note(seeds, metric):
        facts.append("not the env's returns")
    return f"{name} ({', '.join(facts)})"


def _axis_label(metric: str) -> str:
    lines = textwrap.wrap(metric.replace("_", " "), _LABEL_WIDTH)
    suffix = "(mean, 95% interval)"
    one_line = " ".join([*lines, suffix])
    return one_line if len(one_line) <= _LABEL_WIDTH else "\n".join([*lines, suffix])


def _draw_band(axes: "Axes", curve: MeanCurve, color: Any, alpha: float) -> None:
    """The view goes no further than the seeds do, because the band of two seeds can dwarf every curve."""
    if curve.band is None:
        return
    view = axes.dataLim.frozen()
    axes.fill_between(curve.x, *curve.band, color=color, alpha=alpha, linewidth=0)
    axes.dataLim.set(view)
    for side in curve.band.clip(*curve.extent):
        axes.update_datalim(np.column_stack([curve.x, side]))


def _draw_panel(
    axes: "Axes", runs: Sequence[Run], styles: Mapping[str, Style], curves: Mapping[Run, Curve], what: str
) -> dict[str, int]:
    """One task. A method that has no style is grey. Returns how many seeds of each it drew."""
    task, counts = runs[0].task, {}
    order = {method: number for number, method in enumerate(styles)}
    for seeds in sorted(grouped(runs, lambda run: run.method), key=lambda own: order.get(own[0].method, -1)):
        method = seeds[0].method
        drawn = [run for run in seeds if run in curves]
        curve = mean_curve([curves[run] for run in drawn]) if drawn else None
        if curve is None:
            log.warning("%s is not drawn for %s: no %s for all its seeds.", method, task, what)
            continue
        marker = "o" if len(curve.x) == 1 else ""
        axes.plot(
            curve.x, curve.mean, marker=marker, **styles.get(method, {"color": "0.8", "linewidth": 0.7})
        )
        if method in styles:
            _draw_band(axes, curve, styles[method]["color"], 0.2 if len(styles) <= _MOST_NAMED else 0.07)
            counts[method] = len(drawn)
    axes.set_title(textwrap.fill(task, 28) if axes.figure.get_layout_engine() is None else task)
    return counts


def draw(
    runs: Sequence[Run],
    curves: Mapping[Run, Curve],
    metric: str,
    x: str,
    log_x: bool = False,
    log_y: bool = False,
) -> "Figure":
    """Of a large sweep on one task, it names the best few, and adds the final score against each setting."""
    tasks = grouped(runs, lambda run: run.task)
    names, styles = short_names(runs), method_styles(runs)
    finals = latest_scores(curves) if curves else {}
    is_large = len(names) > _MOST_NAMED and len(tasks) == 1 and bool(finals) and runs[0].place is None
    settings = differing_settings(runs)[:5] if is_large else []
    if is_large:
        best = sorted(
            grouped(finals, lambda run: run.method), key=lambda own: -np.mean([finals[run] for run in own])
        )
        styles = {seeds[0].method: style(place) for place, seeds in enumerate(best[:_BEST_FEW])}

    each_panel = panels(len(tasks) + len(settings))
    from matplotlib.ticker import EngFormatter

    counts = []
    for number, (axes, of_task) in enumerate(zip(each_panel, tasks, strict=False)):
        counts.append(_draw_panel(axes, of_task, styles, curves, f"{x} has `{metric}`"))
        columns = cast(Any, axes.get_gridspec()).ncols
        is_small = axes.figure.get_layout_engine() is None
        if not is_small or number + columns >= len(tasks):
            axes.set_xlabel(X_LABELS[x])
        if not is_small or number % columns == 0:
            axes.set_ylabel(metric.replace("_", " ") if is_small else _axis_label(metric))
        if is_small:
            axes.locator_params(nbins=3)
        if log_x:
            axes.set_xscale("log")
        if log_y:
            # On a plain log axis the values below 0 would vanish.
            axes.set_yscale("log" if axes.dataLim.y0 > 0 else "symlog")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if is_large:
            axes.set_title(f"{axes.get_title()}, the best {len(styles)} of {len(best)}")
    for axes, key in zip(each_panel[len(tasks) :], settings, strict=True):
        draw_against_setting(axes, finals, key)
        axes.set_ylabel(textwrap.fill(f"final {metric.replace('_', ' ')}", _LABEL_WIDTH))
    legend = {}
    for method in styles:
        if drawn := [own[method] for own in counts if method in own]:
            seeds = [run for run in runs if run.method == method]
            legend[_legend_label(names[method], seeds, drawn, metric)] = styles[method]
    return finished(each_panel[0].figure, legend)


def _draw_aggregate(runs: Sequence[Run], metric: str, x: str, smooth: int, log_x: bool) -> "Figure":
    lines = interquartile_curves(runs, logged_curves(runs, metric, x, smooth))
    for method in sorted({run.method for run in runs} - lines.keys()):
        log.warning("%s is not drawn: no %s has `%s` for all its runs.", method, x, metric)
    if not lines:
        raise ConfigError("there is no curve to draw yet")
    scale = scale_name(runs)
    figure = draw_interquartile_curves(lines, short_names(runs), method_styles(runs), scale, X_LABELS[x])
    if log_x:
        figure.axes[0].set_xscale("log")
    return figure


def plot(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    metric: str = DEFAULT_METRIC,
    x: str = "step",
    title: str | None = None,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    smooth: int = 1,
    log_x: bool = False,
    log_y: bool = False,
    profile: bool = False,
    at: At = None,
    all_metrics: bool = False,
    aggregate: bool = False,
    suite: str | None = None,
) -> "Figure":
    """A matplotlib figure with a panel for each task.

    Args:
        folders: Each is a folder of runs or of another trainer's logs, a benchmark's, or a file of scores.
        out: A .png, .svg or .pdf file.
        metric: Any key of metrics.jsonl.
        task: Takes all the runs as one task of this name.
        labels: The methods' names, in order.
        suite: Keeps only the tasks of `mujoco`, `dmc`, `minatar` or `atari`.
        log_x: Makes the horizontal axis logarithmic.
        log_y: Makes the vertical axis logarithmic.
        x: The horizontal axis: `step`, `seconds` or `updates`.
        title: Replaces the task's name over a single panel, and stands above several.
        smooth: Averages so many of each seed's latest values.
        profile: Draws performance profiles of the final scores, in place of curves.
        at: Which scores those are, as for `compare`.
        aggregate: Draws one panel, with the IQM of the scaled scores over all tasks.
        all_metrics: Draws a page of everything that one run folder has logged, with a line for each seed.

    Examples:
        >>> figure = fnrl.plot("runs/sac", out="curve.png", title="SAC on Pendulum")
    """
    if profile + aggregate + all_metrics > 1:
        raise ConfigError("`--profile`, `--aggregate` and `--all` are different figures, so choose one")
    if x not in X_LABELS:
        raise ConfigError(f"`x` should be step, seconds or updates, but is {x}")
    if smooth < 1:
        raise ConfigError(f"`smooth` should be at least 1, but is {smooth}")
    if out is not None and Path(out).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"{out} should end in .png, .svg or .pdf")
    if at is not None and not profile:
        raise ConfigError("`at` chooses the scores of a profile, so it needs `--profile`")
    if all_metrics:
        if len(folders) != 1:
            raise ConfigError("`--all` draws the metrics of one run folder")
        figure = draw_all_metrics(Path(folders[0]).expanduser(), x, smooth)
    else:
        runs = read_runs(folders, task, metric, suite)
        with_labels(runs, labels)
        note_tasks(runs)
        if profile:
            lines = profiles(final_scores(runs, metric, at))
            figure = draw_profiles(lines, short_names(runs), method_styles(runs), scale_name(runs))
        elif aggregate:
            figure = _draw_aggregate(runs, metric, x, smooth, log_x)
        else:
            curves = with_failures_carried_on(runs, logged_curves(runs, metric, x, smooth))
            figure = draw(runs, curves, metric, x, log_x, log_y)
    if title is not None:
        heading = figure.axes[0].set_title if len(figure.axes) == 1 else figure.suptitle
        heading(title, parse_math=False)
    if out is not None:
        with writing_output(Path(out).expanduser()) as path:
            save(figure, path)
    return figure
