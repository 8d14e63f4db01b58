"""Figures of scores over several tasks: estimates with their intervals, profiles, and the IQM's curve."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fnrl.analysis.aggregates import Line
from fnrl.analysis.canvas import Style, finished, new_figure, panels
from fnrl.analysis.statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAME_WIDTH = 40  # characters
_MOST_BANDS = 10  # more hide each other, and so are drawn paler


def draw_lines(
    lines: Mapping[str, Line], names: Mapping[str, str], styles: Mapping[str, Style], as_steps: bool = False
) -> Any:
    """The view goes a little beyond the lines, because the band of two seeds can dwarf every one."""
    (axes,) = panels(1)
    for method, (x, band) in lines.items():
        form: Style = {"drawstyle": "steps-post"} if as_steps else {"marker": "o" if len(x) == 1 else ""}
        axes.plot(x, band.value, **form, **styles[method])
    low, high = axes.dataLim.intervaly
    for method, (x, band) in lines.items():
        if band.interval is not None:
            alpha = 0.18 if len(lines) <= _MOST_BANDS else 0.06
            form = {"color": styles[method]["color"], "alpha": alpha, "step": "post" if as_steps else None}
            axes.fill_between(x, band.interval[0], band.interval[1], linewidth=0, **form)
    room = 0.3 * (high - low) or 0.5
    bottom, top = axes.get_ylim()
    axes.set_ylim(max(bottom, low - room), min(top, high + room))
    finished(axes.figure, {names[method]: styles[method] for method in lines})
    return axes


def draw_profiles(
    lines: Mapping[str, Line], names: Mapping[str, str], styles: Mapping[str, Style], scale: str
) -> "Figure":
    axes = draw_lines(lines, names, styles, as_steps=True)
    axes.set(xlabel=f"final {scale}", ylabel="share of runs above it (95% band)", ylim=(-0.03, 1.03))
    axes.set_title("Performance profiles")
    return axes.figure


def draw_interquartile_curves(
    lines: Mapping[str, Line], names: Mapping[str, str], styles: Mapping[str, Style], scale: str, x_label: str
) -> "Figure":
    from matplotlib.ticker import EngFormatter

    axes = draw_lines(lines, names, styles)
    axes.set(xlabel=x_label, ylabel=textwrap.fill(f"IQM of the {scale}", 36) + "\n(95% band)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return axes.figure


def draw_estimates(
    columns: Mapping[str, Sequence[Estimate | None]],
    labels: Sequence[str],
    styles: Sequence[Style],
    x_label: str,
) -> "Figure":
    """A panel for each column, with a row for each label: a mark at the estimate, on its interval."""
    labels = [textwrap.fill(label, _NAME_WIDTH) for label in labels]
    row_height = 0.1 + 0.17 * max(label.count("\n") + 1 for label in labels)
    for_names = 0.3 + 0.08 * min(max(map(len, labels)), _NAME_WIDTH)
    figure = new_figure(for_names + max(2.2 * len(columns), 3.6), 1.0 + row_height * len(labels))
    each_panel = np.ravel(figure.subplots(1, len(columns), sharey=True))
    for axes, (title, estimates) in zip(each_panel, columns.items(), strict=True):
        for row, (estimate, style) in enumerate(zip(estimates, styles, strict=True)):
            if estimate and estimate["interval"]:
                low, high = estimate["interval"]
                axes.barh(row, high - low, 0.6, low, color=style["color"], alpha=0.75)
            if estimate:
                axes.plot([estimate["value"]] * 2, [row - 0.3, row + 0.3], color="black", linewidth=1.2)
        axes.use_sticky_edges = False
        axes.set_title(title, fontsize="medium")
        axes.locator_params("x", nbins=4)
    each_panel[0].set_yticks(range(len(labels)), labels, parse_math=False)
    each_panel[0].set_ylim(len(labels) - 0.4, -0.6)
    figure.supxlabel(x_label, fontsize="medium")
    return finished(figure)
