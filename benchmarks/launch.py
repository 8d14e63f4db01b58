"""Times the command line from its launch to its first update."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ROOT
from benchmarks.jobs import JOBS, WARMUP


def seconds_to_first_update(cache: str, tree: Path = ROOT) -> float:
    """SAC at 256x256 on Pendulum-v1. `cache` stands in for the user's cache folder."""
    config = JOBS["sac-256"].config(id="Pendulum-v1", factory=None, kwargs={}) | {
        "log": {"every": WARMUP + 1}
    }
    variables = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "config.yaml")
        file.write_text(json.dumps(config))
        log = Path(folder, "run", "metrics.jsonl")
        command = [sys.executable, "-m", "fnrl", "train", str(file), "--out", str(log.parent)]
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=tree, env=variables | {"XDG_CACHE_HOME": cache}) as process:
            while not (log.exists() and log.read_text().endswith("\n")):
                if process.poll() is not None:
                    raise RuntimeError("the launch failed")
                time.sleep(0.01)
            seconds = time.perf_counter() - began
            process.kill()
        assert json.loads(log.read_text().splitlines()[0])["updates"] == 1
    return seconds
