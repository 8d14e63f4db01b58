"""Times eight seeds against one and against Rejax, then what doubling each axis costs.

python -m benchmarks.scaling
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, machine, race, store_table
from benchmarks.jobs import JOBS
from benchmarks.peers import JAX_TUNINGS, at_its_best, peers
from benchmarks.speed import fnrl
from fnrl.config.sources import load_config
from fnrl.runs.plan import Plan

FULL = {"replay.capacity": 10**6, "train.warmup": 64}
PENDULUM = FULL | {"env.suite": "builtin", "replay.capacity": 4 * 10**6}
# preset, its overrides, the key that doubles, from what, and steps in a turn
DOUBLINGS = [
    ("sac-pendulum", PENDULUM, "seeds", 2, 1_000),
    ("sac-pendulum", PENDULUM, "replay.capacity", 8 * 10**6, 1_000),
    ("sac-pendulum", PENDULUM | {"train.updates_per_step": 1 / 256}, "env.count", 256, 204_800),
    ("maddpg-spread", FULL, "env.kwargs.N", 3, 1_600),
    ("sac-gru-cue", FULL, "agent.sequence_length", 16, 64),
]


def seeds(python: str) -> None:
    config = JOBS["sac-64"].in_jax()
    contenders = {
        "fnrl, 8 seeds": fnrl(config | {"seeds": 8}, 600)(),
        "fnrl, 1 seed": fnrl(config, 2000)(),
    } | at_its_best(
        "Rejax, 8 seeds", python, "contenders:rejax", JAX_TUNINGS, name="sac-64", steps=100, seeds=8
    )
    rates = {name: own["rate"] for name, own in race(contenders).items()}
    rows = [(name, f"{rate:,.0f}", f"{rates['fnrl, 8 seeds'] / rate:.2f}x") for name, rate in rates.items()]
    store_table("seeds", ("SAC, 64x64", "Updates a second, in all", "fnrl's 8 seeds against it"), rows)


def doubling(preset: str, overrides: dict[str, Any], key: str, value: int, steps: int) -> tuple[Any, ...]:
    pair = [overrides | {key: each} for each in (value, 2 * value)]
    racers = [
        Contender(sys.executable, "contenders:fnrl_turns", config=preset, overrides=o, steps=steps)
        for o in pair
    ]
    small, large = race(dict(zip("ab", racers, strict=True))).values()
    configs = [load_config(preset, own) for own in pair]
    estimates = [Plan(config).run_bytes * config.seeds / 2**20 for config in configs]
    slower = (small["rate"] / configs[0].seeds) / (large["rate"] / configs[1].seeds)
    growth = large["resident_mib"] - small["resident_mib"], estimates[1] - estimates[0]
    return (
        f"`{key}`",
        f"{value:,} to {2 * value:,}",
        f"{slower:.2f}x",
        *(f"{round(mib):+}" for mib in growth),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    python = peers(parser.parse_args().peers)
    print(f"{machine()}. Medians of three.\n")
    seeds(python)
    header = ("Doubled", "From", "Time", "Resident MiB", "Replay buffer and networks, estimated")
    store_table("doubling", header, [doubling(*each) for each in DOUBLINGS])


if __name__ == "__main__":
    main()
