"""A callback that ends a run which has stopped improving."""

import math
from collections.abc import Callable
from typing import Any

from fnrl.errors import ConfigError


def early_stopping(
    patience: int | None = None, *, target: float | None = None, metric: str = "eval_return"
) -> Callable[[Any], bool]:
    """Stops once every seed has reached `target`, or has gone `patience` values of `metric` with no new best.

    Its counts are not in the checkpoint, so they start again when a run resumes.
    """
    if (patience is None and target is None) or (patience is not None and patience < 1):
        raise ConfigError("`early_stopping` needs a `patience` of at least 1, or a `target`")
    best: dict[int, float] = {}
    waited: dict[int, int] = {}
    done: dict[int, bool] = {}

    def callback(report: Any) -> bool:
        seed, value = report.metrics["seed"], report.metrics.get(metric)
        if value is None:
            return False
        waited[seed] = 0 if value > best.get(seed, -math.inf) else waited.get(seed, 0) + 1
        best[seed] = max(value, best.get(seed, -math.inf))
        done[seed] = (target is not None and value >= target) or waited[seed] >= (patience or math.inf)
        return seed == report.seeds[-1] and all(done.get(each) for each in report.seeds)

    return callback
