"""All that has to be measured on a GPU, in parts that are each meant to take under ten minutes.

python -m benchmarks.gpu [--parts tests torch ...] [--out runs/gpu.md] [--small]

Each table is added to the file as soon as it is known. `--small` runs the same code at sizes for a CPU.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import accelerator
from benchmarks.harness import ROOT, Contender, in_a_child, race, table
from benchmarks.jobs import JOBS

DEVICE_TESTS = [
    "tests/backend",
    "tests/core",
    "tests/replay",
    "tests/training/test_accelerator_settings.py",
    "tests/training/test_programs.py",
    "tests/storage/test_replay_files.py",
    "tests/cli/test_as_users_run_it.py",
]
SECONDS_FOR_A_CURVE = 180
SMALL = {"network.hidden": [8, 8], "replay.batch_size": 8, "replay.capacity": 1_000, "train.warmup": 32}


def _rate(title: str, config: Any, overrides: dict[str, Any], steps: int, small: bool) -> str:
    """Whole training, with its logging. Steps are summed over the env copies and the seeds."""
    settings = (
        {"overrides": overrides | SMALL, "steps": 32} if small else {"overrides": overrides, "steps": steps}
    )
    contender = Contender(sys.executable, "contenders:fnrl_turns", config=config, **settings)
    (own,) = race({title: contender}).values()
    return table(
        ("", "steps/s", "compile s"), [(title, f"{own['rate']:,.0f}", f"{own['compile_seconds']:.1f}")]
    )


def tests(small: bool) -> Iterator[str]:
    chosen = DEVICE_TESTS[:1] if small else DEVICE_TESTS
    workers = ["-n", "4"] if find_spec("xdist") and not small else []
    command = [sys.executable, "-m", "pytest", "-q", *workers, *chosen]
    finished = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    print(finished.stdout, file=sys.stderr)
    yield f"Tests: {''.join(finished.stdout.splitlines()[-1:])}\n"
    finished.check_returncode()


def torch(small: bool) -> Iterator[str]:
    for copies, batch in {4: 16}.items() if small else accelerator.BATCH_OF_COPIES.items():
        yield accelerator.against_torch(copies, batch, updates=2 if small else 400)


def halfcheetah(small: bool) -> Iterator[str]:
    config = JOBS["sac-256"].config(id="HalfCheetah-v5", factory=None, kwargs={})
    yield _rate("SAC on HalfCheetah-v5, 256x256, batch 256", config, {}, 5_000, small)


def images(small: bool) -> Iterator[str]:
    yield _rate("SAC from 84x84x3 images, batch 64", JOBS["sac-images"].config(), {}, 2_000, small)


def recurrent(small: bool) -> Iterator[str]:
    overrides = {
        "network.memory": "gru",
        "replay.batch_size": 32,
        "agent.sequence_length": 4 if small else 32,
    }
    yield _rate("SAC with a GRU, 32 sequences of 32", JOBS["sac-256"].in_jax(), overrides, 1_000, small)


def maddpg(small: bool) -> Iterator[str]:
    yield _rate("`maddpg-spread`, an update for 16 steps", "maddpg-spread", {}, 64_000, small)


def seeds(small: bool) -> Iterator[str]:
    for count in (1, 2) if small else (1, 4, 16, 64, 256):
        overrides = {"seeds": count, "replay.capacity": 100_000}
        steps = max(16_000 // count, 1_000)
        yield _rate(
            f"SAC, 256x256, batch 256, {count} seed(s)", JOBS["sac-256"].in_jax(), overrides, steps, small
        )


def _learning_curve(preset: str, small: bool) -> str:
    """For as long as its time lasts."""
    overrides = SMALL | {"train.steps": 40, "eval.episodes": 1} if small else {"train.steps": 100_000}
    contender = Contender(
        sys.executable,
        "contenders:fnrl_curve",
        preset=preset,
        overrides=overrides,
        seconds=SECONDS_FOR_A_CURVE,
    )
    contender.process.communicate()
    rows = [
        (f"{step:,}", f"{seconds:.0f}", f"{score:,.0f}") for step, seconds, score in contender.facts["curve"]
    ]
    return table((f"`{preset}`, step", "seconds", "return"), rows)


def methods(small: bool) -> Iterator[str]:
    for preset in ("xqc-walker2d", "flashsac-walker2d"):
        yield _learning_curve(preset, small)
    yield "Published at step 100,000: 3,612 for XQC, and 690 for SAC.\n"


PARTS = {
    part.__name__: part for part in (tests, torch, halfcheetah, images, recurrent, maddpg, seeds, methods)
}


def run(names: Sequence[str], out: Path, small: bool) -> list[str]:
    """A part that fails does not cost the others their time on the machine. Returns those that failed."""

    def record(text: str) -> None:
        print(text, flush=True)
        with out.open("a") as file:
            print(text, file=file)

    out.parent.mkdir(parents=True, exist_ok=True)
    record(f"# {in_a_child('machine')}{', at small sizes' if small else ''}\n")
    failed = []
    for name in names:
        began = time.perf_counter()
        try:
            for text in PARTS[name](small):
                record(text)
        except Exception as error:
            record(f"The part `{name}` failed: {error!r}\n")
            failed.append(name)
        record(f"The part `{name}` took {time.perf_counter() - began:.0f} s.\n")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "gpu.md")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    if not arguments.small and in_a_child("backend") == "cpu":
        parser.error("JAX finds no accelerator. Install the `cuda` extra, or pass --small.")
    sys.exit(1 if run(arguments.parts, arguments.out, arguments.small) else 0)


if __name__ == "__main__":
    main()
