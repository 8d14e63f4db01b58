"""Times each piece of CPU tuning alone, by leaving it out. Run it on an idle machine.

python -m benchmarks.tuning [NAME ...]
"""

import argparse
import statistics
import sys
from functools import partial
from typing import Any
from unittest import mock

from benchmarks.contenders import fnrl_turns
from benchmarks.harness import Contender, machine, print_table, race, start_together
from benchmarks.jobs import JOBS

ROUNDS = 5
# Each piece's job, and the steps of a turn.
PIECES = {
    "convolutions": (JOBS["sac-images"].config() | {"replay": {"batch_size": 16, "capacity": 500}}, 4),
    "dropout": (JOBS["droq-256"].config(), 10),
    "shuffle": (JOBS["ppo-parallel"].as_vector_env(), 65_536),
    "xla-option": (JOBS["droq-256"].config(), 10),
    "one-thread": (JOBS["sac-64"].config(), 1_000),
    "polling": (JOBS["sac-64"].config(), 1_000),
}


def without(piece: str, config: dict[str, Any], steps: int) -> None:
    import flax.linen as nn
    import jax

    from fnrl.networks.images import ImageEncoder

    target, plain = {
        "convolutions": ("fnrl.networks.build.PatchEncoder", ImageEncoder),
        "dropout": ("fnrl.networks.build.HashedDropout", nn.Dropout),
        "shuffle": ("fnrl.backend.cpu_shuffles.permutation", jax.random.permutation),
        "xla-option": ("fnrl.backend.compiling._RUNS_OFTEN", {}),
        "one-thread": ("fnrl.backend.cpu_threads.SMALL_UPDATE", 0),
        "polling": ("fnrl.backend.host_loop.poll", lambda array: None),
    }[piece]
    with mock.patch(target, plain):
        fnrl_turns(config, {}, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(PIECES)}")
    rows = []
    for name in parser.parse_args().names or PIECES:
        config, steps = PIECES[name]
        start = partial(Contender, sys.executable, config=config, steps=steps)
        starts = {
            "with": partial(start, "contenders:fnrl_turns", overrides={}),
            "without": partial(start, "tuning:without", piece=name),
        }
        tuned, plain = (result["rates"] for result in race(start_together(starts), ROUNDS).values())
        gain = statistics.median(a / b for a, b in zip(tuned, plain, strict=True))
        rows.append((name, config["agent"]["name"], f"{gain:.2f}x"))
    print(f"{machine()}. Medians of {ROUNDS}.\n")
    print_table(("Piece", "Agent", "Steps a second, against leaving it out"), rows)


if __name__ == "__main__":
    main()
