"""Holds this checkout to a released commit: its results, its documented programs, and its speed.

python -m benchmarks.against_release COMMIT [--parts results programs speed] [--presets ...] [--rounds 7]

`results` needs every preset's extras, and `programs` those of the tests. Run `speed` on an idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, Contender, machine, print_table, race
from benchmarks.launch import seconds_to_first_update

PARTS = ["results", "programs", "speed"]
UPDATES = 200
TOLERANCE = 1e-12
# Both trees run this, so it uses only what every release offers.
_TRAIN = (
    "import json, sys, fnrl; fnrl.train(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], progress=False)"
)
_STEADY = {
    "SAC, 64x64, host": ("sac-pendulum", {}, 2000),
    "SAC, 64x64, scan": ("sac-pendulum", {"env.suite": "builtin"}, 2000),
    "TD3, 256x256, host": ("td3-pendulum", {"network.hidden": [256, 256], "replay.batch_size": 256}, 1000),
    "SAC with a GRU": ("sac-gru-pendulum-v", {}, 200),
    "MADDPG": ("maddpg-spread", {}, 4000),
    "PPO": ("ppo-cartpole", {}, 8192),
}


def _shortened(preset: Path) -> dict[str, object]:
    """Overrides under which the preset makes `UPDATES` updates, with its own networks and method."""
    from fnrl.config.sources import load_config

    config = load_config(preset)
    copies = min(config.env.count, 4)
    short: dict[str, object] = {"env.count": copies, "env.workers": 0, "seeds": 1, "eval.episodes": 0}
    if config.on_policy:
        return short | {
            "agent.rollout_length": 4,
            "agent.minibatch_size": 8,
            "train.steps": UPDATES * 4 * copies,
        }
    warmup = 100 * copies
    short |= {"replay.capacity": 10_000, "replay.batch_size": min(config.replay.batch_size, 32)}
    short |= {"train.warmup": warmup, "train.update_every": 1, "train.updates_per_step": 1 / copies}
    return short | {"train.steps": warmup + UPDATES * copies}


def results(release: Path, scratch: Path, names: list[str]) -> bool:
    """Trains each of the release's presets with both trees, in float64, and compares every network."""
    from fnrl.agents.base import NETWORKS
    from fnrl.storage.checkpoints import Checkpoints
    from fnrl.storage.migrate import is_under

    def networks(tree: Path, preset: Path) -> dict[str, np.ndarray]:
        out = scratch / f"{tree.name}-{preset.stem}"
        command = [sys.executable, "-c", _TRAIN, str(preset), json.dumps(_shortened(preset)), str(out)]
        subprocess.run(command, cwd=tree, env=os.environ | {"JAX_ENABLE_X64": "1"}, check=True)
        checkpoint = Checkpoints(out).newest()
        assert checkpoint is not None
        assert checkpoint.progress.updates == UPDATES
        return checkpoint.arrays(lambda name: is_under(name, [f"agent.{field}" for field in NETWORKS]))

    equal = True
    for preset in sorted((release / "configs").glob("*.yaml")):
        if names and preset.stem not in names:
            continue
        old = networks(release, preset)
        new = networks(ROOT, preset)
        assert old.keys() == new.keys()
        assert all(array.dtype == np.float64 for array in new.values())
        difference = max(float(np.abs(old[name] - new[name]).max()) for name in old)
        print(f"{preset.stem}: {len(old)} arrays differ by at most {difference:.1e}", flush=True)
        equal &= difference <= TOLERANCE
    return equal


def programs(release: Path, scratch: Path) -> bool:
    """Runs the Python of the release's README, docs and notebooks, on this checkout's package."""
    tree = shutil.copytree(release, scratch / "programs", ignore=shutil.ignore_patterns("fnrl", "configs"))
    for folder in ("fnrl", "configs"):
        shutil.copytree(ROOT / folder, tree / folder)
    # The release's test helpers import its internals. These tests need only the path of the tree.
    (tree / "tests/running.py").write_text(f"import pathlib\nROOT = pathlib.Path({str(tree)!r})\n")
    tests = [
        "tests/test_docs.py",
        "tests/test_notebooks.py",
        "-k",
        "examples_run or readmes_loop or notebook_runs",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "slow or not slow", *tests]
    return subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}).returncode == 0


def _launch_seconds(tree: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return seconds_to_first_update(cache, tree)


def speed(release: Path, rounds: int) -> None:
    """Each ratio is the median over rounds of this checkout's time to the release's."""
    rows = []
    for name, (preset, overrides, steps) in _STEADY.items():
        job = {"config": preset, "overrides": overrides, "steps": steps}
        pair = {
            str(tree): Contender(sys.executable, "contenders:fnrl_turns", None, tree, **job)
            for tree in (release, ROOT)
        }
        old, new = (facts["rates"] for facts in race(pair, rounds).values())
        ratio = statistics.median(a / b for a, b in zip(old, new, strict=True))
        rows.append(
            (
                f"{name}, steps/s",
                f"{statistics.median(old):,.0f}",
                f"{statistics.median(new):,.0f}",
                f"{ratio:.2f}",
            )
        )
    launches = [[_launch_seconds(tree) for tree in (release, ROOT)] for _ in range(rounds + 1)][1:]
    medians = (f"{statistics.median(times):.1f}" for times in zip(*launches, strict=True))
    rows.append(
        ("Launch to first update, s", *medians, f"{statistics.median(b / a for a, b in launches):.2f}")
    )
    print(machine())
    print_table(("", "release", "this checkout", "ratio of times"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--parts", nargs="*", default=PARTS, choices=PARTS)
    parser.add_argument("--presets", nargs="*", default=[], help="for `results` (default: all)")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        release = scratch / "release"
        archive = scratch / "release.tar"
        subprocess.run(["git", "archive", "--output", archive, arguments.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, release)
        passed = "results" not in arguments.parts or results(release, scratch, arguments.presets)
        passed &= "programs" not in arguments.parts or programs(release, scratch)
        if "speed" in arguments.parts:
            speed(release, arguments.rounds)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
