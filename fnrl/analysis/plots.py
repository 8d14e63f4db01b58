"""Learning curves."""

import logging
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fnrl.analysis.comparison import note_tasks, scaled_scores
from fnrl.analysis.curves import MeanCurve, latest_scores, mean_curve, seed_curves
from fnrl.analysis.labels import differing_settings, short_names, with_labels
from fnrl.analysis.overview import draw_all_metrics
from fnrl.analysis.reading import read_runs
from fnrl.analysis.run import DEFAULT_METRIC, Curve, Run, grouped, returns_note
from fnrl.analysis.scores import At, final_scores, shared_tasks
from fnrl.analysis.summaries import draw_against_setting, profiles
from fnrl.errors import ConfigError, missing_extra
from fnrl.storage.outputs import writing_output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

log = logging.getLogger("fnrl")

_LABEL_WIDTH = 36  # the characters that fit along a panel's side
_LINE_STYLES = ("-", "--", "-.")  # for print without colour
_MOST_NAMED = 8  # methods. Of more, only the best few are
_BEST_FEW = 5
_PANEL = (4.8, 3.3)  # inches
_LEGEND_ROW = 0.19
_LEGEND_WIDTH = 60  # characters
_X_LABELS = {"step": "env steps", "seconds": "seconds", "updates": "updates"}


def _legend_label(name: str, seeds: Sequence[Run], drawn: int, metric: str) -> str:
    facts = ["1 seed" if drawn == 1 else f"{drawn} seeds"]
    if failed := sum(run.failed for run in seeds):
        facts.append(f"{failed} failed")
    if returns_note(seeds, metric):
        facts.append("not the env's returns")
    return f" {name} ({', '.join(facts)})"  # matplotlib hides a label that starts with _


def _axis_label(metric: str) -> str:
    lines = textwrap.wrap(metric.replace("_", " "), _LABEL_WIDTH)
    suffix = "(mean, 95% interval)"
    one_line = " ".join([*lines, suffix])
    return one_line if len(one_line) <= _LABEL_WIDTH else "\n".join([*lines, suffix])


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number}", "linestyle": _LINE_STYLES[number % len(_LINE_STYLES)]}


