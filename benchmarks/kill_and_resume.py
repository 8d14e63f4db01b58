"""Strikes runs at random moments, and checks that each exits as it should and ends as its unbroken twin does.

python -m benchmarks.kill_and_resume [--kills 102] [--small-disk FOLDER] [NAME ...]

It needs Linux. `benchmarks/strikes/blows.py` has the strikes, and what each must lead to.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.strikes.blows import BLOWS, Target, damage_a_finished_run
from benchmarks.strikes.hanging import WRAPPER
from benchmarks.strikes.trainer import rows
from fnrl.runs.sweep import grid_points
from fnrl.storage.checkpoints import Checkpoints

ANY_RUN = (
    *("SIGKILL", "SIGKILL in a save", "SIGTERM", "full disk", "summary cut", "SIGINT", "log cut"),
    *("best policy cut", "full disk in a save", "summary deleted", "final policy deleted"),
)
HANGS = ("env asleep, SIGINT", "env stuck in C, SIGTERM")
WORKERS = ("worker killed", "worker stuck in C, SIGKILL", "worker killed")
LARGEST_SMALL_DISK = 256 << 20  # bytes


class Job(NamedTuple):
    """Its `blows` are dealt in turn. A job with a `grid` is a sweep."""

    words: list[str]
    steps: int
    blows: Sequence[str] = ANY_RUN
    grid: tuple[str, list[float]] | None = None


COMMON = ["network.hidden=[16,16]", "eval.episodes=1", "eval.max_steps=20"]
REPLAY = ["replay.capacity=500", "replay.batch_size=8", "train.warmup=200"]
PPO = ["ppo-cartpole", "env.count=2", "agent.rollout_length=32", "agent.minibatch_size=32", WRAPPER]
JOBS = {
    "ppo-workers": Job([*PPO, "seeds=2", "env.workers=2"], 2000, (*ANY_RUN, *HANGS, *WORKERS)),
    "ppo-sweep": Job(PPO, 2000, (*ANY_RUN, *HANGS), ("agent.gamma", [0.9, 0.99])),
    "sac-halfcheetah": Job(["sac-halfcheetah", *REPLAY, WRAPPER], 2000, (*ANY_RUN, *HANGS)),
    "sac-builtin": Job(["sac-pendulum", "env.suite=builtin", *REPLAY], 4000),
    "maddpg": Job(["maddpg-speaker-listener", "env.count=2", *REPLAY, WRAPPER], 2000, (*ANY_RUN, *HANGS)),
    "td3-lstm": Job(["td3-lstm-pendulum-v", "agent.sequence_length=4", *REPLAY], 2000),
}


def _arguments(job: Job, out: Path) -> list[str]:
    words = [
        *job.words,
        *COMMON,
        f"train.steps={job.steps}",
        f"train.checkpoint_every={job.steps // 29}",
        f"eval.every={job.steps // 12}",
        f"log.every={job.steps // 70}",
    ]
    if job.grid is None:
        return ["train", *words, "--out", str(out)]
    key, values = job.grid
    return ["sweep", *words, f"{key}={','.join(map(str, values))}", "--out", str(out)]


def _run_folders(job: Job, out: Path) -> list[Path]:
    if job.grid is None:
        return [out]
    key, values = job.grid
    return [out / name for name in grid_points({key: values})]


def _untimed(record: dict[str, Any]) -> dict[str, Any]:
    varying = ("seconds", "steps_per_second", "compile_seconds", "git_commit", "launches")
    return {key: value for key, value in record.items() if key not in varying}


def _outcome(folder: Path) -> dict[str, object]:
    """All that a run leaves, but for its times and TensorBoard's copy of the log."""
    checkpoint = Checkpoints(folder).newest()
    assert checkpoint is not None, f"{folder} has no checkpoint"
    policies = {path.name: path.read_bytes() for path in (folder / "policies").iterdir()}
    return {
        **{name: np.asarray(array).tobytes() for name, array in checkpoint.arrays().items()},
        **policies,
        "metrics.jsonl": [_untimed(row) for row in rows(folder)],
        "summary.json": _untimed(json.loads((folder / "summary.json").read_text()))
        | {"record": None},  # its id
    }


def _check_identical(victim: Path, twin: Path) -> None:
    ours = _outcome(victim)
    theirs = _outcome(twin)
    differing = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
    assert not differing, f"{victim} differs from its twin in {differing}"


def _moments(steps: int, count: int, chance: random.Random) -> list[int]:
    """All but the first come after an evaluation and a save, so that there are policies to damage."""
    first = [chance.randrange(steps // 10)]
    return first + sorted(chance.randrange(steps // 10, int(0.6 * steps)) for _ in range(count - 1))


def trial(name: str, kills: int, scratch: Path, seed: int = 0, small_disk: Path | None = None) -> str:
    """Raises `AssertionError` if a strike misses or has the wrong effect, or the run ends unlike its twin.

    The last of three or more strikes damages the finished run.
    """
    job = Job(*JOBS[name])
    chance = random.Random(f"{name} {seed}")
    twin = scratch / name / "twin"
    victim = (small_disk or scratch) / name / "victim"
    Target(_arguments(job, twin), _run_folders(job, twin)[0], chance, None).finish()

    target = Target(_arguments(job, victim), _run_folders(job, victim)[0], chance, small_disk)
    midway = kills - 1 if kills > 2 else kills
    for blow, step in zip(itertools.cycle(job.blows), _moments(job.steps, midway, chance)):
        seconds = BLOWS[blow](target, step)
        print(f"{name} | step {step} | {blow} | exit after {seconds:.1f} s", flush=True)
    target.finish()
    pairs = list(zip(_run_folders(job, victim), _run_folders(job, twin), strict=True))
    for pair in pairs:
        _check_identical(*pair)
    if midway < kills:
        damage_a_finished_run(target)
        _check_identical(*pairs[0])
        print(f"{name} | step {job.steps} | summary and policies damaged | rebuilt", flush=True)
    return f"{name}: identical after {kills} kills and other strikes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}")
    parser.add_argument("--kills", type=int, default=102, help="strikes of all kinds, shared among the runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--small-disk",
        type=Path,
        help="a file system to fill, such as a tmpfs of 16 MiB. Without one, a limit on file size stands in",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(JOBS):
        parser.error(f"there is no run named {', '.join(sorted(unknown))}")
    if arguments.small_disk and shutil.disk_usage(arguments.small_disk).total > LARGEST_SMALL_DISK:
        parser.error(
            f"--small-disk is filled to the brim, so it may have {LARGEST_SMALL_DISK >> 20} MiB at most"
        )
    kills = -(-arguments.kills // len(arguments.names))
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        # Each restart would compile again.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{scratch}/compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        for name in arguments.names:
            with tempfile.TemporaryDirectory(dir=arguments.small_disk) as room:
                small_disk = Path(room).resolve() if arguments.small_disk else None
                try:
                    print(trial(name, kills, Path(scratch), arguments.seed, small_disk), flush=True)
                except AssertionError:
                    traceback.print_exc()
                    failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
