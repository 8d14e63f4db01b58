"""A benchmark's folder: benchmark.json says which of its runs are which method on which task."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from fnrl.analysis.run import Reference, Run, Tables, ending_with, grouped, is_evaluation, read_curves
from fnrl.analysis.run_folders import is_run_folder, read_run_folder
from fnrl.analysis.suites import task_key
from fnrl.errors import ConfigError
from fnrl.settings.base import suggestion
from fnrl.storage.files import read_json, to_json, write_atomically
from fnrl.storage.migrations import newest_version, upgraded
from fnrl.storage.migrations.studies import BENCHMARK_CHAIN

FILE, FORMAT, REPORT = "benchmark.json", "fnrl-benchmark", "report"
_STRETCHES = 50  # of a run's training episodes, where it has no evaluations
_BY_TRAINING = "It has no evaluations, so its scores are the mean returns of training episodes."
ReadPath = Callable[[Path], list[Run]]


class TaskEntry(BaseModel):
    folder: str
    env: str
    reference: Reference | None


class MethodEntry(BaseModel):
    """One that is trained has a `folder`. Another's `results` are paths from the benchmark's folder."""

    folder: str | None = None
    results: list[str] = []
    method: str | None = None  # which of those that the results hold
    task: str | None = None  # for results that do not name their env
    step_scale: float = 1.0


class Manifest(BaseModel):
    tasks: dict[str, TaskEntry]
    methods: dict[str, MethodEntry]
    seeds: list[int]
    metric: str
    at: int | Literal["end"] | None

    def write(self, root: Path) -> None:
        stored = {"format": FORMAT, "format_version": newest_version(BENCHMARK_CHAIN), **self.model_dump()}
        write_atomically(root / FILE, to_json(stored, 2).encode())


def read_manifest(root: Path) -> Manifest | None:
    stored = read_json(root / FILE) if (root / FILE).is_file() else {}
    if stored.get("format") != FORMAT:
        return None
    try:
        return Manifest.model_validate(upgraded(stored, BENCHMARK_CHAIN, str(root / FILE)))
    except ValidationError:
        raise ConfigError(f"{root / FILE} is damaged. Delete it, and run `fnrl benchmark` again.") from None


def later_seeds_folder(cell: Path, first_seed: int) -> Path:
    """A run folder keeps its count of seeds, so those that the benchmark gains later get one beside it."""
    return cell.with_name(f"{cell.name}+seed{first_seed}")


def _cell_runs(cell: Path, seeds: Sequence[int], metric: str) -> list[Run]:
    folders = [cell, *(later_seeds_folder(cell, seed) for seed in seeds[1:])]
    found = [folder for folder in folders if folder.is_dir() and is_run_folder(folder)]
    runs = [run for folder in found for run in read_run_folder(folder, is_evaluation(metric))]
    return [run for run in runs if run.seed in seeds]


def _scored_by_training(run: Run) -> Run:
    (curve,) = read_curves([run], "episode_return", "step").values()
    clock = read_curves([run], "episode_return", "seconds").get(run)
    stretch = np.ceil(curve.x / max(curve.x[-1], 1) * _STRETCHES)
    starts = np.flatnonzero(np.diff(stretch, prepend=-1))
    ends = np.append(starts[1:], len(stretch)) - 1
    table = {"step": curve.x[ends], "eval_return": np.add.reduceat(curve.y, starts) / (ends - starts + 1)}
    table |= {"seconds": clock.x[ends]} if clock and len(clock.x) == len(curve.x) else {}
    return ending_with(dataclasses.replace(run, log=Tables([table]), note=_BY_TRAINING), table)


def _chosen(name: str, entry: MethodEntry, found: list[Run]) -> list[Run]:
    """The runs of one method, among all that its files hold."""
    held = list(dict.fromkeys(run.method for run in found))
    wanted = entry.method or (held[0] if len(held) == 1 else name)
    matching = [run for run in found if wanted.lower() in (run.method.lower(), Path(run.method).name.lower())]
    if not matching or len({run.method for run in matching}) > 1:
        raise ConfigError(
            f"the results of `{name}` hold {', '.join(held)}. Say which with "
            f"`method:`.{suggestion(wanted, held)}"
        )
    return matching


def _outside_runs(root: Path, manifest: Manifest, name: str, read: ReadPath) -> list[Run]:
    entry = manifest.methods[name]
    found = _chosen(name, entry, [run for path in entry.results for run in read((root / path).resolve())])
    runs, named = [], {run.task for run in found}
    for own in grouped(found, lambda run: run.task):
        env = own[0].task
        fitting = [
            task
            for task, its in manifest.tasks.items()
            if (task == entry.task if entry.task else task_key(env) in (task_key(task), task_key(its.env)))
        ]
        unclaimed = [task for task in fitting if task not in named] or fitting
        fitting = [env] if env in fitting else unclaimed or [*manifest.tasks] * (not env)
        if len(fitting) > 1:
            raise ConfigError(
                f"the results of `{name}` on {env or 'an unnamed env'} fit several tasks: "
                f"{', '.join(fitting)}. Say which with `task:`, or name them as the benchmark does."
            )
        for run in own if fitting else ():
            if run.steps is None and manifest.metric == "eval_return":
                run = _scored_by_training(run)
            run = dataclasses.replace(run, task=fitting[0], env=run.env or env)
            runs.append(run if entry.step_scale == 1 else run.with_steps_scaled(entry.step_scale))
    if not runs:
        tasks = ", ".join(sorted({run.task for run in found})[:20])
        raise ConfigError(f"the results of `{name}` have none of the benchmark's tasks. They have {tasks}.")
    for own in grouped(runs, lambda run: run.task):
        if len(envs := sorted({run.env for run in own})) > 1:
            raise ConfigError(
                f"the results of `{name}` on {' and '.join(envs)} would be pooled as {own[0].task}. "
                "Leave `task:` out, and name each in the results as the benchmark does."
            )
    return runs


def benchmark_runs(root: Path, manifest: Manifest, metric: str, read: ReadPath, part: Path) -> list[Run]:
    """Those under `part`, which is `root`, a method's folder or a cell's. `read` reads outside results."""
    runs = []
    read = functools.cache(read)  # one file may hold many methods
    for place, (method, entry) in enumerate(manifest.methods.items()):
        own = _outside_runs(root, manifest, method, read) if entry.results and part == root else []
        for task, its in manifest.tasks.items() if entry.folder else ():
            if (cell := root / str(entry.folder) / its.folder).is_relative_to(part):
                own += [
                    dataclasses.replace(run, task=task) for run in _cell_runs(cell, manifest.seeds, metric)
                ]
        for run in own:
            task_entry = manifest.tasks[run.task]
            run.method, run.is_labelled, run.place = method, True, place
            run.task_env = task_entry.env
            run.reference = task_entry.reference if metric == manifest.metric else None
        runs += sorted(own, key=lambda run: list(manifest.tasks).index(run.task))
    return runs


def enclosing_benchmark(path: Path) -> tuple[Path, Manifest] | None:
    """The benchmark of which `path` is the folder, or a method's or a cell's."""
    for root in (path, *path.parents[:2]):
        if manifest := read_manifest(root):
            methods = [root / entry.folder for entry in manifest.methods.values() if entry.folder]
            cells = [method / task.folder for method in methods for task in manifest.tasks.values()]
            return (root, manifest) if path in (root, *methods, *cells) else None
    return None
