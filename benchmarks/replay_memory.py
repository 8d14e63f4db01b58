"""Fills replay with images, saves it and resumes it, and reports each process's peak of resident memory.

    python -m benchmarks.replay_memory [--gib 2]

The images are noise, which no compressor shrinks. The baseline is what the same training holds at its
end when replay has only a few rows. It exits with 1 if a peak is over 1.3 times replay above that.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil

import fnrl
from benchmarks.harness import machine, store_table

SHAPE = (128, 128, 3)
ROW_BYTES = 2 * int(np.prod(SHAPE))  # the observation and the next one
FEW_ROWS = 64
EPISODE = 100
ALLOWED = 1.3
CASES = {
    "host driver": ("gymnasium", "HostNoise", 1),
    "host driver, 2 seeds": ("gymnasium", "HostNoise", 2),
    "scan driver": ("jax", "JaxNoise", 1),
}


class HostNoise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        return self._image(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        return self._image(), 0.0, False, self.time == EPISODE, {}

    def _image(self) -> np.ndarray:
        return self.np_random.integers(0, 256, SHAPE, np.uint8)


class JaxNoise:
    observation_space = HostNoise.observation_space
    action_space = HostNoise.action_space

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.int32(0), jax.random.bits(key, SHAPE, jnp.uint8)

    def step(self, key: jax.Array, time: jax.Array, action: jax.Array) -> tuple:
        return time + 1, jax.random.bits(key, SHAPE, jnp.uint8), 0.0, False, time + 1 == EPISODE


def train(case: str, rows: int, steps: int, out: str) -> None:
    """Prints the bytes that are resident at the last step, and the process's peak."""
    suite, factory, seeds = CASES[case]
    config = {
        "env": {"suite": suite, "factory": f"benchmarks.replay_memory:{factory}"},
        "agent": {"name": "ddpg"},
        "network": {"hidden": [32]},
        "replay": {"capacity": rows, "batch_size": 4},
        "train": {"steps": steps, "warmup": rows - 4, "keep_checkpoints": 1},
        "eval": {"episodes": 0},
        "seeds": seeds,
    }
    resident = []
    process = psutil.Process()
    fnrl.train(
        config, out=out, callbacks=[lambda _: resident.append(process.memory_info().rss)], progress=False
    )
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps([resident[-1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit]))


def in_a_process(*arguments: Any) -> list[int]:
    program = f"from benchmarks.replay_memory import train; train{arguments!r}"
    return json.loads(subprocess.check_output([sys.executable, "-c", program]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=2.0, help="the size of replay, over all seeds")
    size = parser.parse_args().gib * 2**30
    table = []
    ratios = []
    for case, (_, _, seeds) in CASES.items():
        rows = round(size / ROW_BYTES / seeds)
        with tempfile.TemporaryDirectory() as folder:
            baseline, _ = in_a_process(case, FEW_ROWS, FEW_ROWS, f"{folder}/small")
            for what, steps in (("fill and save", rows), ("resume and save", rows + 4)):
                _, peak = in_a_process(case, rows, steps, f"{folder}/large")
                ratios.append((peak - baseline) / size)
                table.append((case, what, baseline >> 20, peak >> 20, f"{ratios[-1]:.2f}"))
    print(machine())
    store_table(
        "memory", ("Case", "Process", "Baseline, MiB", "Peak, MiB", "Growth over the buffer's size"), table
    )
    sys.exit(max(ratios) > ALLOWED)


if __name__ == "__main__":
    main()
