"""Trains sac-pendulum for ten times its steps, and reports memory, speed and the cost of saving.

    python -m benchmarks.long_run [--suite builtin]

Replay holds 20,000 transitions, so it is full from the first tenth on.
"""

import argparse
import tempfile
import time
from typing import Any
from unittest import mock

import psutil

import fnrl
from benchmarks.harness import machine, print_table
from fnrl.runs.saving import Saver

TENTH = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default="gymnasium", choices=["gymnasium", "builtin"])
    suite, rows, saving, save = parser.parse_args().suite, [], [], Saver.save

    def timed_save(saver: Saver) -> None:
        began = time.perf_counter()
        save(saver)
        saving.append(time.perf_counter() - began)

    def note(report: Any) -> None:
        if report.metrics["step"] % TENTH == 0:
            rows.append(
                (report.metrics["step"], report.metrics["seconds"], psutil.Process().memory_info().rss >> 20)
            )

    overrides = {"env.suite": suite, "train.steps": 10 * TENTH, "replay.capacity": TENTH, "eval.every": 0}
    with tempfile.TemporaryDirectory() as out, mock.patch.object(Saver, "save", timed_save):
        seconds = fnrl.train("sac-pendulum", overrides, out, callbacks=[note], progress=False).summary[
            "seconds"
        ]
    table = [(step, round(TENTH / (now - rows[i][1])), mib) for i, (step, now, mib) in enumerate(rows[1:])]
    print(machine())
    print_table(("step", "steps/s", "resident MiB"), table)
    print(f"Saving took {sum(saving):.1f} s of {seconds:.0f} s: {sum(saving) / seconds:.1%}")


if __name__ == "__main__":
    main()
