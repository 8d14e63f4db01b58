"""The time and peak memory of `fnrl compare` and `fnrl plot` over long logs. It takes a few minutes.

python -m benchmarks.analysis
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, machine, print_table
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml

SIZES = (250_000, 500_000, 1_000_000)
SEEDS = 10
LOSSES = (
    "actor_loss",
    "critic_loss",
    "critic_1_loss",
    "critic_2_loss",
    "alpha",
    "alpha_loss",
    "entropy",
    "q",
)
EPISODES_FOR_EACH_EVALUATION = 40


def write_run_folder(folder: Path, rows: int) -> None:
    """Rows as wide as SAC's, each with an evaluation."""
    random = np.random.default_rng(0)
    steps = rows // SEEDS
    with (folder / "metrics.jsonl").open("w") as file:
        for step in range(1, steps + 1):
            for seed in range(SEEDS):
                row = {"step": step, "seed": seed, "updates": step, "seconds": step / 3}
                row |= dict(zip(LOSSES, random.normal(size=len(LOSSES)).tolist(), strict=True))
                row |= {"episode_return": random.normal(), "eval_return": step / steps + random.normal()}
                print(json.dumps(row), file=file)
    runs = [{"seed": seed, "return": seed, "best_return": seed, "failed": False} for seed in range(SEEDS)]
    summary = {"format": "fnrl-run", "format_version": 1, "status": "finished", "steps": steps, "runs": runs}
    (folder / "summary.json").write_text(json.dumps(summary))
    (folder / "config.yaml").write_text(dump_yaml(load_config("sac-pendulum", {"seeds": SEEDS}).stored()))


def write_stable_baselines_logs(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    with (folder / "monitor.csv").open("w") as file:
        print('#{"t_start": 0, "env_id": "Pendulum-v1"}\nr,l,t', file=file)
        for episode in range(1, rows + 1):
            print(f"{random.normal():.6f},200,{episode / 3:.6f}", file=file)
    steps = 200 * np.arange(1, rows, EPISODES_FOR_EACH_EVALUATION)
    np.savez(folder / "evaluations.npz", timesteps=steps, results=random.normal(size=(len(steps), 5)))


def measure(words: list[str]) -> str:
    """The whole command, in a process of its own."""
    process = subprocess.Popen([sys.executable, "-m", "fnrl", *words], stdout=subprocess.DEVNULL, cwd=ROOT)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"fnrl {' '.join(words)} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {peak:.0f} MiB"


def main() -> None:
    table: dict[tuple[str, str], list[str]] = {}
    for log, write, commands in (
        ("metrics.jsonl", write_run_folder, ("compare", "compare --metric q", "plot")),
        ("monitor.csv", write_stable_baselines_logs, ("compare", "plot --metric episode_return")),
    ):
        for rows in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), rows)
                for command in commands:
                    out = ["--out", f"{folder}/curves.png"] if command.startswith("plot") else []
                    table.setdefault((log, f"`{command}`"), []).append(
                        measure([*command.split(), folder, *out])
                    )
    print(f"CPU time and peak resident memory, on {machine()}\n")
    header = ["Log", "Command", *(f"{rows:,} rows" for rows in SIZES)]
    print_table(header, [[*names, *cells] for names, cells in table.items()])


if __name__ == "__main__":
    main()
