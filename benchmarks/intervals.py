"""How often the 95% intervals of `fnrl compare` and `fnrl plot` miss the truth, in a seeded simulation.

python -m benchmarks.intervals [--over-tasks]
"""

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from fnrl.analysis import statistics

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

SHAPES: dict[str, Draw] = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    # Three seeds in ten never learn.
    "two-peaked": lambda rng, size: 2 * (rng.random(size) > 0.3) - 1.4 + 0.2 * rng.normal(size=size),
}
# Each task's centre and spread.
SUITES = {
    "one task": [(0, 1)],
    "alike": [(0, 1)] * 5,
    "overlapping": [(0, 1), (1, 2), (3, 0.5), (-1, 1), (2, 3)],
    "two far apart": [(0, 1), (100, 5)],
    "three far apart": [(0, 1), (10, 1), (1000, 1)],
    "one noisy": [(0, 10), *[(1, 1)] * 9],
}
# A rival's scores are shifted by so many of a task's spreads, and have so many times its spread.
RIVALS = ((0, 1), (-1, 1), (-3, 1), (0.5, 0.05))
SEEDS = (2, 3, 5, 10)


class Misses(NamedTuple):
    """Shares of the trials. `width` is the mean's interval over Student's with Welch's degrees of freedom."""

    mean: float
    iqm: float
    improvement: float
    width: float


def _missed(estimates: Sequence[statistics.Estimate], truth: float) -> float:
    intervals = [estimate["interval"] for estimate in estimates]
    return float(np.mean([bool(bounds and not bounds[0] <= truth <= bounds[1]) for bounds in intervals]))


def simulate(shape: str, suite: str, seeds: int, trials: int) -> Misses:
    rng = np.random.default_rng(0)
    centres, spreads = np.array(SUITES[suite], float).T[..., None]
    draw = SHAPES[shape]
    population = draw(rng, (1_000_000,))
    samples = centres + spreads * draw(rng, (trials, len(centres), seeds))
    means = [statistics.mean(list(sample)) for sample in samples]
    iqms = [statistics.interquartile_mean(list(sample)) for sample in samples]
    improvement = 0.0
    for shift, spread in RIVALS:
        rivals = centres + spreads * (shift + spread * draw(rng, samples.shape))
        found = [
            statistics.probability_of_improvement(list(a), list(b))
            for a, b in zip(samples, rivals, strict=True)
        ]
        truth = np.mean(population > shift + spread * draw(rng, population.shape))
        improvement = max(improvement, _missed(found, float(truth)))
    variances = samples.var(-1, ddof=1) / seeds
    freedom = (seeds - 1) * variances.sum(-1) ** 2 / (variances**2).sum(-1)
    students = 2 * stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum(-1)) / len(centres)
    return Misses(
        _missed(means, centres.mean()),
        _missed(iqms, stats.trim_mean(centres + spreads * population, 0.25, None)),
        improvement,
        float(np.mean([np.ptp(estimate["interval"] or 0) for estimate in means] / students)),
    )


def simulate_over_tasks(shape: str, suite: str, seeds: int, trials: int) -> list[float]:
    """The shares of misses for the median, the optimality gap, and a profile at the score 1."""
    rng = np.random.default_rng(0)
    centres, spreads = np.array(SUITES[suite], float).T[..., None]
    population = centres + spreads * SHAPES[shape](rng, (200_000,))
    samples = [list(own) for own in centres + spreads * SHAPES[shape](rng, (trials, len(centres), seeds))]
    bands = [statistics.share_above(sample, np.ones(1)) for sample in samples]
    shares = [statistics.Band(band.value[0], np.ravel(band.interval)).estimate() for band in bands]  # type: ignore[arg-type]
    return [
        _missed([*map(statistics.median, samples)], float(np.median(centres))),
        _missed([*map(statistics.optimality_gap, samples)], np.maximum(1 - population, 0).mean()),
        _missed(shares, (population > 1).mean()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--over-tasks", action="store_true", help="the median, the gap and a profile instead")
    arguments = parser.parse_args()
    trials, measure = arguments.trials, simulate_over_tasks if arguments.over_tasks else simulate
    names = "median / the gap / a profile" if arguments.over_tasks else "mean / the IQM / the probability"
    print(f"Misses in 100 for the {names}, in the worst suite.\n")
    print(f"| Scores | Tasks | {' | '.join(f'{seeds} seeds' for seeds in SEEDS)} |")
    print("| --- " * (2 + len(SEEDS)) + "|")
    one, *several = SUITES
    for shape in SHAPES:
        for name, suites in (("one", [one]), ("several", several)):
            worst = [np.max([measure(shape, suite, seeds, trials) for suite in suites], 0) for seeds in SEEDS]
            cells = [" / ".join(f"{100 * share:.1f}" for share in misses[:3]) for misses in worst]
            print(f"| {shape} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
