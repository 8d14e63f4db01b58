"""Finds runs under folders: fnrl's own, and Stable-Baselines3's logs."""

import csv
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.config.sources import load_config
from fnrl.errors import ConfigError
from fnrl.runs.folder import read_summary

Folders = Sequence[str | os.PathLike[str]]
_MARKS = ("summary.json", "evaluations.npz", "*monitor.csv")


@dataclass
class Run:
    """One seed. `final` is `None` while it is unfinished, and if it failed."""

    method: str
    task: str
    seed: int | None
    rows: list[dict[str, Any]]
    final: float | None
    best: float | None
    failed: bool = False
    settings: str = ""


def _our_runs(folder: Path) -> list[Run]:
    summary, config = read_summary(folder), load_config(folder / "config.yaml").flat()
    path = folder / "metrics.jsonl"
    # A run that is still going may be in the middle of its last line.
    rows = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    task = config["env.factory"] or config["env.id"]
    settings = repr(
        {
            k: v
            for k, v in config.items()
            if k not in ("seed", "seeds") and not k.startswith(("log.", "eval."))
        }
    )
    return [
        Run(
            folder.name,
            task,
            run["seed"],
            [row for row in rows if row["seed"] == run["seed"]],
            run["return"] if summary["status"] in ("finished", "stopped") else None,
            run.get("best_return"),
            run["failed"] or summary["status"] == "failed",
            settings,
        )
        for run in summary["runs"]
    ]


def _stable_baselines_run(folder: Path) -> Run:
    """Its final score is its last evaluation. Training returns from monitor.csv are only plotted."""
    task, episodes, rows = "", [], []
    for path in sorted(folder.glob("*monitor.csv")):
        header, *lines = path.read_text("utf-8-sig").splitlines()
        task = json.loads(header.removeprefix("#")).get("env_id") or ""
        episodes += [
            (float(row["t"]), int(row["l"]), float(row["r"])) for row in csv.DictReader(lines) if row["t"]
        ]
    step = 0
    for seconds, length, value in sorted(episodes):
        step += length
        rows.append({"step": step, "seconds": seconds, "episode_return": value, "episode_length": length})
    scores: list[float] = []
    if (folder / "evaluations.npz").exists():
        with np.load(folder / "evaluations.npz", allow_pickle=False) as saved:
            steps, scores = saved["timesteps"].tolist(), saved["results"].mean(1).tolist()
        clock = [row["step"] for row in rows], [row["seconds"] for row in rows]
        for at, score in zip(steps, scores, strict=True):
            rows.append(
                {"step": at, "eval_return": score}
                | ({"seconds": float(np.interp(at, *clock))} if episodes else {})
            )
    rows.sort(key=lambda row: row["step"])
    return Run(
        folder.name,
        task.replace("None", ""),
        None,
        rows,
        scores[-1] if scores else None,
        max(scores, default=None),
    )


def _runs_under(root: Path) -> list[Run]:
    folders = sorted({path.parent for mark in _MARKS for path in root.rglob(mark)})
    if not folders:
        raise ConfigError(f"{root} holds no run folder, monitor.csv or evaluations.npz")
    runs: list[Run] = []
    for folder in folders:
        try:
            runs += (
                _our_runs(folder) if (folder / "summary.json").exists() else [_stable_baselines_run(folder)]
            )
        except ConfigError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(f"cannot read the run in {folder}: {type(error).__name__}: {error}") from None
    return runs


def read_runs(folders: Folders) -> list[Run]:
    """Each folder is one method, unless it holds several settings for one task, as a sweep does."""
    roots = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not roots:
        raise ConfigError("there is no folder to read")
    distinct_names, runs = len({root.name for root in roots}) == len(roots), []
    for root in roots:
        found, name = _runs_under(root), root.name if distinct_names else os.path.relpath(root)
        variants = {(run.task, run.settings): run.method for run in reversed(found)}
        is_sweep = len(variants) > len({task for task, _ in variants})
        for run in found:
            run.method = f"{name}/{variants[run.task, run.settings]}" if is_sweep else name
        runs += found
    if len(tasks := {run.task for run in runs} - {""}) == 1:  # evaluations.npz does not name its env
        for run in runs:
            run.task = next(iter(tasks))
    return runs


def load_runs(*folders: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Every logged row, with its `method`, `task` and `seed`: a tidy table for `pandas.DataFrame`."""
    return [
        {"method": r.method, "task": r.task, "seed": r.seed, **row}
        for r in read_runs(folders)
        for row in r.rows
    ]
