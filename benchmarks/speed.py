"""Times fnrl and its peers in turn, on the same jobs, with each peer at its best. Run it on an idle machine.

python -m benchmarks.speed [--parts launch jobs replay] [--jobs sac-256 td3-64 ...] [--rounds 5] [--alone]
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Contender, machine, print_table, race, start_together
from benchmarks.jobs import JOBS, ROLLOUT, Job
from benchmarks.launch import seconds_to_first_update
from benchmarks.peers import JAX_TUNINGS, TORCH_TUNINGS, at_its_best, peers

RESULTS = Path(__file__).parent / "results" / "speed"
PARTS = ["launch", "jobs", "replay"]
# Products of [batch, width] by [width, width] for one update, forward and backward.
PRODUCTS = {"sac": 16, "td3": 11.5, "ddpg": 10, "tqc": 16, "crossq": 13 + 7 / 3, "droq": 9 + 7 / 20, "dqn": 4}
ONLY_IN_SBX = ("tqc", "crossq", "droq")  # of the peers here


def fnrl(config: dict[str, Any], steps: int) -> Callable[[], Contender]:
    return partial(
        Contender, sys.executable, "contenders:fnrl_turns", config=config, overrides={}, steps=steps
    )


def _races_rejax(job: Job) -> bool:
    """It has no way to make fewer updates than steps."""
    return not job.has_images and (job.on_policy or (job.algorithm in ("sac", "td3") and job.env_count == 1))


def _multiplications(job: Job) -> float:
    """In the matrix products of one off-policy update, without the narrow first and last layers."""
    return job.batch * job.updates * PRODUCTS[job.algorithm] * job.width**2


def _ours(name: str) -> dict[str, Callable[[], Contender]]:
    """fnrl's forms of the job, and its limit."""
    job = JOBS[name]
    limit = partial(Contender, sys.executable, "contenders:bare_envs", name=name)
    starts = {"fnrl": fnrl(job.config(), job.steps)}
    if job.algorithm == "pqn":  # only Rejax has it
        return {"fnrl, JAX env": fnrl(job.in_jax(), job.steps)}
    if job.has_images:
        return starts
    if job.env == "slow":
        starts["fnrl, two workers"] = fnrl(job.config(workers=2), job.steps)
    elif job.algorithm == "ppo":
        starts["fnrl, vector env"] = fnrl(job.as_vector_env(), 4 * job.steps)
        starts["fnrl, JAX env"] = fnrl(job.in_jax(), 4 * job.steps)
        starts["the bare vector env"] = partial(limit, vector=True)
    elif job.env_count == 1 and job.algorithm not in (*ONLY_IN_SBX, "dqn"):
        starts["fnrl, JAX env"] = fnrl(job.in_jax(), job.steps)
    if job.env_count == 1:
        return starts | {
            "matrix products alone": partial(Contender, sys.executable, "contenders:matrix_products")
        }
    return starts | {"the bare envs": limit}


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
    """Each ratio is the median over rounds. Rejax is set against fnrl on a JAX env."""
    job = JOBS[name]
    theirs = _theirs(python, name) if python else {}
    results = race(start_together(_ours(name)) | theirs, rounds)
    if products := results.get("matrix products alone"):
        print(f"Large matrix products run at {products['rate'] / 1e9:.0f} GFLOP/s.")
        products["rates"] = [rate / (2 * _multiplications(job)) for rate in products["rates"]]
    rows = []
    for who, own in results.items():
        rival = {"Rejax": "fnrl, JAX env", "the bare vector env": "fnrl, vector env"}.get(
            who.partition(" (")[0]
        )
        pairs = zip(results[rival or next(iter(results))]["rates"], own["rates"], strict=True)
        ratio = statistics.median(ours / rate for ours, rate in pairs)
        rows.append((who, f"{statistics.median(own['rates']):,.1f}", f"{ratio:.2f}x", own["peak_mib"]))
    if python:
        RESULTS.mkdir(parents=True, exist_ok=True)
        record = {"machine": machine(), "contenders": results}
        (RESULTS / f"{name}.json").write_text(json.dumps(record) + "\n")
    print_table((name, "steps/s", "fnrl is", "peak MiB"), rows)


def launch(python: str | None, rounds: int) -> None:
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            times.append([seconds_to_first_update(cache), seconds_to_first_update(cache)])
        if python:
            sbx = Contender(python, "contenders:baselines", package="sbx", name="sac-256", steps=1)
            times[-1].append(sbx.finish()["launch_seconds"])
    names = ("fnrl, first launch", "fnrl, second launch", "SBX")
    rows = [
        (name, f"{statistics.median(own):.1f}", f"{statistics.median(t[i] / t[0] for t in times):.2f}")
        for i, (name, own) in enumerate(zip(names, zip(*times, strict=True), strict=False))
    ]
    print_table(("To the first update", "seconds", "of fnrl's first launch"), rows)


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
