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
from benchmarks.harness import Contender, machine, print_table, race, start_together, store_table
from benchmarks.jobs import JOBS

ROUNDS = 5
# Each piece's job, the steps of a turn, and its name in the table.
PIECES = {
    "patches": (
        JOBS["sac-images"].config() | {"replay": {"batch_size": 16, "capacity": 500}},
        4,
        "Convolutions as matrix products",
    ),
    "nature": (JOBS["dqn-atari"].config(), 16, "Convolutions in the library's form"),
    "products": (JOBS["ppo-parallel"].in_jax(), 131_072, "The forms of dense layers"),
    "dropout": (JOBS["droq-256"].config(), 10, "Dropout from a hash"),
    "shuffle": (JOBS["ppo-parallel"].as_vector_env(), 65_536, "A shuffle from one sort"),
    "xla-option": (JOBS["droq-256"].config(), 10, "XLA's options"),
    "one-thread": (JOBS["sac-64"].config(), 1_000, "One thread for a small update"),
    "callback": (JOBS["sac-hindsight"].config(), 500, "Hindsight's rewards on raw buffers"),
    "polling": (JOBS["sac-64"].config(), 1_000, "Polling for the action"),
}


def without(piece: str, config: dict[str, Any], steps: int) -> None:
    import flax.linen as nn
    import jax

    from fnrl.networks.images import ImageEncoder

    target, plain = {
        "patches": ("fnrl.networks.build.PiecewiseEncoder", ImageEncoder),
        "nature": ("fnrl.networks.build.PiecewiseEncoder", ImageEncoder),
        "products": ("fnrl.backend.cpu_products.pay_off", lambda inputs: False),
        "dropout": ("fnrl.networks.build.HashedDropout", nn.Dropout),
        "shuffle": ("fnrl.backend.cpu_random.permutation", jax.random.permutation),
        "xla-option": ("fnrl.backend.compiling._RUNS_OFTEN", {}),
        "one-thread": ("fnrl.backend.cpu_threads.SMALL_UPDATE", 0),
        "callback": ("fnrl.envs.goals.call_numpy", partial(jax.pure_callback, vmap_method="broadcast_all")),
        "polling": ("fnrl.backend.host_loop.poll", lambda array: None),
    }[piece]
    with mock.patch(target, plain):
        fnrl_turns(config, {}, steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(PIECES)}")
    names, rows = parser.parse_args().names, []
    for name in names or PIECES:
        config, steps, title = PIECES[name]
        start = partial(Contender, sys.executable, config=config, steps=steps)
        starts = {
            "with": partial(start, "contenders:fnrl_turns", overrides={}),
            "without": partial(start, "tuning:without", piece=name),
        }
        tuned, plain = (result["rates"] for result in race(start_together(starts), ROUNDS).values())
        gain = statistics.median(a / b for a, b in zip(tuned, plain, strict=True))
        rows.append((title, f"`{config['agent']['name']}`", f"{gain:.2f}x"))
    print(f"{machine()}. Medians of {ROUNDS}.\n")
    show = print_table if names else partial(store_table, "tuning")  # a few rows must not replace the table
    show(("Piece", "Agent", "Steps a second, against leaving it out"), rows)


if __name__ == "__main__":
    main()
