"""The time and peak memory of a whole report: 10 methods, 57 tasks and 200 points a curve.

python -m benchmarks.report [--seeds 10 100] [--out DIR]
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.analysis import measure
from benchmarks.harness import store_table
from fnrl.analysis.suites import suites

POINTS = 200


def write_benchmark(folder: Path, methods: int, seeds: int) -> Path:
    """Made-up curves on the Atari games, in one file of results."""
    random, steps = np.random.default_rng(0), 50_000 * np.arange(1, POINTS + 1)
    with (folder / "scores.csv").open("w") as file:
        print("method,task,seed,step,value", file=file)
        for method, (task, its) in itertools.product(range(methods), suites()["atari"].items()):
            low, high, _ = its.reference
            level, pace = random.lognormal(method / methods - 0.7, 0.6), random.uniform(1e6, 4e6)
            for seed in range(seeds):
                curve = level * random.normal(1, 0.2) * np.tanh(steps / pace) + random.normal(0, 0.03, POINTS)
                rows = zip(steps.tolist(), (low + curve * (high - low)).tolist(), strict=True)
                file.writelines(f"method {method},{task},{seed},{step},{value:.2f}\n" for step, value in rows)
    results = {f"method {method}": {"results": "scores.csv"} for method in range(methods)}
    (folder / "benchmark.yaml").write_text(json.dumps({"tasks": "atari", "methods": results}))
    return folder / "benchmark.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", type=int, default=10)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--out", type=Path, help="keep the last report here")
    arguments, rows = parser.parse_args(), []
    for seeds in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            file = write_benchmark(Path(folder), arguments.methods, seeds)
            out = (arguments.out or Path(folder) / "out").resolve()
            rows.append(
                (f"{arguments.methods * 57 * seeds:,}", measure(["benchmark", str(file), "--out", str(out)]))
            )
    store_table("report", ("Curves", "CPU time and peak memory"), rows)


if __name__ == "__main__":
    main()
