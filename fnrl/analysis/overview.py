"""One page of all that a run has logged, for when it goes wrong."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fnrl.errors import ConfigError, missing_extra
from fnrl.storage.folder import read_summary
from fnrl.storage.metrics_log import read_rows
from fnrl.storage.tensorboard_log import tag_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 4
_MOST_PANELS = 120
_WIDE_RANGE = 1e3  # positive values that span more get a logarithmic axis


def draw_all_metrics(folder: Path, x: str, smooth: int) -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("Plotting", "plot") from None
    summary = read_summary(folder)
    x = "updates" if x == "step" and not summary["steps"] else x  # offline training makes no step
    curves: dict[str, dict[int, list[tuple[float, float]]]] = {}
    for row in filter(None, read_rows(folder / "metrics.jsonl")):
        for name, value in row.items():
            if name not in ("step", "seed", "updates", "seconds") and isinstance(value, int | float):
                curves.setdefault(name, {}).setdefault(row["seed"], []).append((row[x], value))
    if not 0 < len(curves) <= _MOST_PANELS:
        raise ConfigError(f"a page holds 1 to {_MOST_PANELS} metrics, but {folder} has logged {len(curves)}")

    rows = -(-len(curves) // _COLUMNS)
    figure = Figure((3.2 * _COLUMNS, 2.1 * rows + 0.4), dpi=110, layout="constrained")
    seeds = sorted({seed for by_seed in curves.values() for seed in by_seed})
    lines = {}
    for number, name in enumerate(
        sorted(curves, key=lambda name: (not name.startswith("eval_"), tag_of(name))), 1
    ):
        axes = figure.add_subplot(rows, _COLUMNS, number)
        for seed, points in curves[name].items():
            places, values = np.array(points).T
            window = np.ones(smooth)
            means = (np.convolve(values, window) / np.convolve(np.ones_like(values), window))[: len(values)]
            marker = "o" if len(values) == 1 else ""
            (lines[seed],) = axes.plot(
                places, means, color=f"C{seeds.index(seed)}", linewidth=1, marker=marker
            )
        low, high = axes.dataLim.intervaly
        axes.set_yscale("log" if 0 < _WIDE_RANGE * low < high else "linear")
        axes.set_title(name, fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", nbins=4)
        axes.set_xlabel(x if number > len(curves) - _COLUMNS else "")
    labels = [f"seed {seed}" for seed in seeds]
    figure.legend([lines[seed] for seed in seeds], labels, loc="outside lower center", ncols=8, frameon=False)
    return figure
