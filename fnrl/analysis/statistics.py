"""The estimates of Agarwal et al. (2021), with 95% intervals that hold for as few as two seeds.

A sample is one array of scores for each task, with the seeds on its last axis. Every task counts the same.
The percentile bootstrap of that paper is not used: with three seeds on one task it misses 1 time in 4.
`python -m benchmarks.intervals` measures how often these miss.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import special

Sample = Sequence[np.ndarray]
_TAIL = 0.025


class Estimate(TypedDict):
    value: float
    interval: list[float] | None


def _fewest_seeds(sample: Sample) -> int:
    return min(scores.shape[-1] for scores in sample)


def margin(sample: Sample) -> np.ndarray:
    """Half the width of the mean's interval. On one task it is Student's. It needs two seeds.

    On several, Welch's degrees of freedom are too many when one noisy task has few seeds, and those of the
    smallest task are too few. Their geometric mean holds the coverage.
    """
    variances = np.array([scores.var(-1, ddof=1) / scores.shape[-1] for scores in sample])
    total = variances.sum(0)
    shares = variances / np.where(total > 0, total, 1)
    inverse = sum(share**2 / (scores.shape[-1] - 1) for share, scores in zip(shares, sample, strict=True))
    freedom = np.sqrt((_fewest_seeds(sample) - 1) / np.where(total > 0, inverse, 1))
    return special.stdtrit(freedom, 1 - _TAIL) * np.sqrt(total) / len(sample)


def mean(sample: Sample) -> Estimate:
    value = float(np.mean([scores.mean() for scores in sample]))
    if _fewest_seeds(sample) < 2:
        return {"value": value, "interval": None}
    half = float(margin(sample))
    return {"value": value, "interval": [value - half, value + half]}


def interquartile_mean(sample: Sample) -> Estimate:
    """The interval is Tukey and McLaughlin's, from the variance of scores clipped at the quartiles."""
    scores = np.concatenate(sample)
    order = np.argsort(scores)
    weights = np.concatenate([np.full(len(task), 1 / len(task) / len(sample)) for task in sample])
    ranks = np.append(0, weights[order].cumsum())

    def trimmed_mean(share: float) -> float:
        kept = np.diff(ranks.clip(share, 1 - share))
        return float(np.average(scores[order], weights=kept))

    value = trimmed_mean(len(scores) // 4 / len(scores))  # whole runs are trimmed, as in rliable
    if _fewest_seeds(sample) < 2:
        return {"value": value, "interval": None}
    # The quartiles are estimates too, so the scores are clipped one standard error beyond them.
    tail = max(0.25 - np.sqrt(0.25 * 0.75 * (weights**2).sum()), 0)
    low, high = np.interp([tail, 1 - tail], (ranks[1:] + ranks[:-1]) / 2, scores[order])
    half = 2 * float(margin([task.clip(low, high) for task in sample]))
    centre = trimmed_mean(0.25)
    return {"value": value, "interval": [min(centre - half, value), max(centre + half, value)]}


def probability_of_improvement(ours: Sample, theirs: Sample) -> Estimate:
    """That a run of ours beats a run of theirs on the same task, where a tie counts as half.

    It varies no more than the share of wins in as many independent matches as the smaller side has seeds
    (Birnbaum and Klose, 1957). So the interval is Clopper and Pearson's for that many matches.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = float(np.mean([(a[:, None] > b).mean() + (a[:, None] == b).mean() / 2 for a, b in pairs]))
    if _fewest_seeds([*ours, *theirs]) < 2:
        return {"value": value, "interval": None}
    matches = len(pairs) ** 2 / sum(1 / _fewest_seeds(pair) for pair in pairs)
    wins, losses = value * matches, (1 - value) * matches
    low = special.betaincinv(wins, losses + 1, _TAIL) if value > 0 else 0
    high = special.betaincinv(wins + 1, losses, 1 - _TAIL) if value < 1 else 1
    return {"value": value, "interval": [float(low), float(high)]}
