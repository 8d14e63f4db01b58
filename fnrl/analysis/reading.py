"""Finds runs under folders, each once: fnrl's own, Stable-Baselines3's logs, and plain CSV files."""

import csv
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from fnrl.analysis.naming import name_methods, name_one_task, name_tasks
from fnrl.analysis.plain_csv import read_plain_csv
from fnrl.analysis.run import DEFAULT_METRIC, Run, grouped, is_evaluation, logged_rows
from fnrl.analysis.run_folders import is_run_folder, lost_summary, read_run_folder
from fnrl.analysis.stable_baselines import Log, as_seeds, read_log_folder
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


def _runs_under(root: Path, by_evaluation: bool) -> list[Run]:
    ours: list[Run] = []
    theirs: list[Log] = []
    without_summary: list[Path] = []
    for folder in sorted(_folders_under(root)):
        try:
            if not is_run_folder(folder):
                if found := read_log_folder(folder):
                    theirs.append(found)
            elif (folder / "summary.json").exists():
                ours += read_run_folder(folder, by_evaluation)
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
    return sorted(ours + as_seeds(theirs), key=lambda run: run.folder)


def _is_backup(run: Run, original: Run) -> bool:
    """It may have been made before the original got as far as it has."""
    if run.origin is None or run.origin != original.origin:
        return False
    return run.steps != original.steps or run.final in (None, original.final)


def _each_once(runs: Sequence[Run]) -> list[Run]:
    """Of a seed's backups and repeats, the one that got furthest stays. They are not independent runs."""
    left_out: set[Run] = set()
    notes: list[str] = []
    for alike in grouped(runs, lambda run: (run.task, run.settings, run.seed)):
        alike.sort(key=lambda run: (-(run.steps or 0), not run.finished, len(str(run.folder))))
        kept: list[Run] = []
        for run in alike:
            if original := next((other for other in kept if _is_backup(run, other)), None):
                notes.append(f"{run.folder} is a copy of {original.folder}, so the run is counted once.")
            elif kept and run.seed is not None:
                notes.append(f"{run.folder} repeats a seed of {kept[0].folder}, which is counted once.")
            else:
                kept.append(run)
        left_out |= set(alike) - set(kept)
    for note in dict.fromkeys(notes):  # once for a folder, not for each of its seeds
        log.warning("%s", note)
    return [run for run in runs if run not in left_out]


def _keep_files_apart(runs: Sequence[Run]) -> None:
    """A method may be spread over CSV files, unless they hold the same run, or a folder has its name."""
    for method in grouped(runs, lambda run: run.method):
        repeats = len({(run.task, run.seed) for run in method}) < len(method)
        if repeats or not all(run.is_labelled for run in method):
            for run in filter(lambda run: run.is_labelled, method):
                run.method = f"{os.path.relpath(run.folder)}/{run.method}"


def read_runs(paths: Folders, task: str | None = None, metric: str = DEFAULT_METRIC) -> list[Run]:
    """Each folder is one method, unless it holds several settings for one task, as a sweep does.

    A task is the env that `metric` was measured on. With `task`, all the runs are taken as that one task.
    """
    roots = list(dict.fromkeys(Path(path).expanduser().resolve() for path in paths))
    if not roots:
        raise ConfigError("there is no folder to read")
    found = {
        root: read_plain_csv(root) if root.is_file() else _runs_under(root, is_evaluation(metric))
        for root in roots
    }
    everything = [run for under_root in found.values() for run in under_root]
    if task is None:
        name_tasks(everything)
    else:
        for root in filter(Path.is_file, roots):
            if any(
                len({run.task for run in own}) > 1 for own in grouped(found[root], lambda run: run.method)
            ):
                raise ConfigError(f"{root} has a method on several tasks, which cannot all be named {task}")
        name_one_task(everything, task)
    distinct_names = len({root.name for root in roots}) == len(roots)
    for root in filter(Path.is_dir, roots):
        found[root] = _each_once(found[root])
        name_methods(found[root], root, root.name if distinct_names else os.path.relpath(root))
    runs = [run for under_root in found.values() for run in under_root]
    _keep_files_apart(runs)
    return runs


def load_runs(*folders: str | os.PathLike[str]) -> list[TidyRow]:
    """Every logged row, with its `method`, `task` and `seed`: a tidy table for `pandas.DataFrame`."""
    runs = read_runs(folders)
    rows: dict[Run, list[TidyRow]] = {run: [] for run in runs}
    for run, row in logged_rows(runs):
        rows[run].append({"method": run.method, "task": run.task, "seed": run.seed, **row})
    return [row for run in runs for row in rows[run]]
