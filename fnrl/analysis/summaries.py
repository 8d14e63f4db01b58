"""A panel of a sweep's final scores against one of its settings."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fnrl.analysis.run import Run, grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _numbers_in(value: object) -> list[float]:
    """So that `[32]` sorts before `[128]`."""
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, int | float)]


def draw_against_setting(axes: "Axes", finals: Mapping[Run, float], key: str) -> None:
    """A dot for each point's mean over its seeds, and a line through the mean of those at each value."""
    points = grouped(finals, lambda run: run.method)
    by_value = grouped(points, lambda seeds: seeds[0].settings[key])
    by_value.sort(key=lambda each: _numbers_in(each[0][0].settings[key]))
    scores = [[np.mean([finals[run] for run in seeds]) for seeds in each] for each in by_value]
    for place, own in enumerate(scores):
        axes.plot([place] * len(own), own, "o", color="0.55", markersize=4)
    axes.plot([np.mean(own) for own in scores], color="black")
    ticks = [str(each[0][0].settings[key]) for each in by_value]
    crowded = sum(map(len, ticks)) > 40
    axes.set_xticks(
        range(len(ticks)), ticks, parse_math=False, rotation=30 * crowded, ha="right" if crowded else "center"
    )
    axes.set_xlabel(key, parse_math=False)
