"""A callback that ends a run which has stopped improving."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fnrl.errors import ConfigError
from fnrl.runs.callbacks import Report

log = logging.getLogger("fnrl")


@dataclass
class _History:
    """Of one seed."""

    place: tuple[int, int] = (-1, 0)  # the step and the updates, since offline ones move no step
    best: float = -math.inf
    waited: int = 0  # values since the best


def early_stopping(
    patience: int | None = None, *, target: float | None = None, metric: str = "eval_return"
) -> Callable[[Report], bool]:
    """A callback for `train` that stops once every seed is good enough, or has stopped improving.

    Its counts are not in the checkpoint, and start again when a run resumes.

    Args:
        patience: How many values of the metric a seed may go without a new best.
        target: The value at which a seed is good enough.
        metric: Any key of metrics.jsonl. Higher is better.

    Examples:
        >>> stop = fnrl.early_stopping(target=-2_000)
        >>> fnrl.train("sac-pendulum", {"eval.every": 500}, "runs/early", callbacks=[stop]).summary["steps"]
        500
    """
    if (patience is None and target is None) or (patience is not None and patience < 1):
        raise ConfigError("`early_stopping` needs a `patience` of at least 1, or a `target`")
    folders: dict[Path, dict[int, _History]] = {}
    named = False

    def is_done(history: _History) -> bool:
        reached = target is not None and history.best >= target
        return reached or (patience is not None and history.waited >= patience)

    def callback(report: Report) -> bool:
        nonlocal named
        row = report.metrics
        seed, seeds = row["seed"], folders.setdefault(report.folder, {})
        place = (row["step"], row.get("updates", 0))
        if place <= seeds.get(seed, _History()).place:  # another run has begun
            seeds.clear()
        history = seeds.setdefault(seed, _History())
        history.place = place
        value = row.get(metric)
        if value is None:
            if not named and row["updates"] and {"eval_return", "episodes"} <= row.keys():
                named = True
                log.warning("Early stopping waits for `%s`, but rows have: %s.", metric, ", ".join(row))
            return False
        named = True
        history.waited = 0 if value > history.best else history.waited + 1
        history.best = max(history.best, value)
        return seed == report.seeds[-1] and all(
            each in seeds and is_done(seeds[each]) for each in report.seeds
        )

    return callback
