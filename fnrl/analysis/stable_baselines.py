"""Reads Stable-Baselines3's logs under fnrl's names: monitor.csv, evaluations.npz and progress.csv."""

import functools
import heapq
import json
import logging
import re
import zipfile
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fnrl.analysis.csv_columns import read_columns
from fnrl.analysis.run import Row, Run
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

Table = dict[str, np.ndarray]  # columns of one length, one of them `step`, in its order

_MONITOR_NAMES = {
    "r": "episode_return",
    "l": "episode_length",
    "t": "seconds",
    "is_success": "episode_success",
}
_PROGRESS_NAMES = {
    "time/total_timesteps": "step",
    "time/total timesteps": "step",  # as early versions spelt it
    "time/time_elapsed": "seconds",
    "rollout/ep_rew_mean": "episode_return",
    "rollout/ep_len_mean": "episode_length",
    "rollout/success_rate": "episode_success",
    "eval/mean_reward": "eval_return",
    "eval/success_rate": "eval_success",
}
_ROWS_AT_ONCE = 4096


class _Monitor(NamedTuple):
    env_id: str
    started: float  # by the wall clock; its episodes' seconds count from here
    episodes: dict[str, np.ndarray]


def _monitor_files(folder: Path) -> list[Path]:
    """macOS leaves a binary `._name` beside each file that it copies."""
    return sorted(path for path in folder.glob("*monitor.csv") if not path.name.startswith("._"))


def _continued(counter: np.ndarray) -> np.ndarray:
    """A resumed run that appends to its file counts from zero again. This makes the count go on."""
    restarts = np.flatnonzero(np.diff(counter) < 0)
    if 3 * len(restarts) > len(counter):  # so many are rows that a spreadsheet sorted by another column
        return counter
    offsets = np.zeros_like(counter)
    offsets[restarts + 1] = counter[restarts]
    return counter + offsets.cumsum()


def _is_sorted(column: np.ndarray) -> bool:
    """Whether it only rises or only falls."""
    changes = np.diff(column)
    return bool((changes > 0).any() != (changes < 0).any())


def _read_monitor(path: Path) -> _Monitor:
    required = ("episode_return", "episode_length", "seconds")
    columns = read_columns(path, _MONITOR_NAMES, required, counts=("episode_length",))
    if columns is None:
        raise ConfigError(f"cannot read {path}: it should be UTF-8 text with a header of columns r, l and t")
    # The first line is JSON, but a spreadsheet splits it into cells and doubles its quotes.
    started = re.search(r't_start"*\s*:\s*(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)', columns.preamble)
    named = re.search(r'env_id"*\s*:\s*"+([^"]*)"', columns.preamble)
    env_id = json.loads(f'"{named[1]}"') if named and named[1] != "None" else ""
    episodes = columns.values
    # In a file that a spreadsheet sorted, a time that goes back is no resume.
    if not (_is_sorted(episodes["episode_return"]) or _is_sorted(episodes["episode_length"])):
        episodes["seconds"] = _continued(episodes["seconds"])
    return _Monitor(env_id, float(started[1]) if started else 0.0, episodes)


def _merge_monitors(monitors: Sequence[_Monitor]) -> Table:
    """Parallel envs' files interleave, and a resumed run's follow. The pause before a resume is left out."""
    monitors = sorted(monitors, key=lambda monitor: monitor.started)
    zero = monitors[0].started
    elapsed = 0.0
    times = []
    for monitor in monitors:
        zero = max(zero, monitor.started - elapsed)
        times.append(monitor.episodes["seconds"] + (monitor.started - zero))
        elapsed = times[-1].max(initial=elapsed)
    columns = {"seconds": np.concatenate(times)}
    for name in ("episode_return", "episode_length", "episode_success"):
        if any(name in monitor.episodes for monitor in monitors):
            parts = [
                monitor.episodes.get(name, np.full(len(seconds), np.nan))
                for monitor, seconds in zip(monitors, times, strict=True)
            ]
            columns[name] = np.concatenate(parts)
    columns["episode_length"] = columns["episode_length"].astype(np.int64)
    order = np.lexsort([columns[name] for name in ("episode_return", "episode_length", "seconds")])
    table = {name: column[order] for name, column in columns.items()}
    return {"step": table["episode_length"].cumsum(), **table}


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
    table["step"] = _continued(table["step"])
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
    names = {theirs: ours for theirs, ours in _PROGRESS_NAMES.items() if ours not in known}
    columns = read_columns(path, names, required=("step",), counts=("step",))
    if columns is None:  # other libraries write a progress.csv too
        if path.stat().st_size:
            log.warning("%s is left out: it should be UTF-8 text with a column time/total_timesteps.", path)
        return []
    steps = _continued(columns.values["step"]).astype(np.int64)
    tables = []
    for name, values in sorted(columns.values.items()):  # the file's order differs from run to run
        rows = np.flatnonzero(columns.filled[name])
        if name != "step" and len(rows):
            values = _continued(values[rows]) if name == "seconds" else values[rows]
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


def _table_rows(table: Table) -> Iterator[dict[str, float]]:
    for start in range(0, len(table["step"]), _ROWS_AT_ONCE):
        columns = [column[start : start + _ROWS_AT_ONCE].tolist() for column in table.values()]
        for values in zip(*columns, strict=True):
            yield dict(zip(table, values, strict=True))


def _rows(tables: Sequence[Table]) -> Iterator[Row]:
    return heapq.merge(*map(_table_rows, tables), key=lambda row: row["step"])


def _origin(monitors: Sequence[_Monitor], tables: Sequence[Table], scores: np.ndarray) -> Hashable:
    if monitors:
        return repr((min(monitor.started for monitor in monitors), next(_table_rows(tables[0]), None)))
    # There is no clock to tell a copy by. Seeds that score only a few round values can agree by chance.
    return scores.tobytes() if len(np.unique(scores)) > 2 or np.any(scores * 100 % 1) else None


def read_log_folder(folder: Path) -> Run | None:
    """One seed, whose final score is its last evaluation. progress.csv gives what the other files lack."""
    monitors = [_read_monitor(path) for path in _monitor_files(folder)]
    tables = [_merge_monitors(monitors)] if monitors else []
    single_episodes = frozenset(name for table in tables for name in table if name.startswith("episode_"))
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
        log=functools.partial(_rows, tables),
        folder=folder,
        origin=_origin(monitors, tables, scores),
        single_episodes=single_episodes,
    )
    if len(scores):
        run.steps = int(evaluations["step"][-1])
        run.failed = not np.isfinite(scores[-1])
    if len(scores) and not run.failed:
        run.final = float(scores[-1])
        run.best = float(scores[np.isfinite(scores)].max())
    return run


def without_repeated_progress(runs: Sequence[Run]) -> list[Run]:
    """A script may keep progress.csv in another folder than the same run's other logs."""

    def has_other_logs(run: Run) -> bool:
        return bool(_monitor_files(run.folder)) or (run.folder / "evaluations.npz").is_file()

    def is_same_run(progress: Run, other: Run) -> bool:
        if progress.final is None:
            return progress.folder in other.folder.parents or other.folder in progress.folder.parents
        if other.final is None or progress.steps != other.steps:
            return False
        return bool(
            np.allclose(np.array([progress.final, progress.best]), np.array([other.final, other.best]))
        )

    others = [run for run in runs if has_other_logs(run)]
    return [run for run in runs if run in others or not any(is_same_run(run, other) for other in others)]
