"""Finds runs under folders: fnrl's own, and Stable-Baselines3's logs."""

import csv
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fnrl.config.sources import label, load_config
from fnrl.errors import ConfigError
from fnrl.storage.folder import read_summary

Folders = Sequence[str | os.PathLike[str]]
_MARKS = ("summary.json", "evaluations.npz", "*monitor.csv")
_NOT_OF_THE_METHOD = ("seed", "seeds", "env.id", "env.factory", "env.kwargs")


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
    settings: dict[str, Any] = field(default_factory=dict)
    env_kwargs: dict[str, Any] = field(default_factory=dict)


def _our_runs(folder: Path) -> list[Run]:
    summary, config = read_summary(folder), load_config(folder / "config.yaml").essential()
    path = folder / "metrics.jsonl"
    # A run that is still going may be in the middle of its last line.
    rows = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    task = config["env.factory"] or config["env.id"]
    settings = {key: value for key, value in config.items() if key not in _NOT_OF_THE_METHOD}
    return [
        Run(
            str(folder),
            task,
            run["seed"],
            [row for row in rows if row["seed"] == run["seed"]],
            run["return"] if summary["status"] in ("finished", "stopped") else None,
            run.get("best_return"),
            run["failed"] or summary["status"] == "failed",
            settings,
            config["env.kwargs"],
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
        str(folder),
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


def _own_part(values: dict[str, Any], others: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if any(repr(other.get(k)) != repr(v) for other in others)}


def _name_tasks(runs: Sequence[Run]) -> None:
    """An env made with other arguments is another task."""
    for own in _groups(runs, lambda run: run.task):
        variants = [group[0].env_kwargs for group in _groups(own, lambda run: sorted(run.env_kwargs.items()))]
        for run in own:
            if differing := _own_part(run.env_kwargs, variants):
                run.task += f"({', '.join(f'{key}={value}' for key, value in sorted(differing.items()))})"
    if len(tasks := {run.task for run in runs} - {""}) == 1:  # evaluations.npz does not name its env
        for run in runs:
            run.task = next(iter(tasks))


def _name_methods(runs: Sequence[Run], root: Path, name: str) -> None:
    """Until now, a run's `method` has been its folder."""
    variants = _groups(runs, lambda run: run.settings)
    places = [Path(os.path.commonpath([run.method for run in own])).relative_to(root) for own in variants]
    labels = [place.as_posix() for place in places]
    if len(set(labels)) < len(labels) or "." in labels:
        settings = [own[0].settings for own in variants]
        labels = [label(_own_part(own, settings)) for own in settings]
    is_sweep = len(_groups(runs, lambda run: (run.task, run.settings))) > len({run.task for run in runs})
    for own, variant in zip(variants, labels, strict=True):
        for run in own:
            run.method = f"{name}/{variant}" if is_sweep else name


def _groups(runs: Sequence[Run], key: Callable[[Run], Any]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(repr(key(run)), []).append(run)
    return list(groups.values())


def read_runs(folders: Folders) -> list[Run]:
    """Each folder is one method, unless it holds several settings for one task, as a sweep does."""
    roots = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not roots:
        raise ConfigError("there is no folder to read")
    found = {root: _runs_under(root) for root in roots}
    runs = [run for own in found.values() for run in own]
    _name_tasks(runs)
    distinct_names = len({root.name for root in roots}) == len(roots)
    for root, own in found.items():
        _name_methods(own, root, root.name if distinct_names else os.path.relpath(root))
    return runs


def load_runs(*folders: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Every logged row, with its `method`, `task` and `seed`: a tidy table for `pandas.DataFrame`."""
    return [
        {"method": r.method, "task": r.task, "seed": r.seed, **row}
        for r in read_runs(folders)
        for row in r.rows
    ]
