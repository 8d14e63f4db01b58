"""Draws the learning curves of docs/results.md, for `benchmarks.results_page`."""

import json
from collections.abc import Iterator

from benchmarks.harness import RESULTS, ROOT
from fnrl.analysis.curves import logged_curves
from fnrl.analysis.plots import draw
from fnrl.analysis.run import Row, Run

# For each panel, the stored score behind each label.
PANELS = {
    "HalfCheetah-v5": {"SAC": "sac-halfcheetah"},
    "Pendulum-v1, velocity only": {"TD3, LSTM": "td3-lstm-pendulum-v", "TD3": "td3-no-memory-pendulum-v"},
    "simple_spread-v4": {team.upper(): f"{team}-spread" for team in ("masac", "matd3", "maddpg")},
}


def runs_of(result: str, task: str, method: str) -> list[Run]:
    seeds = json.loads((RESULTS / "scores" / f"{result}.json").read_text())["runs"]

    def rows() -> Iterator[Row]:
        for run in seeds:
            for step, seconds, score in run["curve"]:
                yield {"seed": run["seed"], "step": step, "seconds": seconds, "eval_return": score}

    return [Run(method, task, run["seed"], rows) for run in seeds]


def draw_curves() -> None:
    runs = [
        run
        for task, results in PANELS.items()
        for label, name in results.items()
        for run in runs_of(name, task, label)
    ]
    curves = logged_curves(runs, "eval_return", "step")
    draw(runs, curves, "eval_return", "step").savefig(ROOT / "docs" / "curves.png", dpi=100)
