"""What XLA makes of a training step for H100s. It installs JAX's CUDA plugin, and needs no card.

python -m benchmarks.compile_report [JOB ...] [--record]

It counts what one step of the env and one update launch. It shows structure and memory, and never time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from gymnasium.spaces import Box

from benchmarks.harness import ROOT, print_table

RECORD = ROOT / "benchmarks" / "results" / "compile_report.json"
_PENDULUM = {"env.suite": "builtin", "env.id": "Pendulum-v1"}
_TEAM = {"env.suite": "builtin", "env.id": "simple_spread-v4", "env.count": 64}
_PPO = _PENDULUM | {"agent.name": "ppo", "env.count": 4096, "agent.rollout_length": 32}
_LARGE = {"env.count": 1024, "replay.batch_size": 4096, "train.updates_per_step": 1 / 1024}
_EIGHT = {"train.data_parallel": 8}
JOBS: dict[str, dict[str, Any]] = {
    "sac": _PENDULUM | {"agent.name": "sac"},
    "td3": _PENDULUM | {"agent.name": "td3"},
    "xqc": _PENDULUM | {"agent.name": "xqc"},
    "sac-gru": _PENDULUM | {"agent.name": "sac", "network.memory": "gru"},
    "sac-images": {"env.suite": "jax", "env.factory": "benchmarks.compile_report:Images", "agent.name": "sac"}
    | {"replay.capacity": 10_000},
    "dqn": {"env.suite": "gymnax", "env.id": "CartPole-v1", "agent.name": "dqn"},
    "maddpg": _TEAM | {"agent.name": "maddpg"},
    "ppo": _PPO | {"agent.minibatch_size": 32_768},
    "sac-8": _PENDULUM | _LARGE | _EIGHT | {"agent.name": "sac"},
    "crossq-8": _PENDULUM | _LARGE | _EIGHT | {"agent.name": "crossq"},
    "ppo-8": _PPO | _EIGHT | {"agent.minibatch_size": 32_768},
    "mappo-8": _TEAM | _EIGHT | {"agent.name": "mappo"},
}
# NVIDIA's figures for the SXM model, in the form of XLA's `GpuTargetConfigProto`.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 1024,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
    "driver_version": '"13.0.0"',  # an older driver has no loops in its graphs
    "runtime_version": '"13.0.0"',
}
_TARGET = (
    f"gpu_device_info {{ {' '.join(f'{key}: {value}' for key, value in _CARD.items())} }} "
    'platform_name: "CUDA" device_description_str: "H100" '
    "dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }"
)
_LAUNCHES_NOTHING = re.compile(r"parameter|constant|bitcast|.*tuple.*|.*-done|.*-id|after-all|opt-barrier")
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%\S+ = (?:\(.*?\)|\S+) ([\w-]+)\((.*)$", re.MULTILINE)


class Images:
    """A JAX env of 84x84 colour images, which costs next to nothing."""

    observation_space = Box(0, 255, (84, 84, 3), np.uint8)
    action_space = Box(-1, 1, (2,))
    max_episode_steps = 100

    def reset(self, key: Any) -> tuple[Any, Any]:
        return 0, np.zeros((84, 84, 3), np.uint8)

    def step(self, key: Any, time: Any, action: Any) -> tuple[Any, ...]:
        return time + 1, time.astype(np.uint8) + self.reset(key)[1], action.sum(), False, time == 99


class Report(NamedTuple):
    kernels: int
    graphs: int
    collectives: int
    in_a_gradient_step: int  # of those collectives
    peak_mib: int


class Program:
    """A compiled module's text. A branch counts as taken, and a loop of unknown length as run once."""

    def __init__(self, text: str) -> None:
        blocks = re.findall(r"^(ENTRY )?(%\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
        self._bodies = {entry.strip() or name: _INSTRUCTION.findall(body) for entry, name, body in blocks}

    def loops_in(self, computation: str) -> list[str]:
        loops = [rest for operation, rest in self._bodies[computation] if operation == "while"]
        called = [rest for operation, rest in self._bodies[computation] if operation == "call"]
        inner = [loop for rest in called for loop in self.loops_in(_callees("to_apply", rest)[0])]
        return [_callees("body", rest)[0] for rest in loops] + inner

    def busiest_loop(self, computation: str, of: str) -> str | None:
        loops = [loop for loop in self.loops_in(computation) if self.count(loop)[of]]
        return max(loops, key=lambda loop: self.count(loop)[of], default=None)

    def count(self, computation: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for operation, rest in self._bodies[computation]:
            if operation == "while":
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                once = self.count(_callees("body", rest)[0])
                total += Counter({key: count * int(trips[1] if trips else 1) for key, count in once.items()})
            elif operation == "conditional":
                branches = _callees("(?:branch|true|false)_computations?", rest)
                total += max(map(self.count, branches), key=Counter.total)
            elif operation == "call":
                total += self.count(_callees("to_apply", rest)[0])
            elif not _LAUNCHES_NOTHING.fullmatch(operation):
                total["collectives" if operation.endswith("-start") else "kernels"] += 1
        return total


def _callees(attribute: str, instruction: str) -> list[str]:
    lists = re.findall(rf"\b{attribute}=(\{{.*?\}}|%[\w.-]+)", instruction)
    return re.findall(r"%[\w.-]+", " ".join(lists))


def use_the_cuda_plugin(folder: Path) -> None:
    """Call it before JAX is imported. In the environment, the plugin would make JAX look for a GPU."""
    folder = folder.resolve() / version("jaxlib")
    if not folder.exists():
        packages = [f"jax-cuda13-{part}=={version('jaxlib')}" for part in ("plugin", "pjrt")]
        packages += ["nvidia-cuda-nvcc", "nvidia-nvvm"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        subprocess.run([*pip, *packages], check=True)
    sys.path.append(str(folder))
    os.environ["PATH"] = f"{next(folder.rglob('ptxas')).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["JAX_PLATFORMS"] = "cpu"
    for name in ("JAX_COMPILATION_CACHE_DIR", "XLA_FLAGS"):
        os.environ.pop(name, None)


def report(overrides: dict[str, Any]) -> Report:
    import jax
    from jax.experimental import topologies

    from fnrl.backend.compiling import tuning_options
    from fnrl.config.sources import load_config
    from fnrl.runs.plan import Plan
    from fnrl.training.driver import RunSpec

    config = load_config(overrides)
    layout = f"1x1x{config.train.data_parallel}"
    cards = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology=layout).devices
    with mock.patch("jax.default_backend", return_value="gpu"), tempfile.TemporaryDirectory() as dump:
        plan = Plan(config)
        with mock.patch("jax.devices", return_value=cards):
            ((function, shapes),) = plan.make_driver([RunSpec(0, config.agent.numbers())]).programs
        options: Any = {**tuning_options(once=False), "xla_dump_to": dump}
        compiled = function.lower(*shapes).compile(options)
        launches = next(Path(dump).glob("*thunk_sequence_after_thunk_passes.txt")).read_text()
    jax.clear_caches()

    program = Program(compiled.as_text() or "")
    step = innermost = program.busiest_loop("ENTRY", "kernels")
    assert step is not None
    while inner := program.busiest_loop(innermost or step, "collectives"):
        innermost = inner
    memory: Any = compiled.memory_analysis()
    return Report(
        kernels=program.count(step)["kernels"],
        graphs=len(re.findall(r"^\s*\d+: kCommandBuffer", launches, re.MULTILINE)),
        collectives=program.count(step)["collectives"],
        in_a_gradient_step=program.count(innermost or step)["collectives"],
        peak_mib=-(-(memory.argument_size_in_bytes + memory.temp_size_in_bytes) // 2**20),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: {', '.join(JOBS)}")
    parser.add_argument("--record", action="store_true", help="make these the figures that the tests hold")
    parser.add_argument("--plugin", type=Path, default=ROOT / ".venv-cuda", help="where to install it")
    arguments = parser.parse_args()
    use_the_cuda_plugin(arguments.plugin)
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    reports = {name: report(JOBS[name]) for name in arguments.jobs or JOBS}
    header = ("Job", "Kernels", "CUDA graphs", "Collectives", "Of those, in a gradient step", "Peak MiB")
    print_table(header, [(name, *own) for name, own in reports.items()])
    if arguments.record:
        recorded |= {name: own._asdict() for name, own in reports.items()}
        RECORD.write_text(json.dumps(recorded, indent=1) + "\n")
    grown = [
        f"{name}: {key} has grown from {recorded[name][key]} to {value}"
        for name in reports.keys() & recorded.keys()
        for key, value in reports[name]._asdict().items()
        if value > 1.1 * recorded[name][key]
    ]
    if grown:
        parser.exit(1, "\n".join(grown) + "\n")


if __name__ == "__main__":
    main()
