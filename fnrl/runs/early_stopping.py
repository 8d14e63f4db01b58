"""A callback that ends a run which has stopped improving."""

import logging
import math
from collections.abc import Callable
from typing import Any

from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")


def early_stopping(
    patience: int | None = None, *, target: float | None = None, metric: str = "eval_return"
) -> Callable[[Any], bool]:
    """Stops once every seed has reached `target`, or has gone `patience` values of `metric` with no new best.

    Higher is better. Its counts are not in the checkpoint, and start again with each new run.
    """
    if (patience is None and target is None) or (patience is not None and patience < 1):
        raise ConfigError("`early_stopping` needs a `patience` of at least 1, or a `target`")
    best: dict[int, float] = {}
    waited: dict[int, int] = {}
    done: dict[int, bool] = {}
    steps: dict[int, int] = {}
    named = False

    def callback(report: Any) -> bool:
        nonlocal named
        row = report.metrics
        seed, value = row["seed"], row.get(metric)
        if row["step"] <= steps.get(seed, -1):  # another run has begun
            for counts in (best, waited, done, steps):
                counts.clear()
        steps[seed] = row["step"]
        if value is None:
            if not named and row["updates"] and {"eval_return", "episodes"} <= row.keys():
                named = True
                log.warning("Early stopping waits for `%s`, but rows have: %s.", metric, ", ".join(row))
            return False
        named = True
        waited[seed] = 0 if value > best.get(seed, -math.inf) else waited.get(seed, 0) + 1
        best[seed] = max(value, best.get(seed, -math.inf))
        done[seed] = (target is not None and value >= target) or waited[seed] >= (patience or math.inf)
        return seed == report.seeds[-1] and all(done.get(each) for each in report.seeds)

    return callback
