"""The estimates of Agarwal et al. (2021). A sample is one array of seeds' scores for each task."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

Sample = Sequence[np.ndarray]


def mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.mean([scores.mean(axis) for scores in tasks], 0)


def interquartile_mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)


def probability_of_improvement(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    """That a run of the first half of `tasks` beats one of the second half, on the same task."""
    pairs = zip(tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :], strict=True)
    return np.mean([(np.sign(a[..., :, None] - b[..., None, :]).mean((-2, -1)) + 1) / 2 for a, b in pairs], 0)


def estimate(statistic: Callable[..., np.ndarray], sample: Sample) -> dict[str, Any]:
    """The value, and its 95% interval from resampling the seeds of each task. One seed gives none."""
    interval = None
    if min(map(len, sample)) > 1:
        found = stats.bootstrap(
            sample, statistic, n_resamples=5000, method="percentile", rng=np.random.default_rng(0)
        )
        interval = [float(bound) for bound in found.confidence_interval]
    return {"value": float(statistic(*sample)), "interval": interval}
