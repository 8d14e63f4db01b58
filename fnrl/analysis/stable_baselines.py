"""Reads Stable-Baselines3's logs under fnrl's names: monitor.csv, evaluations.npz and progress.csv."""

import logging
import zipfile
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fnrl.analysis.csv_columns import read_columns
from fnrl.analysis.monitors import Monitor, continued, merge_monitors, read_monitors, refuse_parts_of_one_run
from fnrl.analysis.run import Run, Table, Tables, ending_with, table_rows
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

METRIC_NAMES = {
    "time/total_timesteps": "step",
    "time/total timesteps": "step",  # as early versions spelt it
    "time/time_elapsed": "seconds",
    "rollout/ep_rew_mean": "episode_return",
    "rollout/ep_len_mean": "episode_length",
    "rollout/success_rate": "episode_success",
    "eval/mean_reward": "eval_return",
    "eval/success_rate": "eval_success",
}


def _mean_of_episodes(results: np.ndarray) -> np.ndarray:
    """Early versions saved `[evaluations, episodes, 1]`."""
    return results.mean(tuple(range(1, results.ndim))).astype(float)


def _read_evaluations(path: Path) -> Table:
    try:
        with np.load(path, allow_pickle=False) as saved:
            table = {"step": saved["timesteps"].ravel(), "eval_return": _mean_of_episodes(saved["results"])}
            successes = _read_successes(saved, len(table["step"]), path)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ConfigError(f"cannot read {path}: {type(error).__name__}: {error}") from None
    if len(table["eval_return"]) != len(table["step"]):
        raise ConfigError(f"cannot read {path}: its `timesteps` and `results` differ in length")
    table["step"] = continued(table["step"])
    return table | successes


def _read_successes(saved: np.lib.npyio.NpzFile, evaluations: int, path: Path) -> Table:
    """An env that does not always report success gives ragged ones, which must not cost the returns."""
    if "successes" not in saved:
        return {}
    try:
        rates = _mean_of_episodes(saved["successes"])
    except ValueError:  # they are pickled objects
        rates = np.empty(0)
    if len(rates) == evaluations:
        return {"eval_success": rates}
    log.warning("The successes in %s are left out: they are not numbers for every evaluation.", path)
    return {}


def _read_progress(path: Path, known: set[str]) -> list[Table]:
    """A table for each metric that is not `known`, since each row of the file fills only some columns."""
    names = {theirs: ours for theirs, ours in METRIC_NAMES.items() if ours not in known}
    columns = read_columns(path, names, required=("step",), counts=("step",))
    if columns is None:  # other libraries write a progress.csv too
        if path.stat().st_size:
            log.warning("%s is left out: it should be UTF-8 text with a column time/total_timesteps.", path)
        return []
    steps = continued(columns.values["step"]).astype(np.int64)
    tables = []
    for name, values in sorted(columns.values.items()):  # the file's order differs from run to run
        rows = np.flatnonzero(columns.filled[name])
        if name != "step" and len(rows):
            values = continued(values[rows]) if name == "seconds" else values[rows]
            order = np.argsort(steps[rows], kind="stable")
            tables.append({"step": steps[rows][order], name: values[order]})
    return tables


def _with_seconds(tables: list[Table]) -> list[Table]:
    """Evaluations are not timed, so they are placed by the clock of the training rows."""
    clock = next((table for table in tables if len(table.get("seconds", ()))), None)
    if clock is None:
        return tables
    return [
        table
        if "seconds" in table
        else table | {"seconds": np.interp(table["step"], clock["step"], clock["seconds"])}
        for table in tables
        if table.keys() != {"step", "seconds"}
    ]


def _origin(monitors: Sequence[Monitor], tables: Sequence[Table], scores: np.ndarray) -> Hashable:
    if monitors:
        return repr((min(monitor.started for monitor in monitors), next(table_rows(tables[0]), None)))
    # There is no clock to tell a copy by. Seeds that score only a few round values can agree by chance.
    return scores.tobytes() if len(np.unique(scores)) > 2 or np.any(scores * 100 % 1) else None


class Log(NamedTuple):
    run: Run
    monitors: list[Monitor]
    evaluations: np.ndarray  # the returns


def read_log_folder(folder: Path) -> Log | None:
    """One seed, whose final score is its last evaluation. progress.csv gives what the other files lack."""
    monitors = read_monitors(folder)
    tables = [merge_monitors(monitors)] if monitors else []
    if (folder / "evaluations.npz").is_file():
        tables.append(_read_evaluations(folder / "evaluations.npz"))
    if (folder / "progress.csv").is_file():
        known = {name for table in tables for name in table} - {"step"}
        tables += _read_progress(folder / "progress.csv", known)
    tables = _with_seconds(tables)
    if not tables:
        return None
    evaluations = next((table for table in tables if "eval_return" in table), {})
    scores = evaluations.get("eval_return", np.empty(0))
    run = Run(
        method=str(folder),
        task=next((monitor.env_id for monitor in reversed(monitors) if monitor.env_id), ""),
        seed=None,
        log=Tables(tables),
        folder=folder,
        origin=_origin(monitors, tables, scores),
    )
    return Log(ending_with(run, evaluations) if len(scores) else run, monitors, scores)


def as_seeds(logs: Sequence[Log]) -> list[Run]:
    """A script may keep progress.csv in another folder than the same run's other logs."""
    refuse_parts_of_one_run([each.monitors[0] for each in logs if each.monitors])

    def is_progress_alone(each: Log) -> bool:
        return not each.monitors and not (each.run.folder / "evaluations.npz").is_file()

    def is_same_run(progress: Log, other: Log) -> bool:
        if progress.run.final is None:
            return (
                progress.run.folder in other.run.folder.parents
                or other.run.folder in progress.run.folder.parents
            )
        ours, theirs = (
            [each.evaluations[-1:], each.evaluations.max(initial=-np.inf)] for each in (progress, other)
        )
        return progress.run.steps == other.run.steps and all(map(np.allclose, ours, theirs))

    others = [each for each in logs if not is_progress_alone(each)]
    return [
        each.run
        for each in logs
        if not (is_progress_alone(each) and any(is_same_run(each, other) for other in others))
    ]
