"""Learning curves."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.analysis.reading import Run, read_runs
from fnrl.errors import ConfigError, missing_extra
from fnrl.settings.base import suggestion

_MOST_POINTS = 200


def mean_curve(
    runs: Sequence[Run], metric: str, x: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int] | None:
    """Where every seed has data: positions, the mean, its 95% bootstrap band, and the number of seeds."""
    points = (
        [(row[x], row[metric]) for row in run.rows if row.get(metric) is not None and x in row]
        for run in runs
    )
    curves = [np.array(own, float).T for own in points if own]
    if not curves:
        return None
    grid = np.unique(np.concatenate([curve[0] for curve in curves]))
    grid = grid[
        (grid >= max(curve[0, 0] for curve in curves)) & (grid <= min(curve[0, -1] for curve in curves))
    ]
    grid = np.linspace(grid[0], grid[-1], _MOST_POINTS) if len(grid) > _MOST_POINTS else grid
    values = np.array([np.interp(grid, *curve) for curve in curves])
    shares = np.random.default_rng(0).multinomial(
        len(values), np.ones(len(values)) / len(values), 2000
    ) / len(values)
    return grid, values.mean(0), np.quantile(shares @ values, [0.025, 0.975], 0), len(values)


def plot(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    metric: str = "eval_return",
    x: str = "step",
    title: str | None = None,
) -> Any:
    """A matplotlib figure with a panel for each task, saved to `out` as PNG, SVG or PDF if given.

    `title` replaces the task's name over a single panel, and stands above several.
    """
    if x not in ("step", "seconds"):
        raise ConfigError(f"`x` should be step or seconds, but is {x}")
    if out is not None and Path(out).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"{out} should end in .png, .svg or .pdf")
    figure = draw(read_runs(folders), metric, x)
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


def draw(runs: Sequence[Run], metric: str, x: str) -> Any:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError:
        raise missing_extra("Plotting", "plot") from None
    if metric not in (logged := sorted({key for run in runs for row in run.rows for key in row})):
        raise ConfigError(
            f"no run has logged `{metric}` yet.{suggestion(metric, logged)} There is: {', '.join(logged)}"
        )
    tasks, methods = (list(dict.fromkeys(getattr(run, key) for run in runs)) for key in ("task", "method"))
    columns = min(len(tasks), 3)
    rows = -(-len(tasks) // columns)
    figure = Figure((4.8 * columns, 3.3 * rows), dpi=130, layout="constrained")
    for index, task in enumerate(tasks):
        axes, lines, labels = figure.add_subplot(rows, columns, index + 1), [], []
        for number, method in enumerate(methods):
            own = [run for run in runs if (run.task, run.method) == (task, method)]
            if curve := mean_curve([run for run in own if not run.failed] or own, metric, x):
                grid, middle, band, seeds = curve
                style: dict[str, Any] = {
                    "linestyle": ("-", "--", "-.")[number % 3],  # for print without colour
                    "marker": "o" if len(grid) == 1 else "",
                }
                lines += axes.plot(grid, middle, color=f"C{number}", **style)
                axes.fill_between(grid, *band, color=f"C{number}", alpha=0.2, linewidth=0)
                failed = sum(run.failed for run in own)
                labels.append(
                    f"{method} ({seeds} seed{'s' * (seeds > 1)}{f', {failed} failed' * bool(failed)})"
                )
        ylabel = f"{metric.replace('_', ' ')} (mean, 95% interval)"
        axes.set(xlabel="env steps" if x == "step" else "seconds", ylabel=ylabel, title=task)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        legend = axes.legend(lines, [" " + label for label in labels], frameon=False, fontsize="small")
        for text in (axes.title, axes.yaxis.label, *legend.get_texts()):
            text.set_parse_math(False)  # names are text, even with a $ in them
    return figure
