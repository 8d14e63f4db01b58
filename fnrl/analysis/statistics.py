"""The estimates of Agarwal et al. (2021). A sample is one array of seeds' scores for each task."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np
from scipy import stats

Sample = Sequence[np.ndarray]
Statistic = Callable[..., np.ndarray]


class Estimate(TypedDict):
    value: float
    interval: list[float] | None


def mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.mean([scores.mean(axis) for scores in tasks], 0)


def interquartile_mean(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)


def _probability_of_beating(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A tie counts as half. One seed at a time, since all pairs of all resamples can take gigabytes."""
    seeds = ours.shape[-1]
    margin = sum(np.sign(ours[..., seed, None] - theirs).sum(-1) for seed in range(seeds))
    return (np.asarray(margin) / (seeds * theirs.shape[-1]) + 1) / 2


def probability_of_improvement(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    """That a run of the first half of `tasks` beats one of the second half, on the same task."""
    pairs = zip(tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :], strict=True)
    return np.mean([_probability_of_beating(ours, theirs) for ours, theirs in pairs], 0)


def interval(statistic: Statistic, sample: Sample, batch: int | None = None) -> np.ndarray | None:
    """The 95% bounds `[2, ...]` from resampling each task's seeds, its last axis. One seed gives none.

    `batch` is how many resamples are in memory at once.
    """
    if min(scores.shape[-1] for scores in sample) < 2:
        return None
    found = stats.bootstrap(
        sample,
        statistic,
        n_resamples=5000,
        batch=batch,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return np.array(found.confidence_interval)


def estimate(statistic: Statistic, sample: Sample) -> Estimate:
    bounds = interval(statistic, sample)
    return {"value": float(statistic(*sample)), "interval": None if bounds is None else bounds.tolist()}
