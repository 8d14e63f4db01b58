"""Checks the point estimates of `fnrl compare` against rliable's, or races the two.

    python -m benchmarks.against_rliable FILE... [--at STEP] [--suite NAME]
    python -m benchmarks.against_rliable --speed

A FILE is whatever `fnrl compare` reads. rliable is installed into an environment of its own.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import ROOT, Contender, peer_python, print_table, race, send, serve

PACKAGES = ("rliable==1.2.0", "pandas<3")  # the arch that it needs does not import with pandas 3
THRESHOLDS = np.linspace(0, 1.5, 201)
SIZE = (10, 10, 57, 200)  # methods, seeds, tasks and points
RESAMPLES = 100  # in rliable's favour: its defaults are 2,000 and 50,000
_KEYS = ("final_iqm", "final_mean", "final_median", "optimality_gap")


def _aggregates(scores: np.ndarray) -> np.ndarray:
    from rliable import metrics

    names = ("iqm", "mean", "median", "optimality_gap")
    return np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in names])


def rliables_estimates(path: str) -> None:
    """From each method's raw scores, `[seeds, tasks]`, and each task's reference, which may be NaN."""
    from rliable import library, metrics

    references, *raw = np.load(path).values()
    everything = np.concatenate(raw)
    low, high = np.where(np.isnan(references), [everything.min(0), everything.max(0)], references)
    scaled = [(own - low) / np.where(high > low, high - low, 1) for own in raw]
    send(
        estimates=[
            [
                *_aggregates(own),
                metrics.probability_of_improvement(own, scaled[0]),
                *library.score_distributions(own, THRESHOLDS),
            ]
            for own in scaled
        ]
    )


def check(python: str, files: list[str], at: int | None, suite: str | None) -> bool:
    from fnrl.analysis import statistics
    from fnrl.analysis.aggregates import on_shared_tasks, scaled_scores
    from fnrl.analysis.comparison import method_rows
    from fnrl.analysis.reading import read_runs
    from fnrl.analysis.run import DEFAULT_METRIC, grouped
    from fnrl.analysis.scores import final_scores

    scores = final_scores(read_runs(files, None, DEFAULT_METRIC, suite), DEFAULT_METRIC, at)
    methods = grouped(on_shared_tasks(list(scores), "this check"), lambda run: run.method)
    grids = [grouped(sorted(own, key=lambda run: run.task), lambda run: run.task) for own in methods]
    # rliable takes a matrix, so a method keeps as many seeds on each task as it has on all.
    grids = [[task[: min(map(len, grid))] for task in grid] for grid in grids]
    scores = {run: scores[run] for grid in grids for task in grid for run in task}
    rows, scaled = method_rows(list(scores), scores, DEFAULT_METRIC), scaled_scores(scores)
    if not rows[0]["scaled"]:
        sys.exit("These scores are not scaled. Give `--suite`, or several methods on several tasks.")
    references = np.array([(task[0].reference or (np.nan, np.nan))[:2] for task in grids[0]], float).T
    with tempfile.TemporaryDirectory() as folder:
        raw = [np.array([[scores[run].final for run in task] for task in grid]).T for grid in grids]
        np.savez(f"{folder}/scores.npz", references, *raw)
        peer = Contender(python, "against_rliable:rliables_estimates", path=f"{folder}/scores.npz")
        peer.process.communicate()
    table = []
    for row, grid, theirs in zip(rows, grids, peer.facts["estimates"], strict=True):
        found: Any = row | {"improvement": row["improvement"] or {"value": 0.5}}
        sample = [np.array([scaled[run].final for run in task]) for task in grid]
        ours = [found[key]["value"] for key in (*_KEYS, "improvement")]
        gap = np.abs(np.append(ours, statistics.share_above(sample, THRESHOLDS).value) - theirs).max()
        table.append((row["method"], len(grid), len(grid[0]), f"{ours[0]:.4f}", f"{theirs[0]:.4f}", gap))
    print_table(("Method", "Tasks", "Seeds", "IQM", "rliable's", "Largest difference of any estimate"), table)
    return all(row[-1] < 1e-12 for row in table)


def _curves() -> np.ndarray:
    return np.random.default_rng(0).random(SIZE)


def serve_rliable() -> None:
    from rliable import library, metrics
    from scipy.stats import trim_mean

    curves = {str(method): own for method, own in enumerate(_curves())}
    finals = {method: own[..., -1] for method, own in curves.items()}
    pairs = {method: (own, finals["0"]) for method, own in finals.items() if method != "0"}

    def iqm_at_each_point(scores: np.ndarray) -> np.ndarray:
        return trim_mean(scores.reshape(-1, scores.shape[-1]), 0.25)

    def turn() -> int:
        library.get_interval_estimates(finals, _aggregates, reps=RESAMPLES)
        library.get_interval_estimates(pairs, metrics.probability_of_improvement, reps=RESAMPLES)
        library.create_performance_profile(finals, THRESHOLDS, reps=RESAMPLES)
        library.get_interval_estimates(curves, iqm_at_each_point, reps=RESAMPLES)
        return 1

    serve(turn)


def serve_fnrl() -> None:
    from fnrl.analysis import statistics as own

    curves = _curves().transpose(0, 2, 3, 1)
    finals = [list(method[:, -1]) for method in curves]

    def turn() -> int:
        for sample, estimate in itertools.product(
            finals, (own.interquartile_mean, own.mean, own.median, own.optimality_gap)
        ):
            estimate(sample)
        for sample, method in zip(finals, curves, strict=True):
            own.probability_of_improvement(sample, finals[0])
            own.share_above(sample, THRESHOLDS)
            own.interquartile_band(list(method))
        return 1

    serve(turn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--at", type=int)
    parser.add_argument("--suite")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-rliable")
    arguments = parser.parse_args()
    if not (arguments.files or arguments.speed):
        parser.error("give files of scores, or --speed")
    python = peer_python(arguments.peers, PACKAGES)
    if arguments.speed:
        pythons = {"fnrl": sys.executable, "rliable": python}
        facts = race(
            {n: Contender(own, f"against_rliable:serve_{n}") for n, own in pythons.items()}, rounds=2
        )
        print_table(("Statistics", "Seconds"), [(n, f"{1 / own['rate']:.2f}") for n, own in facts.items()])
    if arguments.files and not check(python, arguments.files, arguments.at, arguments.suite):
        sys.exit("An estimate differs from rliable's.")


if __name__ == "__main__":
    main()