def _finish(axes: "Axes") -> int:
    """Puts any legend below the panel, where it covers no curve. Returns how many lines it takes."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    texts = [axes.title, axes.yaxis.label]
    named = [line for line in axes.lines if not str(line.get_label()).startswith("_")]
    labels = [textwrap.fill(str(line.get_label()), _LEGEND_WIDTH) for line in named]
    columns = 2 if len(labels) > 2 and max(map(len, labels)) < _LEGEND_WIDTH / 2 - 3 else 1
    if named:
        below = axes.transAxes + _offset_below(axes)
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        texts += axes.legend(
            named, labels, ncols=columns, frameon=False, fontsize="small", **place
        ).get_texts()
    for text in texts:
        text.set_parse_math(False)  # names are text, even with a $ in them
    return -(-sum(label.count("\n") + 1 for label in labels) // columns)


def _offset_below(axes: "Axes") -> Any:
    """Past the ticks and the axis's label, whatever the panel's height."""
    from matplotlib.transforms import ScaledTranslation

    return ScaledTranslation(0, -0.45, axes.figure.dpi_scale_trans)


def _draw_band(axes: "Axes", curve: MeanCurve, color: str) -> None:
    """The view goes no further than the seeds do, because the band of two seeds can dwarf every curve."""
    if curve.band is None:
        return
    view = axes.dataLim.frozen()
    axes.fill_between(curve.x, *curve.band, color=color, alpha=0.2, linewidth=0)
    axes.dataLim.set(view)
    for side in curve.band.clip(*curve.extent):
        axes.update_datalim(np.column_stack([curve.x, side]))


def _draw_panel(
    axes: "Axes",
    runs: Sequence[Run],
    names: Mapping[str, str],
    curves: Mapping[Run, Curve],
    metric: str,
    x: str,
) -> None:
    """One task. A method has the same colour in every panel, by its place in `names`. Any other is grey."""
    task = runs[0].task
    order = {method: number for number, method in enumerate(names)}
    for seeds in sorted(grouped(runs, lambda run: run.method), key=lambda own: order.get(own[0].method, -1)):
        method = seeds[0].method
        drawn = [run for run in seeds if run in curves]
        curve = mean_curve([curves[run] for run in drawn]) if drawn else None
        if curve is None:
            log.warning("%s is not drawn for %s: no %s has `%s` for all its seeds.", method, task, x, metric)
            continue
        marker = "o" if len(curve.x) == 1 else ""
        if method not in names:
            axes.plot(curve.x, curve.mean, color="0.8", linewidth=0.7, marker=marker)
            continue
        label = _legend_label(names[method], seeds, len(drawn), metric)
        axes.plot(curve.x, curve.mean, marker=marker, label=label, **_style(order[method]))
        _draw_band(axes, curve, f"C{order[method]}")
    axes.set(xlabel=_X_LABELS[x], ylabel=_axis_label(metric), title=task)


def _panels(count: int) -> list["Axes"]:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("Plotting", "plot") from None
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure((_PANEL[0] * columns, _PANEL[1] * rows), dpi=130, layout="constrained")
    return [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]


def _finished(panels: Sequence["Axes"]) -> "Figure":
    legend_rows = [_finish(axes) for axes in panels]
    figure: Any = panels[0].figure
    extra = sum(max(legend_rows[start : start + 3]) for start in range(0, len(panels), 3))
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW * extra)
    return figure


def draw(
    runs: Sequence[Run], metric: str, x: str, smooth: int = 1, log_x: bool = False, log_y: bool = False
) -> "Figure":
    """Of a large sweep on one task, it names the best few, and adds the final score against each setting."""
    curves = seed_curves(runs, metric, x, smooth)
    tasks = grouped(runs, lambda run: run.task)
    names = short_names(runs)
    finals = latest_scores(curves) if curves else {}
    is_large = len(names) > _MOST_NAMED and len(tasks) == 1 and bool(finals)
    settings = differing_settings(runs)[:5] if is_large else []
    if is_large:
        best = sorted(
            grouped(finals, lambda run: run.method), key=lambda own: -np.mean([finals[run] for run in own])
        )
        names = {seeds[0].method: names[seeds[0].method] for seeds in best[:_BEST_FEW]}

    panels = _panels(len(tasks) + len(settings))
    from matplotlib.ticker import EngFormatter

    for axes, of_task in zip(panels, tasks, strict=False):
        _draw_panel(axes, of_task, names, curves, metric, x)
        if log_x:
            axes.set_xscale("log")
        if log_y:
            # On a plain log axis the values below 0 would vanish.
            axes.set_yscale("log" if axes.dataLim.y0 > 0 else "symlog")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if is_large:
            axes.set_title(f"{axes.get_title()}, the best {len(names)} of {len(best)}")
    for axes, key in zip(panels[len(tasks) :], settings, strict=True):
        draw_against_setting(axes, finals, key)
        axes.set_ylabel(textwrap.fill(f"final {metric.replace('_', ' ')}", _LABEL_WIDTH))
    return _finished(panels)


def draw_profiles(runs: Sequence[Run], metric: str, at: At) -> "Figure":
    names = short_names(runs)
    scores = final_scores(runs, metric, at)
    shared = shared_tasks(scores)
    if len(set(map(tuple, shared.values()))) > 1:
        raise ConfigError("a profile compares methods on the tasks that all of them ran, and there is none")
    scores = scaled_scores({run: score for run, score in scores.items() if run.task in shared[run.method]})
    thresholds, shares = profiles({run: score.final for run, score in scores.items()}, list(names))
    (axes,) = _panels(1)
    for number, (method, share) in enumerate(shares.items()):
        axes.step(thresholds, share, label=f" {names[method]}", **_style(number))
    axes.set(xlabel="final score, scaled to 0 to 1 on each task", ylabel="share of runs that reach it")
    axes.set_title("Performance profiles")
    return _finished([axes])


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
) -> "Figure":
    """A matplotlib figure with a panel for each task, saved to `out` as PNG, SVG or PDF if given.

    `title` replaces the task's name over a single panel, and stands above several. `task` takes all the
    runs as one task of that name, and `labels` names the methods in order. `smooth` averages that many of
    each seed's latest values. `profile` draws performance profiles of the final scores, in place of curves,
    and `at` says which scores those are, as for `compare`. `all_metrics` draws a page of everything that one
    run folder has logged, with a line for each seed.
    """
    if x not in _X_LABELS:
        raise ConfigError(f"`x` should be step, seconds or updates, but is {x}")
    if smooth < 1:
        raise ConfigError(f"`smooth` should be at least 1, but is {smooth}")
    if out is not None and Path(out).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"{out} should end in .png, .svg or .pdf")
    if at is not None and not profile:
        raise ConfigError("`at` chooses the scores of a profile, so it needs `--profile`")
    if all_metrics:
        if len(folders) != 1 or profile:
            raise ConfigError("`--all` draws the metrics of one run folder, and no profile")
        figure = draw_all_metrics(Path(folders[0]).expanduser(), x, smooth)
    else:
        runs = read_runs(folders, task, metric)
        with_labels(runs, labels)
        note_tasks(runs)
        figure = draw_profiles(runs, metric, at) if profile else draw(runs, metric, x, smooth, log_x, log_y)
    if title is not None:
        heading = figure.axes[0].set_title if len(figure.axes) == 1 else figure.suptitle
        heading(title, parse_math=False)
    if out is not None:
        import matplotlib

        # Journals refuse the default fonts, Type 3.
        with writing_output(Path(out).expanduser()) as path, matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(path, dpi=300)
    return figure
