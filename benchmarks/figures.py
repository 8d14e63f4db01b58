"""Redraws the docs' learning curves from benchmarks/results/scores/.

python -m benchmarks.figures
"""

import json
from collections.abc import Iterator

from benchmarks.harness import ROOT
from benchmarks.scores import RESULTS
from fnrl.analysis.plots import draw
from fnrl.analysis.run import Row, Run

QUICK = {
    f"{env}-v5, one core": {
        "fnrl, quick preset": f"quick-{task}",
        "fnrl, plain SAC": f"plain-sac-{task}",
        "SBX, TQC": f"sbx-tqc-{task}",
    }
    for env, task in (("Walker2d", "walker2d"), ("Ant", "ant"), ("HalfCheetah", "halfcheetah"))
}
# file: (horizontal axis, {panel: {label: result}})
FIGURES = {
    "curves": (
        "step",
        {
            "HalfCheetah-v5": {"SAC": "sac-halfcheetah"},
            "Pendulum-v1, velocity only": {
                "SAC, GRU": "sac-gru-pendulum-v",
                "TD3, LSTM": "td3-lstm-pendulum-v",
                "SAC, no memory": "sac-no-memory-pendulum-v",
            },
            "simple_spread-v4": {team.upper(): f"{team}-spread" for team in ("masac", "matd3", "maddpg")},
        },
    ),
    "halfcheetah": (
        "seconds",
        {"HalfCheetah-v5, one core": {"fnrl": "sac-halfcheetah", "SBX": "sbx-halfcheetah"}},
    ),
    "quick-steps": ("step", QUICK),
    "quick-seconds": ("seconds", QUICK),
}


def runs_of(result: str, task: str, method: str) -> list[Run]:
    seeds = json.loads((RESULTS / f"{result}.json").read_text())["runs"]

    def rows() -> Iterator[Row]:
        for run in seeds:
            for step, seconds, score in run["curve"]:
                yield {"seed": run["seed"], "step": step, "seconds": seconds, "eval_return": score}

    return [Run(method, task, run["seed"], rows) for run in seeds]


def main() -> None:
    for file, (x, panels) in FIGURES.items():
        names = [name for results in panels.values() for name in results.values()]
        if missing := [name for name in names if not (RESULTS / f"{name}.json").exists()]:
            print(f"{file}.png is not drawn: there is no result for {', '.join(missing)}")
            continue
        runs = [
            run
            for task, results in panels.items()
            for label, name in results.items()
            for run in runs_of(name, task, label)
        ]
        draw(runs, "eval_return", x).savefig(ROOT / "docs" / f"{file}.png", dpi=100)


if __name__ == "__main__":
    main()
