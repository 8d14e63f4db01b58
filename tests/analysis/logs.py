"""Run folders and Stable-Baselines3 logs with chosen scores."""

import itertools
import json
from pathlib import Path

import numpy as np

import fnrl
from fnrl.config.sources import load_config
from fnrl.config.yaml_text import dump_yaml

_CLOCK = itertools.count()  # no two real runs log the same timings


def write_run(
    path, finals, task="Pendulum-v1", status="finished", overrides=None, steps=200, logged=None, **facts
):
    """`None` is a seed that failed. `logged` gives further metrics, from the row's number and the score."""
    config = load_config({"env": {"id": task}, "agent": {"name": "sac"}}, overrides)
    seeds = dict(enumerate(finals, config.seed))
    runs = [
        {"seed": seed, "return": final, "best_return": (final or 0) + 10, "failed": final is None}
        for seed, final in seeds.items()
    ]
    summary = {"format": "fnrl-run", "format_version": 2, "status": status, "steps": steps, "runs": runs}
    summary |= {"returns_note": None, "record": None}
    rows = [
        {"step": steps * number // 2, "seed": seed, "seconds": number, "steps_per_second": next(_CLOCK)}
        | {"eval_return": number * (final or 0) / 2}
        | (logged(number, final) if logged else {})
        for number in (1, 2)
        for seed, final in seeds.items()
        if final is not None or number == 1
    ]
    Path(path).mkdir(parents=True)
    Path(path, "config.yaml").write_text(dump_yaml(config.stored()))
    Path(path, "summary.json").write_text(json.dumps(summary | facts))
    Path(path, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_scores(path, curves):
    """A plain CSV file. `curves` maps (method, task) to each seed's values by step."""
    lines = [
        f"{method},{task},{seed},{step},{value}"
        for (method, task), seeds in curves.items()
        for seed, curve in enumerate(seeds)
        for step, value in (curve if isinstance(curve, dict) else {100: curve}).items()
    ]
    write_file(path, "\n".join(["method,task,seed,step,value", *lines, ""]))
    return path


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def monitor_text(episodes, started=1000.5, env_id="Reach-v0"):
    """Each episode is its return, length and seconds."""
    header = json.dumps({"t_start": started, "env_id": env_id})
    return f"#{header}\nr,l,t\n" + "".join(",".join(map(str, episode)) + "\n" for episode in episodes)


def write_evaluations(folder, results, **more):
    Path(folder).mkdir(parents=True, exist_ok=True)
    steps = 100 * np.arange(1, len(results) + 1)
    np.savez(Path(folder, "evaluations.npz"), timesteps=steps, results=results, **more)


def final_means(*folders, **options):
    return [row["final_mean"] and row["final_mean"]["value"] for row in fnrl.compare(*folders, **options)]


def column(folder, metric):
    return [(row["step"], row[metric]) for row in fnrl.load_runs(folder) if metric in row]
