"""How long the trial of an env adds to a launch.

python -m benchmarks.trial
"""

import contextlib
import statistics
import time

from benchmarks.harness import print_table
from fnrl.config.sources import load_config
from fnrl.runs.run_envs import RunEnvs

PRESETS = ("sac-pendulum", "ppo-cartpole", "sac-halfcheetah", "classic-maddpg", "sac-large-batch")
ROUNDS = 5


def seconds(preset: str) -> float:
    with contextlib.closing(RunEnvs(load_config(preset))) as envs:
        envs.first  # noqa: B018  # every launch builds this one
        began = time.perf_counter()
        envs.examine()
        return time.perf_counter() - began


def main() -> None:
    rounds = [[seconds(preset) for preset in PRESETS] for _ in range(ROUNDS)]
    rows = [
        (preset, f"{times[0]:.3f}", f"{statistics.median(times):.3f}")
        for preset, *times in zip(PRESETS, *rounds, strict=True)
    ]
    print_table(("Preset", "Seconds, first", "Seconds, median"), rows)


if __name__ == "__main__":
    main()
