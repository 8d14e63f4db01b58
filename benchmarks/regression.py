"""Races this checkout against another, on every job of `benchmarks.speed`. Run it on an idle machine.

git worktree add ../before COMMIT && python -m benchmarks.regression ../before [--jobs sac-256 ...]
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, Contender, machine, print_table, race, start_together
from benchmarks.jobs import JOBS

ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout, which needs no install")
    parser.add_argument("--jobs", nargs="*", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--jax-envs", action="store_true", help="step each job's env in JAX")
    arguments = parser.parse_args()
    if not (arguments.other / "fnrl").is_dir():
        parser.error(f"{arguments.other} is not a checkout of fnrl")
    rows = []
    for name in arguments.jobs:
        job = JOBS[name]
        config = job.in_jax() if arguments.jax_envs else job.config()
        start = partial(
            Contender, sys.executable, "contenders:fnrl_turns", config=config, overrides={}, steps=job.steps
        )
        starts = {"this": partial(start, tree=ROOT), "other": partial(start, tree=arguments.other)}
        this, other = race(start_together(starts), ROUNDS).values()
        ratio = statistics.median(a / b for a, b in zip(this["rates"], other["rates"], strict=True))
        memory = f"{this['peak_mib'] / other['peak_mib']:.2f}x"
        rows.append((name, f"{this['rate']:,.1f}", f"{other['rate']:,.1f}", f"{ratio:.2f}x", memory))
        print(*rows[-1], file=sys.stderr, flush=True)
    print(f"{machine()}. Medians of {ROUNDS}.\n")
    print_table(("Job", "Steps a second", "The other checkout", "Ratio", "Ratio of peak memory"), rows)


if __name__ == "__main__":
    main()
