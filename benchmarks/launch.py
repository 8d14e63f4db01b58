"""Times a whole short run, from its launch to its exit: SAC on Hopper-v5, with ten updates."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import ROOT

STEPS, WARMUP = 1_010, 1_000
_NOT_INHERITED = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
_PEERS_SCRIPT = f"""
from stable_baselines3 import SAC
SAC("MlpPolicy", "Hopper-v5", learning_starts={WARMUP}).learn({STEPS}).save({{folder!r}} + "/model")
"""


def _seconds(command: list[str], **variables: str) -> float:
    inherited = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
    began = time.perf_counter()
    subprocess.run(command, cwd=ROOT, env=inherited | variables, check=True, capture_output=True)
    return time.perf_counter() - began


def short_run(cache: str, *keys: str) -> float:
    """`cache` stands in for the user's cache folder."""
    job = ["agent.name=sac", "env.id=Hopper-v5", f"train.steps={STEPS}", f"train.warmup={WARMUP}", *keys]
    with tempfile.TemporaryDirectory() as folder:
        return _seconds([sys.executable, "-m", "fnrl", "train", *job, "--out", folder], XDG_CACHE_HOME=cache)


def peers_short_run(python: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return _seconds([python, "-c", _PEERS_SCRIPT.format(folder=folder)])
