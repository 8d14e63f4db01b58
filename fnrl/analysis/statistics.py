"""The estimates of Agarwal et al. (2021), with 95% intervals that hold for as few as two seeds.

A sample is one array of scores for each task, with the seeds on its last axis. Every task counts the same.
The percentile bootstrap of that paper is not used: with three seeds on one task it misses 1 time in 4.
`python -m benchmarks.intervals` measures how often these miss.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import special

Sample = Sequence[np.ndarray]
_TAIL = 0.025


class Estimate(TypedDict):
    value: float
    interval: list[float] | None


class Band(NamedTuple):
    """Many estimates at once, such as one for each point of a curve."""

    value: np.ndarray
    interval: np.ndarray | None  # [2, ...]

    def estimate(self) -> Estimate:
        return {
            "value": float(self.value),
            "interval": None if self.interval is None else self.interval.tolist(),
        }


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


def interquartile_band(sample: Sample) -> Band:
    """The interval is Tukey and McLaughlin's, from the variance of scores clipped at the quartiles."""
    scores = np.concatenate(sample, -1)
    order = np.argsort(scores, -1)
    scores = np.take_along_axis(scores, order, -1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(sample)) for task in sample])
    above = weights[order].cumsum(-1)
    below = above - weights[order]

    def trimmed_mean(share: float) -> np.ndarray:
        return np.average(scores, -1, above.clip(share, 1 - share) - below.clip(share, 1 - share))

    value = trimmed_mean(len(weights) // 4 / len(weights))  # whole runs are trimmed, as in rliable
    if _fewest_seeds(sample) < 2:
        return Band(value, None)
    # The quartiles are estimates too, so the scores are clipped one standard error beyond them.
    tail = max(0.25 - np.sqrt(0.25 * 0.75 * (weights**2).sum()), 0)
    quantiles = np.vectorize(np.interp, signature="(k),(n),(n)->(k)")
    low, high = np.split(quantiles([tail, 1 - tail], (below + above) / 2, scores), 2, -1)
    half = 2 * margin([task.clip(low, high) for task in sample])
    centre = trimmed_mean(0.25)
    return Band(value, np.stack([np.minimum(centre - half, value), np.maximum(centre + half, value)]))


def interquartile_mean(sample: Sample) -> Estimate:
    return interquartile_band(sample).estimate()


def median(sample: Sample) -> Estimate:
    """Of the tasks' means. It rises with each, so its ends are the medians of their intervals' ends."""
    means = [mean([scores]) for scores in sample]
    value = float(np.median([each["value"] for each in means]))
    if _fewest_seeds(sample) < 2:
        return {"value": value, "interval": None}
    return {"value": value, "interval": np.median([each["interval"] or [] for each in means], 0).tolist()}


def optimality_gap(sample: Sample) -> Estimate:
    """How far scaled scores fall short of 1, on average. What lies above 1 makes up for nothing.

    A few seeds that all lie just above 1 show no spread in that. So the interval also spans the gaps of
    the scores when they are moved by their mean's margin.
    """

    def gap(shifts: Sequence[float]) -> Estimate:
        return mean([np.maximum(1 - scores - shift, 0) for scores, shift in zip(sample, shifts, strict=True)])

    found = gap([0] * len(sample))
    if found["interval"] is None:
        return found
    # Independent tasks do not all err one way, so each moves by its share of their joint margin.
    margins = np.array([margin([scores]) for scores in sample])
    shifts = margins**2 / (np.linalg.norm(margins) or 1)
    low, high = found["interval"]
    interval = [max(min(low, gap(list(shifts))["value"]), 0), max(high, gap(list(-shifts))["value"])]
    return {"value": found["value"], "interval": interval}


def _share_interval(share: np.ndarray | float, trials: float) -> np.ndarray:
    """Clopper and Pearson's."""
    wins, losses = share * trials, (1 - share) * trials
    low = np.where(wins > 0, special.betaincinv(wins, losses + 1, _TAIL), 0)
    return np.stack([low, np.where(losses > 0, special.betaincinv(wins + 1, losses, 1 - _TAIL), 1)])


def share_above(sample: Sample, thresholds: np.ndarray) -> Band:
    """A performance profile. A share of runs on several tasks varies no more than one of as many on one."""
    share = np.mean([(scores > thresholds[:, None]).mean(-1) for scores in sample], 0)
    trials = len(sample) ** 2 / sum(1 / len(scores) for scores in sample)
    return Band(share, _share_interval(share, trials) if _fewest_seeds(sample) > 1 else None)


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
    return {"value": value, "interval": _share_interval(value, matches).tolist()}
