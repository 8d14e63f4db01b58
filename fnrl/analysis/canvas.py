"""What all figures share: a method's colour, the panels, the legend, and saving."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fnrl.analysis.run import Run, grouped
from fnrl.errors import require_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Style = dict[str, Any]
_LINE_STYLES = ("-", "--", "-.")  # for print without colour
_PANEL, _SMALL_PANEL = (4.8, 3.3), (2.6, 1.9)  # inches
_MOST_FITTED = 12  # panels. Matplotlib takes too long to fit the margins of more
_LEGEND_ROW, _LEGEND_CHARACTER, _LEGEND_KEY = 0.19, 0.068, 0.65  # inches
_LEGEND_WIDTH = 60  # characters


def style(place: int) -> Style:
    """The first 30 places each have a colour of their own."""
    from matplotlib import colormaps

    picks = {"tab10": range(10), "tab20b": range(0, 20, 2), "tab20": range(1, 20, 2)}
    palette = [colormaps[name](index) for name, indices in picks.items() for index in indices]
    return {"color": palette[place % len(palette)], "linestyle": _LINE_STYLES[place % len(_LINE_STYLES)]}


def method_styles(runs: Sequence[Run]) -> dict[str, Style]:
    """A benchmark's method has its place in that file, whichever others are drawn beside it."""
    require_extra("Plotting", "plot", "matplotlib")
    firsts = [own[0] for own in grouped(runs, lambda run: run.method)]
    places: dict[str, int] = {}
    for run in sorted(firsts, key=lambda run: run.place is None):
        is_free = run.place is not None and run.place not in places.values()
        places[run.method] = int(run.place or 0) if is_free else max(places.values(), default=-1) + 1
    return {run.method: style(places[run.method]) for run in firsts}


def new_figure(width: float, height: float, is_fitted: bool = True) -> "Figure":
    require_extra("Plotting", "plot", "matplotlib")
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=130, layout="constrained" if is_fitted else None)


def panels(count: int) -> list["Axes"]:
    is_fitted = count <= _MOST_FITTED
    width, height = _PANEL if is_fitted else _SMALL_PANEL
    columns = min(count, 3) if is_fitted else 6
    rows = math.ceil(count / columns)
    figure = new_figure(width * columns, height * rows, is_fitted)
    if not is_fitted:
        figure.subplots_adjust(0.05, 0.5 / height / rows, 0.99, 1 - 0.35 / height / rows, 0.3, 0.5)
    return [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]


def finished(figure: Any, legend: Mapping[str, Style] | None = None) -> "Figure":
    """With one legend below all panels, where it covers no curve. `legend` has each line's label."""
    from matplotlib.lines import Line2D
    from matplotlib.transforms import ScaledTranslation

    texts = []
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        texts += [axes.title, axes.yaxis.label, axes.xaxis.label]
    if legend:
        # Matplotlib hides a label that starts with _.
        labels = [textwrap.fill(f" {label}", _LEGEND_WIDTH) for label in legend]
        lines = [Line2D([], [], **own) for own in legend.values()]
        longest = max(len(line) for label in labels for line in label.splitlines())
        fitting = int(figure.get_figwidth() * 0.9 / (_LEGEND_KEY + _LEGEND_CHARACTER * longest))
        columns = max(min(fitting, len(labels)), 1)
        options = {"ncols": columns, "frameon": False, "fontsize": "small"}
        height = figure.get_figheight()
        extra = _LEGEND_ROW * math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
        figure.set_figheight(height + extra)
        if len(figure.axes) == 1:
            below = figure.axes[0].transAxes + ScaledTranslation(0, -0.45, figure.dpi_scale_trans)
            options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
            texts += figure.axes[0].legend(lines, labels, **options).get_texts()
        else:
            is_fitted = figure.get_layout_engine() is not None
            place = "outside lower center" if is_fitted else "lower center"
            texts += figure.legend(lines, labels, loc=place, **options).get_texts()
            if not is_fitted:
                figure.subplots_adjust(bottom=(extra + 0.7) / (height + extra))
    for text in texts:
        text.set_parse_math(False)  # names are text, even with a $ in them
    return figure


def save(figure: "Figure", path: Path) -> None:
    import matplotlib

    with matplotlib.rc_context({"pdf.fonttype": 42}):  # journals refuse the default fonts, Type 3
        figure.savefig(path, dpi=min(300, 3600 // max(figure.get_size_inches())))
