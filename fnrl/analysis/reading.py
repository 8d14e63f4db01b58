"""Finds runs under folders, each once: fnrl's own, and Stable-Baselines3's logs."""

import csv
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from fnrl.analysis.naming import name_methods, name_one_task, name_tasks
from fnrl.analysis.run import Run, grouped, logged_rows
from fnrl.analysis.run_folders import is_run_folder, lost_summary, read_run_folder
from fnrl.analysis.stable_baselines import read_log_folder, without_repeated_progress
from fnrl.errors import ConfigError

log = logging.getLogger("fnrl")

Folders = Sequence[str | os.PathLike[str]]
TidyRow = dict[str, str | float | None]


def _note_unreadable(error: OSError) -> None:
    log.warning("%s is left out: %s.", error.filename, error.strerror)


def _folders_under(root: Path) -> Iterator[Path]:
    """Links are followed last, so that a folder with a link such as `latest` goes by its real name."""
    seen: set[Path] = set()
    tops = deque([root] if root.is_dir() else [])
    while tops:
        for name, children, files in os.walk(tops.popleft(), onerror=_note_unreadable):
            folder = Path(name)
            if folder.resolve() in seen:
                children.clear()
                continue
            seen.add(folder.resolve())
            yield folder
            children.sort()
            for link in filter(Path.is_symlink, (folder / entry for entry in (*children, *files))):
                if not os.path.exists(link):
                    log.warning("%s is left out: it is a link to nothing.", link)
                # A link upwards would bring in the other methods.
                elif link.is_dir() and link.resolve() not in (*root.parents, *folder.resolve().parents):
                    tops.append(link)


def _runs_under(root: Path) -> list[Run]:
    ours: list[Run] = []
    theirs: list[Run] = []
    without_summary: list[Path] = []
    for folder in sorted(_folders_under(root)):
        try:
            if not is_run_folder(folder):
                if run := read_log_folder(folder):
                    theirs.append(run)
            elif (folder / "summary.json").exists():
                ours += read_run_folder(folder)
            else:
                without_summary.append(folder)
        except ConfigError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise ConfigError(f"cannot read the run in {folder}: {type(error).__name__}: {error}") from None
    if not ours and not theirs:
        nothing = f"{root} holds no run folder, monitor.csv, evaluations.npz or progress.csv"
        raise ConfigError("\n".join(map(lost_summary, without_summary)) or nothing)
    for folder in without_summary:
        log.warning("A run is left out: %s", lost_summary(folder))
    return sorted(ours + without_repeated_progress(theirs), key=lambda run: run.folder)


def _is_copy(run: Run, original: Run) -> bool:
    """A backup may have been made before the original got as far as it has."""
    if run.origin is None or run.origin != original.origin:
        return False
    return run.steps != original.steps or run.final in (None, original.final)


def _without_copies(runs: Sequence[Run]) -> list[Run]:
    """Of a run's copies, the one that got furthest stays."""
    copies: set[Run] = set()
    notes: list[str] = []
    for alike in grouped(runs, lambda run: (run.task, run.env_kwargs, run.settings, run.seed)):
        alike.sort(key=lambda run: (-(run.steps or 0), run.final is None, len(str(run.folder))))
        kept: list[Run] = []
        for run in alike:
            if original := next((other for other in kept if _is_copy(run, other)), None):
                copies.add(run)
                notes.append(f"{run.folder} is a copy of {original.folder}, so the run is counted once.")
                continue
            if kept and run.seed is not None:
                notes.append(
                    f"{run.folder} repeats the settings and a seed of {kept[0].folder}. "
                    "Both are counted, but they are not independent runs."
                )
            kept.append(run)
    for note in dict.fromkeys(notes):  # once for a folder, not for each of its seeds
        log.warning("%s", note)
    return [run for run in runs if run not in copies]


def read_runs(folders: Folders, task: str | None = None) -> list[Run]:
    """Each folder is one method, unless it holds several settings for one task, as a sweep does.

    With `task`, all the runs are taken as that one task, whatever their envs are called.
    """
    roots = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not roots:
        raise ConfigError("there is no folder to read")
    found = {root: _without_copies(_runs_under(root)) for root in roots}
    runs = [run for under_root in found.values() for run in under_root]
    if task is None:
        name_tasks(runs)
    else:
        name_one_task(runs, task)
    distinct_names = len({root.name for root in roots}) == len(roots)
    for root, under_root in found.items():
        name_methods(under_root, root, root.name if distinct_names else os.path.relpath(root))
    return runs


def load_runs(*folders: str | os.PathLike[str]) -> list[TidyRow]:
    """Every logged row, with its `method`, `task` and `seed`: a tidy table for `pandas.DataFrame`."""
    runs = read_runs(folders)
    rows: dict[Run, list[TidyRow]] = {run: [] for run in runs}
    for run, row in logged_rows(runs):
        rows[run].append({"method": run.method, "task": run.task, "seed": run.seed, **row})
    return [row for run in runs for row in rows[run]]
