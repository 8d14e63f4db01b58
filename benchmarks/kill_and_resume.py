"""Kills runs at random moments, some during a save, and checks that each ends as its unbroken twin does.

python -m benchmarks.kill_and_resume [--kills 30] [--jobs 2]
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.storage.checkpoints import Checkpoints

COMMON = ["network.hidden=16,16", "eval.episodes=1", "eval.max_steps=50", "eval.every=900", "log.every=70"]
REPLAY = ["replay.capacity=500", "replay.batch_size=8", "train.warmup=200"]
JOBS = {
    "SAC on HalfCheetah-v5": (["sac-halfcheetah", *REPLAY], 4000),
    "recurrent TD3": (["td3-lstm-pendulum-v", "agent.sequence_length=4", *REPLAY], 4000),
    "MADDPG on mpe2": (["maddpg-speaker-listener", "env.count=2", *REPLAY], 4000),
    "PPO, two seeds": (["ppo-cartpole", "env.count=2", "seeds=2"], 6000),
    "SAC on the built-in Pendulum": (["sac-pendulum", "env.suite=builtin", *REPLAY], 8000),
}
BLOWS = ("SIGKILL", "SIGKILL in a save", "SIGTERM", "SIGKILL", "SIGKILL in a save", "SIGINT")


def _rows(folder: Path) -> list[dict[str, Any]]:
    path = folder / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [
        {k: v for k, v in json.loads(line).items() if k not in ("seconds", "steps_per_second")}
        for line in lines
    ]


def _strike(command: list[str], folder: Path, step: int, blow: str, chance: random.Random) -> float:
    """Starts the run, and strikes once it has passed `step`. Returns how long it then took to exit."""
    began = time.time()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def wait_until(condition: Any) -> None:
        while not condition():
            if process.poll() is not None:
                raise RuntimeError(
                    f"the run ended with {process.returncode} before its {blow} at step {step}"
                )
            time.sleep(0.003)

    def has_begun() -> bool:
        return (folder / "config.yaml").exists() and (folder / "config.yaml").stat().st_mtime > began

    wait_until(has_begun)
    wait_until(lambda: any(row["step"] >= step for row in _rows(folder)[-1:]))
    if "save" in blow:
        wait_until(lambda: any(folder.glob("checkpoints/*[0-9].partial")))
    time.sleep(chance.uniform(0, 0.02))
    process.send_signal(getattr(signal, blow.split()[0]))
    struck = time.perf_counter()
    if process.wait(60) == 0:
        raise RuntimeError(f"the run finished in spite of its {blow}")
    return time.perf_counter() - struck


def trial(name: str, kills: int, scratch: Path, seed: int = 0) -> str:
    """Raises `AssertionError` if the killed run and its twin differ in any array, row or policy."""
    (words, steps), chance = JOBS[name], random.Random(f"{name} {seed}")
    twin, victim = scratch / name / "twin", scratch / name / "victim"
    command = [sys.executable, "-m", "fnrl", "train", *words, *COMMON, f"train.steps={steps}"]
    command += [f"train.checkpoint_every={steps // 13}", "--out"]
    subprocess.run([*command, str(twin)], check=True, capture_output=True)
    moments, torn, slowest = sorted(chance.randrange(int(0.7 * steps)) for _ in range(kills)), 0, 0.0
    for index, step in enumerate(moments):
        slowest = max(
            slowest, _strike([*command, str(victim)], victim, step, BLOWS[index % len(BLOWS)], chance)
        )
        torn += any(victim.glob("checkpoints/*.partial"))
    subprocess.run([*command, str(victim)], check=True, capture_output=True)

    ours, theirs = (found.arrays() if (found := Checkpoints(f).newest()) else {} for f in (victim, twin))
    assert ours and ours.keys() == theirs.keys()  # noqa: PT018
    assert all(np.array_equal(ours[key], theirs[key]) for key in ours), f"{name}: the states differ"
    assert _rows(victim) == _rows(twin), f"{name}: the metrics differ"
    for policy in (twin / "policies").iterdir():
        assert policy.read_bytes() == (victim / "policies" / policy.name).read_bytes(), (
            f"{name}: {policy.name} differs"
        )
    return f"{name}: identical after {kills} kills, {torn} in mid-save; the slowest exit took {slowest:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="shared out among the runs")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch}/compiled"  # each restart would compile again
        kills = arguments.kills // len(JOBS)
        for line in pool.map(lambda name: trial(name, kills, Path(scratch), arguments.seed), JOBS):
            print(line, flush=True)


if __name__ == "__main__":
    main()
