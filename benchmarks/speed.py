"""Times fnrl and its peers in turn, on the same jobs, with each peer at its best. Run it on an idle machine.

python -m benchmarks.speed [--parts launch jobs replay] [--jobs sac-256 td3-64 ...] [--rounds 5] [--alone]
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, machine, print_table, race, start_together, store
from benchmarks.jobs import JOBS, ROLLOUT, Job
from benchmarks.launch import peers_short_run, short_run
from benchmarks.peers import JAX_TUNINGS, TORCH_TUNINGS, at_its_best, peers

PARTS = ["launch", "jobs", "replay"]
ONLY_IN_SBX = ("tqc", "crossq", "droq")  # of the peers here
PRODUCTS = "matrix products alone"


def fnrl(config: dict[str, Any], steps: int) -> Callable[[], Contender]:
    return partial(
        Contender, sys.executable, "contenders:fnrl_turns", config=config, overrides={}, steps=steps
    )


def _races_rejax(job: Job) -> bool:
    """It has no way to make fewer updates than steps, and takes gymnax's envs."""
    is_off_policy = job.algorithm in ("sac", "td3") and job.env_count == 1
    return job.env in ("Pendulum-v1", "CartPole-v1") and (job.on_policy or is_off_policy)


def _ours(name: str) -> dict[str, Callable[[], Contender]]:
    """fnrl's forms of the job, and their limits."""
    job = JOBS[name]
    start = partial(partial, Contender, sys.executable)
    starts = {} if job.algorithm == "pqn" else {"fnrl": fnrl(job.config(), job.steps)}  # only Rejax has PQN
    if _races_rejax(job):
        starts["fnrl, JAX env"] = fnrl(job.in_jax(), job.steps * (4 if job.algorithm == "ppo" else 1))
    if name == "sac-64":
        starts["fnrl, the command"] = start("contenders:command_turns", config=job.config(), steps=job.steps)
    if job.env == "slow":
        starts["fnrl, two workers"] = fnrl(job.config(workers=2), job.steps)
    if name == "ppo-parallel":
        starts["fnrl, vector env"] = fnrl(job.as_vector_env(), 2 * job.steps)
        starts["the bare vector env"] = start("contenders:bare_envs", name=name, vector=True)
    if "fnrl" in starts and not job.has_images and (job.on_policy or job.env_count > 1):
        starts["the bare envs"] = start("contenders:bare_envs", name=name)
    return starts | {PRODUCTS: start("contenders:matrix_products")}


def _theirs(python: str, name: str) -> dict[str, Contender]:
    job = JOBS[name]
    if job.env == "slow":
        return {}
    baselines = partial(at_its_best, python=python, target="contenders:baselines", name=name)
    torch = partial(baselines, tunings=TORCH_TUNINGS, package="stable_baselines3")
    rejax = partial(at_its_best, "Rejax", python, "contenders:rejax", JAX_TUNINGS, name=name)
    steps = max(job.steps // 4, ROLLOUT * job.env_count if job.on_policy else 1)
    if job.algorithm == "pqn":
        return rejax(steps=job.steps)
    if job.algorithm in ONLY_IN_SBX:
        return baselines("SBX", tunings=JAX_TUNINGS, package="sbx", steps=steps)
    if job.has_images:
        return torch("Stable-Baselines3", steps=max(steps, job.steps // 2))
    found = torch("Stable-Baselines3", steps=steps // 2 if job.env_count == 1 else steps)
    found |= baselines("SBX", tunings=JAX_TUNINGS, package="sbx", steps=steps)
    if _races_rejax(job):
        found |= rejax(steps=4 * job.steps if job.on_policy else job.steps // 2)
    return found


def race_job(python: str | None, name: str, rounds: int) -> None:
    theirs = _theirs(python, name) if python else {}
    results = race(start_together(_ours(name)) | theirs, rounds)
    rates = {who: own["rates"] for who, own in results.items()}
    rates[PRODUCTS] = [flops / (2 * JOBS[name].multiplications) for flops in rates[PRODUCTS]]
    peaks = {who: own["peak_mib"] for who, own in results.items()}
    if python:
        store(f"speed/{name}", rates=rates, peak_mib=peaks, flops=results[PRODUCTS]["rate"])
    rows = [(who, f"{statistics.median(own):,.1f}", peaks[who]) for who, own in rates.items()]
    print_table((name, "steps/s", "peak MiB"), rows)


def launch(python: str | None, rounds: int) -> None:
    """The first launch of each round finds no compiled programs. An untimed round leaves bytecode."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds + 1):
        with tempfile.TemporaryDirectory() as cache:
            seconds["fnrl, first launch"].append(short_run(cache))
            seconds["fnrl, cached"].append(short_run(cache))
            seconds["fnrl, cached, with no evaluation"].append(short_run(cache, "eval.episodes=0"))
        if python:
            seconds["Stable-Baselines3"].append(peers_short_run(python))
    seconds = {who: own[1:] for who, own in seconds.items()}
    if python:
        store("launch", seconds=seconds)
    print_table(
        ("A short run", "seconds"), [(who, f"{statistics.median(own):.1f}") for who, own in seconds.items()]
    )


def capacity(in_jax: bool) -> None:
    """The scan driver fills the large ring first. Stepping Gymnasium that often would take minutes."""
    job = JOBS["sac-64"]
    config = job.in_jax() if in_jax else job.config()
    warmups = {10**4: 10**4, 10**6: 10**6 if in_jax else 10**4}
    starts = {
        str(rows): fnrl(
            config | {"replay": {"batch_size": job.batch, "capacity": rows}, "train": {"warmup": warmup}}, 500
        )
        for rows, warmup in warmups.items()
    }
    small, large = (own["rates"] for own in race(start_together(starts), rounds=15).values())
    cost = statistics.median(a / b for a, b in zip(small, large, strict=True)) - 1
    driver = "scan" if in_jax else "host"
    print(f"A replay of 1,000,000 against 10,000, {driver} driver: {cost:+.1%} time per step", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=PARTS, choices=PARTS)
    parser.add_argument("--jobs", nargs="*", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="where to install the peers")
    parser.add_argument("--alone", action="store_true", help="time fnrl and its limits, without the peers")
    arguments = parser.parse_args()
    python = None if arguments.alone else peers(arguments.peers)
    print(f"{machine()}. Medians of {arguments.rounds}.\n", flush=True)
    if "launch" in arguments.parts:
        launch(python, arguments.rounds)
    for name in arguments.jobs if "jobs" in arguments.parts else ():
        race_job(python, name, arguments.rounds)
    for in_jax in (False, True) if "replay" in arguments.parts else ():
        capacity(in_jax)


if __name__ == "__main__":
    main()
