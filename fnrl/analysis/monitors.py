"""Stable-Baselines3's monitor.csv files, and which of them make up one run's training."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fnrl.analysis.csv_columns import read_columns
from fnrl.analysis.run import Table
from fnrl.errors import ConfigError

_MONITOR_NAMES = {
    "r": "episode_return",
    "l": "episode_length",
    "t": "seconds",
    "is_success": "episode_success",
}
_EVALUATION_WORDS = {"eval", "evaluation", "test", "val", "validation"}
_SAME_MOMENT = 0.05  # seconds
_FEWEST_EPISODES = 5  # that show two files to be in step


class Monitor(NamedTuple):
    path: Path
    env_id: str
    started: float  # by the wall clock; its episodes' seconds count from here
    episodes: dict[str, np.ndarray]


def monitor_files(folder: Path) -> list[Path]:
    """macOS leaves a binary `._name` beside each file that it copies."""
    return sorted(path for path in folder.glob("*monitor.csv") if not path.name.startswith("._"))


def continued(counter: np.ndarray) -> np.ndarray:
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


def _read_monitor(path: Path) -> Monitor:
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
        episodes["seconds"] = continued(episodes["seconds"])
    return Monitor(path, env_id, float(started[1]) if started else 0.0, episodes)


def merge_monitors(monitors: Sequence[Monitor]) -> Table:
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


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W\d_]+", name.lower().removesuffix("monitor.csv"))) - {"env"}


def _ends(monitor: Monitor) -> tuple[np.ndarray, np.ndarray]:
    """The wall-clock time and the env's step at which each episode ended."""
    order = np.argsort(monitor.episodes["seconds"], kind="stable")
    return monitor.started + monitor.episodes["seconds"][order], monitor.episodes["episode_length"][
        order
    ].cumsum()


def _keeps_pace(first: Monitor, second: Monitor) -> bool:
    """Whether, as far as both ran at once, they took about as many steps. Parallel environments do."""
    (times, steps), (other_times, other_steps) = _ends(first), _ends(second)
    at_once = (times > second.started) & (times <= other_times.max(initial=-np.inf))
    if not at_once.any():
        return True
    longest = max(monitor.episodes["episode_length"].max() for monitor in (first, second))
    theirs = np.append(0, other_steps)[np.searchsorted(other_times, times[at_once], "right")]
    return bool((abs(steps[at_once] - theirs) <= 2 * longest + 0.1 * theirs).all())


def read_monitors(folder: Path) -> list[Monitor]:
    """Refuses files that are not all one run's training: its parallel environments, and its resumes."""
    monitors = sorted(map(_read_monitor, monitor_files(folder)), key=lambda monitor: monitor.started)
    names = {_words(monitor.path.name) for monitor in monitors} - {frozenset()}
    if len(monitors) > 1 and (
        len(names) > 1
        or any(name & _EVALUATION_WORDS for name in names)
        or len({monitor.env_id for monitor in monitors} - {""}) > 1
        or not all(_keeps_pace(*pair) and _keeps_pace(*pair[::-1]) for pair in pairwise(monitors))
    ):
        raise ConfigError(
            f"{', '.join(monitor.path.name for monitor in monitors)} in {folder} do not look like the "
            "training of one run. Move an evaluation's file away, and give each model a folder of its own. "
            "One run's files may be named 0.monitor.csv, 1.monitor.csv and so on."
        )
    return monitors


def _are_in_step(first: Monitor, second: Monitor) -> bool:
    """Whether the two reached each step at the same moment, as only environments of one run do."""
    ends = [_ends(first), _ends(second)]
    if first.started == second.started or min(len(times) for times, _ in ends) < _FEWEST_EPISODES:
        return False
    times, steps = map(np.concatenate, zip(*ends, strict=True))
    by_step = times[np.lexsort([-times, steps])]
    return bool((np.maximum.accumulate(by_step) - by_step < _SAME_MOMENT).all())


def refuse_parts_of_one_run(monitors: Sequence[Monitor]) -> None:
    """These are the first files of folders that would each count as a seed."""
    for first, second in pairwise(sorted(monitors, key=lambda monitor: monitor.started)):
        folders = f"{first.path.parent} and {second.path.parent}"
        if _are_in_step(first, second):
            raise ConfigError(
                f"{folders} stepped together, so they are parallel environments of one run, and not seeds. "
                "Put one run's files in one folder, as 0.monitor.csv, 1.monitor.csv and so on."
            )
        one, other = (bool(_words(each.path.parent.name) & _EVALUATION_WORDS) for each in (first, second))
        if one != other and (_ends(first)[0] > second.started).any():
            raise ConfigError(
                f"{folders} look like one run's training and its evaluation, and not like two seeds. Name "
                "only training's folder, or move the other away."
            )
